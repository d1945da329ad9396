"""Offsets are those of Linux's ibta_vol1_c12.h. tshark decodes none of MRA, LAP, APR, SIDR or ARI."""

import socket

import pytest

from tests import wire
from tests.support import column, fields, info, rows, shared

GID = socket.inet_pton(socket.AF_INET6, "fe80::7")
REDIRECT = bytes(8) + GID + bytes(4) + b"\0\x09\xff\xff\0\0\0\x2a"


def message(attribute, content):
    return wire.roce_frame(wire.cm(attribute, content))


@pytest.mark.parametrize(
    ("attribute", "layer", "content", "expected"),
    [
        (0x10, "cm.req", {5: b"\1\2\3", 88: b"\xab\xcd\xe0\x10", 139: b"\x9c"},
         {"vendor_id": "0x010203", "primary_flow_label": "0xabcde", "primary_packet_rate": "16",
          "alternate_ack_timeout": "19", "sap_supported": "1"}),
        (0x11, "cm.mra", {8: b"\x40\xc0", 10: b"\1" * 222},
         {"message": "1", "service_timeout": "24", "private_data": "01" * 222}),
        (0x13, "cm.rep", {15: b"\1", 19: b"\2", 23: b"\3"}, {"vendor_id": "0x010203"}),
        (0x14, "cm.rtu", {8: b"\1" * 224}, {"private_data": "01" * 224}),
        (0x17, "sidr.req", {0: b"\0\0\0\5\x80\1", 8: (0x0111_0050).to_bytes(8), 16: b"\1" * 216},
         {"request_id": "0x00000005", "p_key": "0x8001", "port": "80", "private_data": "01" * 216}),
        (0x18, "sidr.rep", {4: b"\4\x48\1\2\0\0\x2b\3", 20: b"\1\x23\x45\x67", 24: REDIRECT, 96: b"\1" * 136},
         {"status": "4", "info_length": "72", "vendor_id": "0x010203", "qpn": "0x00002b", "q_key": "0x01234567",
          "redirect_lid": "9", "private_data": "01" * 136}),
        (0x19, "cm.lap", {12: b"\0\0\7\xa0", 20: b"\0\1\0\2", 40: GID, 56: b"\xab\xcd\xe0\5\6\x10\x38\x70",
                          64: b"\1" * 168},
         {"remote_qpn": "0x000007", "remote_cm_timeout": "20", "alternate_local_lid": "1", "alternate_remote_lid": "2",
          "alternate_remote_gid": "fe80::7", "alternate_flow_label": "0xabcde", "alternate_traffic_class": "5",
          "alternate_hop_limit": "6", "alternate_packet_rate": "16", "alternate_sl": "3",
          "alternate_subnet_local": "1", "alternate_ack_timeout": "14", "private_data": "01" * 168}),
        (0x1A, "cm.apr", {8: b"\x48\4", 12: REDIRECT, 84: b"\1" * 148},
         {"info_length": "72", "status": "4", "redirect_qp": "0x00002a", "private_data": "01" * 148}),
    ],
)  # fmt: skip
def test_offsets(attribute, layer, content, expected):
    values = fields(message(attribute, content), *(f"{layer}.{name}" for name in expected))
    assert dict(zip(expected, values, strict=True)) == expected


@pytest.mark.parametrize(
    ("reason", "ari", "expected"),
    [
        (8, b"", "no listener for this service ID (reason 8)"),
        (4, bytes(7) + b"\5", "the sender gave up waiting (reason 4), CA GUID 0x0000000000000005"),
        (12, GID, "primary GID refused (reason 12), use GID fe80::7"),
        (12, b"", "primary GID refused (reason 12)"),
        (19, b"\0\x09", "alternate LID refused (reason 19), use LID 9"),
        (14, b"\x30", "primary SL refused (reason 14), use SL 3"),
        (17, b"\x40", "primary packet rate refused (reason 17), use 100 Gb/s"),
        (26, b"\x40", "invalid path MTU (reason 26), use MTU 2048 bytes"),
        (32, b"\xab\xcd\xe0", "primary flow label refused (reason 32), use flow label 0xabcde"),
        (24, REDIRECT.ljust(72, b"\0"), "redirected to another port and CM (reason 24), ask fe80::7 LID 9 QP 0x00002a"),
        (28, b"\1\2", "refused by the application (reason 28), ARI 0102"),
        (34, b"", "unknown reason 34"),
    ],
)
def test_a_reject_says_why(reason, ari, expected):
    frame = message(0x12, {9: bytes([len(ari) << 1]), 10: reason.to_bytes(2), 12: ari})
    assert info(frame) == f"CM REJ: {expected}, IDs 0x00000000 → 0x00000000"


def test_the_ip_cm_header_needs_both_its_service_id_and_its_content():
    header = {140: b"\0\x40"}
    requests = [
        {8: (0x0106_0001).to_bytes(8)} | header,
        {8: (0x013F_0001).to_bytes(8)},
        {8: (1 << 56 | 0x0106_0001).to_bytes(8)} | header,
    ]
    assert column([message(0x10, each) for each in requests], "ip_cm.ip_version") == ["4", "", ""]


def test_private_data_cannot_steer_a_terminal():
    assert info(message(0x14, {8: b"\x1b[2Jgone"})).endswith("0x00000000, private data 1b5b324a676f6e65")


def test_recorded_messages_match_what_the_peers_were_told_to_do():
    request = rows(shared("linux/rxe-rping.pcap"), "cm.req.service_id", "cm.req.primary_flow_label", where="cm.req")
    assert request == [["0x0000000001061c06", "0x9fee1"]]
    assert column(shared("linux/rxe-sidr-no-listener.pcap"), "sidr.rep.status") == ["", "1"]
    (mra,) = column(shared("linux/rxe-mra-slow-accept.pcap"), "frame.info", where="cm.mra")
    assert mra.startswith("CM MRA: REQ received, wait up to 68.7 s")
