"""Seeded iWARP traffic for the benchmark: 100 connections at an MSS of 1448, two thirds of them with CRCs."""

import itertools
import random
import struct

from iblayers.iwarp.mpa import crc32c
from tests.bench.traffic import HOSTS, SIZES, in_bursts
from tests.track.iwarp import CLIENT, CRC, ENHANCED, FIN, SERVER, Link, fpdus, tagged, untagged

MSS = 1448


def _connection(rng, noise):
    hosts = [f"10.0.0.{each}" for each in rng.sample(range(1, HOSTS + 1), 2)]
    link = Link(rng.choice((7471, 18515)), [rng.getrandbits(32) for _ in hosts], rng.randrange(32768, 61000), hosts)
    flags, msns = rng.choice((CRC, CRC, 0)), [itertools.count(1), itertools.count(1)]
    largest = rng.choice((MSS - 24, 16_000))  # an adapter fits each FPDU into a segment, and siw need not

    def message(side, ulpdus):
        frames = link.split(side, b"".join(fpdus(ulpdus, crc=crc32c if flags else None)), MSS)
        return frames + [link.frame(1 - side)] * (len(frames) > 1 or rng.random() < 0.5)

    yield from link.opening(flags | ENHANCED, 2, [b"\0\x10\0\x10"] * 2)
    for _ in range(rng.randrange(50, 1500)):
        size, at = rng.choice(SIZES), rng.randrange(len(noise) - max(SIZES))
        pieces = [
            (noise[at + n : at + min(n + largest, size)], n, n + largest >= size) for n in range(0, size, largest)
        ]
        operation, address = rng.choices(("write", "send", "read"), (45, 37, 18))[0], 64 * rng.getrandbits(30)
        if operation == "send":
            msn = next(msns[0])
            yield from message(CLIENT, [untagged(3, data, msn, 0, n, last) for data, n, last in pieces])
            continue
        if is_read := operation == "read":
            request = struct.pack(">IQIIQ", 0x1234, address, size, 0x5678, address)
            yield from message(CLIENT, [untagged(1, request, next(msns[1]), 1)])
        yield from message(is_read, [tagged(2 * is_read, data, 0x1234, address + n, last) for data, n, last in pieces])
    yield from (link.frame(side, flags=FIN | 16) for side in (CLIENT, SERVER))


def iwarp_frames(seed=1, connections=100):
    rng = random.Random(seed)
    noise = rng.randbytes(1 << 16)
    return in_bursts(rng, [_connection(rng, noise) for _ in range(connections)], lambda: _connection(rng, noise))
