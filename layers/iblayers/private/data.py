"""Private data that no layer decodes."""

from iblayers.declare import Body, quoted_text

PRIVATE_DATA = "private data {private_data:words}"
_SHOWN_BYTES = 24


def _in_short(data: bytes) -> str | None:
    used = data.rstrip(b"\0")
    return quoted_text(data) or used[:_SHOWN_BYTES].hex() + "…" * (len(used) > _SHOWN_BYTES) or None


def private_data(ws: str | tuple[str, ...] = "private") -> Body:
    return Body("private_data", "Free for the application", words=_in_short, ws=ws)
