"""RDMAP's Terminate message, and the headers that it quotes (RFC 5040 4.8)."""

from dataclasses import replace

from iblayers.declare import After, Expr, F, Flag, Header, Hex, Layer, Peek, Reserved, Say, Shared, Uint, WireField
from iblayers.iwarp.ddp import READ_SUMMARY, TERMINATE, ddp_fields, in_untagged, read_request_fields

_CODES = {
    (0x01, "RDMAP remote protection error"): {
        0: "invalid STag", 1: "out of bounds", 2: "no access rights", 3: "STag of another stream", 4: "offset wraps",
        9: "STag cannot be invalidated", 0xFF: "unspecified",
    },
    (0x02, "RDMAP remote operation error"): {
        5: "invalid version", 6: "unexpected opcode", 7: "fatal to the stream", 8: "fatal to all streams",
        9: "STag cannot be invalidated", 0xFF: "unspecified",
    },
    (0x11, "DDP tagged buffer error"): {
        0: "invalid STag", 1: "out of bounds", 2: "STag of another stream", 3: "offset wraps", 4: "invalid version",
    },
    (0x12, "DDP untagged buffer error"): {
        1: "invalid queue number", 2: "no receive buffer", 3: "MSN out of range", 4: "invalid offset",
        5: "message too long for the buffer", 6: "invalid version",
    },
    (0x20, "MPA error"): {
        1: "TCP connection lost", 2: "bad CRC", 3: "marker and length disagree", 4: "invalid Request or Reply",
        5: "local catastrophic error", 6: "IRD too small", 7: "no common RTR",
    },
}  # fmt: skip
ERRORS = {
    kind << 8 | code: f"{title}: {text}" for (kind, title), codes in _CODES.items() for code, text in codes.items()
}
ERRORS |= dict.fromkeys(range(0x100), "RDMAP local catastrophic error") | {0x1000: "DDP local catastrophic error"}

# Linux's siw on a little-endian host swaps the first two nibbles, and reverses the flags. Without flags, it shows only
# in an error that the RFC does not define.
_ONLY_SIW = sorted({error & 0xFF | error >> 4 & 0xF00 | error << 4 & 0xF000 for error in ERRORS} - set(ERRORS))
_IS_SIW = Shared((Peek(16, 3) == 0) & ((Peek(21, 3) > 0) | Peek(0, 16).one_of(_ONLY_SIW)))


def _error_fields() -> list[WireField]:
    return [
        Uint("origin", 4, "The layer that found the error", words={0: "RDMAP", 1: "DDP", 2: "MPA"}, ws="term_layer"),
        Uint(
            "error_type",
            4,
            "Kind of error within that layer",
            ws=("term_etype", "term_etype_rdma", "term_etype_ddp", "term_etype_llp"),
        ),
    ]


def _code() -> Uint:
    names = ("", "_rdma", "_ddp_tagged", "_ddp_untagged", "_llp")
    return Uint("code", 8, "The error within its kind", ws=tuple(f"term_errcode{name}" for name in names))


def _flags() -> list[WireField]:
    return [
        Flag("length_valid", "The quoted segment length means something", ws="term_hdrct_m"),
        Flag("has_ddp", "The DDP header at fault is quoted", ws="hdrct_d"),
        Flag("has_read", "The Read Request at fault is quoted", ws="hdrct_r"),
    ]


def _terminate(when: Expr, *marks: Say) -> Layer:
    rule, error = in_untagged([TERMINATE], 2), F("origin") << 12 | F("error_type") << 8 | F("code")
    return Layer(
        "terminate",
        spec="RFC 5040 4.8",
        after=[replace(rule, when=when & rule.when)],
        derived=[Hex("error", 16, "Layer, kind and code together", value=error, words=ERRORS)],
        summary=[Say("Terminate: {error:words}", tone="error")],
        marks=marks,
        wireshark="iwarp_rdma",
    )


class Terminate(Header):
    """RDMAP Terminate."""

    fields_desc = [*_error_fields(), _code(), *_flags(), Reserved(13)]
    layer = _terminate(~_IS_SIW)


class TerminateSiw(Header):
    """RDMAP Terminate, in the bit order of Linux's siw."""

    fields_desc = [*_error_fields()[::-1], _code(), Reserved(5), *_flags()[::-1], Reserved(8)]
    layer = _terminate(_IS_SIW, Say("in siw's bit order", tone="warning"))


def _quoted_fields(tagged: bool) -> list[WireField]:
    meaning, is_valid = "Bytes in the DDP segment at fault", F("terminate.length_valid") == 1
    length = Uint("length", 16, meaning, when=is_valid, ws="/iwarp_rdma.term_ddp_seg_len")
    return [length, *ddp_fields(tagged, quoted=True)]


def _quoted(tagged: int, summary: str) -> Layer:
    after = After("terminate", (F("has_ddp") == 1) & (Peek(16, 1) == tagged), defaults={"length_valid": 1})
    return Layer("terminate.ddp", spec="RFC 5040 4.8", after=[after], summary=["about {opcode:words}", summary])


class QuotedTagged(Header):
    """The tagged DDP header at fault."""

    fields_desc = _quoted_fields(tagged=True)
    layer = _quoted(1, "STag {stag} at {tagged_offset}")


class QuotedUntagged(Header):
    """The untagged DDP header at fault."""

    fields_desc = _quoted_fields(tagged=False)
    layer = _quoted(0, "MSN {msn}")


class QuotedRead(Header):
    """The Read Request at fault."""

    fields_desc = read_request_fields(quoted=True)
    layer = Layer(
        "terminate.read",
        spec="RFC 5040 4.8",
        after=[
            After("terminate.ddp", F("terminate.has_read") == 1),
            After("terminate", (F("has_read") == 1) & (F("has_ddp") == 0)),
        ],
        summary=[READ_SUMMARY],
    )
