"""One JSON object a frame: all that is needed to rebuild it, or only the chosen fields."""

import functools
import json
from collections.abc import Sequence

import numpy as np
import polars as pl

from ibdissect.dissect.catalog import Instances, Selector
from ibdissect.dissect.dissection import Dissection
from ibdissect.dissect.fragments import FIRST, LAST, Fragments
from ibdissect.dissect.frame import FRAME
from ibdissect.dissect.summary import Summary
from ibdissect.dissect.table import Table
from ibdissect.dissect.text import Text, bare, mapped
from ibdissect.dissect.values import slices, values_of, with_nulls
from ibdissect.render.columns import all_of_each, last_of_each
from iblayers.declare.fields import WireField

FORMAT_VERSION = 1
_FRAME_FIELDS = ("number", "time", "len", "cap_len", "link_type", "interface_id", "fcs_length")
_dumps = functools.partial(json.dumps, ensure_ascii=False)


def _json_values(member: WireField, values: pl.Series) -> pl.Series:
    if member.kind == "flag":
        return values.cast(pl.Boolean).cast(pl.String)
    if member.kind == "number" and not (member.style == "hex" and member.bits > 53):  # or jq would round it
        return values.cast(pl.String)
    text = bare(member, values)
    if member.kind in ("string", "text"):
        return mapped(text, _dumps)
    return text if member.style == "seconds" else '"' + text + '"'


def _object(front: str, columns: dict[str, pl.Series], back: str, count: int) -> pl.Series:
    """Members that are null are left out. Each starts with a comma, so `front` holds the first."""
    text = Text(count)
    text.add_plain(front)
    for name, values in columns.items():
        text.add(f',"{name}":{{}}', [values])
    text.add_plain(back)
    return text.series()


def whole_frames(dissection: Dissection) -> bytes:
    fragments, summary, root = Fragments(), Summary(dissection), dissection.root
    columns = {name: _json_values(FRAME.fields[name], values_of(root, FRAME.fields[name])) for name in _FRAME_FIELDS}
    malformed, is_truncated = summary.malformed(), pl.Series(dissection.is_truncated())
    columns["truncated"] = is_truncated.cast(pl.String)
    columns["malformed"] = mapped(malformed, _dumps)
    # Fields cannot hold a header or a CRC that is only partly there.
    is_partial = np.zeros(len(dissection.batch), bool)
    for table in summary.tables:
        is_partial[table.frame[table.end > table.limit]] = True
    is_partial = is_partial[root.frame] | (is_truncated | malformed.is_not_null()).to_numpy()
    if is_partial.any():
        digits = slices(root.buffer, root.start, (root.limit - root.start) * is_partial).bin.encode("hex")
        columns["bytes"] = with_nulls('"' + digits + '"', is_partial)
    fragments.add(root.frame, FIRST, _object(f'{{"version":{FORMAT_VERSION}', columns, ',"layers":[', len(root)))
    for table in summary.tables:
        fragments.add(table.frame[table.spans.depth > 1], table.place[table.spans.depth > 1], ",")
        fragments.add(table.frame, table.place, _layer(table))
    fragments.add(root.frame, LAST, "]}\n")
    return fragments.encoded()


def _layer(table: Table) -> pl.Series:
    layer, columns = table.layer, {}
    for member in layer.fields.values():
        values = values_of(table, member, always=member not in layer.derived)
        if member is layer.body:
            values = values.set(pl.Series(table.is_claimed), None)
        if values.null_count() < len(values):
            columns[member.name] = _json_values(member, values)
    return _object(f'{{"layer":"{layer.key}"', columns, "}", len(table))


class ChosenFields:
    def __init__(self, selectors: Sequence[Selector]) -> None:
        self.selectors = selectors

    def __call__(self, dissection: Dissection) -> bytes:
        columns = {}
        for selector in self.selectors:
            frame, values = selector.instances(dissection)
            found = Instances(frame, _json_values(selector.member, values))
            if selector.repeats:
                texts = "[" + all_of_each(dissection, found).list.join(",") + "]"
            else:
                texts = last_of_each(dissection, found)
            columns[selector.name] = texts.fill_null("null")
        objects = "{" + _object("", columns, "}\n", len(dissection)).str.slice(1)
        text: bytes = objects.str.join("").cast(pl.Binary).item()
        return text
