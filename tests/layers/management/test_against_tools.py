"""Our values against what the diagnostics and OpenSM printed for the same MADs."""

import csv
import functools
import ipaddress
import re

import pytest

from ibdissect.dissect.values import values_of
from ibdissect.pipeline import Pipeline
from iblayers.management.attribute import ATTRIBUTES
from tests.layers.management.labels import fields_for
from tests.support import batches, rows, shared, shared_names

NAMES = shared_names("opensm")
# A block's title, and the layer whose records it prints. saquery prints a record's parts under one title.
TITLES = {
    r"Node ?Record dump": "node_record", r"NodeInfo dump|# Node info": "node_info",
    r"PortInfo ?Record dump": "port_info_record", r"PortInfo dump|# Port info": "port_info",
    r"SwitchInfo ?Record dump": "switch_info_record", r"SwitchInfo dump|# Switch info": "switch_info",
    r"PathRecord dump": "path_record", r"Link ?Record dump": "link_record",
    r"MCMember ?Record (group )?dump": "mc_member_record", r"Service ?Record dump": "service_record",
    r"SMInfoRecord dump": "sm_info_record", r"SMInfo dump": "sm_info", r"InformInfoRecord dump": "inform_info_record",
    r"GUIDInfo Record dump": "guid_info_record", r"LFT Record dump": "lft_record", r"MFT Record dump": "mft_record",
    r"PKeyTableRecord dump": "p_key_table_record", r"SL2VLTableRecord dump": "sl_to_vl_record",
    r"VLArbTableRecord dump": "vl_arbitration_record", r"SA ClassPortInfo": "class_port_info",
    r"# MLNX ext Port info": "mlnx_ext_port_info", r"# Port counters": "port_counters",
    r"# Port extended counters": "port_counters_ext", r"# PortRcvErrorDetails": "port_rcv_error_details",
    r"# PortXmitDiscardDetails": "port_xmit_discard_details", r"# PortOpRcvCounters": "port_op_rcv_counters",
    r"# PortFlowCtlCounters": "port_flow_ctl_counters", r"# CongestionInfo": "congestion_info",
    r"# CongestionKeyInfo": "congestion_key_info", r"# SwitchCongestionSetting": "switch_congestion",
}  # fmt: skip
WORDS = {
    "Channel Adapter": "CA",
    "Switch": "switch",
    "ACTIVE": "Active",
    "DOWN": "Down",
    "INIT": "Initialize",
    "ARMED": "Armed",
}


@functools.cache
def records(name):
    """Each is a dictionary by layer, of the values on the wire."""
    found = {}
    for dissection in Pipeline().run(batches(shared(name))):
        for table in (each for each in dissection.all_tables if each.layer.key in ATTRIBUTES):
            columns = {member: values_of(table, member, always=True).to_list() for member in table.layer.wire}
            keys = zip(
                table.frame + dissection.batch.first_number,
                table.start_of("sa.record"),
                table.number("mad.method"),
                strict=True,
            )
            for row, key in enumerate(keys):
                found.setdefault(key, {})[table.layer] = {member: values[row] for member, values in columns.items()}
    return [record for (_, _, method), record in sorted(found.items()) if method & 0x80]


def printed(name):
    return shared(name).with_suffix(".txt").read_text()


def blocks(text):
    key, pairs = None, {}
    for line in [*text.splitlines(), "$"]:
        if label := re.match(r"\s*([A-Za-z][\w/ ]*?):?\.{2,}(.*)", line):
            pairs[label[1]] = label[2].strip()
        elif "dump" in line or not line.startswith(("\t", " ")):
            if key and pairs:
                yield key, pairs
            key, pairs = next((key for title, key in TITLES.items() if re.search(title, line)), None), {}


def agrees(members, values, text):
    """None where the tool prints words of its own."""
    member = members[0]
    if member.kind == "text":
        return member.show(values[member]) == text
    if member.bits == 128 and member.kind == "address":
        return values[member] == int(ipaddress.ip_address(text))
    if member.kind == "array":
        return int(text, 0) in member.elements(values[member]) if text.startswith("0x") else None
    if member.kind == "bytes":
        return None
    number = functools.reduce(lambda total, each: total << each.bits | values[each], members, 0)
    if (member.words(number) or "").endswith("as OpenSM writes it"):
        return member.words(number).split()[0] == text
    if member.names and (words := WORDS.get(text, text.removesuffix(" bytes"))) in [
        each.removesuffix(" bytes") for each in member.names.values()
    ]:
        return (member.words(number) or "").removesuffix(" bytes") == words
    if "Gbps" in text or re.fullmatch(r"\d+X.*", text):
        return re.findall(r"[\d.]+", member.words(number) or "") == [
            each.removesuffix(".0") for each in re.findall(r"[\d.]+", text)
        ]
    return number == int(text, 0) if re.fullmatch(r"0x[0-9a-fA-F]+|[1-9]\d*|0", text) else None


def verdicts(record, key, pairs):
    for label, text in pairs.items():
        if (key, label) == ("port_counters", "QP1Dropped"):
            # libibmad's fields.c lacks BITSOFFS here, and so reads the neighbour. ib_types.h has it right.
            assert text == pairs["VL15Dropped"]
            continue
        label = re.sub(r"^GUID \d$", "guids", label)
        for layer in sorted(record, key=lambda layer: layer.key != key):
            if (members := fields_for(layer, label)) and set(members) <= set(record[layer]):
                yield agrees(members, record[layer], text)
                break


@pytest.mark.parametrize("name", NAMES)
def test_every_printed_record_is_one_of_ours(name):
    for key, pairs in blocks(printed(name)):
        candidates = [each for each in records(name) if any(layer.key == key for layer in each)]
        matches = [[each for each in verdicts(record, key, pairs) if each is not None] for record in candidates]
        assert any(all(each) and 2 * len(each) >= min(len(pairs), 8) for each in matches), (key, pairs)
    if (
        name.startswith("opensm/sa_") and name != "opensm/sa_portinforecord.pcap"
    ):  # `saquery -s` prints a list of its own
        tops = [key for key, _ in blocks(printed(name)) if key.endswith("_record")]
        assert len(tops) == sum(any(layer.key.endswith("_record") for layer in each) for each in records(name))


@pytest.mark.parametrize(
    "name", [name for name in NAMES if not re.search("osmtest|opensm_|trap|_mc|ibsysstat", name[7:])]
)
def test_every_printed_guid_and_node_name_is_one_of_our_values(name):
    ours = set()
    for layer, values in (item for record in records(name) for item in record.items()):
        for member, value in values.items():
            ours |= (
                set(member.elements(value))
                if member.kind == "array"
                else {member.show(value)}
                if member.kind == "text"
                else set()
            )
            ours |= {value % 2**64} if isinstance(value, int) and layer else set()
    text = re.sub(r"(?m)^(\$|#\s+Initiated).*", "", printed(name))
    theirs = {int(each, 16) for each in re.findall(r"2c90300[ab][0-9a-f]{5}", text)} | set(
        re.findall(r"a-\w+ (?:HCA-1|switch)", text)
    )
    assert theirs - ours == set()


def arrays(name, field):
    key, member = field.split(".")
    found = [
        (layer.fields[member], values)
        for record in records(name)
        for layer, values in record.items()
        if layer.key == key
    ]
    return [each.elements(values[each if each in values else next(iter(values))]) for each, values in found]


def numbers(pattern, name, base=16):
    return [
        [int(each, base) for each in re.findall(r"(?:0x)?([0-9a-fA-F]+)", line)]
        for line in re.findall(pattern, printed(name))
    ]


def flat(lists):
    return [each for row in lists for each in row]


@pytest.mark.parametrize(
    ("name", "field", "pattern", "base"),
    [
        ("smp_sl2vl", "sl_to_vl.vls", r"out +\d+: (.*)", 10),
        ("sa_sl2vlrecord", "sl_to_vl.vls", r"\sVL: (.*)", 10),
        ("smp_pkeys", "p_key_table.p_keys", r"\d: (0x.*)", 16),
        ("sa_pkeytablerecord", "p_key_table.p_keys", r"\t(0x.*)", 16),
        ("smp_guids", "guid_info.guids", r"\d: (0x.*)", 16),
        ("sa_guidinforecord", "guid_info.guids", r"GUID \d\.+(.*)", 16),
        ("sa_lftrecord", "lft.ports", r"\t\d+\t(\d+)", 10),
        ("sa_mftrecord", "mft.port_masks", r"\t0x\w+\t(0x\w+)", 16),
        ("sa_vlarbrecord", "vl_arbitration.vls", r"VL +: (.*)", 10),
        ("sa_vlarbrecord", "vl_arbitration.weights", r"Weight: *(.*)", 10),
        ("sa_servicerecord", "service_record.data16", r"ServiceData16\.\d+\.+(.*)", 16),
        ("perfquery_details", "port_vl_op_data.counts", r"PortVLOpData\d+:\.+(.*)", 10),
        ("perfquery_details", "port_vl_xmit_wait.counts", r"PortVLXmitWait\d+:\.+(.*)", 10),
    ],
)
def test_tables_equal_the_printed_ones(name, field, pattern, base):
    name = f"opensm/{name}.pcap"
    assert flat(arrays(name, field)) == flat(numbers(pattern, name, base)) != []


def test_routes_equal_ibroutes():
    name = "opensm/ibroute.pcap"
    ours = [[lid, port] for table in arrays(name, "lft.ports") for lid, port in enumerate(table) if port != 255]
    assert ours == [[int(lid, 16), int(port)] for lid, port in re.findall(r"(0x\w{4}) (\d{3}) :", printed(name))]


def test_one_line_tools():
    assert rows(shared("opensm/ibping.pcap"), "ibping.text", where="ibping.text") == [["vm.(none)"]] * 3
    expected = re.findall(
        r"guid 0x(\w+), activity count (\d+) priority (\d+) state (\d)", printed("opensm/sminfo.pcap")
    )
    found = rows(
        shared("opensm/sminfo.pcap"),
        "sm_info.guid",
        "sm_info.activity_count",
        "sm_info.priority",
        "sm_info.state",
        where="mad.method == GetResp",
    )
    assert found == [[f"0x{int(guid, 16):016x}", *rest] for guid, *rest in expected]
    reports = rows(shared("opensm/sa_inform_report.pcap"), "notice.trap_number", where="mad.method == Report")
    assert flat(reports) == re.findall(r"Report\(Notice\) trap (\d+)", printed("opensm/sa_inform_report.pcap"))
    assert rows(shared("opensm/smp_nodeinfo.pcap"), "smp.path", "smp.direction", where="smp.path") == [
        ["0,1,3,2", "0"],
        ["0,1,3,2", "1"],
    ]


@pytest.mark.parametrize(
    "name", [name for name in NAMES if name == "-" or shared(name).with_suffix(".rmpp.tsv").exists()]
)
def test_reassembled_messages_equal_the_originals(name):
    with shared(name).with_suffix(".rmpp.tsv").open() as file:
        expected = [
            (int(row["first_frame"]), bytes.fromhex(row["umad_buffer_hex"])[56:])
            for row in csv.DictReader(file, delimiter="\t")
        ]
    found = [
        (int(table.number("first_frame")[row]), bytes(table.buffer[table.start[row] : table.end[row]]))
        for dissection in Pipeline().run(batches(shared(name), max_packets=7))
        for table in dissection.all_tables
        if table.layer.key == "rmpp.message"
        for row in range(len(table))
    ]
    assert sorted(found) == sorted(expected)
