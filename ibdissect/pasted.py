"""Pasted bytes come without a link type, so the layer that they start with is named or worked out."""

from ibdissect.capture.batch import Batch, batch_of
from ibdissect.capture.hexdump import parse_hex
from ibdissect.dissect.catalog import suggestion
from ibdissect.dissect.dissection import Dissection
from ibdissect.errors import InputError
from iblayers.declare.layer import LAYERS, Layer

_LINK_TYPES = {"eth": 1, "ip": 101, "ipv6": 101, "lrh": 247, "sll": 113, "erf": 197, "null": 0, "ipoib.capture": 242}
_USER_LINK_TYPE = 147
_GUESSES = ("eth", "ip", "lrh", "grh", "sll")


def pasted_batch(text: str, first: str | None) -> tuple[Batch, Layer | None]:
    """The batch, and its first layer if no link type starts with that one."""
    packets = parse_hex(text)
    if first is not None:
        return _starting_with(packets, first.lower())
    evidence = {key: _evidence(*_starting_with(packets, key)) for key in _GUESSES}
    best = max(evidence, key=evidence.__getitem__)
    if not any(evidence[best]):
        raise InputError("these bytes do not start like Ethernet, IP or InfiniBand; name their first layer with --as")
    return _starting_with(packets, best)


def _starting_with(packets: list[bytes], key: str) -> tuple[Batch, Layer | None]:
    if key in _LINK_TYPES:
        return batch_of(packets, _LINK_TYPES[key]), None
    layers = [layer for layer in LAYERS if layer.key == key and layer.wire]
    if not layers:
        raise InputError(f"no layer is named {key!r}; {suggestion(key, [layer.key for layer in LAYERS])}")
    return batch_of(packets, _USER_LINK_TYPE), layers[0]


def _evidence(batch: Batch, first: Layer | None) -> tuple[bool, bool, int]:
    """How well a reading fits: a right ICRC, lengths that add up, and how many headers confirm each other."""
    dissection = Dissection.of(batch, first)
    tables = [table for table in dissection.all_tables if table.layer.key != "data"]
    has_good_icrc = any((table.number("icrc_status") == 0).any() for table in tables)
    is_confirmed = len(tables) > 1
    if tables and tables[0].layer.key == "lrh":  # any two bits pass for its next header, so its length must fit
        is_confirmed = any(each.layer.key == "bth" for each in tables) and bool(
            (tables[0].end >= tables[0].limit).all()
        )
        is_confirmed &= not dissection.faults.malformed
    return has_good_icrc, is_confirmed and not dissection.faults.malformed, len(tables) * is_confirmed
