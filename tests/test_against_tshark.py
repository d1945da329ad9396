"""Every field that has a Wireshark name, on every shared capture. docs/wireshark.md explains the differences."""

import ipaddress
import subprocess

import pytest

from ibdissect.dissect.catalog import catalog
from tests import wire
from tests.dissect.carried import CARRIED, OTHERS
from tests.support import ROOT, rows, shared, shared_names, tshark, tshark_fields

FRAME_NAMES = ["frame.len", "frame.cap_len", "frame.time_epoch", "frame.time_relative", "frame.time_delta"]
NAMES = [*FRAME_NAMES, *(name for name in catalog().wireshark if not name.startswith(("_ws", "data.")))]
# Upper layers whose heuristics take RDMA payloads by mistake, and then hide the CRCs.
PLAIN = ["--disable-protocol", "rpcordma"]
CM = "infiniband.cm.req."


def number(text):
    for parse in (
        lambda: int(text, 0),
        lambda: int(ipaddress.ip_address(text)),
        lambda: int(text.replace(":", ""), 16),
    ):
        try:
            return parse()
        except ValueError:
            continue
    return text


def hex_bytes(text):
    return [int(each.replace(":", "").removeprefix("0x"), 16) for each in text.split(",")]


def only_ours(ours, theirs, frame):
    return not theirs


def is_directed(frame):
    return frame["infiniband.mad.mgmtclass"] == "0x81"


def without_direction(ours, theirs, frame):
    return is_directed(frame) and number(theirs) == number(ours) | 0x8000


def shown_twice(ours, theirs, frame):
    return hex_bytes(theirs) == hex_bytes(ours) * 2


def no_ip_cm(ours, theirs, frame):
    """tshark goes by the service ID alone, and names one header twice, for IPv4 and for IPv6."""
    return not theirs or not frame[f"{CM}ip_cm.ipv"]


def has_no_usable_time(ours, theirs, frame):
    return frame["lacks a time"]


DIFFERENCES = {
    f"{CM}prim_flowlabel": lambda ours, theirs, frame: not theirs or number(theirs) == number(ours) >> 8,
    f"{CM}prim_pktrate": lambda ours, theirs, frame: number(theirs) == number(frame[f"{CM}prim_flowlabel"]) >> 12 & 63,
    f"{CM}prim_localgid": only_ours,
    f"{CM}prim_remotegid": only_ours,
    f"{CM}private": only_ours,
    f"{CM}serviceid.dport": only_ours,
    **{
        f"{CM}ip_cm.{name}": no_ip_cm
        for name in ("majv", "minv", "ipv", "sport", "sip4", "dip4", "sip6", "dip6", "private")
    },
    "infiniband.smpdirected.d": lambda ours, theirs, frame: (ours, number(theirs)) == ("1", 0),
    "infiniband.smpdirected.smpstatus": without_direction,
    "infiniband.mad.status": without_direction,
    "infiniband.mad.classspecific": lambda ours, theirs, frame: is_directed(frame) and not ours,
    "infiniband.immdt": shown_twice,
    "infiniband.ieth": shown_twice,
    "infiniband.invariant.crc": only_ours,
    "infiniband.variant.crc": lambda ours, theirs, frame: not theirs or shown_twice(ours, theirs, frame),
    "infiniband.rwh.etype": lambda ours, theirs, frame: theirs == frame["ipoib.type"],
    "ipoib.type": only_ours,
    "arp.src.hw_mac": only_ours,
    "arp.dst.hw_mac": only_ours,
    **dict.fromkeys(FRAME_NAMES[2:], has_no_usable_time),
}


def differences(path):
    ours = [dict(zip(NAMES, row, strict=True)) for row in rows(path, *NAMES)]
    # tshark counts pcapng's custom blocks as frames. They have no link type.
    theirs = [row[1:] for row in tshark_fields(path, "frame.encap_type", *NAMES, options=PLAIN) if row[0]]
    lacks_a_time = any(not frame["frame.time_epoch"] for frame in ours)
    assert len(ours) == len(theirs)
    for index, (frame, row) in enumerate(zip(ours, theirs, strict=True), 1):
        for name, their_value in zip(NAMES, row, strict=True):
            value = frame[name]
            is_same = [number(each) for each in value.split(",")] == [number(each) for each in their_value.split(",")]
            if (path.name, index) == ("rxe-crafted-matrix.pcap", 41) and not their_value:
                continue  # tshark gives up on a short MAD
            if not is_same and not DIFFERENCES.get(name, lambda *_: False)(
                value, their_value, frame | {"lacks a time": lacks_a_time}
            ):
                yield index, name, value, their_value


@pytest.mark.parametrize("name", shared_names("linux", "public", "opensm", "formats"))
def test_shared_captures(name):
    assert list(differences(shared(name))) == []


# tshark cannot open link type 247, fails on flow control, knows no mirror wrapper, and renames a service VLAN.
BEYOND_TSHARK = ("infiniband", "flow control", "mirror", "mirror, one vcrc", "qinq")


@pytest.mark.parametrize("name", [name for name in CARRIED | OTHERS if name not in BEYOND_TSHARK])
def test_carriers(name, tmp_path):
    link_type, frame, *_ = (CARRIED | OTHERS)[name]
    (path := tmp_path / "carried.pcap").write_bytes(wire.pcap([frame], link_type))
    assert list(differences(path)) == []


def test_tshark_knows_every_name():
    tshark(ROOT / "pcaps" / "rxe-rej-no-listener.pcap")
    listing = subprocess.run(["tshark", "-G", "fields"], capture_output=True, text=True, check=True).stdout
    assert set(NAMES) - {line.split("\t")[2] for line in listing.splitlines()} == set()


def test_every_difference_is_documented():
    page = (ROOT / "docs" / "wireshark.md").read_text()
    assert [name for name in DIFFERENCES if f"{name.rpartition('.')[2]}`" not in page and "ip_cm" not in name] == []
