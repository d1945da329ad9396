"""One TCP connection that carries iWARP, or may yet turn out to."""

import numpy as np

from ibdissect.capture.batch import Ints
from ibdissect.track.iwarp.framing import Cuts, Framer, Session
from ibdissect.track.iwarp.tables import Found
from ibdissect.track.iwarp.tcp import Bytes, Stream

FIN, SYN, RST, ACK = 1, 2, 4, 16


class Flow(Session):
    def __init__(self, client: int, first_sequence: int | None) -> None:
        """`first_sequence` is that of the SYN, if the flow starts with one."""
        super().__init__(client, first_sequence is not None)
        self.first_sequence, self.id, self.counted_bytes = first_sequence, 0, 0
        self.is_closing = False
        self.streams: list[Stream | None] = [None, None]
        self.framers = [Framer(self, 0), Framer(self, 1)]

    def held_bytes(self) -> int:
        return sum(each.held_bytes for each in self.framers) + sum(each.waiting_bytes for each in self.streams if each)

    def add(self, side: int, flags: int, sequence: int, data: Bytes, size: int, cuts: Cuts) -> None:
        stream, has_place = self.streams[side], size or flags & (SYN | FIN)
        if not (has_place or (stream and stream.waiting)):
            return
        sequence += bool(flags & SYN)
        stream = self.streams[side] = stream or Stream(sequence)
        parts = stream.add(sequence, data, size, cuts.remark) if has_place else stream.release(cuts.remark)
        for part, missing in parts:
            self.framers[side].add(part, cuts)
            if missing:
                self.framers[side].skip(missing, cuts)

    def add_at_once(self, rows: Ints, sides: Ints, found: Found) -> bool:
        """Takes all these segments if they are whole and in order, and their framing is plain. Otherwise none."""
        tcp, runs = found.tcp, []
        flags, has_data = tcp.number("flags")[rows], tcp.payload_end[rows] > tcp.header_end[rows]
        if (flags & RST).any() or (tcp.payload_end[rows] > tcp.limit[rows]).any():
            return False
        for side, (stream, framer) in enumerate(zip(self.streams, self.framers, strict=True)):
            if stream is None or stream.waiting or not framer.is_plain:
                return False
            own = rows[(sides == side) & (has_data | (flags & FIN > 0))]
            starts, ends = tcp.header_end[own], tcp.payload_end[own]
            due = stream.next + np.cumsum(ends - starts) - (ends - starts) & 0xFFFF_FFFF
            if (due != tcp.number("seq_raw")[own]).any():
                return False
            if not (run := framer.run([tcp.buffer[a:b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True)])):
                return False
            runs.append((stream, framer, own, run, rows[(sides != side) & (flags & ACK > 0)]))
        for stream, framer, own, run, acknowledging in runs:
            framer.take(run)
            stream.next += len(run.data) - run.earlier
            if len(acknowledging):
                stream.acknowledged = int(tcp.number("ack_raw")[acknowledging[-1]])
            if run.ends and self.crc is not None:
                found.runs.append((own, run, self.crc))
        self.is_closing |= bool((flags & FIN).any())
        found.connections[rows], found.senders[rows] = self.id, sides ^ self.client
        return True
