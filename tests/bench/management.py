"""Seeded management traffic for the benchmark: what the subnet manager's port of a 2,000-node fabric sees."""

import itertools
import random
import struct

from tests import wire
from tests.track.mads import ACK, SM, gid, native, rmpp, sa, segments

NODES, PORTS = 2000, 36
_TIDS = itertools.count(1 << 32)


def _guid(lid):
    return 0x0002_C903_0000_0000 + 16 * lid


def _is_switch(lid):
    return lid % 20 == 1


def _node_info(lid):
    kind, ports = (2, PORTS) if _is_switch(lid) else (1, 2)
    return struct.pack(">4B3QHHII", 1, 1, kind, ports, *[_guid(lid)] * 3, 128, 0x1017, 0, 0x0100_02C9)


def _description(lid):
    return (f"leaf{lid // 20:03} switch" if _is_switch(lid) else f"node{lid:04} HCA-1").encode().ljust(64, b"\0")


def _port_info(lid, port):
    front = struct.pack(">QQHHIHH", 0, 0xFE80 << 48, lid, SM, 0x2651_E848, 0, 0)
    return (front + bytes([port, 3, 3, 2, 0x74, 0x52, 0, 0x47, 0x50, 0x40, 0, 8, 8, 5])).ljust(64, b"\0")


def _path(source, destination):
    lids = struct.pack(">HHIBBHH", destination, source, 0, 0, 0x80, 0xFFFF, destination % 4)
    return (bytes(8) + gid(_guid(destination)) + gid(_guid(source)) + lids + b"\x85\x90\x92").ljust(64, b"\0")


def _directed(lid, attribute, answer, modifier=0, method=1):
    tid, route = next(_TIDS), bytes([0, 1, 1 + lid // 400, 1 + lid // 20 % 20, 1 + lid % 20])
    for is_answer in (0, 1):
        data = answer if is_answer or method == 2 else b""
        body = bytes(8) + b"\xff" * 4 + bytes(28) + data.ljust(64, b"\0") + route
        mad = bytearray(wire.mad(0x81, 0x81 if is_answer else method, attribute, body, tid, 0, modifier, 1, 0, 0))
        mad[24:28] = struct.pack(">HBB", is_answer << 15, 1, len(route) - 1)
        yield wire.infiniband(bytes(mad), 0xFFFF, 0xFFFF, vl=15)


def _subnet_sweep(rng):
    for lid in itertools.cycle(range(1, NODES + 1)):
        yield from _directed(lid, 0x11, _node_info(lid))
        yield from _directed(lid, 0x10, _description(lid))
        for port in range(PORTS + 1) if _is_switch(lid) else [1]:
            yield from _directed(lid, 0x15, _port_info(lid, port), port)
        for block in range(NODES // 64 if _is_switch(lid) else 0):
            yield from _directed(lid, 0x19, bytes(rng.choices(range(1, PORTS + 1), k=64)), block, method=2)


def _counter_sweep(rng):
    for lid in itertools.cycle(range(1, NODES + 1)):
        plain = struct.pack(">H18x", rng.choice((0, 0, 0, 17))) + rng.randbytes(16)
        extended = struct.pack(">4x8Q", *[rng.getrandbits(44) for _ in range(8)])
        for attribute, counters in ((0x12, plain), (0x1D, extended)):
            tid, select = next(_TIDS), bytes(41) + b"\1\0\0"
            yield native(wire.mad(4, 1, attribute, select, tid, version=1), SM, lid)
            yield native(wire.mad(4, 0x81, attribute, select + counters, tid, version=1), lid, SM)


def _path_queries(rng):
    while True:
        source, destination = rng.sample(range(2, NODES + 1), 2)
        options = {"tid": next(_TIDS), "host": source}
        yield sa(1, 0x35, _path(source, destination), mask=0x100C, **options)
        yield sa(0x81, 0x35, _path(source, destination), stride=64, mask=0x100C, **options)


def _tables(rng):
    records = {
        0x11: lambda host, lid: struct.pack(">H2x", lid) + _node_info(lid) + _description(lid) + bytes(4),
        0x12: lambda host, lid: struct.pack(">HBx", lid, 1) + _port_info(lid, 1) + bytes(4),
        0x20: lambda host, lid: struct.pack(">HBBH2x", lid, 1, 1 + lid % 20, 1 + lid // 20 * 20),
        0x35: _path,
    }
    while True:
        attribute, host = rng.choice(list(records)), rng.randrange(2, NODES + 1)
        table = [records[attribute](host, lid) for lid in range(1, rng.choice((4, 20, 20, 200, 200, NODES)))]
        options = {"tid": next(_TIDS), "host": host}
        yield sa(0x12, attribute, **options)
        frames = segments(b"".join(table), attribute, len(table[0]), **options)
        for number, frame in enumerate(frames, 1):
            yield frame
            if number % 64 == 1 or number == len(frames):
                yield sa(0x12, attribute, header=rmpp(ACK, 1, number, number + 64), **options)


def management_frames(seed=1):
    rng, times = random.Random(seed), itertools.count(1 << 32, 2**32 // 50_000)
    flows = [_subnet_sweep(rng), _counter_sweep(rng), _path_queries(rng), *(_tables(rng) for _ in range(4))]
    while True:
        (flow,) = rng.choices(flows, (8, 3, 1, 2, 2, 2, 2))
        for packet in itertools.islice(flow, rng.randrange(1, 9)):
            yield wire.erf(packet, time=next(times))
