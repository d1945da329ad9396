"""Scapy and the engine read the same declarations, and must agree."""

from dataclasses import replace

import numpy as np
import pytest
from scapy.config import conf
from scapy.fields import RawVal

from ibdissect.capture.batch import batch_of
from ibdissect.dissect.dissection import Dissection
from ibdissect.dissect.text import bare
from ibdissect.dissect.values import values_of
from ibdissect.render.jsonl import whole_frames
from ibdissect.render.text import TextRenderer
from iblayers.declare import Header
from iblayers.declare.expr import constraints
from iblayers.declare.layer import LAYERS, RULES
from tests.dissect.random_packets import DECLARED, random_packets

each_layer = pytest.mark.parametrize("layer", DECLARED, ids=lambda layer: layer.packet_class.__name__)


@pytest.fixture(autouse=True)
def only_declared_layers(monkeypatch):
    for layer in DECLARED:
        monkeypatch.setattr(layer.packet_class, "payload_guess", [])


def by_engine(dissection):
    """By frame and layer: the fields that have a value."""
    frames = [[] for _ in range(len(dissection))]
    for table in dissection.tables():
        columns = {name: values_of(table, member).to_list() for name, member in table.layer.fields.items()}
        for row, frame in enumerate(table.frame):
            frames[frame].append(
                (table.layer, {name: each[row] for name, each in columns.items() if each[row] is not None})
            )
    return frames


def by_scapy(packet):
    for each in packet.iterpayloads():
        if isinstance(each, Header):
            scope, values = each.scope(), {}
            for name, member in each.layer.fields.items():
                value = scope.payload if member.place == "body" else scope.value(member)
                if scope.applies(member) and not isinstance(value, RawVal) and value not in (None, b"", -1):
                    values[name] = value
            yield each.layer, values


@each_layer
def test_both_read_the_same_values(layer):
    packets = random_packets(layer, 25)
    link_type, first, _ = packets[0]
    dissection = Dissection.of(batch_of([data for _, _, data in packets], link_type), first)
    reached = 0
    for (_, _, data), ours in zip(packets, by_engine(dissection), strict=True):
        packet = first.packet_class(data)
        theirs = list(by_scapy(packet))
        assert theirs == ours[: len(theirs)]
        assert len(ours) - len(theirs) <= isinstance(packet.lastlayer(), conf.raw_layer) or dissection.faults.malformed
        assert bytes(packet) == data
        reached += layer in dict(theirs)
    assert reached >= 5


@each_layer
def test_text_is_the_same_in_bulk_as_for_one_value(layer):
    packets = random_packets(layer, 12) * 25
    dissection = Dissection.of(batch_of([data for _, _, data in packets], packets[0][0]), packets[0][1])
    for table in dissection.tables(layer):
        for member in layer.fields.values():
            values = values_of(table, member)
            assert bare(member, values).to_list() == [
                None if each is None else member.show(each) for each in values.to_list()
            ]


@each_layer
def test_a_cut_at_any_length_keeps_what_was_captured(layer):
    for link_type, first, data in random_packets(layer, 25):
        whole = Dissection.of(batch_of([data], link_type), first)
        if any(whole.tables(layer)):
            break
    (expected,) = by_engine(whole)
    batch = batch_of([data[:size] for size in range(len(data) + 1)], link_type)
    packets = replace(batch.packets, length=np.full(len(batch), len(data)))
    snapped = Dissection.of(replace(batch, packets=packets), first)
    assert whole.faults.malformed or not snapped.faults.malformed
    assert snapped.is_truncated()[:-1].all()
    counts = []
    for layers in by_engine(snapped):
        counts.append(0)
        for (found, values), (original, originals) in zip(layers, expected, strict=False):
            if found is original:
                for name, value in values.items():
                    if isinstance(value, bytes):
                        assert originals[name].startswith(value)
                    else:
                        assert value == originals[name] or name.endswith("crc_status")
                counts[-1] += len(values)
    assert counts == sorted(counts)
    assert counts[-1] == sum(len(values) for _, values in expected)
    # The same bytes as whole packets are the sender's fault instead, and still get their lines.
    for dissection in (snapped, Dissection.of(batch, first)):
        assert TextRenderer({})(dissection).count(b"\n") == whole_frames(dissection).count(b"\n") == len(data) + 1
        assert TextRenderer({}, tree=True, hex_dump=True)(dissection).count(b"\n\n") == len(data) + 1


@each_layer
def test_rules_exclude_each_other_so_that_import_order_does_not_matter(layer):
    packets = random_packets(layer, 25)
    for table in Dissection.of(batch_of([data for _, _, data in packets], packets[0][0]), packets[0][1]).tables():
        matches = sum(table.evaluate(rule.when) for rule, _ in RULES[table.layer.key] if not rule.fallback)
        assert not RULES[table.layer.key] or (matches <= 1).all()


def test_rules_name_fields_and_layers_that_exist():
    keys = {layer.key for layer in LAYERS}
    for parent, rules in RULES.items():
        for rule, _ in rules:
            for name in [*dict(constraints(rule.when)), *rule.defaults]:
                key, _, member = name.rpartition(".")
                assert any(each.key == (key or parent) and member in each.fields for each in LAYERS), name
    assert {parent for parent, rules in RULES.items() if rules} <= keys
