import pytest
from hypothesis import given
from hypothesis import strategies as st

import iblayers as ib
from ibdissect.track import rmpp as tracker
from tests import wire
from tests.support import column, rows, run
from tests.track.mads import ABORT, ACK, DATA, HOST, SM, STOP, control, gid, links, native, rmpp, sa, segments

QUERY = sa(0x12, 0x20)


def tables(frames, **options):
    """By the index of the frame that completes it: each table's LIDs."""
    found = rows(frames, "rmpp.message.records", "link_record.from_lid", link_type=247, **options)
    return {
        index: [int(each) for each in lids.split(",") if each] for index, (count, lids) in enumerate(found) if count
    }


def lines(frames):
    return [line.split(", ", 2)[2] for line in column(frames, "frame.info", link_type=247)]


@given(st.integers(0, 130), st.data(), st.sampled_from([1, 3, 100]))
def test_any_order_with_duplicates_gives_the_table_once_and_a_hole_gives_nothing(count, data, batch_size):
    whole = segments(links(count))
    order = data.draw(st.lists(st.sampled_from(range(len(whole))), max_size=6))
    order = data.draw(st.permutations(order + [n for n in range(len(whole)) if data.draw(st.integers(0, 7))]))
    done_at = [index for index in range(len(order)) if len(set(order[: index + 1])) == len(whole)][:1]
    expected = {index: list(range(1, count + 1)) for index in done_at}
    assert tables([whole[n] for n in order], max_packets=batch_size) == expected


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 9), st.integers(1, 10), st.booleans()), max_size=6))
def test_runs_of_segments_read_as_they_do_one_by_one(bursts):
    transfers, frames = [segments(links(240), tid=tid) for tid in (1, 2)], []
    for which, first, count, is_aborted in bursts:
        frames += transfers[which][first * (first > 4) :][:count] + [control(ABORT, status=127)] * is_aborted
    wanted = ("frame.info", "link_record.from_lid")
    assert rows(frames, *wanted, link_type=247) == rows(frames, *wanted, link_type=247, max_packets=1)


def test_a_lossy_exchange_reads_as_it_went():
    one, two, three = segments(links(60))
    assert lines([one, control(ACK, segment=1), three, two, three]) == [
        "segment 1",
        "RMPP ACK 1, window to 64",
        "last segment 3 [incomplete: segment 2 is missing]",
        "segment 2, 60 records",
        "last segment 3 [duplicate segment]",
    ]


def test_records_cross_segments():
    records = [(lid.to_bytes(2) + bytes(42) + b"node %d" % lid).ljust(112, b"\0") for lid in range(1, 6)]
    assert column(segments(b"".join(records), 0x11, 112), "node_description.text", link_type=247) == [
        *("", ""),
        "node 1,node 2,node 3,node 4,node 5",
    ]


@pytest.mark.parametrize(
    "ending", [control(STOP, status=1), control(ABORT, status=118), control(ABORT, 0x92, status=126)]
)
def test_nothing_is_put_together_across_a_stop_or_an_abort(ending):
    one, two = segments(links(30))
    assert tables([one, ending, two]) == {}
    assert tables([one, ending, one, two]) == {3: list(range(1, 31))}


def test_a_reused_tid_starts_a_new_transfer():
    old, new = segments(links(60)), segments(links(60, first=101))
    assert list(tables([QUERY, *old, QUERY, *old])) == [3, 7]
    assert tables([*old, *new]) == {2: list(range(1, 61)), 5: list(range(101, 161))}
    assert tables([old[0], old[1], new[0], new[2]]) == {}
    same_start = segments(links(25) + links(35, first=500))
    assert tables([QUERY, old[0], old[1], QUERY, same_start[0], same_start[2]]) == {}


def test_transfers_of_different_hosts_and_tids_stay_apart():
    each = [
        segments(links(30, first), tid=tid, host=host) for first, tid, host in ((1, 1, 4), (101, 2, 4), (201, 1, 5))
    ]
    assert [lids[-1] for lids in tables([frame for pair in zip(*each, strict=True) for frame in pair]).values()] == [
        30,
        130,
        230,
    ]


def test_a_double_sided_transfer():
    request = bytes(13) + b"\x10\0\x06\x06" + bytes(6) + b"\x2a" + b"".join(map(gid, range(1, 13)))
    asked = segments(request, 0x3A, 0, method=0x14, mask=1 << 16 | 1 << 21)
    frames = [
        *asked,
        control(ACK, 0x94, 0x3A, 2),
        control(ACK, 0x14, 0x3A, 0),
        *segments(bytes(64 * 4), 0x35, 64, 0x94),
    ]
    found = rows(frames, "multi_path_record.service_id", "multi_path_record.gids#-1", "path_record.sl", link_type=247)
    assert (found[1], found[5]) == (["0x100000000000002a", "fe80::c", ""], ["", "", "0,0,0,0"])


def test_a_segment_damaged_on_its_way_gives_way_to_its_retransmission():
    one, two, three = segments(links(60))
    assert tables([one, two[:100] + b"\xff" + two[101:], two, three]) == {3: list(range(1, 61))}


def test_a_segment_that_the_capture_cut_is_a_hole():
    assert tables(wire.pcap(segments(links(30)), 247, snap=200)) == {}


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (rmpp(DATA, 7, 1, 28, version=2), "unknown RMPP version 2, 220 bytes"),
        (rmpp(9, 1), "unknown RMPP type 9"),
        (rmpp(DATA, 7, 2, 28), "last segment 2 [First and the segment number disagree]"),
        (rmpp(DATA, 7, 1, 999), "last segment 1 [a last PayloadLength of 999 is impossible]"),
        (rmpp(DATA, 7, 1, 20), "last segment 1, 0 records"),
        (
            rmpp(DATA, 7, 1, 30),
            "last segment 1, 1 record, LID 1 port 1 → LID 9 port 2 [2 bytes are not a whole record]",
        ),
        (rmpp(ACK, 1, 3, 9), "RMPP ACK 3, window to 9"),
        (rmpp(DATA, 6, 5, 77, version=9), "LID 1 port 1 → LID 9 port 2"),  # Active is clear
    ],
)
def test_irregular_headers(header, expected):
    assert lines([sa(0x92, 0x20, links(3), header=header, stride=8)]) == [expected]


def test_the_response_time_has_five_bits():
    frame = sa(0x92, 0x20, header=b"\1\1\x9f\0" + bytes(3) + b"\1" + bytes(3) + b"\x14")
    assert rows([frame], "rmpp.resp_time", "rmpp.flags", link_type=247) == [["19", "0x7"]]
    assert "19 (2.15 s)" in run("decode", "--hex", frame.hex(), "-V").stdout


def test_class_version_1_has_the_older_header():
    frame = native(wire.mad(3, 0x92, 0x20, bytes(19) + b"\2" + bytes(4) + b"\4", version=1), SM, HOST)
    assert rows(
        [frame], "sa_v1.segment", "sa_v1.fragment_flag", "rmpp.flags", "link_record.from_lid", link_type=247
    ) == [["2", "0x04", "", ""]]


def test_another_class_uses_rmpp_only_when_named(tmp_path):
    frames = [
        native(wire.mad(0x0A, 0x81, 1, rmpp(DATA, flags, number, length)), SM, HOST)
        for number, flags, length in ((1, 3, 0), (2, 5, 7))
    ]
    (path := tmp_path / "vendor.pcap").write_bytes(wire.pcap(frames, 247))
    assert run("decode", path, "-e", "rmpp.message.length").stdout == "\n\n"
    assert run("decode", path, "-e", "rmpp.message.length", "--rmpp-class", "0x0a").stdout == "\n227\n"
    assert "another header" in run("decode", path, "--rmpp-class", "1").stderr


def test_pending_transfers_are_capped(monkeypatch):
    monkeypatch.setattr(tracker, "MAX_TRANSFERS", 2)
    transfers = [segments(links(30), tid=tid) for tid in range(3)]
    frames = [*(each[0] for each in transfers), transfers[2][1], transfers[0][1]]
    assert list(tables(frames)) == [3]
    assert "the oldest was given up" in lines(frames)[2]


def test_segmenting_follows_linuxs_example():
    steps = ib.segment(
        ib.MAD(method=0x92, tid=1) / ib.RMPP() / ib.SAHeader(attribute_offset=8) / ib.PathRecord(), bytes(range(64)) * 7
    )
    seen = [
        (step.from_sender, step.mad.method, step.mad[ib.RMPP].flags, step.mad.segment, step.mad.length_or_window)
        for step in steps
    ]
    assert seen == [
        (True, 0x92, 3, 1, 508),
        (False, 0x12, 1, 1, 65),
        (True, 0x92, 1, 2, 0),
        (True, 0x92, 5, 3, 68),
        (False, 0x12, 1, 3, 65),
    ]
    expected = segments(bytes(range(64)) * 7, 0x35, 64)
    assert [bytes(step.mad) for step in steps if step.from_sender] == [frame[28:-6] for frame in expected]


@given(st.sampled_from([3, 6, 0x10, 0x12, 0x30, 0x4F]), st.binary(max_size=1500), st.integers(1, 4), st.booleans())
def test_any_message_survives_segmenting(mgmt_class, data, window, double_sided):
    steps = ib.segment(ib.MAD(mgmt_class=mgmt_class, class_version=2, method=0x14), data, window, double_sided)
    allowed = 1
    for step in steps:
        allowed = allowed if step.from_sender else step.mad.length_or_window
        assert step.mad.segment <= allowed
    below = [
        ib.LRH(slid=1 + step.from_sender, dlid=2 - step.from_sender) / ib.BTH() / ib.DETH() / step.mad for step in steps
    ]
    found = rows(
        [bytes(each) for each in below],
        "rmpp.message.length",
        "data.data",
        "rmpp.remark.text",
        link_type=247,
        where="rmpp.message || rmpp.remark",
    )
    assert found == [[str(len(data)), data.hex(), ""]]
    assert (steps[-1].mad.segment == 0) == double_sided


def test_the_answer_to_another_question_never_completes_a_transfer():
    first, second = segments(links(60)), segments(links(60, first=500))
    other = sa(0x12, 0x20, links(1), mask=1)
    assert tables([QUERY, *first[:2], other, second[2]]) == {}
    assert tables([QUERY, *first[:2], QUERY, first[2]]) == {4: list(range(1, 61))}
