"""Makes tables of what was found in a batch's TCP segments."""

import functools
from collections.abc import Iterator

import numpy as np

from ibdissect.capture.batch import SLACK, Ints
from ibdissect.dissect.dissection import Further
from ibdissect.dissect.table import Column, Table, both
from ibdissect.track.iwarp.framing import CHECK_CRC, Cuts, Run
from ibdissect.track.rows import Findings, bare_table, tracked_table
from iblayers.connection import CONNECTION
from iblayers.iwarp import mpa


class Found(Cuts):
    def __init__(self, tcp: Table) -> None:
        super().__init__()
        self.tcp = tcp
        self.connections, self.senders = np.zeros((2, len(tcp)), np.int64)
        """By row; 0 where it is not iWARP."""
        self.runs: list[tuple[Ints, Run, int]] = []
        """The rows that a run was made of, and the verdict on its CRCs."""

    def further(self) -> Iterator[Further]:
        tcp, is_linked = self.tcp, self.connections > 0
        if not len(rows := np.flatnonzero(is_linked)):
            return
        links = bare_table(CONNECTION, tcp, rows, _columns(id=self.connections[rows], sender=self.senders[rows]))
        is_shown = is_linked & (tcp.payload_end > tcp.header_end)
        is_part, remarks, framing = is_shown.copy(), Findings(mpa.REMARK), []
        for row, kind, text in (each for each in self.remarks if is_linked[each[0]]):
            remarks.add(tcp, row, kind, text)
            is_part[row] = False
        if self.messages or self.runs:
            framing = [self._framing(links, np.cumsum(is_linked) - 1)]
            completing = rows[framing[0].sources[0].rows]
            is_part[completing], is_shown[completing] = False, True
        if is_shown.any():
            yield Further(tcp, mpa.Segment.layer, np.flatnonzero(is_shown))
        parts = [bare_table(mpa.PART, tcp, np.flatnonzero(is_part), {})] if is_part.any() else []
        yield from map(Further, [links, *parts, *remarks.tables(), *framing])

    def _framing(self, links: Table, link_of: Ints) -> Table:
        pieces = [each[2] for each in self.messages]
        numbers = [(row, kind, len(piece), *more) for row, kind, piece, *more in self.messages]
        parts = [np.array(numbers, np.int64).reshape(-1, 6).T]
        payload = self.tcp.payload_end - self.tcp.header_end
        for rows, run, verdict in self.runs:
            ends = np.array(run.ends)
            sizes, same = np.diff(ends, prepend=0), functools.partial(np.full, len(ends))
            completing = rows[np.searchsorted(np.cumsum(payload[rows]), ends - run.earlier)]
            parts.append(np.array([completing, same(mpa.FPDU_KIND), sizes, sizes, same(0), same(verdict)]))
            pieces.append(run.data[: run.ends[-1]])
        columns = np.concatenate(parts, axis=1)
        order, limit = np.argsort(columns[0], kind="stable"), np.cumsum(columns[2])
        (row, kind, captured, size, markers, crc), limit = columns[:, order], limit[order]
        counts = np.bincount(row)
        index = np.arange(1, len(row) + 1) - (np.cumsum(counts) - counts)[row]
        given = _columns(kind=kind, index=index, count=counts[row], markers=markers)
        given["crc"] = Column(crc, both(crc != CHECK_CRC, None))
        buffer, start = memoryview(b"".join((*pieces, bytes(SLACK)))), limit - captured
        return tracked_table(mpa.FRAMING, links, link_of[row], buffer, start, start + size, given, stage=2, limit=limit)


def _columns(**values: Ints) -> dict[str, Column]:
    return {name: Column(each, None) for name, each in values.items()}
