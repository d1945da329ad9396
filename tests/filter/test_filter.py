import pytest
from hypothesis import given
from hypothesis import strategies as st

from ibdissect.errors import FilterError
from ibdissect.filter import compile_filter
from tests import wire
from tests.dissect.carried import VXLAN
from tests.support import SAMPLE, column, shared, tshark_fields

FRAMES = [
    wire.roce_frame(wire.bth(0x04, b"hello", psn=1)),
    wire.roce_frame(wire.bth(0x11, wire.aeth(0x60), psn=2), src="2001:db8::1", dst="2001:db8::2"),
    VXLAN,
    wire.roce_frame(wire.cm(0x12, {10: b"\0\x08"}, tid=2**64 - 1)),
    wire.ethernet(b"abcd", 0x88CC),
]


@pytest.mark.parametrize(
    "text",
    [
        "infiniband.bth.opcode == 4",
        "infiniband.bth.opcode in {4, 10..12} && ip.src == 192.0.2.2",
        "infiniband.bth.opcode in {4, 17} or arp",
        "!(infiniband.bth.opcode >= 0x11) and not tcp",
        "tcp or udp and infiniband.aeth",
        "ip.addr == 192.0.2.0/31",
        "ip.addr != 192.0.2.1",
        "infiniband.reth.dmalen != 4000",
        "infiniband.bth.psn & 1",
        "tcp.flags & 0x12 == 0x12",
        "tcp.srcport > tcp.dstport",
        "frame.time_relative > 0.25",
        "eth.src[3:3] == 00:00:01",
        "eth.dst == 02-00-00-00-00-02",
        'frame contains "0000"',
        "udp contains ff:ff:00",
        "infiniband",
    ],
)
def test_chooses_the_frames_that_tshark_does(text):
    path = shared("linux/rxe-write-bw.pcap")
    assert column(path, "frame.number", where=text) == [
        row[0] for row in tshark_fields(path, "frame.number", options=["-Y", text])
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('bth.opcode == "RC Send Only"', "1"),
        ("bth.opcode in {rc_send_only RC_ACKNOWLEDGE}", "12"),
        ("aeth.kind == NAK AND icrc.status == good", "2"),
        ('cm.rej.reason == "no listener for this service ID"', "4"),
        ("mad.attribute == REJ", "4"),
        ("cm", "4"),
        ("eth.dst[0] & 2 && !(eth.dst[0] & 1)", "12345"),
        ("mad.tid == ff:ff:ff:ff:ff:ff:ff:ff", "4"),
        ("ip xor vxlan", "14"),
        ("bth.psn not in {1 2}", "34"),
        ("1 lt bth.psn", "23"),
        ("mad.tid == 0xffffffffffffffff", "4"),
        ("mad.tid < 0xfffffffffffffffe", ""),
        ("ipv6.addr == 2001:db8::/32", "2"),
        ("ipv6.src in {2001:db8::1, ::1}", "2"),
        ("ip.src == 10.9.0.1", "3"),
        ("ip.src != 10.9.0.1", "14"),
        ("ip.src === 192.0.2.1", "14"),
        ("ip.src !== 192.0.2.1", "3"),
        ("ip.src#2 == 192.0.2.1", "3"),
        ("!(bth.psn == 1)", "2345"),
        ("bth.psn != 1", "234"),
        ("(bth.psn & 3) == 1", "13"),
        ("bth.ack_request == false", "1234"),
        ('data contains "\\x65ll"', "1"),
        ("data.data[-2:] == 6c:6f", "1"),
        ("data[0] == 61", "35"),
        ("data[4]", "1"),
        ('data.data matches "^HEL+o"', "1"),
        ('frame.info contains "no listener"', "4"),
        ("frame.protocol == RoCEv2", "1234"),
        ('frame.time >= "2023-11-14 22:13:20.003"', "45"),
        ("frame.truncated", ""),
        ("frame", "12345"),
    ],
)
def test_semantics(text, expected):
    assert "".join(column(FRAMES, "frame.number", where=text)) == expected


@pytest.mark.parametrize(
    ("text", "position", "advice"),
    [
        ("udp && bth.opcod == 4", 8, "did you mean bth.opcode?"),
        ("psn == 4", 1, "did you mean bth.psn"),
        ("bth.psn = 4", 9, "write =="),
        ("bth.psn ==", 11, "a field or a value should follow"),
        ("(bth.psn == 1", 14, "parentheses"),
        ("bth.psn in 4", 12, "a set in braces"),
        ("bth.psn in {4", 14, "close the set"),
        ("bth.opcode == RC Send Only", 18, "in quotes"),
        ("bth.opcode == rc_sned_only", 15, 'did you mean "RC Send Only"?'),
        ("icrc.status == wrong", 16, '"good"'),
        ("bth.psn == 16777216", 12, "does not fit the 24 bits"),
        ("bth.psn == 010", 12, "octal or decimal"),
        ("ip.src == example.org", 11, "not an IPv4 address"),
        ("ip.src == 10.0.0.0/33", 20, "from 0 to 32"),
        ('data contains "abc', 15, "never closed"),
        ("bth.psn contains 1", 18, "only text and bytes"),
        ('data matches "("', 14, "regular expression"),
        ("!" * 500 + "bth", 1, "nested deeper"),
    ],
)
def test_a_mistake_gets_its_position_and_advice(text, position, advice):
    with pytest.raises(FilterError) as caught:
        compile_filter(text)
    assert caught.value.position == position
    assert advice in caught.value.problem


NAMES = "bth.psn mad.tid ip.src grh.sgid eth.addr data frame frame.time frame.info icrc.status data.data[1:2] bth.fecn"
VALUES = '1 -1 0x10 1.5 "a" "" :: 10.0.0.0/8 ab:cd good bth.psn ip.dst frame.time_delta (bth) {1..2} {"a" ::1}'
RELATIONS = "== != < >= === contains matches in & and"


@given(*(st.sampled_from(words.split()) for words in (NAMES, RELATIONS, VALUES)))
def test_any_combination_runs_or_is_explained(name, relation, value):
    text = f"{name} {relation} {value}"
    try:
        chosen, others = (column(SAMPLE, "frame.number", where=each) for each in (text, f"not ({text})"))
    except FilterError as error:
        assert 1 <= error.position <= len(text) + 1
    else:
        assert sorted(map(int, chosen + others)) == list(range(1, 18))
