import struct

import pytest

from iblayers.private.choices import READ_BY_SCAPY
from tests import wire
from tests.support import column, rows, run, shared
from tests.track import iwarp
from tests.track.cm import CLIENT, REP, RTU, SERVER, Peers

PEERS = Peers()


def tail(frames, **options):
    """What the last frame's line says after its IDs."""
    text = column(frames, "frame.info", **options)[-1]
    return text.rpartition("port 40000, ")[2].rpartition("0x000000c1, ")[2].rpartition("PSN 0, ")[2]


def bsdh(mid, rest=b"", length=None, flags=0):
    return struct.pack(">BBHIII", mid, flags, 16, length or 16 + len(rest), 5, 4) + rest


def hello(version=0x22, ip_version=4, src=bytes(12) + b"\xc0\0\2\2"):
    return bsdh(0, struct.pack(">BBxBIIH2x16s16s", version, ip_version << 4, 1, 8192, 4096, 40001, src, src), 92)


SDP_OPENING = [PEERS.bare_request(0x1_1F90, hello()), PEERS.cm(SERVER, REP, bsdh(1, b"\x22\0\0\1\0\0\x20\0", 196))]


def test_sdp_hello_and_hello_ack():
    assert tail(SDP_OPENING[:1]) == "SDP Hello, version 2.2, from 192.0.2.2 port 40001, buffers of 4096 bytes"
    assert tail(SDP_OPENING) == "SDP HelloAck, version 2.2, buffers of 8192 bytes"
    old = PEERS.bare_request(0x1_1F90, hello(0x11, 6, bytes.fromhex("20010db8" + "00" * 11 + "02")))
    assert rows([old], "sdp.hello.major_version", "sdp.hello.src", "ip_cm.src") == [["1", "2001:db8::2", ""]]


@pytest.mark.parametrize("max_packets", [1, 100])
@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (bsdh(0xFF, b"abc", flags=3), "Data|OOB_PRES, OOB_PEND, 3 bytes"),
        (bsdh(2), "DisConn|"),
        (bsdh(6, b"\0\0\1\0"), "RdmaRdCompl|256 bytes done"),
        (bsdh(7, b"\xa0\0\0\0"), "ModeChange|the peer's sending half to Pipelined"),
        (bsdh(12, b"\0\0\1\0"), "ChRcvBufAck|buffers of 256 bytes"),
        (bsdh(13, bytes(7) + b"\1"), "SuspComm|resume at 0x0000000000000001"),
        (bsdh(0xFD, struct.pack(">IIQI", 9, 2, 3, 4)), "SinkAvail|length 9 at 0x0000000000000003, R_Key 0x00000002"),
        (
            bsdh(0xFE, struct.pack(">IIQ", 9, 2, 3) + b"ab"),
            "SrcAvail|length 9 at 0x0000000000000003, R_Key 0x00000002, 2 bytes",
        ),
    ],
)
def test_sdp_messages(message, expected, max_packets):
    name, rest = expected.split("|")
    text = tail([*SDP_OPENING, PEERS.send(SERVER, message)], max_packets=max_packets)
    assert text == ", ".join(filter(None, [f"SDP {name}, MSeq 5, ack 4, 16 buffers", rest]))


def test_nothing_else_is_taken_for_sdp():
    other = Peers(ids=(1, 2), qpns=(0x21, 0x22))
    frames = [
        *SDP_OPENING,
        PEERS.cm(CLIENT, RTU),
        PEERS.send(CLIENT, bsdh(2), opcode=1),
        other.bare_request(0x0111_1F90, hello()),
        other.cm(SERVER, REP, bsdh(1, b"\x22" + bytes(7))),
        other.send(CLIENT, bsdh(2)),
        PEERS.reject(hello()),
        PEERS.send(CLIENT, bsdh(2)),
    ]
    assert column(frames, "frame.number", where="sdp") == ["1", "2"]


def lustre(order, kind):
    return struct.pack(f"{order}IHBBII4QHHI", 0x0BE91B91, 0x12, kind, 0, 56, 0, 1, 2, 3, 4, 8, 256, 4096)


def lustre_reject(order):
    return struct.pack(f"{order}IHBxQHHI", 0x0BE91B91, 0x12, 7, 1, 32, 256, 4096)


SRP_LOGIN = struct.pack(">8xQI4xHB5x16s16s", 1, 260, 6, 0, b"i" * 16, b"t" * 16)


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([PEERS.request(4420), PEERS.reject(b"\0\0\7\0")], "NVMe-oF status 7 (invalid IRD)"),
        ([PEERS.request(4421), PEERS.reject(b"\0\0\7\0")], "private data 00000700"),
        ([PEERS.request(988, lustre("<", 0xC0))], "Lustre request, queue depth 8, 256 fragments"),
        (
            [PEERS.request(987, lustre("<", 0xC0)), PEERS.cm(SERVER, REP, lustre(">", 0xC1))],
            "Lustre accept, queue depth 8, 256 fragments",
        ),
        (
            [PEERS.request(987, lustre(">", 0xC0)), PEERS.reject(lustre_reject("<"))],
            "Lustre: wrong queue depth, queue depth 32, 256 fragments",
        ),
        ([PEERS.bare_request(0x0002_C903_0000_0001, SRP_LOGIN)], f"SRP login to {'74' * 16}, requests of 260 bytes"),
        (
            [PEERS.bare_request(0x0002_C903_0000_0001, SRP_LOGIN), PEERS.reject(b"\xc2\0\0\0\0\1\0\6")],
            "SRP login refused: channel limit reached",
        ),
        ([PEERS.request(16385, bytes(32) + b"\4\1" + bytes(14) + b"\0\0\0\x09")], "RDS 4.1, 9 credits"),
        (
            [PEERS.request(3260), PEERS.cm(SERVER, REP), PEERS.send(CLIENT, b"\x20\0\0\x10" + bytes(8))],
            "iSER Hello, IRD 16",
        ),
        (
            [PEERS.request(3260), PEERS.cm(SERVER, REP), PEERS.send(SERVER, b"\x31\0\0\x08" + bytes(8))],
            "iSER HelloReply, ORD 8, rejected",
        ),
    ],
)
def test_crafted_private_data(frames, expected):
    assert tail(frames) == expected


@pytest.mark.parametrize(
    ("name", "field", "expected"),
    [
        ("linux/rxe-nvme-io", "nvme.request.queue_id", "0 1"),
        ("linux/siw-nvme-io", "nvme.reply.controller_receive_size", "32 16"),
        ("linux/rxe-srp", "srp.login.target", "000000fffe000001000000fffe000001"),
        ("linux/rxe-srp", "srp.response.request_limit", "128"),
        ("linux/rxe-iser", "iser.no_zero_based", "1 1"),
        ("linux/rxe-rds", "rds.src", "192.0.2.2 192.0.2.1"),
        ("linux/rxe-nfs3", "rpc_rdma.remote_invalidation", "1 0"),
        ("linux/siw-nfs3", "rpc_rdma.send_size", "3 3"),
        ("public/ib_wiki_infiniband_erf", "ipoib_cm.receive_mtu", " ".join(["65524"] * 6)),
    ],
)
def test_real_private_data(name, field, expected):
    assert " ".join(column(shared(f"{name}.pcap"), field, where=field)) == expected


def decoded(tmp_path, frames, *arguments, command="decode"):
    (tmp_path / "in.pcap").write_bytes(wire.pcap(frames))
    result = run(command, tmp_path / "in.pcap", *arguments)
    assert result.stderr == ""
    return result.stdout.splitlines()


@pytest.mark.parametrize("where", ["3260", "0x1060cbc"])
def test_decode_as_overrules_what_is_known(tmp_path, where):
    private = [b"\0\0\1\0" + bytes(28), b"\0\0\x20\0"]
    frames = [
        PEERS.request(3260, private[0]),
        PEERS.cm(SERVER, REP, private[1]),
        *iwarp.Link(3260).opening(0, 1, private),
    ]
    arguments = [
        "--decode-as",
        f"{where}=nvme",
        "-Ynvme",
        "-envme.request.queue_id",
        "-envme.reply.controller_receive_size",
    ]
    assert decoded(tmp_path, frames, *arguments) == ["1\t", "\t32"] * 2


def test_stated_depths_count_like_any_others(tmp_path):
    frames = iwarp.Link().opening(0, 1, [b"ABCD\3\0\7\0", b"ABCD\5\0\2\0"])
    option = ["--ird-ord", "ird=6,ord=4,bits=16,order=little"]
    assert decoded(tmp_path, frames, *option, "-Ympa", "-empa.ird", "-empa.ord")[-2:] == ["7\t3", "2\t5"]
    assert " 7/2  3/5  2/5 " in decoded(tmp_path, frames, *option, command="conns")[1]
    assert decoded(tmp_path, frames, option[0], option[1] + ",port=1", "-Ympa.ird") == []


PLUGIN = """
from scapy.all import *
from iblayers import decode_as

class MyHello(Packet):
    fields_desc = [
        ByteEnumField("kind", 0, {1: "ping"}), XLongField("token", 0), FieldLenField("size", None, length_of="who"),
        StrLenField("who", b"", length_from=lambda packet: packet.size),
    ]

class Welcome(Packet):
    fields_desc = [LEShortField("slots", 0)]

decode_as(MyHello, 7471, reply=Welcome)
"""


def test_a_plugins_fields_work_everywhere(tmp_path):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    private = [b"\1" + b"\xff" * 8 + b"\0\3a\x1bb", b"\x09\0"]
    frames = [PEERS.request(7471, private[0]), PEERS.cm(SERVER, REP, private[1]), *iwarp.Link().opening(0, 1, private)]
    lines = decoded(tmp_path, frames, "--plugin", plugin, "-Y", "my_hello.kind == ping or welcome.slots > 8")
    assert [line.endswith(", Welcome, slots 9") for line in lines] == [False, True] * 2
    assert lines[0].endswith(f"MyHello, kind 1 (ping), token {2**64 - 1:#x}, size 3, who a\\x1bb")
    assert '{"layer":"welcome","slots":9}' in decoded(tmp_path, frames, "--plugin", plugin, "-Tjson")[1]
    assert "    my_hello.size             3" in decoded(tmp_path, frames, "--plugin", plugin, "-V")
    other = [PEERS.request(9, b"\5\0")]
    assert decoded(tmp_path, other, "--decode-as", "9=Welcome", "--plugin", plugin, "-ewelcome.slots") == ["5"]
    short = iwarp.Link().opening(0, 1, [b"\1\2", b""])
    assert "[malformed: MyHello cannot read the private data: " in decoded(tmp_path, short, "--plugin", plugin)[3]


@pytest.mark.parametrize(
    ("option", "value", "expected"),
    [
        ("--decode-as", "4421", "is not PORT=NAME"),
        ("--decode-as", "x=nvme", "'x' is not a value of a port or service ID"),
        ("--decode-as", "1=nvmf", "no protocol is named 'nvmf'; choose from sdp, nvme,"),
        ("--ird-ord", "ird=0", "write it as ird=0,ord=2,bits=16,order=big"),
        ("--ird-ord", "ird=0,ord=1,bits=16,order=big", "must lie apart"),
        ("--plugin", "missing.py", "missing.py: No such file"),
        ("--plugin", "broken.py", "broken.py, line 2: NameError: name 'Packet' is not defined"),
    ],
)
def test_a_mistake_in_an_option_gets_one_line(tmp_path, option, value, expected):
    (tmp_path / "broken.py").write_text("\nclass Mine(Packet): pass\n")
    result = run("decode", "in.pcap", option, value, cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert expected in result.stderr


def test_no_built_in_layer_is_left_to_scapy():
    assert READ_BY_SCAPY == {}
