import iblayers as ib
from tests import wire
from tests.support import info


def smp_line(attribute, data):
    return info(wire.roce_frame(wire.mad(1, 0x81, attribute, bytes(40) + data, version=1)))


def test_xdr_overrules_the_older_speeds():
    port_info = bytearray(64)
    port_info[31:36], port_info[62] = bytes([2, 4, 0x50, 0, 0x40]), 0x80
    assert smp_line(0x15, bytes(port_info)).endswith("4X, NDR 106.25 Gb/s")
    port_info[56] = 0x20
    assert smp_line(0x15, bytes(port_info)).endswith("4X, XDR")


def test_hierarchy_info():
    assert smp_line(0x1E, (3).to_bytes(8) + b"\1\0\x40").endswith("template 0x0000000000000003, 4 levels")


def test_the_hop_count_follows_the_path():
    assert bytes(ib.DirectedMAD() / ib.DirectedSMP(initial_path="0,1,3") / ib.NodeInfo())[7] == 2
    assert bytes(ib.DirectedMAD(smp_hop_count=1) / ib.DirectedSMP(initial_path="0,1,3"))[7] == 1
