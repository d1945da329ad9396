import struct

import pytest

from tests import wire
from tests.support import column, rows, shared
from tests.track.mads import HOST, SM, gid, native, path, sa, segments, service

ID = 0x0200_0000_0000_0007


def request(guid=0, dlid=9, service_id=ID):
    return native(wire.cm(0x10, {8: service_id.to_bytes(8), 72: gid(guid)}), HOST, dlid)


def names(frames, **options):
    return column(frames, "service.name", link_type=247, **options)


@pytest.mark.parametrize(
    ("service_id", "expected"),
    [
        (0x0000_0000_0001_1F90, "IBTA|0x0001|8080|SDP"),
        (0x0000_0000_0106_0CBC, "IBTA|0x0106|3260|iSER"),
        (0x0000_0000_0106_1144, "IBTA|0x0106|4420|NVMe-oF"),
        (0x0000_0000_0106_4E51, "IBTA|0x0106|20049|NFS"),
        (0x0000_0000_0106_48CA, "IBTA|0x0106|18634|RDS"),
        (0x0000_0000_0106_03DB, "IBTA|0x0106|987|Lustre"),
        (0x0000_0000_0106_01BD, "IBTA|0x0106|445|SMB Direct"),
        (0x0000_0000_0111_0CBC, "IBTA|0x0111|3260|"),
        (0x0100_0000_0000_0404, "IETF|||IPoIB-CM"),
        (0x1000_0000_0000_0404, "an organisation|||IPoIB-CM"),
        (0x0200_0000_0106_0CBC, "the local OS|||"),
        (0xFFFF_0000_0001_0001, "no registry|||"),
    ],
)
def test_what_an_id_says_wherever_it_appears(service_id, expected):
    data = service_id.to_bytes(8)
    frames = {
        "cm.req": request(service_id=service_id),
        "sidr.req": native(wire.cm(0x17, {8: data}), HOST, 9),
        "sidr.rep": native(wire.cm(0x18, {12: data}), HOST, 9),
        "path_record": sa(1, 0x35, path(service_id), mask=3),
        "multi_path_record": sa(0x14, 0x3A, bytes(13) + data[:1] + bytes(3) + data[1:], mask=1 << 16 | 1 << 21),
        "service_record": sa(0x81, 0x31, service(service_id, 1, b"x")),
        "service_entry": native(wire.mad(6, 0x81, 0x12, bytes(40) + b"x".ljust(40, b"\0") + data, version=1), 9, HOST),
    }
    for key, frame in frames.items():
        wanted = [f"{key}.{name}" for name in ("service_assigner", "port_space", "port", "service_user")]
        assert "|".join(rows([frame], *wanted, link_type=247)[0]) == expected


@pytest.mark.parametrize("batch_size", [1, 100])
def test_one_id_means_different_things_on_different_nodes_from_then_on(batch_size):
    table = segments(service(ID, 0xA, b"alpha") + service(ID, 0xB, b"beta"), 0x31, 176)
    frames = [
        request(0xA),
        *table,
        request(0xA),
        request(0xB),
        request(0xC, dlid=10),
        sa(0x95, 0x31, service(ID, 0xA, b"alpha")),
        request(0xA),
    ]
    assert names(frames, max_packets=batch_size) == ["", "", "", "alpha", "beta", "", "", ""]
    assert 'service "beta" (from the ServiceRecord in frame 3)' in column(frames, "frame.info", link_type=247)[4]


def test_a_refused_registration_teaches_nothing():
    record = service(ID, 0xA, b"alpha")
    assert names([sa(2, 0x31, record, mask=0x43), sa(0x81, 0x31, record, status=0x0700), request(0xA)]) == ["", "", ""]


@pytest.mark.parametrize("batch_size", [1, 100])
def test_a_lid_finds_its_port_once_the_capture_has_paired_them(batch_size):
    query = sa(0x12, 0x35, path(ID, dlid=9), mask=0x13)
    frames = [sa(0x81, 0x31, service(ID, 0xA, b"alpha")), query, sa(0x81, 0x35, path(dguid=0xA, dlid=9)), query]
    assert names(frames, max_packets=batch_size) == ["", "", "", "alpha"]


def test_service_entries_name_an_srp_target():
    entries = b"SRP.T10:0002c903".ljust(40, b"\0") + ID.to_bytes(8) + b"second".ljust(40, b"\0") + bytes(7) + b"\5"
    answer = native(wire.mad(6, 0x81, 0x12, bytes(40) + entries, version=1), 9, HOST)
    assert names([answer, request(0xA), request(0xB, dlid=10), request(service_id=5)]) == [
        "",
        "SRP.T10:0002c903",
        "",
        "second",
    ]


def test_a_name_cannot_steer_a_terminal():
    frames = [sa(0x81, 0x31, service(ID, 0xA, b"\x1b[2J\n\xe2\x80\xae{}")), request(0xA)]
    assert names(frames)[1] == "\\x1b[2J\\x0a\\xe2\\x80\\xae{}"


def test_osmtest_registers_many_names():
    assert (
        "osmt.srvc"
        in column(shared("opensm/osmtest_service.pcap"), "service_record.service_name", where="service_record")[0]
    )


@pytest.mark.parametrize("batch_size", [1, 100])
def test_mads_follow_a_redirection(batch_size):
    def on_queue_pair(slid, src_qp, dlid, qp):
        return native(wire.mad(4, 1, 0x12, bytes(41) + b"\7", qp=qp, src_qp=src_qp, version=1), slid, dlid)

    port_info = bytes(40) + bytes(28) + struct.pack(">HHI", 8, 0xFFFF, 0x99)
    redirect = native(wire.mad(4, 0x81, 0x12, port_info, status=2, version=1), SM, HOST)
    query, other_node, reply = (
        on_queue_pair(HOST, 0x50, 8, 0x99),
        on_queue_pair(HOST, 0x50, 7, 0x99),
        on_queue_pair(8, 0x99, HOST, 0x50),
    )
    found = rows(
        [query, redirect, query, other_node, reply],
        "port_counters.port_select",
        "class_port_info.redirect_qp",
        "data.len",
        link_type=247,
        max_packets=batch_size,
    )
    assert found == [["", "", "256"], ["", "0x000099", ""], ["7", "", ""], ["", "", "256"], ["7", "", ""]]
