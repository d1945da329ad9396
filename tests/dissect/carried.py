"""One RoCE packet inside each carrier, and the link packets that no shared capture has."""

import struct
import zlib

from tests import wire

TRANSPORT = wire.bth(0x0A, wire.reth(length=3) + b"abc", psn=77)
IP4, IP6 = wire.roce2(TRANSPORT), wire.roce2(TRANSPORT, "2001:db8::1", "2001:db8::2")
FRAME, NATIVE = wire.ethernet(IP4), wire.infiniband(TRANSPORT)
WITH_FCS = FRAME + struct.pack("<I", zlib.crc32(FRAME))


def outer(payload, protocol):
    return wire.ethernet(wire.ipv4(payload, protocol, "10.9.0.1", "10.9.0.2"))


def mirrored(packet):
    return wire.with_vcrc(struct.pack(">BBHHHHHI", 0, 0, 9, (16 + len(packet) + 2) // 4, 8, 0, 0x1123, 0) + packet)


ERSPAN_II = struct.pack(">HHIHHI", 0x1000, 0x88BE, 5, 0x1064, 0x7807, 0x12345)
EXTENSIONS = b"\x85" + bytes(7) + b"\5" + bytes(7)
VXLAN = outer(wire.udp(struct.pack(">II", 8 << 24, 42 << 8) + FRAME, dport=4789), 17)

CARRIED = {
    "vlan": (1, wire.ethernet(IP4, vlans=[0x7064]), "eth:vlan:ip"),
    "qinq": (1, FRAME[:12] + b"\x88\xa8\0\5" + wire.ethernet(IP6, 0x86DD, [9])[12:], "eth:vlan:vlan:ipv6"),
    "padding": (1, FRAME + bytes(7), "eth:ip"),
    "unannounced fcs": (1, WITH_FCS, "eth:ip"),
    "announced fcs": (0x2400_0001, WITH_FCS, "eth:ip"),
    "sll": (113, struct.pack(">HHH8sH", 4, 1, 6, b"abcdef", 0x0800) + IP4, "sll:ip"),
    "sll2": (276, struct.pack(">HHIHBB8s", 0x86DD, 0, 3, 1, 0, 6, b"abcdef") + IP6, "sll:ipv6"),
    "raw ipv4": (101, IP4, "ip"),
    "raw ipv6": (101, IP6, "ipv6"),
    "loopback": (0, b"\x1e\0\0\0" + IP6, "null:ipv6"),
    "loopback, big-endian": (108, b"\0\0\0\2" + IP4, "null:ip"),
    "gre": (1, outer(struct.pack(">HHIII", 0xB000, 0x0800, 0, 7, 8) + IP4, 47), "eth:ip:gre:ip"),
    "gre tap": (1, outer(struct.pack(">HH", 0, 0x6558) + FRAME, 47), "eth:ip:gre:eth:ip"),
    "erspan i": (1, outer(struct.pack(">HH", 0, 0x88BE) + FRAME, 47), "eth:ip:gre:eth:ip"),
    "erspan ii": (1, outer(ERSPAN_II + FRAME, 47), "eth:ip:gre:erspan:eth:ip"),
    "erspan iii": (
        1,
        outer(struct.pack(">HHIHHIHH", 0x1000, 0x22EB, 5, 0x2064, 0x6007, 99, 3, 0x805B) + bytes(8) + FRAME, 47),
        "eth:ip:gre:erspan:eth:ip",
    ),
    "vxlan": (1, VXLAN, "eth:ip:udp:vxlan:eth:ip"),
    "erf": (197, wire.erf(NATIVE, padding=6), "erf:lrh"),
    "erf extensions": (197, wire.erf(NATIVE, extensions=EXTENSIONS), "erf:erf.extension:erf.extension:lrh"),
    "erf ethernet": (197, wire.erf(b"\0\0" + WITH_FCS, kind=2, wire_length=len(WITH_FCS)), "erf:erf.ethernet:eth:ip"),
    "mirror": (197, wire.erf(mirrored(NATIVE)), "erf:lrh:rwh:mirror:lrh"),
    "mirror, one vcrc": (197, wire.erf(mirrored(NATIVE[:-2])), "erf:lrh:rwh:mirror:lrh"),
    "infiniband": (247, NATIVE, "lrh"),
}  # fmt: skip

OTHERS = {
    "flow control": (197, wire.erf(bytes.fromhex("1123 4567 89ab"), kind=25)),
    "pause": (1, wire.ethernet(b"\0\1\x12\x34" + bytes(42), 0x8808)),
    "pfc": (1, wire.ethernet(struct.pack(">HH8H", 0x101, 0x18, *range(1, 9)) + bytes(26), 0x8808)),
    "raw": (197, wire.erf(wire.with_vcrc(struct.pack(">BBHHHHH", 0, 0, 9, 4, 8, 0, 0x88B5) + b"abcd"))),
}
