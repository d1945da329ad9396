"""Every BTH opcode, with the extension headers that follow it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from iblayers.declare import After, Expr, F


class Opcode(NamedTuple):
    name: str
    headers: tuple[str, ...]


_TRANSPORTS = {"RC": 0x00, "UC": 0x20, "RD": 0x40, "UD": 0x60, "XRC": 0xA0}
_CONNECTED, _RELIABLE = "RC UC RD XRC", "RC RD XRC"
_RESPONSES = range(0x0D, 0x13)

# When building, the first row that has the stacked headers supplies the opcode.
_OPERATIONS = (
    (0x04, "Send Only", "", f"{_CONNECTED} UD"),
    (0x05, "Send Only with Immediate", "immdt", f"{_CONNECTED} UD"),
    (0x17, "Send Only with Invalidate", "ieth", "RC XRC"),
    (0x00, "Send First", "", _CONNECTED),
    (0x01, "Send Middle", "", _CONNECTED),
    (0x02, "Send Last", "", _CONNECTED),
    (0x03, "Send Last with Immediate", "immdt", _CONNECTED),
    (0x16, "Send Last with Invalidate", "ieth", "RC XRC"),
    (0x0A, "Write Only", "reth", _CONNECTED),
    (0x0B, "Write Only with Immediate", "reth immdt", _CONNECTED),
    (0x06, "Write First", "reth", _CONNECTED),
    (0x07, "Write Middle", "", _CONNECTED),
    (0x08, "Write Last", "", _CONNECTED),
    (0x09, "Write Last with Immediate", "immdt", _CONNECTED),
    (0x0C, "Read Request", "reth", _RELIABLE),
    (0x11, "Acknowledge", "aeth", _RELIABLE),
    (0x10, "Read Response Only", "aeth", _RELIABLE),
    (0x0D, "Read Response First", "aeth", _RELIABLE),
    (0x0E, "Read Response Middle", "", _RELIABLE),
    (0x0F, "Read Response Last", "aeth", _RELIABLE),
    (0x12, "Atomic Acknowledge", "aeth atomic_ack_eth", _RELIABLE),
    (0x13, "Compare and Swap", "atomic_eth", _RELIABLE),
    (0x14, "Fetch and Add", "atomic_eth", _RELIABLE),
    (0x15, "Resync", "", "RD"),
    (0x1C, "Flush", "feth reth", _RELIABLE),
    (0x1D, "Atomic Write", "reth", _RELIABLE),
)


def _opcodes() -> Iterator[tuple[int, Opcode]]:
    for transport in ("RC", "UD", "UC", "XRC", "RD"):
        for operation, name, headers, transports in _OPERATIONS:
            if transport in transports.split():
                if operation in _RESPONSES:
                    first = "rdeth" if transport == "RD" else ""
                else:
                    first = {"UD": "deth", "RD": "rdeth deth", "XRC": "xrceth"}.get(transport, "")
                yield (
                    _TRANSPORTS[transport] | operation,
                    Opcode(f"{transport} {name}", (*first.split(), *headers.split())),
                )
    yield 0x81, Opcode("CNP", ("cnp",))
    yield 0x80, Opcode("CNP (InfiniBand)", ())


OPCODES = dict(_opcodes())
OPCODE = F("bth.opcode")


def named(*parts: str) -> tuple[int, ...]:
    """The opcodes whose names hold any of these words."""
    return tuple(code for code, opcode in OPCODES.items() if any(part in opcode.name for part in parts))


def _routes(key: str | None, codes: tuple[int, ...]) -> dict[str, list[int]]:
    """By the header before `key`, or before the payload: the opcodes that put it there."""
    routes = defaultdict(list)
    for code in codes:
        chain = ("bth", *OPCODES[code].headers, None)
        if key in chain:
            routes[str(chain[chain.index(key) - 1])].append(code)
    return routes


def as_extension(key: str) -> list[After]:
    return [After(parent, OPCODE.one_of(codes)) for parent, codes in _routes(key, tuple(OPCODES)).items()]


def as_payload(codes: tuple[int, ...], when: Expr) -> list[After]:
    """Built without a queue pair number, such a packet gets the first that is not for management."""
    return [
        After(parent, OPCODE.one_of(own) & when, defaults={"bth.dest_qp": 2})
        for parent, own in _routes(None, codes).items()
    ]
