"""Management traffic written with `struct` alone."""

import struct

from tests import wire

HOST, SM = 4, 1
DATA, ACK, STOP, ABORT = 1, 2, 3, 4


def native(transport, slid, dlid):
    return wire.infiniband(transport, slid, dlid)


def rmpp(kind=0, flags=0, segment=0, word=0, status=0, version=1):
    return struct.pack(">BBBBII", version * bool(kind), kind, 0xF8 * bool(kind) | flags, status, segment, word)


def sa(method, attribute, data=b"", tid=1, header=None, stride=0, mask=0, status=0, host=HOST):
    body = (header or rmpp()) + struct.pack(">QHHQ", 0, stride // 8, 0, mask) + data
    ends = (SM, host) if method & 0x80 else (host, SM)
    return native(wire.mad(3, method, attribute, body, tid, status), *ends)


def segments(data, attribute=0x20, stride=8, method=0x92, tid=1, **options):
    pieces = [data[at : at + 200] for at in range(0, len(data), 200)] or [b""]
    frames = []
    for number, piece in enumerate(pieces, 1):
        flags = 1 | 2 * (number == 1) | 4 * (number == len(pieces))
        length = 20 + len(piece) if flags & 4 else len(data) + 20 * len(pieces) if flags & 2 else 0
        frames.append(sa(method, attribute, piece, tid, rmpp(DATA, flags, number, length), stride, **options))
    return frames


def control(kind, method=0x12, attribute=0x20, segment=0, status=0, tid=1):
    return sa(method, attribute, tid=tid, header=rmpp(kind, 1, segment, 64 * (kind == ACK), status))


def links(count, first=1):
    return b"".join(struct.pack(">HBBHH", lid, 1, 2, 9, 0) for lid in range(first, first + count))


def gid(guid):
    return bytes.fromhex("fe80000000000000") + guid.to_bytes(8)


def path(service_id=0, dguid=0, sguid=0, dlid=0, slid=0, p_key=0, qos_class=0, sl=0):
    fields = struct.pack(">HH6xHH10x", dlid, slid, p_key, qos_class << 4 | sl)
    return service_id.to_bytes(8) + gid(dguid) + gid(sguid) + fields


def service(service_id, guid, name):
    return (service_id.to_bytes(8) + gid(guid) + bytes(24) + name).ljust(176, b"\0")
