import datetime

import polars as pl
import pytest

import ibdissect
from tests import wire
from tests.support import SAMPLE


def test_columns_are_typed():
    types = {
        "frame.time": pl.Datetime("ns", "UTC"), "frame.time_delta": pl.Duration("ns"), "ip.src": pl.String,
        "ip.addr": pl.List(pl.String), "bth.opcode": pl.UInt8, "bth.ack_request": pl.Boolean, "reth.va": pl.UInt64,
        "infiniband.bth.psn": pl.UInt32, "icrc.status": pl.String, "data.data": pl.Binary, "grh.sgid": pl.String,
    }  # fmt: skip
    writes = ibdissect.read(SAMPLE, fields=types, where="reth")
    assert writes.schema == types == ibdissect.read(SAMPLE, fields=types, where="arp").schema
    assert writes["bth.opcode"].to_list() == [10, 11, 12, 10]
    assert writes["frame.time_delta"][0] == datetime.timedelta(microseconds=15893)
    assert (writes["ip.src"][0], len(writes["data.data"][0]), writes["grh.sgid"][0]) == ("192.0.2.2", 61, None)


def test_a_layer_or_a_pattern_stands_for_its_fields():
    assert ibdissect.read(SAMPLE, "reth").columns == ["reth.va", "reth.r_key", "reth.length"]
    assert ibdissect.read(SAMPLE, ["cm.*.starting_psn"]).columns == ["cm.req.starting_psn", "cm.rep.starting_psn"]
    assert ibdissect.read(SAMPLE, "*").height == 17


def test_batches_add_up_to_the_whole(tmp_path):
    (path := tmp_path / "large.pcap").write_bytes(
        wire.pcap([wire.roce_frame(wire.bth(4, bytes(900), psn=n)) for n in range(900)])
    )
    parts = list(ibdissect.read_batches(path, "bth.psn"))
    assert len(parts) > 1
    assert pl.concat(parts)["bth.psn"].to_list() == list(range(900))


def test_damage_keeps_the_good_rows(tmp_path):
    (path := tmp_path / "cut.pcap").write_bytes(SAMPLE.read_bytes()[:-10])
    with pytest.raises(ibdissect.DamagedCapture, match="damaged at byte 2680") as caught:
        ibdissect.read(path)
    assert caught.value.good.height == 16


def test_mistakes_show_before_any_reading():
    with pytest.raises(ibdissect.InputError, match=r"did you mean bth\.psn"):
        ibdissect.read_batches("nowhere.pcap", ["bth.pns"])
    with pytest.raises(ibdissect.FilterError):
        ibdissect.read_batches("nowhere.pcap", where="bth.psn ==")
