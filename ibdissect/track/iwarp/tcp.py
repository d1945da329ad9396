"""Puts one direction of a TCP connection in order."""

import heapq
from collections.abc import Callable, Iterator

Bytes = bytes | memoryview
Remark = Callable[[str, str], None]

MAX_WAITING_BYTES = 16 << 20
"""Data that waits for the segment before it. Past this, that segment counts as a hole."""
_MAX_WAITING_WITHOUT_ACKS = 256 << 10
_SEGMENT_COST = 128


def distance(sequence: int, base: int) -> int:
    """How far a 32-bit sequence number is ahead of `base`."""
    return (sequence - base + (1 << 31) & 0xFFFF_FFFF) - (1 << 31)


class Stream:
    __slots__ = ("acknowledged", "next", "waiting", "waiting_bytes")

    def __init__(self, first: int) -> None:
        self.next = first
        """The sequence number that is due, without wrapping."""
        self.acknowledged: int | None = None
        self.waiting: list[tuple[int, int, bytes]] = []
        self.waiting_bytes = 0

    def add(self, sequence: int, data: Bytes, size: int, remark: Remark) -> Iterator[tuple[Bytes, int]]:
        """What now follows in the stream: bytes, each time with the count of those after them that the capture lacks.

        `size` is that on the wire, and `data` its captured front.
        """
        start = self.next + distance(sequence, self.next)
        if start > self.next:
            heapq.heappush(self.waiting, (start, size, bytes(data)))
            self.waiting_bytes += len(data) + _SEGMENT_COST
        elif start + size > self.next:
            yield self._new_part(start, data, size)
        elif size:
            remark("retransmission", "retransmission")
        yield from self.release(remark)
        if start > self.next and size:
            remark("out-of-order", f"out of order: {start - self.next} bytes are still to come before it")

    def release(self, remark: Remark) -> Iterator[tuple[Bytes, int]]:
        """A gap is a hole once the peer has acknowledged it: it was delivered, and will not be sent again."""
        while self.waiting:
            start, size, data = self.waiting[0]
            if start > self.next:
                limit = _MAX_WAITING_WITHOUT_ACKS if self.acknowledged is None else MAX_WAITING_BYTES
                is_delivered = self.acknowledged is not None and distance(self.acknowledged, start) >= 0
                if not is_delivered and self.waiting_bytes <= limit:
                    return
                missing, self.next = start - self.next, start
                remark("hole", f"hole: the capture lacks {missing} bytes of the stream")
                yield b"", missing
            heapq.heappop(self.waiting)
            self.waiting_bytes -= len(data) + _SEGMENT_COST
            if start + size > self.next:
                yield self._new_part(start, data, size)

    def _new_part(self, start: int, data: Bytes, size: int) -> tuple[Bytes, int]:
        old, self.next = self.next - start, start + size
        return data[old:], size - max(old, len(data))
