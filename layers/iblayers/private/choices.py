"""Lets a user say what the connections to a port or service ID carry."""

import re
from typing import Any

from scapy.fields import _BitField, _StrField
from scapy.packet import Packet

from iblayers.declare import Body, Header, Hex, Label, Layer, Uint, WireField, tracked
from iblayers.declare.layer import LAYERS
from iblayers.private.users import USERS, Form, User, form, use

READ_BY_SCAPY: dict[Layer, tuple[type[Packet], Layer]] = {}
"""By the layer that holds its bytes: a plain Scapy class, and the layer that holds the values that Scapy reads."""
_FORMS: dict[type[Packet], Form] = {}


def decode_as(
    request: str | type[Packet], where: int, *, reply: type[Packet] | None = None, reject: type[Packet] | None = None
) -> None:
    """From now on, read the private data of connections to `where`, a TCP port or a service ID, as `request`.

    That is the name of a known protocol, or a Scapy layer. `reply` and `reject` are the layers of the answers.
    """
    if isinstance(request, str):
        if request.lower() not in USERS:
            raise ValueError(f"no protocol is named {request!r}; choose from {', '.join(USERS)}")
        return use(USERS[request.lower()], where)
    forms = ([_form_of(each)] if each else [] for each in (request, reply, reject))
    return use(User(request.__name__, *forms), where)


def _form_of(packet_class: type[Packet]) -> Form:
    if not (isinstance(packet_class, type) and issubclass(packet_class, Packet)):
        raise ValueError(f"{packet_class!r} is not a Scapy layer")
    if packet_class not in _FORMS:
        _FORMS[packet_class] = form(packet_class if issubclass(packet_class, Header) else _holder(packet_class))
    return _FORMS[packet_class]


def _column(member: Any) -> WireField:
    inner = member
    while hasattr(inner, "fld"):  # a ConditionalField and the like
        inner = inner.fld
    is_plain = getattr(inner, "fmt", "")[1:] in tuple("BHIQ") and not isinstance(inner, _StrField) and not inner.islist
    is_number = isinstance(inner, _BitField) or (is_plain and isinstance(inner.default or 0, int))
    bits = abs(getattr(inner, "size", 0)) or 8 * getattr(inner, "sz", 0)
    meaning = f"A {type(inner).__name__} of the plugin"
    if is_number and 0 < bits <= 64:
        kind = Hex if type(inner).__name__.startswith("X") else Uint
        return kind(member.name.lower(), bits, meaning, words=getattr(inner, "i2s", {}))
    return Label(member.name.lower(), meaning)


def _holder(packet_class: type[Packet]) -> type[Header]:
    key = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", packet_class.__name__).lower()
    if any(each.key.partition(".")[0] == key for each in LAYERS):
        raise ValueError(f"a layer named {key} exists already; give the class {packet_class.__name__} another name")

    class Holder(Header):
        """Private data for a plugin."""

        fields_desc = [Body("data", "The bytes that the plugin reads")]
        layer = Layer("plugin", spec="")

    columns = [_column(each) for each in packet_class.fields_desc]
    clauses = [packet_class.__name__, *(f"{each.name} {{{each.name}:both}}" for each in columns)]
    READ_BY_SCAPY[Holder.layer] = (
        packet_class,
        tracked(packet_class.__name__, Layer(key, spec="", derived=columns, summary=clauses)),
    )
    return Holder
