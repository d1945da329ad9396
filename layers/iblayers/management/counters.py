"""The attributes of performance management. Offsets follow libibmad's fields.c."""

import types
from typing import cast

from iblayers.declare import Array, F, Header, Hex, Layer, Reserved, Say, Uint, WireField
from iblayers.mad import SET
from iblayers.management.attribute import attribute, carried_by, content

# Name, width in PortCounters, and meaning; in the order that both sets of counters have.
_ERRORS = (
    ("symbol_errors", 16, "Minor errors on the lanes", "symbolerrorcounter"),
    ("link_error_recoveries", 8, "Times that the link recovered by itself", "linkerrorrecoverycounter"),
    ("link_downed", 8, "Times that the link failed to recover", "linkdownedcounter"),
    ("port_rcv_errors", 16, "Packets received with an error", "portrcverrors"),
    ("port_rcv_remote_physical_errors", 16, "Packets received already marked bad", "portrcvremotephysicalerrors"),
    ("port_rcv_switch_relay_errors", 16, "Packets that the switch could not forward", "portrcvswitchrelayerrors"),
    ("port_xmit_discards", 16, "Packets dropped because the port was down or congested", "portxmitdiscards"),
    (
        "port_xmit_constraint_errors",
        8,
        "Packets not sent, for their P_Key or for being raw",
        "portxmitconstrainterrors",
    ),
    ("port_rcv_constraint_errors", 8, "Packets dropped, for their P_Key or for being raw", "portrcvconstrainterrors"),
    ("local_link_integrity_errors", 4, "Times that physical errors passed their threshold", "locallinkintegrityerrors"),
    ("excessive_buffer_overruns", 4, "Times that overruns passed their threshold", "excessivebufferoverrunerrors"),
    ("vl15_dropped", 16, "SMPs dropped for lack of buffers", "vl15dropped"),
)
_TRAFFIC = {
    "port_xmit_data": "Data sent, in 4-byte words", "port_rcv_data": "Data received, in 4-byte words",
    "port_xmit_pkts": "Packets sent", "port_rcv_pkts": "Packets received",
}  # fmt: skip
_CASTS = {
    f"port_{kind}_{way}_pkts": f"{kind.title()} packets {verb}"
    for kind in ("unicast", "multicast")
    for way, verb in (("xmit", "sent"), ("rcv", "received"))
}
_WAIT, _QP1 = "Ticks with data to send and no credit", "MADs dropped for lack of buffers on QP 1"
_TOTALS = "sent {port_xmit_pkts} and received {port_rcv_pkts} packets"


def _port_select(ws: str | tuple[()] = ()) -> Uint:
    return Uint("port_select", 8, "The port that is counted", words={255: "all"}, ws=ws)


def _selection(has_wireshark_names: bool = False) -> list[WireField]:
    port, counters = ("portselect", "counterselect") if has_wireshark_names else ((), ())
    return [Reserved(8), _port_select(port), Hex("counter_select", 16, "The counters that a Set writes", ws=counters)]


def _counters(*fields: WireField, by_opcode: bool = False) -> list[WireField]:
    first, *rest = _selection()
    return content(Hex("opcode", 8, "The BTH opcode that is counted") if by_opcode else first, *rest, *fields, asked=3)


def _traffic(bits: int, meanings: dict[str, str]) -> list[WireField]:
    return [Uint(name, bits, meaning, ws=name.replace("_", "")) for name, meaning in meanings.items()]


def _layer(key: str, attribute_id: int, name: str, fields: list[WireField], wireshark: str | None = None) -> Layer:
    """Beside the totals, the summary names the counters that are not zero."""
    shown = [
        each
        for each in fields
        if not each.is_filler and "select" not in each.name and each.name not in _TRAFFIC | _CASTS
    ]
    clauses = [
        Say(f"{each.name} {{{each.name}}}", None if each.kind == "array" else F(each.name) != 0) for each in shown
    ]
    totals = [Say("resets the counters {counter_select}", F("mad.method") == SET)]
    totals += [Say(_TOTALS, F("mad.method") != SET)] if any(each.name in _TRAFFIC for each in fields) else []
    after = carried_by("perf", attribute_id, name)
    return attribute(
        key, "libibmad fields.c", after, ["port {port_select:words}", *totals, *clauses], wireshark=wireshark
    )


class PortCounters(Header):
    """PortCounters."""

    _errors = [Uint(name, bits, meaning, ws=ws) for name, bits, meaning, ws in _ERRORS]
    fields_desc = content(
        *_selection(True),
        *_errors[:9],
        Hex("counter_select2", 8, "More counters that a Set writes"),
        *_errors[9:11],
        Uint("qp1_dropped", 16, _QP1),
        _errors[11],
        *_traffic(32, _TRAFFIC),
        Uint("port_xmit_wait", 32, _WAIT),
        asked=3,
    )
    layer = _layer("port_counters", 0x12, "PortCounters", fields_desc)


class PortCountersExtended(Header):
    """PortCountersExtended."""

    fields_desc = content(
        *_selection(True),
        Hex("counter_select2", 32, "More counters that a Set writes"),
        *_traffic(64, _TRAFFIC | _CASTS),
        *(Uint(name, 64, meaning) for name, _, meaning, _ in _ERRORS),
        Uint("port_xmit_wait", 64, _WAIT),
        Uint("qp1_dropped", 64, _QP1),
        asked=3,
    )
    layer = _layer("port_counters_ext", 0x1D, "PortCountersExtended", fields_desc, "portcounters_ext")


class PortRcvErrorDetails(Header):
    """PortRcvErrorDetails."""

    fields_desc = _counters(
        Uint("local_physical_errors", 16, "Packets with a bad CRC or delimiter"),
        Uint("malformed_packets", 16, "Packets with a bad length, version or lane"),
        Uint("buffer_overruns", 16, "Packets that found no buffer"),
        Uint("dlid_mapping_errors", 16, "Packets without a route"),
        Uint("vl_mapping_errors", 16, "Packets whose service level maps to no lane"),
        Uint("looping_errors", 16, "Packets routed back out of the port that they came in by"),
    )
    layer = _layer("port_rcv_error_details", 0x15, "PortRcvErrorDetails", fields_desc)


class PortXmitDiscardDetails(Header):
    """PortXmitDiscardDetails."""

    fields_desc = _counters(
        Uint("inactive_discards", 16, "Packets dropped because the port was not active"),
        Uint("neighbor_mtu_discards", 16, "Packets too long for the link"),
        Uint("lifetime_discards", 16, "Packets that stayed too long in the switch"),
        Uint("hoq_lifetime_discards", 16, "Packets that waited too long at the head of a queue"),
    )
    layer = _layer("port_xmit_discard_details", 0x16, "PortXmitDiscardDetails", fields_desc)


class PortOpRcvCounters(Header):
    """PortOpRcvCounters."""

    fields_desc = _counters(
        Uint("packets", 32, "Packets received with the chosen opcode"),
        Uint("words", 32, "Their data, in 4-byte words"),
        by_opcode=True,
    )
    layer = _layer("port_op_rcv_counters", 0x17, "PortOpRcvCounters", fields_desc)


class PortFlowCtlCounters(Header):
    """PortFlowCtlCounters."""

    fields_desc = _counters(
        Uint("xmit", 32, "Flow control packets sent"), Uint("rcv", 32, "Flow control packets received")
    )
    layer = _layer("port_flow_ctl_counters", 0x18, "PortFlowCtlCounters", fields_desc)


class PortRcvConCtrl(Header):
    """PortRcvConCtrl."""

    fields_desc = _counters(
        Uint("fecn", 32, "Packets received with FECN"), Uint("becn", 32, "Packets received with BECN")
    )
    layer = _layer("port_rcv_con_ctrl", 0x31, "PortRcvConCtrl", fields_desc)


class PortXmitConCtrl(Header):
    """PortXmitConCtrl."""

    fields_desc = _counters(Uint("congested_time", 32, "Time that the port was congested"))
    layer = _layer("port_xmit_con_ctrl", 0x34, "PortXmitConCtrl", fields_desc)


def _per_lane(name: str, key: str, attribute_id: int, bits: int, meaning: str, count: int = 16) -> type[Header]:
    """An attribute that is one counter for each virtual lane or service level."""
    fields = _counters(Array(Uint("counts", bits, meaning), count), by_opcode=name.startswith("PortVLOp"))
    namespace = {
        "__doc__": name,
        "__module__": __name__,
        "fields_desc": fields,
        "layer": _layer(key, attribute_id, name, fields),
    }
    return cast(type[Header], types.new_class(name, (Header,), exec_body=lambda body: body.update(namespace)))


PortVLOpPackets = _per_lane(
    "PortVLOpPackets", "port_vl_op_packets", 0x19, 16, "Packets with the chosen opcode, by lane"
)
PortVLOpData = _per_lane("PortVLOpData", "port_vl_op_data", 0x1A, 32, "Their data in 4-byte words, by lane")
PortVLXmitFlowCtlUpdateErrors = _per_lane(
    "PortVLXmitFlowCtlUpdateErrors", "port_vl_flow_ctl_errors", 0x1B, 2, "Missed flow control updates, by lane"
)
PortVLXmitWaitCounters = _per_lane("PortVLXmitWaitCounters", "port_vl_xmit_wait", 0x1C, 16, f"{_WAIT}, by lane")
SwPortVLCongestion = _per_lane("SwPortVLCongestion", "sw_port_vl_congestion", 0x30, 16, "Congestion drops, by lane")
PortSLRcvFECN = _per_lane("PortSLRcvFECN", "port_sl_rcv_fecn", 0x32, 32, "Packets received with FECN, by service level")
PortSLRcvBECN = _per_lane("PortSLRcvBECN", "port_sl_rcv_becn", 0x33, 32, "Packets received with BECN, by service level")
PortVLXmitTimeCong = _per_lane("PortVLXmitTimeCong", "port_vl_xmit_time_cong", 0x35, 32, "Time congested, by lane", 15)
PortXmitDataSL = _per_lane("PortXmitDataSL", "port_xmit_data_sl", 0x36, 32, "Words sent, by service level")
PortRcvDataSL = _per_lane("PortRcvDataSL", "port_rcv_data_sl", 0x37, 32, "Words received, by service level")


class PortExtendedSpeedsCounters(Header):
    """PortExtendedSpeedsCounters."""

    fields_desc = content(
        Reserved(8),
        _port_select(),
        Reserved(48),
        Hex("counter_select", 64, "The counters that a Set writes"),
        Uint("sync_header_errors", 16, "Blocks with a bad sync header"),
        Uint("unknown_blocks", 16, "Blocks of an unknown type"),
        Array(Uint("lane_errors", 16, "Errors detected, by physical lane"), 12),
        Array(Uint("fec_corrected", 32, "Blocks, or symbols under Reed-Solomon, that FEC corrected, by lane"), 12),
        Array(Uint("fec_uncorrectable", 32, "Blocks that Firecode could not correct, by lane"), 12),
        Uint("port_fec_corrected_blocks", 32, "Blocks that Reed-Solomon corrected"),
        Uint("port_fec_uncorrectable_blocks", 32, "Blocks that Reed-Solomon could not correct"),
        Uint("port_fec_corrected_symbols", 32, "Symbols that Reed-Solomon corrected"),
        asked=4,
    )
    layer = _layer("port_ext_speeds_counters", 0x1F, "PortExtendedSpeedsCounters", fields_desc)


def _sample_status() -> Uint:
    return Uint("sample_status", 2, "How far the sample has got", words={0: "done", 1: "about to start", 2: "running"})


def _tag() -> Hex:
    return Hex("tag", 16, "The requester's name for the sample")


class PortSamplesControl(Header):
    """PortSamplesControl."""

    fields_desc = content(
        Hex("opcode", 8, "The opcode that the per-opcode counters count"),
        _port_select(),
        Uint("tick", 8, "Length of a tick, encoded"),
        Reserved(5),
        Uint("counter_width", 3, "Width of the sample counters, encoded"),
        Reserved(2),
        Hex("counter_mask0", 3, "What counter 0 can count"),
        Hex("counter_masks1to9", 27, "What counters 1 to 9 can count, three bits each"),
        Reserved(1),
        Hex("counter_masks10to14", 15, "What counters 10 to 14 can count, three bits each"),
        Uint("sample_mechanisms", 8, "Samples that can run at once, less one"),
        Reserved(6),
        _sample_status(),
        Hex("option_mask", 64, "Optional counters that the port has"),
        Hex("vendor_mask", 64, "The vendor's own counters"),
        Uint("sample_start", 32, "Ticks until the sample starts"),
        Uint("sample_interval", 32, "Ticks that it runs for"),
        _tag(),
        Array(Hex("counter_selects", 16, "What each counter is to count"), 15),
        Reserved(32),
        Hex("samples_only_option_mask", 64, "Optional counters that can only be sampled"),
        asked=2,
    )
    layer = attribute(
        "port_samples_control",
        "libibmad fields.c",
        carried_by("perf", 0x10, "PortSamplesControl"),
        ["port {port_select:words}", "{sample_interval} ticks", "{sample_status:words}"],
    )


class PortSamplesResult(Header):
    """PortSamplesResult."""

    fields_desc = content(
        _tag(), Reserved(14), _sample_status(), Array(Uint("counts", 32, "What each counter counted"), 15)
    )
    layer = attribute(
        "port_samples_result",
        "libibmad fields.c",
        carried_by("perf", 0x11, "PortSamplesResult"),
        ["{sample_status:words}", "counts {counts}"],
    )


class PortSamplesResultExtended(Header):
    """PortSamplesResultExtended (one source)."""

    fields_desc = content(
        *(_tag(), Reserved(14), _sample_status(), Uint("counter_width", 2, "Width of the counters, encoded")),
        *(Reserved(30), Array(Uint("counts", 64, "What each counter counted"), 15)),
    )
    layer = attribute(
        "port_samples_result_ext",
        "python-rdma iba_16_1.xml",
        carried_by("perf", 0x1E, "PortSamplesResultExtended"),
        ["{sample_status:words}", "counts {counts}"],
    )
