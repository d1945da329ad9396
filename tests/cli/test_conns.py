import json

import pytest

from ibdissect.analyse import connections as analysis
from ibdissect.pipeline import Pipeline
from ibdissect.render.connections import as_json, as_ladder, as_table
from tests import wire
from tests.support import SAMPLE, batches, frames_of, run, shared, shared_names
from tests.track import iwarp
from tests.track.cm import CLIENT, DREP, DREQ, MRA, REP, RTU, SERVER, Peers

# From SOURCES.tsv: each connection's state, and where it says so the port and each side's IRD and ORD.
TRUTH = {
    "rxe-ird-ord-imm": ["closed 7471 7 3 3 5"], "siw-ird-ord": ["closed 7471 7 3 3 5"],
    "rxe-rej-consumer": ["rejected 7471 4 2 None None"], "siw-rejected": ["rejected 7471 4 2 2 4"],
    "rxe-rej-no-listener": ["rejected 7999"], "rxe-silent-peer": ["unanswered 7174"], "rxe-rds": ["established"],
    "rxe-crafted-no-rtu": ["incomplete"], "rxe-crafted-no-arp": ["unanswered"], "rxe-mra-slow-accept": ["closed"],
    "rxe-crafted-full": ["closed 7471 3 2"], "rxe-crafted-replay": ["rejected"] * 2, "rxe-rping": ["closed 7174 1 1"],
    "rxe-crafted-udp-socket": ["unanswered", "rejected"], "rxe-ucmatose-4conn": ["closed 7471"] * 4,
    "rxe-nvme-io": ["closed 4420"] * 2, "siw-nvme-io": ["closed 4420"] * 2, "rxe-iser": ["closed 3260"],
    "rxe-sidr-no-listener": ["rejected"], "rxe-udaddy-sidr": ["established 7174"], "rxe-write-bw": [],
    "rxe-write-bw-cm": ["closed 18515"] * 2, "siw-write-bw-64k": ["closed 18515"] * 2, "siw-refused": [],
    "siw-crafted-mpa-bad-crc": ["terminated"], "siw-crafted-mpa-ird-max": ["closed 7471 16383 16383 128 5"],
    "siw-crafted-mpa-markers": ["rejected"], "siw-crafted-mpa-pipelined": ["unanswered"],
    "siw-crafted-mpa-rev3": ["unanswered"], "siw-crafted-mpa-split": ["closed 7471 7 3"],
    "siw-crafted-mpa-rev2-plain": ["closed 7471 None None None None"], "siw-rping-crc-p2p": ["closed 7174 1 1 1 1"],
    "siw-terminate-no-buffer": ["terminated"], "siw-terminate-bad-stag-read": ["terminated"],
    "ib_wiki_infiniband_erf": ["established"] * 3, "iwarp_wiki_connect_C00_M00_reject": ["rejected"],
    "iwarp_wiki_smb_direct": ["established 5445 16 0 0 16"], "rocev2_rxe_rdma_cm": ["closed"] * 2,
}  # fmt: skip


def connections(capture, **options):
    found = analysis.Connections()
    return [
        each for part in Pipeline().run(batches(capture, **options)) for each in found.update(part)
    ] + found.finish()


def conns(capture, *keys, **options):
    found = [json.loads(as_json(each)) for each in connections(capture, **options)]
    return [tuple(each[key] for key in keys) for each in found] if keys else found


@pytest.mark.parametrize("name", shared_names("linux", "public"))
def test_shared_captures_agree_with_their_sources(name):
    path = shared(name)
    found = conns(path)
    assert found == conns(path, max_packets=5)
    assert all(as_ladder(each, {}) and as_table([each], {}).count("\n") == 2 for each in connections(path))
    for each, truth in zip(found, TRUTH[path.stem], strict=True) if path.stem in TRUTH else ():
        depths = [each[side][depth] for side in ("client", "server") for depth in ("ird", "ord")]
        assert " ".join(map(str, [each["state"], each["port"], *depths])).startswith(truth)
    faults = [frame for part in Pipeline().run(batches(path)) for frame in part.faults.malformed]
    assert len(faults) == (path.stem == "rxe-crafted-matrix")


def test_the_command():
    (found,) = map(json.loads, run("conns", SAMPLE, "--json").stdout.splitlines())
    assert (found["transport"], found["frames"], found["mtu"]) == ("RoCEv2", [1, 2, 3, 16, 17], 1024)
    assert (found["client"]["ord_in_force"], found["server"]["ord_in_force"]) == (3, 5)
    first = run("decode", SAMPLE, "-Y", "conn.id == 1 and conn.sender == client and not cm", "-ebth.psn").stdout
    assert int(first.split()[0]) == found["client"]["first_psn"]
    assert "··· 12 data packets ···" in run("conns", SAMPLE, "--ladder").stdout
    assert "holds no CM messages" in run("conns", SAMPLE.with_name("opensm-node-records.pcap")).stderr


def test_private_data_in_the_rtu_makes_a_three_way_handshake():
    peers = Peers()
    frames = [*peers.opening()[:2], peers.cm(CLIENT, RTU, b"a"), peers.cm(SERVER, REP), peers.cm(CLIENT, RTU, b"b")]
    notes = ["the client resent its RTU with different private data"]
    assert conns(frames, "state", "handshake", "resent", "notes") == [("established", "three-way", 2, notes)]
    assert conns(peers.opening(), "handshake") == [("two-way",)]


def test_unfinished_exchanges():
    peers = Peers()
    request, reply, _ = peers.opening()
    assert conns([request, reply, peers.send(CLIENT)], "state", "notes") == [("established", ["no RTU was seen"])]
    assert "asked for time" in conns([request, peers.cm(SERVER, MRA)])[0]["reason"]
    assert conns([peers.cm(CLIENT, DREQ)], "state", "notes") == [
        ("closed", ["its start is not in the capture", "no DREP was seen"])
    ]


def test_a_stream_without_its_start():
    link = iwarp.Link()
    frames = [link.frame(SERVER, each) for each in iwarp.fpdus([iwarp.untagged(data=bytes(600))] * 2)]
    (found,) = conns(frames)
    assert (found["state"], found["port"], found["client"]["address"]) == ("established", 7471, "192.0.2.2")
    assert (found["server"]["data_packets"], found["notes"]) == (2, ["its start is not in the capture"])


def test_isers_hello_states_the_depths_that_mpa_does_not():
    link = iwarp.Link(3260)
    hellos = [iwarp.fpdus([iwarp.untagged(data=front + bytes(8))])[0] for front in (b"\x20\0\0\x10", b"\x30\0\0\x08")]
    (found,) = conns([*link.opening(), *map(link.frame, (CLIENT, SERVER), hellos)])
    assert (found["client"]["ird"], found["server"]["ord"], found["server"]["ord_in_force"]) == (16, 8, 8)


def test_the_table_of_connections_is_capped(monkeypatch):
    monkeypatch.setattr(analysis, "MAX_CONNECTIONS", 1)
    frames = [*Peers().opening(), *Peers(ids=(1, 2)).opening()]
    assert conns(frames, "notes") == [(["not followed further, at the limit of connections"],), ([],)]


def test_messages_that_are_lost_or_out_of_order_give_no_false_story():
    peers = Peers()
    request, reply, ready = peers.opening()
    (found,) = conns([reply, request, ready, peers.send(SERVER), peers.send(CLIENT)])
    assert (found["notes"], found["client"]["data_packets"], found["server"]["data_packets"]) == ([], 1, 1)
    (found,) = conns([request, ready, peers.send(SERVER), peers.cm(CLIENT, DREP)])
    assert found["reason"] == "DREQ from the server, which is not in the capture"
    assert (found["notes"][0][:29], found["server"]["data_packets"]) == ("the REP is not in the capture", 1)
    assert conns(wire.pcap([request], snap=96), "service_id", "state") == [(None, "unanswered")]
    frames = frames_of(shared("linux/siw-ird-ord.pcap"))
    notes = ["the capture has holes", "the MPA Reply is not in the capture"]
    assert conns(frames[:5] + frames[6:], "state", "notes") == [("closed", notes)]


def test_a_capture_played_twice_has_two_connections_and_a_doubled_one_has_one():
    frames = frames_of(SAMPLE.with_name("siw-terminate-no-buffer.pcap"))
    assert conns(frames * 2, "state") == [("terminated",)] * 2
    (found,) = conns([each for frame in frames for each in (frame, frame)])
    assert (found["client"]["data_packets"], found["server"]["data_packets"]) == (1, 0)


def test_naks_are_named():
    (found,) = conns(SAMPLE.with_name("rxe-rnr-nak-exhausted.pcap"))
    assert [note[:23] for note in found["notes"]] == ["the server sent RNR NAK"]
