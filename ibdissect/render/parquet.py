"""Streams frames into a Parquet file."""

import queue
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

import polars as pl
from polars.io.plugins import register_io_source

FORMAT_VERSION = 1
_ROW_GROUP_CELLS = 1 << 21


def write_parquet(parts: Iterable[pl.DataFrame], schema: pl.Schema, file: BinaryIO) -> None:
    """Polars pulls from its own threads. The parts are made on this one, so that errors and Ctrl-C stay plain."""
    handed: queue.Queue[pl.DataFrame | None] = queue.Queue(1)

    def take(*_: object) -> Iterator[pl.DataFrame]:
        while (part := handed.get()) is not None:
            yield part

    def sink() -> None:
        metadata = {"ibdissect.format_version": str(FORMAT_VERSION)}
        rows = _ROW_GROUP_CELLS // len(schema)
        register_io_source(take, schema=schema).sink_parquet(file, metadata=metadata, row_group_size=rows)

    def hand(part: pl.DataFrame | None) -> None:
        while not writing.done():
            try:
                return handed.put(part, timeout=0.1)
            except queue.Full:
                continue
        return None

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(sink)
        try:
            for part in parts:
                hand(part)
                if writing.done():
                    break
        finally:
            hand(None)
    try:
        writing.result()
    except pl.exceptions.ComputeError as error:  # how Polars reports a full disk
        raise OSError(0, str(error).splitlines()[0]) from None
