"""The two sides of a comparison: what is read from packets, and the values typed beside it."""

import codecs
import difflib
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from lark import Token

from ibdissect.dissect.catalog import Instances, catalog
from ibdissect.dissect.dissection import Dissection
from ibdissect.dissect.frame import FRAME
from ibdissect.dissect.text import mapped
from ibdissect.dissect.values import dtype_of, slices
from ibdissect.errors import FilterError, InputError
from ibdissect.filter.syntax import Node, position
from iblayers.declare.fields import Address, Uint, WireField, Word, plain_name
from iblayers.declare.layer import Layer
from iblayers.declare.octets import Octets

_BYTES, _BYTE = Octets("bytes", 0, ""), Uint("byte", 8, "")


@dataclass(frozen=True)
class Operand:
    name: str
    member: WireField
    read: Callable[[Dissection], Instances]

    def changed(self, member: WireField, change: Callable[[pl.Series], pl.Series]) -> "Operand":
        def read(dissection: Dissection) -> Instances:
            frame, values = self.read(dissection)
            return Instances.without_nulls(frame, change(values))

        return Operand(self.name, member, read)

    def constant(self, *values: Any) -> pl.Series:
        return pl.Series(values, dtype=dtype_of(self.member))


def is_literal(node: Node) -> bool:
    """On the right of a relation, a word without a dot is a value even if a layer has that name."""
    return isinstance(node, Token) and not (node.type == "WORD" and "." in node and catalog().has_field(node))


def layers_named(node: Node) -> list[Layer] | None:
    is_word = isinstance(node, Token) and node.type == "WORD"
    if not is_word or (catalog().has_field(str(node)) and str(node).lower() not in catalog().layers):
        return None
    return catalog().layers.get(str(node).lower())


def operand(node: Node) -> Operand:
    if isinstance(node, Token):
        if not catalog().has_field(node) and (layers := layers_named(node)):
            return Operand(node, _BYTES, lambda dissection: _layer_bytes(dissection, layers))
        try:
            selector = catalog().field(node)
        except InputError as error:
            raise FilterError(str(error), position(node)) from None
        return Operand(node, selector.member, selector.instances)
    if node.data not in ("mask", "slice"):
        raise FilterError("a test cannot be compared; a field should stand here", position(node))
    argument = node.children[1]
    assert isinstance(argument, Token)
    return (_masked if node.data == "mask" else _sliced)(operand(node.children[0]), argument)


def _layer_bytes(dissection: Dissection, layers: list[Layer]) -> Instances:
    if FRAME in layers:
        return Instances(dissection.frames, slices(dissection.batch.buffer, *dissection.own_bytes()))
    tables = list(dissection.tables(*layers))
    parts = [slices(each.buffer, each.start, np.minimum(each.end, each.limit) - each.start) for each in tables]
    frame = np.concatenate([np.zeros(0, np.int64), *(each.frame for each in tables)])
    return Instances(frame, pl.concat([pl.Series(dtype=pl.Binary), *parts]))


def _masked(subject: Operand, token: Token) -> Operand:
    if subject.member is _BYTES:  # a slice of one byte, as in eth.dst[0] & 1
        subject = subject.changed(_BYTE, lambda values: values.bin.reinterpret(dtype=pl.UInt8))
    if subject.member.kind not in ("number", "flag", "address"):
        raise FilterError(f"& needs a number, and {subject.name} is none", position(token))
    mask = subject.constant(literal(subject, token))
    return subject.changed(subject.member, lambda values: values & mask)


def _sliced(subject: Operand, token: Token) -> Operand:
    """[start:length], [first-last], [:length], [start:] or [index]; a negative start counts from the end."""
    parts = re.fullmatch(r"\[\s*(-?\d{1,9})?\s*(?:(:)\s*(\d{1,9})?|-\s*(\d{1,9}))?\s*\]", token)
    if not parts or not (parts[1] or parts[3]) or (parts[4] and not 0 <= int(parts[1] or -1) <= int(parts[4])):
        raise FilterError("a slice is [start:length], [first-last] or [index]", position(token))
    start = int(parts[1] or 0)
    length = (int(parts[3]) if parts[3] else None) if parts[2] else int(parts[4] or start) - start + 1
    member = subject.member
    if isinstance(member, Address):
        digits = member.bits // 4
        subject = subject.changed(_BYTES, lambda values: mapped(values, f"{{:0{digits}x}}".format).str.decode("hex"))
    elif dtype_of(member) != pl.Binary:
        raise FilterError(f"only bytes and addresses can be sliced; mask {subject.name} with &", position(token))
    needed = -start if start < 0 else start + (length or 1)
    return subject.changed(_BYTES, lambda values: values.bin.slice(start, length).set(values.bin.size() < needed, None))


def text_of(token: Token) -> str:
    return token[1:-1] if token.type == "STRING" else str(token)


def literal(subject: Operand, token: Token) -> Any:
    member, text = subject.member, text_of(token)
    try:
        if token.type == "STRING" and dtype_of(member) == pl.Binary:
            with warnings.catch_warnings(action="ignore"):  # an unknown escape stands for itself
                return codecs.escape_decode(text.encode(errors="surrogateescape"))[0]
        if token.type == "STRING" and member.style == "string":
            return re.sub(r"\\(.)", r"\1", text)
        if member.style == "string" and text.isdecimal():
            raise ValueError(f"{subject.name} is text: put the value in quotes, or use the name alone to test for it")
        return member.parse(text)
    except ValueError as error:
        raise FilterError(
            str(error).replace(f" of {member.declared_name}", f" of {subject.name}") + _advice(member, text),
            position(token),
        ) from None


def _advice(member: WireField, text: str) -> str:
    names = list(member.names.values())
    if not names or (text[:1].isdigit() and not isinstance(member, Word)):
        return ""
    by_lower_case = {name.lower(): name for name in names}
    words = text.lower().replace("_", " ")
    close = [name for name in by_lower_case if words in name] or difflib.get_close_matches(words, by_lower_case, 1, 0.5)
    choices = [by_lower_case[name] for name in close[:3]] or names[:4]
    return (
        f"; {'did you mean' if close else 'its names include'} "
        + " or ".join(f'"{name}"' for name in choices)
        + "?" * bool(close)
    )


def ranges(subject: Operand, low: Token, high: Token) -> list[tuple[Any, Any]]:
    """What `low..high` matches. One name can stand for several values, as an attribute's does in several classes."""
    name = plain_name(text_of(low))
    named = [value for value, each in subject.member.names.items() if plain_name(each) == name]
    if low is high and named and not name.isdecimal():
        return [(value, value) for value in named]
    return [(_range(subject, low)[0], _range(subject, high)[1])]


def _range(subject: Operand, token: Token) -> tuple[Any, Any]:
    """The lowest and highest value that a token matches; they differ for a subnet."""
    member = subject.member
    address, slash, prefix = text_of(token).partition("/")
    if not (slash and isinstance(member, Uint) and member.kind == "address"):
        value = literal(subject, token)
        return value, value
    bits = member.bits if ":" in address else 32
    if not (prefix.isdecimal() and len(prefix) < 4 and int(prefix) <= bits):
        raise FilterError(f"a prefix length runs from 0 to {bits}", position(token) + len(address) + 1)
    host = (1 << bits - int(prefix)) - 1
    value = literal(subject, token.update("WORD", address))
    return value & ~host, value | host
