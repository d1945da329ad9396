"""A second process that renders every other batch of a large file.

It runs the whole command for itself, so nothing but finished text passes between the two. Threads would not do:
the many small steps of rendering keep the interpreter lock busy.
"""

from __future__ import annotations

import contextlib
import os
import signal
import stat
import struct
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, BinaryIO

from ibdissect.errors import InputError

if TYPE_CHECKING:
    from ibdissect.dissect.dissection import Dissection

Render = Callable[["Dissection"], bytes]
WORTHWHILE_BYTES = 48 << 20
_MESSAGE = struct.Struct("qqq")


class Turns:
    """Wraps a renderer. Without a pipe there is no helper, and every batch is rendered here."""

    def __init__(self, pipe: BinaryIO | None = None, is_helper: bool = False) -> None:
        self.pipe, self.is_helper, self.count = pipe, is_helper, 0

    def text(self, render: Render, dissection: Dissection) -> bytes:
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
            if len(header := self.pipe.read(_MESSAGE.size)) == _MESSAGE.size:
                *their_label, size = _MESSAGE.unpack(header)
                if tuple(their_label) == label and len(text := self.pipe.read(size)) == size:
                    return text
            self.pipe = None  # the helper has died, or saw a file that was still growing
        return render(dissection)


def _is_worthwhile(name: str) -> bool:
    status = os.stat(name)  # noqa: PTH116
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return stat.S_ISREG(status.st_mode) and status.st_size >= WORTHWHILE_BYTES and cores > 1


@contextlib.contextmanager
def taking_turns(name: str | None) -> Iterator[Turns]:
    """Runs the block in two processes if `name` is a large file. Enter it before Polars starts its threads."""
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
