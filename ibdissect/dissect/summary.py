"""The columns of a frame's line, made from its layers' templates."""

import functools
import string
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from ibdissect.capture.batch import Ints
from ibdissect.dissect.dissection import Dissection
from ibdissect.dissect.fragments import FIRST, LAST, Fragments
from ibdissect.dissect.table import Table
from ibdissect.dissect.values import bare, joined, mapped, numbers, values_of, with_nulls
from iblayers.declare.layer import Say, find_field

Palette = Mapping[str | None, tuple[str, str]]
"""By tone: what to write before and after a text."""
NO_COLOUR: Palette = {}
_MARKS = LAST >> 1


def paint(text: str, tone: str | None, palette: Palette) -> str:
    before, after = palette.get(tone, ("", ""))
    return before + text + after


@functools.cache
def _parsed(template: str) -> tuple[str, list[tuple[str, bool]]]:
    """The template for `pl.format`, and for each of its gaps the field and whether words are wanted."""
    parts = list(string.Formatter().parse(template))
    text = "".join(literal + ("{}" if name else "") for literal, name, _, _ in parts)
    return text, [(name, form == "words") for _, name, form, _ in parts if name]


def _text(table: Table, name: str, in_words: bool) -> pl.Series:
    if "." in name:
        member, inherited = find_field(name)[1], table.number(name)
        values = numbers(inherited, inherited >= 0, member)
    else:
        member = table.layer.fields[name]
        values = values_of(table, member)
    if values.null_count() == len(values):
        return values.cast(pl.String)
    return mapped(values, member.phrase) if in_words else bare(member, values)


def spoken(table: Table, clauses: Sequence[str | Say], frame: str, palette: Palette) -> pl.Series | None:
    """For each row its clauses, each set in `frame` at the "*". None if no row has any."""
    columns: dict[str, pl.Series] = {}
    parts = []
    for index, clause in enumerate(Say(each) if isinstance(each, str) else each for each in clauses):
        holds = None if clause.when is None else table.holds(clause.when)
        if holds is not None and not holds.any():
            continue
        template, gaps = _parsed(clause.text)
        texts = {f"{index}.{gap}": _text(table, *gaps[gap]) for gap in range(len(gaps))}
        if any(text.null_count() == len(table) for text in texts.values()):
            continue
        part = pl.format(frame.replace("*", paint(template, clause.tone or table.layer.tone, palette)), *texts)
        if holds is not None and not holds.all():
            texts[f"{index}.holds"] = pl.Series(holds)
            part = pl.when(pl.col(f"{index}.holds")).then(part)
        columns |= texts
        parts.append(part)
    if not parts:
        return None
    return joined(parts, columns, len(table))


class Summary:
    def __init__(self, dissection: Dissection, palette: Palette = NO_COLOUR) -> None:
        self.dissection, self.palette = dissection, palette
        self.tables = list(dissection.tables())

    def _in_frame_order(self, parts: list[tuple[Ints, pl.Series]]) -> pl.Series:
        """The last text given for each frame; null for a frame that has none."""
        index, count = np.zeros(len(self.dissection.batch), np.uint32), 1
        for frames, texts in parts:
            index[frames] = np.arange(count, count := count + len(texts))
        texts = pl.concat([pl.Series([None], dtype=pl.String), *(texts for _, texts in parts)], rechunk=True)
        return texts.gather(index[self.dissection.frames])

    def address(self, end: int) -> pl.Series:
        """0 for the source, 1 for the destination."""
        last = np.full(len(self.dissection.batch), -1)
        addressed = [table for table in self.tables if table.layer.addresses]
        for index, table in enumerate(addressed):
            last[table.frame[table.header_end <= table.limit]] = index
        parts = []
        for index, table in enumerate(addressed):
            if (rows := last[table.frame] == index).any() and table.layer.addresses:
                own = table.take(rows)
                if (texts := spoken(own, [table.layer.addresses[end]], "*", NO_COLOUR)) is not None:
                    parts.append((own.frame, texts))
        return self._in_frame_order(parts)

    def protocol(self) -> pl.Series:
        names, index = ["unknown"], np.zeros(len(self.dissection.batch), np.uint32)
        for table in self.dissection.all_tables:
            routes = [(source.protocol, source.table.frame[source.rows]) for source in table.sources if source.protocol]
            for name, frames in [(table.layer.protocol, table.frame), *routes]:
                if name:
                    index[frames] = len(names)
                    names.append(name)
        return pl.Series(names).gather(index[self.dissection.frames])

    def protocols(self) -> pl.Series:
        fragments = Fragments()
        for table in self.tables:
            fragments.add(table.frame, table.place, f":{table.layer.key}")
        return fragments.by_frame(self.dissection.frames).str.slice(1)

    def malformed(self) -> pl.Series:
        faults = self.dissection.faults.malformed
        return self._in_frame_order(
            [(np.array(list(faults), np.int64), pl.Series(list(faults.values()), dtype=pl.String))]
        )

    def info(self) -> pl.Series:
        fragments = Fragments()
        self.add_info(fragments)
        return fragments.by_frame(self.dissection.frames)

    def add_info(self, fragments: Fragments) -> None:
        """The innermost headline, the clauses of the layers above it, and then the marks of all layers."""
        dissection, tables = self.dissection, self.tables
        headline = np.full(len(dissection.batch), -1)
        for index, table in enumerate(tables):
            if table.layer.headline:
                headline[table.frame] = index
        unnamed = dissection.root.take(headline[dissection.frames] < 0)
        if len(unnamed):
            fragments.add(unnamed.frame, FIRST, "Link type " + _text(unnamed, "link_type", True))
        for index, table in enumerate(tables):
            layer = table.layer
            if layer.summary and (speaks := headline[table.frame] <= index).any():
                speaker = table.take(speaks)
                text = spoken(speaker, layer.summary, ", *", self.palette)
                if layer.headline:
                    fragments.add(speaker.frame, speaker.place, self._headline(speaker, text))
                elif text is not None:
                    fragments.add(speaker.frame, speaker.place, text)
            if (marks := spoken(table, layer.marks, " [*]", self.palette)) is not None:
                fragments.add(table.frame, _MARKS + table.place, marks)
        fragments.add(
            dissection.frames[dissection.is_truncated()], LAST - 1, f" [{paint('truncated', 'warning', self.palette)}]"
        )
        if dissection.faults.malformed:
            before, after = self.palette.get("error", ("", ""))
            fragments.add(dissection.frames, LAST - 1, f" [{before}malformed: " + self.malformed() + f"{after}]")

    def _headline(self, table: Table, text: pl.Series | None) -> pl.Series | str:
        """A header that is cut short may have nothing to say but its title."""
        if text is None:
            return table.layer.title
        text = text.str.slice(2)
        return text if table.sound is None else with_nulls(text, (text != "").to_numpy()).fill_null(table.layer.title)
