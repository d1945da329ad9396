"""Ethernet flow control, on which lossless RoCE relies."""

from iblayers.carriers.routes import ethertype
from iblayers.declare import HEADER, After, F, Flags, Header, Hex, Layer, Reserved, Say, Uint
from iblayers.units import duration

PRIORITIES = range(8)


def _quanta(count: int) -> str:
    """A quantum is 512 bit times, and no frame says how fast its link is."""
    return f"pause {count} quanta = {duration(count * 512 / 100e9)} at 100 Gb/s" if count else "resume"


class MACControl(Header):
    """MAC Control."""

    fields_desc = [Hex("opcode", 16, "Kind of control frame", words={1: "pause", 0x101: "PFC"}, ws="opcode")]
    layer = Layer(
        "mac_control",
        spec="IEEE 802.3 clause 31",
        after=ethertype(0x8808),
        protocol="Ethernet",
        headline=True,
        summary=["MAC control, opcode {opcode:words}"],
        wireshark="macc",
    )


class Pause(Header):
    """Pause frame."""

    fields_desc = [Uint("quanta", 16, "How long to stop all traffic, in 512 bit times", words=_quanta, ws="pause_time")]
    layer = Layer(
        "pause",
        spec="IEEE 802.3 annex 31B",
        after=[After("mac_control", F("opcode") == 1)],
        length=HEADER,
        headline=True,
        tone="warning",
        summary=["Pause", "all priorities: {quanta:words}"],
        wireshark="macc",
    )


class PFC(Header):
    """Priority-based flow control."""

    fields_desc = [
        Reserved(8),
        Flags("enabled", 8, "Priorities whose time counts", words={1 << n: str(n) for n in PRIORITIES}, ws="enbv"),
        *(
            Uint(
                f"quanta{n}",
                16,
                f"How long to stop priority {n}, in 512 bit times",
                words=_quanta,
                ws=f"pause_time.c{n}",
            )
            for n in PRIORITIES
        ),
    ]
    layer = Layer(
        "pfc",
        spec="IEEE 802.1Qbb",
        after=[After("mac_control", F("opcode") == 0x101)],
        length=HEADER,
        headline=True,
        tone="warning",
        summary=["PFC", *(Say(f"priority {n}: {{quanta{n}:words}}", F("enabled") & 1 << n != 0) for n in PRIORITIES)],
        wireshark="macc.cbfc",
    )
