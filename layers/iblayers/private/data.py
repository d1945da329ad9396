"""Private data that no layer decodes."""

from iblayers.declare import Body, quoted_text

PRIVATE_DATA = "private data {private_data:words}"
_SHOWN_BYTES = 24


def _in_short(data: bytes) -> str | None:
    return quoted_text(data) or data[:_SHOWN_BYTES].hex() + "…" * (len(data) > _SHOWN_BYTES) or None


def _without_fill(data: bytes) -> str | None:
    """The CM has no length for it, so the zeros that fill the MAD are left out, but no part of a 32-bit word."""
    used = len(data.rstrip(b"\0"))
    return _in_short(data[: used + -used % 4])


def private_data(ws: str | tuple[str, ...] = "private", has_length: bool = False) -> Body:
    return Body("private_data", "Free for the application", words=_in_short if has_length else _without_fill, ws=ws)
