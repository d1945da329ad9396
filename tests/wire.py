"""Packets and capture files written with `struct` alone, as a check that shares no code with the layers."""

import socket
import struct
import zlib

ETHERNET, ERF, INFINIBAND = 1, 197, 247


def ethernet(payload, ethertype=0x0800, vlans=()):
    tags = b"".join(struct.pack(">HH", 0x8100, tag) for tag in vlans)
    return bytes.fromhex("020000000002 020000000001") + tags + struct.pack(">H", ethertype) + payload


def ipv4(payload, protocol=17, src="192.0.2.1", dst="192.0.2.2", tos=0, ident=0, fragment=0x4000, ttl=64, checksum=0):
    header = struct.pack(">BBHHHBBH", 0x45, tos, 20 + len(payload), ident, fragment, ttl, protocol, checksum)
    return header + socket.inet_aton(src) + socket.inet_aton(dst) + payload


def ipv6(payload, next_header=17, src="2001:db8::1", dst="2001:db8::2", front=0x6000_0000, hop_limit=64):
    addresses = socket.inet_pton(socket.AF_INET6, src) + socket.inet_pton(socket.AF_INET6, dst)
    return struct.pack(">IHBB", front, len(payload), next_header, hop_limit) + addresses + payload


def udp(payload, sport=49152, dport=4791, checksum=0):
    return struct.pack(">HHHH", sport, dport, 8 + len(payload), checksum) + payload


def tcp(payload=b"", sport=40000, dport=7471, seq=1, ack=1, flags=0x18):
    return struct.pack(">HHIIHHHH", sport, dport, seq % 2**32, ack % 2**32, 0x5000 | flags, 512, 0, 0) + payload


def bth(opcode, rest=b"", qp=0x11, psn=0, ack_request=False, byte4=0):
    pad = -len(rest) % 4
    header = struct.pack(">BBHII", opcode, pad << 4, 0xFFFF, byte4 << 24 | qp, ack_request << 31 | psn % 2**24)
    return header + rest + bytes(pad)


def reth(va=0x7F00_0000_1000, r_key=0x1234, length=64):
    return struct.pack(">QII", va, r_key, length)


def aeth(syndrome=0x1F, msn=1):
    return struct.pack(">I", syndrome << 24 | msn % 2**24)


def _with_icrc(masked_front, transport):
    return transport + struct.pack("<I", zlib.crc32(masked_front + transport[:4] + b"\xff" + transport[5:]))


def roce2(transport, src="192.0.2.1", dst="192.0.2.2", sport=49152, tos=0, ident=0):
    """From the IP header on."""
    room = udp(bytes(len(transport) + 4), sport, checksum=0xFFFF)
    if ":" in src:
        masked = ipv6(room, 17, src, dst, 0x6FFF_FFFF, 255)[:48]
        return ipv6(udp(_with_icrc(b"\xff" * 8 + masked, transport), sport), 17, src, dst, 0x6000_0000 | tos << 20)
    masked = ipv4(room, 17, src, dst, 255, ident, ttl=255, checksum=0xFFFF)[:28]
    return ipv4(udp(_with_icrc(b"\xff" * 8 + masked, transport), sport), 17, src, dst, tos, ident)


def roce_frame(transport, vlans=(), **addressing):
    return ethernet(roce2(transport, **addressing), 0x86DD if ":" in addressing.get("src", "") else 0x0800, vlans)


def reflected_crc(polynomial, ones):
    def entry(value):
        for _ in range(8):
            value = value >> 1 ^ polynomial * (value & 1)
        return value

    table = [entry(value) for value in range(256)]

    def crc(data):
        value = ones
        for byte in data:
            value = value >> 8 ^ table[(value ^ byte) & 255]
        return value ^ ones

    return crc


_vcrc = reflected_crc(0xD008, 0xFFFF)


def with_vcrc(packet):
    return packet + struct.pack("<H", _vcrc(packet))


def infiniband(transport, slid=4, dlid=1, vl=0):
    lrh = struct.pack(">BBHHH", vl << 4, 2, dlid, (8 + len(transport) + 4) // 4, slid)
    return with_vcrc(lrh + _with_icrc(b"\xf0" + lrh[1:], transport))


def mad(mgmt_class, method, attribute, body=b"", tid=1, status=0, modifier=0, version=2, qp=1, src_qp=1):
    """From the BTH on."""
    header = struct.pack(">BBBBHHQHHI", 1, mgmt_class, version, method, status, 0, tid, attribute, 0, modifier)
    return bth(0x64, struct.pack(">II", 0x80010000, src_qp) + (header + body).ljust(256, b"\0"), qp=qp)


def cm(attribute, fields, tid=1):
    """`fields` holds bytes by their offset in the message."""
    body = bytearray(232)
    for offset, data in fields.items():
        body[offset : offset + len(data)] = data
    return mad(7, 3, attribute, bytes(body), tid)


def erf(packet, kind=21, time=1 << 32, extensions=b"", padding=0, wire_length=None):
    size = 16 + len(extensions) + len(packet) + padding
    header = struct.pack(">BBHHH", kind | bool(extensions) << 7, 4, size, 0, wire_length or len(packet))
    return struct.pack("<Q", time) + header + extensions + packet + bytes(padding)


def pcap_header(link_type=ETHERNET, order="<", magic=0xA1B2C3D4, snap=262144):
    return struct.pack(f"{order}IHHiIII", magic, 2, 4, 0, 0, snap, link_type)


def pcap_record(frame, microseconds=0, order="<", snap=None):
    seconds, fraction = divmod(microseconds, 10**6)
    return struct.pack(f"{order}IIII", 1_700_000_000 + seconds, fraction, len(frame[:snap]), len(frame)) + frame[:snap]


def pcap(frames, link_type=ETHERNET, snap=None):
    records = (pcap_record(frame, 1000 * index, snap=snap) for index, frame in enumerate(frames))
    return pcap_header(link_type) + b"".join(records)


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    return struct.pack(f"{order}II", kind, len(body) + 12) + body + struct.pack(f"{order}I", len(body) + 12)


def section(order="<"):
    return block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1), order)


def option(code, value, order="<"):
    return struct.pack(f"{order}HH", code, len(value)) + value + bytes(-len(value) % 4)


def interface(link_type=ETHERNET, options=b"", order="<", snap=0):
    return block(1, struct.pack(f"{order}HHI", link_type, 0, snap) + options, order)


def packet_block(frame, ticks=0, interface=0, order="<", options=b""):
    header = struct.pack(f"{order}5I", interface, ticks >> 32, ticks & 0xFFFFFFFF, len(frame), len(frame))
    return block(6, header + frame + bytes(-len(frame) % 4) + options, order)
