import struct

import pytest

from iblayers.opcodes import OPCODES
from tests import wire
from tests.support import column, fields, info

SIZES = {
    "rdeth": 4,
    "deth": 8,
    "xrceth": 4,
    "feth": 4,
    "reth": 16,
    "atomic_eth": 28,
    "aeth": 4,
    "atomic_ack_eth": 8,
    "immdt": 4,
    "ieth": 4,
}


def frame(opcode, rest=b"", **options):
    return wire.roce_frame(wire.bth(opcode, rest, **options))


@pytest.mark.parametrize(
    ("opcode", "headers"),
    [
        (0x0B, "reth immdt"), (0x0E, ""), (0x0F, "aeth"), (0x12, "aeth atomic_ack_eth"), (0x16, "ieth"),
        (0x1C, "feth reth"), (0x1D, "reth"), (0x29, "immdt"), (0x44, "rdeth deth"), (0x4B, "rdeth deth reth immdt"),
        (0x4E, "rdeth"), (0x51, "rdeth aeth"), (0x55, "rdeth deth"), (0x65, "deth immdt"), (0xA1, "xrceth"),
        (0xAC, "xrceth reth"), (0xB0, "aeth"), (0xB4, "xrceth atomic_eth"), (0x15, ""), (0x2C, ""), (0x60, ""),
    ],
)  # fmt: skip
def test_the_opcode_decides_the_headers(opcode, headers):
    size = sum(SIZES[header] for header in headers.split())
    protocols, payload = fields(frame(opcode, b"\7" * size + b"payload!"), "frame.protocols", "data.data")
    assert (protocols.split(":")[4:-1], payload) == (headers.split(), b"payload!".hex())


def test_each_transport_has_its_operations():
    counts = {
        name: sum(each.name.startswith(f"{name} ") for each in OPCODES.values())
        for name in ("RC", "UC", "RD", "UD", "XRC")
    }
    assert counts == {"RC": 25, "UC": 12, "RD": 24, "UD": 2, "XRC": 25}


def test_every_rnr_wait_and_credit_count():
    waits = (
        "655.36 0.01 0.02 0.03 0.04 0.06 0.08 0.12 0.16 0.24 0.32 0.48 0.64 0.96 1.28 1.92 2.56 3.84 5.12 7.68 10.24"
    )
    waits += " 15.36 20.48 30.72 40.96 61.44 81.92 122.88 163.84 245.76 327.68 491.52"
    credits = (
        "0 1 2 3 4 6 8 12 16 24 32 48 64 96 128 192 256 384 512 768 1024 1536 2048 3072 4096 6144 8192 12288 16384"
    )
    credits += " 24576 32768"
    lines = column([frame(0x11, wire.aeth(syndrome)) for syndrome in range(0x40)], "frame.info")
    assert [line.split(", ")[-1].split()[0] for line in lines[:31]] == credits.split()
    assert [line.split(", ")[4] for line in lines[32:]] == [f"wait {each} ms" for each in waits.split()]


@pytest.mark.parametrize(
    ("packet", "expected"),
    [
        (frame(0x11, wire.aeth(0x20)), "RC Acknowledge, QP 0x000011, PSN 0, RNR NAK, wait 655.36 ms, MSN 1"),
        (frame(0x11, wire.aeth(0x62)), "RC Acknowledge, QP 0x000011, PSN 0, NAK, remote access error, MSN 1"),
        (frame(0x81, bytes(16), byte4=0x40), "CNP: congestion, slow down, QP 0x000011"),
        (frame(0x04, b"a", byte4=0xC0), "RC Send Only, QP 0x000011, PSN 0, 1 byte [FECN] [BECN]"),
        (frame(0xE3, b"abcd"), "Unknown opcode 227, QP 0x000011, PSN 0, 4 bytes"),
        (frame(0x04)[:-1] + b"\0", "RC Send Only, QP 0x000011, PSN 0 [bad ICRC]"),
        (wire.roce_frame(wire.bth(4), tos=3), "RC Send Only, QP 0x000011, PSN 0 [ECN CE]"),
        (
            frame(0x1C, b"\0\0\0\x12" + wire.reth(0x1000, 5, 8)),
            "RC Flush, QP 0x000011, PSN 0, whole region to persistence, length 8 at 0x0000000000001000,"
            " R_Key 0x00000005",
        ),
        (
            frame(0xB3, struct.pack(">IQIQQ", 7, 0x10, 5, 2, 1)),
            "XRC Compare and Swap, QP 0x000011, PSN 0, SRQ 0x000007, swap 0x0000000000000001 for 0x0000000000000002"
            " at 0x0000000000000010, R_Key 0x00000005",
        ),
        (
            wire.ethernet(struct.pack(">HH8H", 0x101, 0x18, 9, 0, 0, 0xFFFF, 0, 0, 0, 0) + bytes(26), 0x8808),
            "PFC, priority 3: pause 65535 quanta = 336 us at 100 Gb/s, priority 4: resume",
        ),
        (wire.ethernet(b"\0\1\0\0" + bytes(42), 0x8808), "Pause, all priorities: resume"),
    ],
)
def test_summaries(packet, expected):
    assert info(packet) == expected


def test_a_bad_vcrc_is_marked():
    packet = wire.infiniband(wire.bth(4))
    assert info(packet[:-1] + b"\0", link_type=wire.INFINIBAND).endswith("PSN 0 [bad VCRC]")


def test_roce_payload_is_never_taken_for_ipoib():
    transport = wire.bth(4, b"\x08\0\0\0" + wire.ipv4(wire.udp(b"", dport=9)))
    assert fields(wire.roce_frame(transport), "frame.protocols") == ["eth:ip:udp:bth:data"]
    assert fields(wire.infiniband(transport), "frame.protocols", link_type=247) == ["lrh:bth:ipoib:ip:udp"]
