"""CM exchanges written with `struct` alone."""

import socket
import struct

from tests import wire

REQ, MRA, REJ, REP, RTU, DREQ, DREP, SIDR_REQ, SIDR_REP, LAP, APR = range(0x10, 0x1B)
CLIENT, SERVER = 0, 1
_PRIVATE = {REQ: 140, MRA: 10, REJ: 84, REP: 36, RTU: 8, DREQ: 12, DREP: 8, LAP: 64, APR: 84}


class Peers:
    def __init__(self, ids=(0xC1, 0x5E), qpns=(0x11, 0x11), hosts=("192.0.2.2", "192.0.2.1")):
        self.ids, self.qpns, self.hosts = ids, qpns, hosts

    def frame(self, side, transport):
        return wire.roce_frame(transport, src=self.hosts[side], dst=self.hosts[1 - side])

    def cm(self, side, kind, private=b"", fields=None, tid=1):
        ids = struct.pack(">II", self.ids[side], self.ids[1 - side] * (kind != REQ))
        qpn = {REQ: {32: self.qpns[0].to_bytes(3)}, REP: {12: self.qpns[1].to_bytes(3)}}.get(kind, {})
        return self.frame(side, wire.cm(kind, {0: ids, **qpn, _PRIVATE[kind]: private, **(fields or {})}, tid))

    def request(self, port=7471, private=b""):
        addresses = b"".join(bytes(12) + socket.inet_aton(each) for each in self.hosts)
        return self.bare_request(0x0106_0000 | port, b"\0\x40\x9c\x40" + addresses + private)

    def bare_request(self, service_id, private=b""):
        return self.cm(CLIENT, REQ, private, {8: service_id.to_bytes(8)})

    def opening(self):
        return [self.request(), self.cm(SERVER, REP), self.cm(CLIENT, RTU)]

    def reject(self, private=b"", reason=28):
        return self.cm(SERVER, REJ, private, {10: reason.to_bytes(2)})

    def send(self, side, data=b"data", opcode=4):
        return self.frame(side, wire.bth(opcode, data, self.qpns[1 - side]))
