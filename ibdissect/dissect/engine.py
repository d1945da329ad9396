"""Follows the dispatch rules from layer to layer, once a layer for the whole batch."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ibdissect.capture.batch import Ints, Mask
from ibdissect.dissect.table import EVERY, Rows, Source, Spans, Table
from iblayers.carriers.capture import Data
from iblayers.declare.layer import LAYERS, RULES, Layer

MAX_DEPTH = 48
"""Layers in one frame."""


@dataclass
class Faults:
    malformed: dict[int, str] = field(default_factory=dict)
    """By frame: the first thing that its sender got wrong."""
    cut: set[int] = field(default_factory=set)
    """Frames that carry only the front of a packet, and say so."""


def dissect(below: Table, faults: Faults, first: Layer | None = None, rows: Rows = EVERY) -> list[Table]:
    """The layers in the payloads of `below`, each table after the ones that it lies on.

    `first` overrules the dispatch rules of `below`, for its `rows` alone.
    """
    waiting: defaultdict[Layer, list[Source]] = defaultdict(list)
    for layer, source in [(first, Source(below, rows))] if first else _dispatch(below, faults):
        waiting[layer].append(source)
        below.is_claimed[source.rows] = True
    tables, rank = [], _ranks(len(LAYERS))
    while waiting:
        layer = min(waiting, key=rank.__getitem__)
        sources = waiting.pop(layer)
        table = Table(layer, below.buffer, _payloads(sources), sources, stage=below.stage)
        _judge(table, faults)
        if layer.header_end.bit and table.sound is not None:
            table = table.take(table.start < table.limit)
        if len(table):
            tables.append(table)
            for above, source in _dispatch(table, faults):
                waiting[above].append(source)
                table.is_claimed[source.rows] = True
    return tables


def unclaimed_data(tables: list[Table]) -> Iterator[Table]:
    """The payloads that no layer took, and that their own layer has no name for."""
    by_buffer: defaultdict[int, list[Source]] = defaultdict(list)
    for table in tables:
        if table.layer.body is None:
            is_left = ~table.is_claimed & (table.payload_end > table.header_end)
            if count := np.count_nonzero(is_left := is_left if table.sound is None else is_left & table.sound):
                by_buffer[id(table.buffer)].append(Source(table, _rows(is_left, count)))
    for sources in by_buffer.values():
        yield Table(Data.layer, sources[0].table.buffer, _payloads(sources), sources, stage=sources[0].table.stage)


@functools.cache
def _ranks(_layer_count: int) -> dict[Layer, int]:
    """Parents before children, so that only a tunnel brings a layer up twice."""
    order: dict[Layer, None] = {}
    seen = set()

    def visit(key: str) -> None:
        for _, layer in RULES[key]:
            if layer not in seen:
                seen.add(layer)
                visit(layer.key)
                order[layer] = None

    for layer in LAYERS:
        if not layer.after:
            visit(layer.key)
    ranked = [*reversed(order), *(layer for layer in LAYERS if layer not in order)]
    return {layer: rank for rank, layer in enumerate(ranked)}


def _payloads(sources: list[Source]) -> Spans:
    parts = []
    for table, rows, _ in sources:
        stop = table.payload_end[rows]
        limit = np.minimum(table.limit[rows], stop)
        parts.append(Spans(table.frame[rows], table.header_end[rows], stop, limit, table.spans.depth[rows] + 1))
    return parts[0] if len(parts) == 1 else Spans(*map(np.concatenate, zip(*parts, strict=True)))


def _rows(mask: Mask, count: int | np.intp) -> Rows:
    return EVERY if count == len(mask) else np.flatnonzero(mask)


def _dispatch(table: Table, faults: Faults) -> Iterator[tuple[Layer, Source]]:
    is_open = np.ones(len(table), bool) if table.sound is None else table.sound.copy()
    too_deep = is_open & (table.spans.depth >= MAX_DEPTH)
    for frame in table.frame[too_deep].tolist():
        faults.malformed.setdefault(frame, f"more than {MAX_DEPTH} layers")
    is_open &= ~too_deep
    left = np.count_nonzero(is_open)
    for rule, layer in RULES[table.layer.key]:
        if not left:
            break
        matches = is_open & table.evaluate(rule.when)
        if count := np.count_nonzero(matches):
            yield layer, Source(table, _rows(matches, count), rule.protocol)
            is_open ^= matches
            left -= count


def _judge(table: Table, faults: Faults) -> None:
    """Lengths that contradict each other are the sender's fault. Bytes that are merely not captured are not."""
    layer, span = table.layer, table.spans.stop - table.start
    claimed = table.end - table.start
    overrun = claimed > span
    if table.sound is None and not overrun.any():
        return
    name = layer.key.upper().replace(".", " ").replace("_", " ")
    needed = table.header_end - table.start + table.end - table.payload_end
    is_captured = table.header_end <= table.limit
    is_sound = is_captured if table.sound is None else table.sound
    is_short = span < table.header_end - table.start if layer.length is not None else span < needed
    overrun &= is_sound & ~np.isin(claimed - span, layer.stripped)
    lacks_bytes, is_cut = is_short | overrun, table.end_where("cuts") == table.spans.stop
    faults.cut.update(table.frame[lacks_bytes & is_cut].tolist())

    def report(rows: Mask, template: str, *numbers: Ints) -> None:
        for frame, *values in zip(*(column[rows].tolist() for column in (table.frame, *numbers)), strict=True):
            faults.malformed.setdefault(frame, f"{name} {template.format(*values)}")

    report(is_short & ~is_cut, "needs {} bytes, and {} are left", needed, span)
    report(overrun & ~is_cut, "should be {} bytes long, and {} are left", claimed, span)
    is_impossible = is_captured & ~is_sound & ~is_short
    report(is_impossible & (claimed < needed), "gives its length as {} bytes, and needs {}", claimed, needed)
    report(is_impossible, "gives an impossible header length")
