"""iWARP traffic written with `struct` alone."""

import struct

from tests import wire

CLIENT, SERVER = 0, 1
MARKERS, CRC, REJECT, ENHANCED = 0x80, 0x40, 0x20, 0x10
FIN, SYN, RST, PUSH, ACK = 1, 2, 4, 8, 16

crc32c = wire.reflected_crc(0x82F63B78, 0xFFFFFFFF)


def setup(side, flags=CRC, revision=1, private=b""):
    return (
        (b"MPA ID Req Frame", b"MPA ID Rep Frame")[side] + struct.pack(">BBH", flags, revision, len(private)) + private
    )


def untagged(opcode=3, data=b"", msn=1, queue=0, offset=0, last=True, stag=0):
    return struct.pack(">BBIIII", 1 | last << 6, 0x40 | opcode, stag, queue, msn, offset) + data


def tagged(opcode=0, data=b"", stag=0x1234, offset=0, last=True):
    return struct.pack(">BBIQ", 0x81 | last << 6, 0x40 | opcode, stag, offset) + data


def fpdus(ulpdus, markers=False, crc=crc32c):
    """Each as it goes into the stream."""
    position, found = 0, []
    for ulpdu in ulpdus:
        plain, out, header_at = len(ulpdu).to_bytes(2) + ulpdu + bytes(-(2 + len(ulpdu)) % 4 + 4), b"", None
        for at in range(0, len(plain), 4) if markers else ():
            if (position + len(out)) % 512 == 0:
                out += (0 if header_at is None else len(out) - header_at).to_bytes(4)
            header_at = len(out) if header_at is None else header_at
            out += plain[at : at + 4]
        out = (out or plain)[:-4]
        found.append(out + struct.pack("<I", crc(out) if crc else 0))
        position += len(found[-1])
    return found


class Link:
    """A TCP connection. Each frame acknowledges all that the peer has sent."""

    def __init__(self, port=7471, first=(1000, 5000), client_port=40000, hosts=("192.0.2.2", "192.0.2.1")):
        self.ports, self.next, self.hosts = (client_port, port), list(first), hosts

    def frame(self, side, data=b"", flags=ACK, sequence=None):
        if sequence is None:
            sequence = self.next[side]
            self.next[side] += len(data) + bool(flags & (SYN | FIN))
        segment = wire.tcp(
            data, self.ports[side], self.ports[1 - side], sequence % 2**32, self.next[1 - side] % 2**32, flags
        )
        return wire.ethernet(wire.ipv4(segment, 6, self.hosts[side], self.hosts[1 - side]))

    def handshake(self):
        return [self.frame(CLIENT, flags=SYN), self.frame(SERVER, flags=SYN | ACK), self.frame(CLIENT)]

    def opening(self, flags=CRC, revision=1, private=(b"", b"")):
        return self.handshake() + [self.frame(side, setup(side, flags, revision, private[side])) for side in (0, 1)]

    def split(self, side, data, size):
        return [self.frame(side, data[at : at + size]) for at in range(0, len(data), size)]
