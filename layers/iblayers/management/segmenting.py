"""Splits a management message into an RMPP exchange."""

from collections.abc import Iterator
from typing import NamedTuple

from scapy.packet import Packet

from iblayers.mad import MAD, MAD_BYTES, RESPONSE
from iblayers.management.rmpp import (
    ACK,
    ACTIVE,
    CLASS_HEADER_BYTES,
    DATA,
    FIRST,
    LAST,
    NO_TIME_GIVEN,
    PAYLOAD_BYTES,
    RMPP,
)  # fmt: skip

_COMMON_HEADER = 24


class Step(NamedTuple):
    from_sender: bool
    mad: Packet


def segment(headers: Packet | bytes, data: bytes, window: int = 64, double_sided: bool = False) -> list[Step]:
    """Every MAD of a transfer of `data`, ACKs included, in the order of a run without loss.

    `headers` is a MAD whose common and class headers each segment repeats. The receiver opens `window` further
    segments with each ACK. With `double_sided`, a last ACK hands the turn to the receiver for its answer.
    """
    front = bytes(headers).ljust(MAD_BYTES, b"\0")
    size = CLASS_HEADER_BYTES.get(MAD(front).mgmt_class)
    if size is None:
        raise ValueError(f"class {MAD(front).mgmt_class:#04x} does not use RMPP; see use_rmpp")
    if window < 1:
        raise ValueError("the window must hold at least one segment")
    class_header, room = front[MAD_BYTES - PAYLOAD_BYTES :][:size], PAYLOAD_BYTES - size
    pieces = [data[start : start + room] for start in range(0, len(data), room)] or [b""]

    def mad(from_sender: bool, kind: int, flags: int, number: int, word: int, piece: bytes = b"") -> Step:
        common = bytearray(front[:_COMMON_HEADER])
        common[3] ^= 0 if from_sender else RESPONSE
        rmpp = RMPP(type=kind, resp_time=NO_TIME_GIVEN, flags=ACTIVE | flags, segment=number, length_or_window=word)
        return Step(from_sender, MAD((bytes(common) + bytes(rmpp) + class_header + piece).ljust(MAD_BYTES, b"\0")))

    def steps() -> Iterator[Step]:
        window_last = 1
        for number, piece in enumerate(pieces, 1):
            is_last = number == len(pieces)
            length = size + len(piece) if is_last else len(data) + size * len(pieces) if number == 1 else 0
            yield mad(True, DATA, FIRST * (number == 1) | LAST * is_last, number, length, piece)
            if is_last or number == window_last:
                window_last += window * (not is_last)
                yield mad(False, ACK, 0, number, window_last)
        if double_sided:
            yield mad(True, ACK, 0, 0, 1)

    return list(steps())
