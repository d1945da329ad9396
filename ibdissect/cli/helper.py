"""A second process that renders every other batch of a large file.

It runs the whole command for itself, so nothing but finished text passes between the two. Threads would not do:
the many small steps of rendering keep the interpreter lock busy.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import stat
import struct
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING

from ibdissect.errors import InputError

if TYPE_CHECKING:
    from ibdissect.dissect.dissection import Dissection

Render = Callable[["Dissection"], bytes]
WORTHWHILE_BYTES = 48 << 20
_PATIENCE_SECONDS = 10
_MESSAGE = struct.Struct("qqq")


class Turns:
    """Wraps a renderer. Without a pipe there is no helper, and every batch is rendered here."""

    def __init__(self, pipe: IO[bytes] | None = None, is_helper: bool = False) -> None:
        self.pipe, self.is_helper, self.count = pipe, is_helper, 0

    def text(self, render: Render, dissection: Dissection) -> bytes | bytearray:
        """What this process should print."""
        self.count += 1
        is_helpers_turn, label = self.count % 2 == 0, (dissection.batch.first_number, len(dissection.batch))
        if self.pipe and self.is_helper:
            if is_helpers_turn:
                text = render(dissection)
                self.pipe.writelines((_MESSAGE.pack(*label, len(text)), text))
                self.pipe.flush()
            return b""
        if self.pipe and is_helpers_turn:
            if header := _received(self.pipe, _MESSAGE.size):
                *their_label, size = _MESSAGE.unpack(header)
                if tuple(their_label) == label and (their_text := _received(self.pipe, size)):
                    return their_text
            self.pipe = None  # the helper has died or hangs, or saw a file that was still growing
        return render(dissection)


def _received(pipe: IO[bytes], size: int) -> bytearray | None:
    data = bytearray(size)
    rest = memoryview(data)
    while rest and select.select([pipe], [], [], _PATIENCE_SECONDS)[0] and (count := os.readv(pipe.fileno(), [rest])):
        rest = rest[count:]
    return None if rest else data


def _is_worthwhile(name: str) -> bool:
    status = os.stat(name)  # noqa: PTH116
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return stat.S_ISREG(status.st_mode) and status.st_size >= WORTHWHILE_BYTES and cores > 1


@contextlib.contextmanager
def taking_turns(name: str | None) -> Iterator[Turns]:
    """Runs the block in two processes if `name` is a large file. Enter it before Polars runs any query."""
    if name in (None, "-") or not _is_worthwhile(str(name)):
        yield Turns()
        return
    reading, writing = os.pipe()
    helper = os.fork()
    os.close(writing if helper else reading)
    if not helper:
        # The first process meets the same faults, and reports them.
        with contextlib.suppress(InputError, OSError, KeyboardInterrupt), os.fdopen(writing, "wb") as pipe:
            yield Turns(pipe, is_helper=True)
        os._exit(0)
    with os.fdopen(reading, "rb") as answers:
        try:
            yield Turns(answers)
        finally:
            os.kill(helper, signal.SIGKILL)
            os.waitpid(helper, 0)
