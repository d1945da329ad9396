"""Reads pasted bytes: plain or spaced hex, a C array, or a dump from tcpdump, xxd, hexdump -C, od or Wireshark."""

import contextlib
import itertools
import re
from collections.abc import Iterator

from ibdissect.errors import InputError

MAX_CHARACTERS = 16 << 20
_OFFSET = re.compile(r"\s*(?:0x)?([0-9a-f]{3,16})(:\s*|\s+|$)(.*)", re.IGNORECASE)
_GROUP = re.compile(r"( {0,2})((?:[0-9a-f]{2})+)(?=\s|$)", re.IGNORECASE)
_COLOUR_OR_BOM = re.compile(r"\x1b\[[0-9;]*[mK]|\ufeff")
_NOT_DIGITS = re.compile(r"""0x|\\x|[\s,:;.{}\[\]"'\\-]""", re.IGNORECASE)


def parse_hex(text: str) -> list[bytes]:
    """The packets in `text`. A dump starts a new one wherever its offset starts again; plain hex is one packet."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"hex input is longer than the limit of {MAX_CHARACTERS} characters")
    lines = _lines(text)
    packets = _dump(lines) if _is_dump(lines) else [_plain(lines)]
    if not any(packets):
        raise InputError("hex input holds no bytes")
    return packets


def other_readings(text: str) -> Iterator[list[bytes]]:
    """Plain hex as a packet a line, and as a packet a paragraph."""
    lines = _lines(text)
    paragraphs = [
        list(group) for is_blank, group in itertools.groupby(lines, lambda line: not line.strip()) if not is_blank
    ]
    for groups in () if _is_dump(lines) else ([[line] for line in lines], paragraphs):
        with contextlib.suppress(InputError):
            yield list(filter(None, map(_plain, groups)))


def _lines(text: str) -> list[str]:
    return _COLOUR_OR_BOM.sub("", text).replace("\xa0", " ").splitlines()


def _is_dump(lines: list[str]) -> bool:
    """A dump sets its offsets apart from the bytes: by a colon, or by starting at 0 with a gap or a greater width."""
    for match in filter(None, map(_OFFSET.match, lines)):
        offset, separator, rest = match.groups()
        if group := _GROUP.match(rest):
            is_apart = separator != " " or len(group[2]) < len(offset)
            return is_apart if int(offset, 16) == 0 else separator.startswith(": ")
    return False


def _plain(lines: list[str]) -> bytes:
    digits = []
    for number, line in enumerate(lines, 1):
        line = re.sub(r"/\*.*?\*/|(#|//).*|^.*_len = .*|^.*=|^\s*b(?=['\"])", "", line)
        line = re.sub(r"\b0x([0-9a-f])\b", r"0\1", line, flags=re.IGNORECASE)
        for word in filter(None, _NOT_DIGITS.split(line)):
            if not re.fullmatch("[0-9a-fA-F]+", word):
                raise InputError(f"hex input, line {number}: {word[:20]!r} is not hexadecimal")
            digits.append(word)
    try:
        # Text that was wrapped may break a byte; single digits between separators may have lost a zero.
        return bytes.fromhex((" " if any(len(word) == 1 for word in digits[1:-1]) else "").join(digits))
    except ValueError:
        raise InputError("hex input has a byte with one digit: every byte needs two") from None


def _dump(lines: list[str]) -> list[bytes]:
    rows, is_frame, started = [], True, False
    for number, line in enumerate(lines, 1):
        match = _OFFSET.match(line)
        if line.strip() == "*":
            raise InputError(f"hex input, line {number}: '*' hides repeated lines; make the dump with -v")
        if source := re.fullmatch(r"(.+) \(\d+ bytes?\):", line.strip()):  # tshark also dumps what it reassembled
            is_frame, started = source[1] in ("Frame", "Packet"), False
        elif match and (_GROUP.match(match[3]) or not match[3]):
            if not is_frame and started and int(match[1], 16) == 0:
                is_frame = True
            started = True
            rows += [(number, int(match[1], 16), match[3])] * is_frame
    packets: list[bytearray] = []
    first = width = None
    for (number, offset, rest), following in itertools.zip_longest(rows, rows[1:]):
        if first is None or offset == 0:
            packets.append(bytearray())
            first, width = offset, None
        if offset != first + len(packets[-1]):
            raise InputError(f"hex input, line {number}: offset {offset:#x} does not follow the bytes before it")
        if following and following[1] > offset:
            width = following[1] - offset
        packets[-1] += _row(rest)[:width]
    return [bytes(packet) for packet in packets]


def _row(text: str) -> bytes:
    """The bytes of one line, without the column that repeats them as characters."""
    data, position = b"", 0
    while group := _GROUP.match(text, position):
        if len(group[1]) == 2 and _repeats(data, text[position:].strip()):
            break
        data, position = data + bytes.fromhex(group[2]), group.end()
    return data


def _repeats(data: bytes, column: str) -> bool:
    shown = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in data)
    return column.replace(" ", "") in (shown.replace(" ", ""), shown.replace(" ", "."))
