"""The `frame` layer: what is known about a packet apart from its bytes."""

import datetime
import decimal
import re
from typing import ClassVar

import numpy as np

from ibdissect.capture.batch import NANOSECONDS, NO_TIME, Batch
from ibdissect.dissect.table import Column, Spans, Table, both
from iblayers.carriers.routes import LINK_TYPES
from iblayers.declare import Flag, Layer, Uint, WireField
from iblayers.declare.fields import Label, Style

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


class Seconds(Uint):
    """Nanoseconds, written as seconds."""

    style: ClassVar[Style] = "seconds"
    kind: ClassVar[str] = "duration"

    def parse(self, text: str) -> int:
        try:
            return self.fit_time(int(decimal.Decimal(text).scaleb(9)))
        except (ArithmeticError, ValueError):
            raise ValueError(f"{text!r} is not a number of seconds") from None

    def fit_time(self, nanoseconds: int) -> int:
        if abs(nanoseconds) >= 1 << 63:
            raise ValueError("the time is out of range")
        return nanoseconds


class Epoch(Seconds):
    kind: ClassVar[str] = "time"


class Timestamp(Epoch):
    style: ClassVar[Style] = "timestamp"

    def parse(self, text: str) -> int:
        fraction = re.search(r"(?<=:\d\d)\.(\d+)", text)  # datetime would drop the nanoseconds
        try:
            moment = datetime.datetime.fromisoformat(text).replace(microsecond=0)
            seconds = (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH) // datetime.timedelta(seconds=1)
            return self.fit_time(seconds * NANOSECONDS + (int(fraction[1].ljust(9, "0")[:9]) if fraction else 0))
        except ValueError:
            raise ValueError(f'{text!r} is not a time such as "2026-01-31 12:00:00.5", which means UTC') from None


_FROM_THE_FILE: list[WireField] = [
    Uint("number", 64, "Position in the capture, from 1"),
    Timestamp("time", 64, "When it was captured, in UTC"),
    Epoch("time_epoch", 64, "When it was captured, in seconds since 1970"),
    Seconds("time_relative", 64, "Seconds since the first frame"),
    Seconds("time_delta", 64, "Seconds since the frame before"),
    Uint("len", 32, "Bytes on the wire"),
    Uint("cap_len", 32, "Bytes in the capture"),
    Uint("link_type", 16, "How the capture file says that it starts", words=LINK_TYPES),
    Uint("interface_id", 32, "Capture interface, counted within its pcapng section"),
    Uint("fcs_length", 8, "Bytes of Ethernet FCS that the capture file announces"),
]
_FROM_THE_LAYERS: list[WireField] = [
    Flag("truncated", "The capture, a mirror port or IP fragmentation kept only part of the packet", ws="/_ws.short"),
    Label("malformed", "What the sender got wrong in its lengths", ws="/_ws.malformed"),
    Label("protocols", "Its layers, joined by colons"),
    Label("source", "Innermost source address", ws=("/_ws.col.Source", "/_ws.col.def_src")),
    Label("destination", "Innermost destination address", ws=("/_ws.col.Destination", "/_ws.col.def_dst")),
    Label("protocol", "Innermost link or transport, as the summary names it", ws="/_ws.col.Protocol"),
    Label("info", "The summary", ws="/_ws.col.Info"),
]
FRAME = Layer("frame", spec="", derived=[*_FROM_THE_FILE, *_FROM_THE_LAYERS])
FRAME.declare("Frame", [])


def frame_table(batch: Batch) -> Table:
    packets, count = batch.packets, len(batch)
    has_time = both(packets.time != NO_TIME, None)
    before = np.append(batch.previous_time, packets.time[:-1])[:count]
    given = {
        "number": Column(np.arange(batch.first_number, batch.first_number + count), None),
        "time": Column(packets.time, has_time),
        "time_epoch": Column(packets.time, has_time),
        "time_relative": Column(packets.time - batch.first_time, has_time),
        "time_delta": Column(np.where(before == NO_TIME, 0, packets.time - before), has_time),
        "len": Column(packets.length - packets.pseudo_header, None),
        "cap_len": Column(packets.captured - packets.pseudo_header, None),
        "link_type": Column(packets.link_type, None),
        "interface_id": Column(packets.interface, None),
        "fcs_length": Column(packets.fcs_length, None),
    }
    start = packets.start
    spans = Spans(np.arange(count), start, start + packets.length, start + packets.captured, np.zeros(count, np.int64))
    return Table(FRAME, batch.buffer, spans, given=given)
