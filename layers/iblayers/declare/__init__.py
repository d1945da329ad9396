"""The vocabulary in which a header is declared."""

from iblayers.declare.expr import HEADER, PAYLOAD, SIZE, SPAN, Choose, Expr, F, Inside, Peek
from iblayers.declare.fields import (
    AnyIp,
    Body,
    Crc,
    Flag,
    Flags,
    Gid,
    Hex,
    Ipv4Address,
    Mac,
    Octets,
    Reserved,
    Uint,
    WireField,
    Word,
    quoted_text,
)
from iblayers.declare.header import Header
from iblayers.declare.layer import After, Layer, Say

__all__ = [
    "HEADER", "PAYLOAD", "SIZE", "SPAN", "After", "AnyIp", "Body", "Choose", "Crc", "Expr", "F", "Flag", "Flags", "Gid",
    "Header", "Hex", "Inside", "Ipv4Address", "Layer", "Mac", "Octets", "Peek", "Reserved", "Say", "Uint", "WireField",
    "Word", "quoted_text",
]  # fmt: skip
