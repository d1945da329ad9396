"""Files that appear whole or not at all."""

import contextlib
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from ibdissect.errors import InputError


@contextlib.contextmanager
def whole_file(name: str, inputs: Iterable[str] = ()) -> Iterator[BinaryIO]:
    """Write beside `name`, and rename on success. `-`, a device or a pipe is written directly."""
    if name == "-":
        yield sys.stdout.buffer
        return
    path = Path(name)
    if path.exists() and not path.is_file():
        with path.open("wb") as stream:
            yield stream
        return
    if path.exists() and any(os.path.samestat(path.stat(), os.stat(0 if each == "-" else each)) for each in inputs):  # noqa: PTH116
        raise InputError(f"{name}: is also the input, and would be overwritten")
    path = path.resolve()
    draft = path.with_name(f".{path.name[:200]}.{secrets.token_hex(4)}.part")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
        draft.replace(path)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename = name
        raise
    finally:
        draft.unlink(missing_ok=True)
