"""Fields as Polars series: their values, and those values as text."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ibdissect.capture.batch import NANOSECONDS, Ints, Mask
from ibdissect.dissect.table import Table, both
from iblayers.declare.fields import WireField

_UNSIGNED = {8: pl.UInt8, 16: pl.UInt16, 32: pl.UInt32, 64: pl.UInt64, 128: pl.UInt128}
_FEW = 256
"""Below this many rows, Python is faster than the overhead of a Polars query."""


def dtype_of(member: WireField) -> pl.DataType:
    if member.kind in ("bytes", "text"):
        return pl.Binary()
    if member.style == "string":
        return pl.String()
    if member.kind in ("time", "duration"):
        return pl.Int64()
    return next(dtype() for bits, dtype in _UNSIGNED.items() if member.bits <= bits)


def with_nulls(values: pl.Series, present: Mask | None) -> pl.Series:
    return values if present is None else values.set(pl.Series(~present), None)


def numbers(values: NDArray[Any], present: Mask | None, member: WireField) -> pl.Series:
    return with_nulls(pl.Series(values), present).cast(dtype_of(member), wrap_numerical=True)


def slices(buffer: bytearray, start: Ints, size: Ints | int) -> pl.Series:
    view = memoryview(buffer)
    ends = (start + size).tolist()
    return pl.Series([view[a:b].tobytes() for a, b in zip(start.tolist(), ends, strict=True)], dtype=pl.Binary)


def values_of(table: Table, member: WireField, *, always: bool = False) -> pl.Series:
    """One value for each row, null where the field is absent. `always` ignores the field's `when`."""
    is_bytes = dtype_of(member) == pl.Binary
    if member.bits <= 64 and not is_bytes:
        return numbers(*(table.unconditional(member) if always else table.column(member)), member)
    extent = table.extent(member)
    present = extent.present if always else both(extent.present, table.applies(member))
    if present is not None and not present.any():
        return pl.Series(dtype=dtype_of(member)).clear(len(table))
    if is_bytes:
        return with_nulls(slices(table.buffer, extent.offset, extent.size), present)
    high, low = (pl.Series(table.bits(extent, skip, 64)).cast(pl.UInt128) for skip in (0, 8))
    return with_nulls(high * pl.Series([1 << 64], dtype=pl.UInt128) + low, present)


def mapped(values: pl.Series, function: Callable[[Any], str | None]) -> pl.Series:
    """`function` of each value, called once for each distinct one."""
    if len(values) < _FEW:
        known = functools.cache(function)
        return pl.Series([None if each is None else known(each) for each in values.to_list()], dtype=pl.String)
    if values.dtype == pl.UInt8:
        return _all_bytes(function).gather(values)
    distinct = values.unique().drop_nulls()
    texts = pl.Series([function(each) for each in distinct.to_list()], dtype=pl.String)
    return values.replace_strict(distinct, texts, default=None, return_dtype=pl.String)


@functools.cache
def _all_bytes(function: Callable[[int], str | None]) -> pl.Series:
    bits = getattr(getattr(function, "__self__", None), "bits", 8)
    return pl.Series([function(value) for value in range(1 << min(bits, 8))], dtype=pl.String)


def seconds(nanoseconds: pl.Series, digits: int = 9) -> pl.Series:
    """As decimal seconds, exactly."""
    ticks = nanoseconds // (NANOSECONDS // 10**digits) if digits != 9 else nanoseconds
    scale = pl.Series([f"1e-{digits}"]).cast(pl.Decimal(38, digits))
    return (ticks.cast(pl.Decimal(38, 0)) * scale).cast(pl.String)


def bare(member: WireField, values: pl.Series) -> pl.Series:
    """`member.show` of each value."""
    match member.style:
        case "decimal":
            return values.cast(pl.String)
        case "hex" if len(values) >= _FEW and member.bits > 8:
            count = -(-member.bits // 4)
            size = -(-count // 2)
            raw = values.fill_null(0).to_numpy().astype(">u8").view(np.uint8).reshape(-1, 8)[:, -size:]
            digits = pl.Series(np.ascontiguousarray(raw)).cast(pl.List(pl.UInt8)).cast(pl.Binary).bin.encode("hex")
            text = "0x" + (digits.str.slice(1) if count % 2 else digits)
            return text.set(values.is_null(), None) if values.has_nulls() else text
        case "bytes":
            return values.bin.encode("hex")
        case "seconds":
            return seconds(values)
        case "timestamp":
            return values.cast(pl.Datetime("ns")).dt.to_string("%Y-%m-%dT%H:%M:%S%.9fZ")
        case "string":
            return values
    return mapped(values, member.show)


def joined(parts: Sequence[pl.Expr], columns: Mapping[str, pl.Series], count: int) -> pl.Series:
    """`count` texts, each made of the parts that are not null in its row."""
    text = pl.DataFrame(columns).select(pl.concat_str(parts, ignore_nulls=True)).to_series()
    return text if columns else text.new_from_index(0, count)
