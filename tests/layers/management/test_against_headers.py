"""Offsets against Debian's libibmad, on random bytes, and against OpenSM's ib_types.h."""

import ctypes
import functools
import random
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from ibdissect.capture.batch import batch_of
from ibdissect.dissect.dissection import Dissection
from ibdissect.dissect.values import values_of
from tests import wire
from tests.layers.management.labels import fields_for, layers
from tests.support import column, need

INCLUDE = Path("/usr/include/infiniband")


def compiled(header, expressions):
    """The values of C expressions."""
    need(shutil.which("gcc") and (INCLUDE / header).exists(), f"gcc and <infiniband/{header}>")
    prints = "".join(f'printf("%llu\\n", (unsigned long long)({each}));' for each in expressions)
    source = f"#include <stdio.h>\n#include <stddef.h>\n#include <infiniband/{header}>\nint main(void) {{ {prints} }}"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["gcc", "-w", f"-I{INCLUDE}", "-xc", "-", "-o", f"{folder}/a"], input=source.encode(), check=True
        )
        return [int(each) for each in subprocess.check_output([f"{folder}/a"]).split()]


@functools.cache
def libibmad():
    need((INCLUDE / "mad.h").exists(), "libibmad-dev")
    enum = re.search(r"enum MAD_FIELDS \{(.*?)\};", (INCLUDE / "mad.h").read_text(), re.DOTALL)[1]
    names = list(dict.fromkeys(re.findall(r"\bIB_\w+_F\b", re.sub(r"/\*.*?\*/", "", enum, flags=re.DOTALL))))
    library = ctypes.CDLL("libibmad.so.5")
    library.mad_field_name.restype = ctypes.c_char_p
    library.mad_get_field.restype, library.mad_get_field64.restype = ctypes.c_uint32, ctypes.c_uint64
    return library, dict(zip(names, compiled("mad.h", names), strict=True))


def read(layer, data):
    (table,) = [each for each in Dissection.of(batch_of([data], 147), layer).all_tables if each.layer is layer][:1]
    return {
        name: values_of(table, member, always=True)[0] for name, member in layer.fields.items() if member in layer.wire
    }


# By layer: libibmad's first and last field, with any that were added elsewhere in its list.
SECTIONS = {
    "port_info": "PORT_MKEY..PORT_LINK_ROUND_TRIP PORT_CAPMASK2..PORT_LINK_SPEED_EXT_ENABLED",
    "node_info": "NODE_BASE_VERS..NODE_VENDORID",
    "switch_info": "SW_LINEAR_FDB_CAP..SW_MCAST_FDB_TOP",
    "sm_info": "SMINFO_GUID..SMINFO_STATE",
    "notice": "NOTICE_IS_GENERIC..NOTICE_COUNT",
    "class_port_info": "CPI_BASEVER..CPI_TRAP_QKEY",
    "mlnx_ext_port_info": "MLNX_EXT_PORT_STATE_CHG_ENABLE..MLNX_EXT_PORT_LINK_SPEED_ACTIVE",
    "port_info_ext": "PORT_EXT_CAPMASK..PORT_EXT_EDR_FEC_MODE_ENABLED",
    "port_counters": "PC_PORT_SELECT..PC_XMT_WAIT",
    "port_counters_ext": "PC_EXT_PORT_SELECT..PC_EXT_RCV_MPKTS PC_EXT_COUNTER_SELECT2..PC_EXT_QP1_DROP",
    "port_rcv_error_details": "PC_RCV_LOCAL_PHY_ERR..PC_RCV_LOOPING_ERR",
    "port_xmit_discard_details": "PC_XMT_INACT_DISC..PC_XMT_SW_HOL_DISC",
    "port_op_rcv_counters": "PC_PORT_OP_RCV_PKTS..PC_PORT_OP_RCV_DATA",
    "port_flow_ctl_counters": "PC_PORT_XMIT_FLOW_PKTS..PC_PORT_RCV_FLOW_PKTS",
    "port_rcv_con_ctrl": "PC_RCV_CON_CTRL_PKT_RCV_FECN..PC_RCV_CON_CTRL_PKT_RCV_BECN",
    "port_xmit_con_ctrl": "PC_XMIT_CON_CTRL_TIME_CONG..PC_XMIT_CON_CTRL_TIME_CONG",
    "port_samples_control": "PSC_OPCODE..PSC_TAG PSC_SAMPLES_ONLY_OPT_MASK..PSC_SAMPLES_ONLY_OPT_MASK",
    "congestion_info": "CC_CONGESTION_INFO..CC_CONGESTION_INFO_CONTROL_TABLE_CAP",
    "congestion_key_info": "CC_CONGESTION_KEY_INFO_CC_KEY..CC_CONGESTION_KEY_INFO_CC_KEY_VIOLATIONS",
    "switch_congestion": "CC_SWITCH_CONGESTION_SETTING_CONTROL_MAP..CC_SWITCH_CONGESTION_SETTING_MARKING_RATE",
    "congestion_log.switch_event": "CC_CONGESTION_LOG_ENTRY_SWITCH_SLID..CC_CONGESTION_LOG_ENTRY_SWITCH_TIMESTAMP",
    "congestion_log.ca_event": (
        "CC_CONGESTION_LOG_ENTRY_CA_LOCAL_QP_CN_ENTRY..CC_CONGESTION_LOG_ENTRY_CA_TIMESTAMP_CN_ENTRY"
    ),
}


@pytest.mark.parametrize("key", SECTIONS)
def test_fields_read_as_in_libibmad(key):
    (library, numbers), layer, rng = libibmad(), layers(key)[0], random.Random(key)
    for data in (rng.randbytes(256) for _ in range(10)):
        ours = read(layer, data)
        for first, last in (section.split("..") for section in SECTIONS[key].split()):
            for number in range(numbers[f"IB_{first}_F"], numbers[f"IB_{last}_F"] + 1):
                label = library.mad_field_name(number).decode()
                (member,) = fields_for(layer, label)
                if member.bits <= 64:
                    theirs = (library.mad_get_field64 if member.bits == 64 else library.mad_get_field)(data, 0, number)
                else:
                    library.mad_get_array(data, 0, number, array := ctypes.create_string_buffer(member.bits // 8))
                    theirs = array.raw if member.kind == "bytes" else int.from_bytes(array.raw)
                assert (label, ours[member.name]) == (label, theirs)


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("port_vl_op_packets.counts", "PC_PORT_VL_OP_PACKETS0"),
        ("port_vl_op_data.counts", "PC_PORT_VL_OP_DATA0"),
        ("port_vl_flow_ctl_errors.counts", "PC_PORT_VL_XMIT_FLOW_CTL_UPDATE_ERRORS0"),
        ("port_vl_xmit_wait.counts", "PC_PORT_VL_XMIT_WAIT0"),
        ("sw_port_vl_congestion.counts", "PC_SW_PORT_VL_CONGESTION0"),
        ("port_sl_rcv_fecn.counts", "PC_SL_RCV_FECN0"),
        ("port_sl_rcv_becn.counts", "PC_SL_RCV_BECN0"),
        ("port_vl_xmit_time_cong.counts", "PC_VL_XMIT_TIME_CONG0"),
        ("port_xmit_data_sl.counts", "PC_XMT_DATA_SL0"),
        ("port_rcv_data_sl.counts", "PC_RCV_DATA_SL0"),
        ("port_samples_result.counts", "PSR_COUNTER0"),
        ("port_samples_control.counter_selects", "PSC_COUNTER_SEL0"),
        ("port_ext_speeds_counters.lane_errors", "PESC_ERR_DET_CTR_LANE0"),
        ("port_ext_speeds_counters.fec_corrected", "PESC_FEC_CORR_BLOCK_CTR_LANE0"),
        ("port_ext_speeds_counters.fec_uncorrectable", "PESC_FEC_UNCORR_BLOCK_CTR_LANE0"),
    ],
)
def test_arrays_read_as_in_libibmad(name, first):
    (library, numbers), (key, field), data = libibmad(), name.split("."), random.Random(name).randbytes(256)
    ours = layers(key)[0].fields[field].elements(read(layers(key)[0], data)[field])
    assert ours == [library.mad_get_field(data, 0, numbers[f"IB_{first}_F"] + index) for index in range(len(ours))]


def test_the_rmpp_header_reads_as_in_libibmad():
    (library, numbers), data = libibmad(), random.Random(1).randbytes(256)
    names = {
        "version": "VERS",
        "type": "TYPE",
        "resp_time": "RESP",
        "flags": "FLAGS",
        "status": "STATUS",
        "segment": "D1",
    }
    ours = read(layers("rmpp")[0], data[24:])
    assert {name: ours[name] for name in names} == {
        name: library.mad_get_field(data, 0, numbers[f"IB_SA_RMPP_{theirs}_F"]) for name, theirs in names.items()
    }


STRUCTS = {
    "path_record": """path_rec service_id dgid sgid dlid slid hop_flow_raw tclass num_path pkey qos_class_sl mtu rate
        pkt_life preference""",
    "multi_path_record": """multipath_rec tclass num_path pkey qos_class_sl mtu rate pkt_life service_id_8msb
        independence sgid_count dgid_count service_id_56lsb""",
    "mc_member_record": "member_rec mgid port_gid qkey mlid mtu tclass pkey rate pkt_life sl_flow_hop scope_state",
    "service_record": """service_record service_id service_gid service_pkey service_lease service_key service_name
        service_data8 service_data16 service_data32 service_data64""",
    "link_record": "link_record from_lid from_port_num to_port_num to_lid",
    "lft_record": "lft_record lid block_num",
    "guid_info_record": "guidinfo_record lid block_num",
    "p_key_table_record": "pkey_table_record lid block_num port_num",
    "sl_to_vl_record": "slvl_table_record lid in_port_num out_port_num",
    "vl_arbitration_record": "vl_arb_table_record lid port_num block_num",
    "port_info_record": "portinfo_record lid port_num options",
    "inform_info_record": "inform_info_record subscriber_gid subscriber_enum",
    "inform_info": "inform_info gid lid_range_begin lid_range_end is_generic subscribe trap_type",
    "io_unit_info": "iou_info change_id max_controllers diag_rom controller_list",
    "io_controller_profile": """ioc_profile ioc_guid vend_id dev_id dev_ver subsys_vend_id subsys_id io_class
        io_subclass protocol protocol_ver send_msg_depth rdma_read_depth send_msg_size rdma_size ctrl_ops_cap
        num_svc_entries id_string""",
    "service_entry": "svc_entry name id",
}  # fmt: skip


@pytest.mark.parametrize("key", STRUCTS)
def test_records_are_laid_out_as_in_ib_types(key):
    layer, (struct, *members) = layers(key)[0], STRUCTS[key].split()
    questions = [(f"offsetof(ib_{struct}_t, {each})", f"sizeof(((ib_{struct}_t *)0)->{each})") for each in members]
    theirs = compiled("iba/ib_types.h", [f"8 * {each}" for pair in questions for each in pair])
    groups = [fields_for(layer, each) for each in members]
    assert [
        n for group in groups for n in (layer.positions[group[0].name].bit, sum(each.bits for each in group))
    ] == theirs


@pytest.mark.parametrize(
    ("attribute", "masks"),
    [
        (
            0x11,
            {
                "NR_LID": "node_record.lid",
                "NR_NODETYPE": "node_info.node_type",
                "NR_VENDID": "node_info.vendor_id",
                "NR_NODEDESC": "node_description.text",
            },
        ),
        (
            0x12,
            {
                "PIR_PORTNUM": "port_info_record.port",
                "PIR_CAPMASK": "port_info.capability_mask",
                "PIR_LMC": "port_info.lmc",
                "PIR_SUBNTO": "port_info.subnet_timeout",
                "PIR_LINKRTLAT": "port_info.link_round_trip",
                "PIR_LINKSPDEXTENAB": "port_info.link_speed_ext_enabled",
            },
        ),
        (0x17, {"MFTR_POSITION": "mft_record.position", "MFTR_BLOCK": "mft_record.block"}),
        (0x18, {"SMIR_GUID": "sm_info.guid", "SMIR_SMSTATE": "sm_info.state"}),
        (0x20, {"LR_TO_PORT": "link_record.to_port", "LR_TO_LID": "link_record.to_lid"}),
        (0x30, {"GIR_BLOCKNUM": "guid_info_record.block", "GIR_GID7": "guid_info.guids"}),
        (
            0x31,
            {
                "SR_SNAME": "service_record.service_name",
                "SR_SDATA8_15": "service_record.data8",
                "SR_SDATA64_0": "service_record.data64",
            },
        ),
        (0x33, {"PKEY_BLOCK": "p_key_table_record.block", "PKEY_PORT": "p_key_table_record.port"}),
        (
            0x35,
            {
                "PR_SERVICEID": "path_record.service_id",
                "PR_DGID": "path_record.dgid",
                "PR_QOS_CLASS": "path_record.qos_class",
                "PR_PKTLIFETIME": "path_record.packet_life",
            },
        ),
        (
            0x38,
            {
                "MCR_MTU": "mc_member_record.mtu",
                "MCR_JOIN_STATE": "mc_member_record.join_state",
                "MCR_PROXY": "mc_member_record.proxy_join",
            },
        ),
        (
            0x3A,
            {
                "MPR_SL": "multi_path_record.sl",
                "MPR_INDEPSELEC": "multi_path_record.independence",
                "MPR_SERVICEID": "multi_path_record.service_id",
            },
        ),
        (
            0xF3,
            {
                "IIR_ENUM": "inform_info_record.enum",
                "IIR_TRAPNUMB": "inform_info.trap_number",
                "IIR_PRODTYPE": "inform_info.producer",
            },
        ),
    ],
)
def test_each_component_mask_bit_selects_its_field(attribute, masks):
    values = compiled("iba/ib_types.h", [f"cl_ntoh64(IB_{name.replace('_', '_COMPMASK_', 1)})" for name in masks])
    record = (b"A" * 15 + b"\0\0" if attribute == 0x3A else b"").ljust(200, b"A")
    queries = [wire.roce_frame(wire.mad(3, 0x12, attribute, bytes(24) + mask.to_bytes(8) + record)) for mask in values]
    for index, name in enumerate(masks.values()):
        assert [bool(each) for each in column(queries, name)] == [each == index for each in range(len(masks))]
