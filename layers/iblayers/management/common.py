"""ClassPortInfo and InformInfo, which several classes use."""

from iblayers.declare import After, F, Flags, Gid, Header, Hex, Reserved, Say, Uint, WireField
from iblayers.mad import PERF, RESPONSE, SA, attribute_is
from iblayers.management.attribute import CLASS_HEADERS, attribute, carried_by, content
from iblayers.management.notice import NOTICE_TYPES, PRODUCERS, TRAPS
from iblayers.management.rmpp import IS_WHOLE
from iblayers.units import ib_time

_GENERAL_SERVICES = [header for header in CLASS_HEADERS if header != "smp"]
_ANY_CLASS = {1: "sends traps", 2: "has Notice", 4: "has CapabilityMask2"}
_SA = (
    *("optional records", "UD multicast", "MultiPath", "reinitialisation", "GID-scoped MultiPath"),
    *("PortInfo capability match", "LinkSpeedWidthPairs records", "PA services"),
)
_SA2 = (
    *("UnPath and RePath", "QoS", "reverse path P_Key bit", "multicast top", "HierarchyInfo", "additional GUIDs"),
    *("full PortInfoRecord", "extended speeds", "multicast service records", "CableInfo records"),
    *("PortInfo capability 2 match", "PortInfoExtended records", "send-only full members", "2X links"),
)
_PERF = {
    1 << 8: "AllPortSelect", 1 << 9: "extended width", 1 << 10: "extended width without IETF counters",
    1 << 11: "samples only", 1 << 12: "PortXmitWait", 1 << 13: "limited P_Key multicast errors",
    1 << 14: "RS-FEC counters", 1 << 15: "QP1Dropped",
}  # fmt: skip
IS_REDIRECTED = (F("mad.method") & RESPONSE != 0) & (F("mad.status") & 2 != 0)
attribute_is([0x05, *range(0x07, 0x10)], 1, "ClassPortInfo")


def _capabilities(name: str, over: str, bits: int, mgmt_class: int, words: dict[int, str]) -> Flags:
    when = (F("mad.mgmt_class") == mgmt_class) & (F(over) >= 0)
    return Flags(name, bits, "The same bits, as this class names them", over=(over, 0), when=when, words=words)


def _destination(use: str, what: str, hop_limit: WireField) -> list[WireField]:
    return [
        Gid(f"{use}_gid", f"GID for {what}, or 0 within the subnet", ws=f"{use}gid"),
        Uint(f"{use}_traffic_class", 8, f"Traffic class for {what}", ws=f"{use}tc"),
        Uint(f"{use}_sl", 4, f"Service level for {what}", ws=f"{use}sl"),
        Hex(f"{use}_flow_label", 20, f"Flow label for {what}", ws=f"{use}fl"),
        Uint(f"{use}_lid", 16, f"LID for {what}", ws=f"{use}lid"),
        Hex(f"{use}_p_key", 16, f"Partition for {what}", ws=f"{use}pkey"),
        hop_limit,
        Hex(f"{use}_qp", 24, f"Queue pair for {what}", ws=f"{use}qp"),
        Hex(f"{use}_q_key", 32, f"Q_Key for {what}", ws=f"{use}qkey"),
    ]


class ClassPortInfo(Header):
    """ClassPortInfo."""

    fields_desc = content(
        Uint("base_version", 8, "Highest MAD format that is supported", default=1, ws="baseversion"),
        Uint("class_version", 8, "Highest version of the class that is supported", default=1, ws="classversion"),
        Flags("capability_mask", 16, "Optional features", words=_ANY_CLASS, ws="capabilitymask"),
        Hex("capability_mask2", 27, "More optional features", ws="capabilitymask2"),
        Uint("resp_time", 5, "Longest time that an answer takes", words=ib_time, ws="resptimevalue"),
        *_destination("redirect", "further requests", Reserved(8)),
        *_destination("trap", "traps", Uint("trap_hop_limit", 8, "Hop limit for traps")),
    )
    layer = attribute(
        "class_port_info",
        "IBA 13.4.8.1",
        [
            *(rule for header in _GENERAL_SERVICES for rule in carried_by(header, 1, "ClassPortInfo")),
            # A redirection answers any attribute with a ClassPortInfo.
            *(After(header, IS_REDIRECTED & IS_WHOLE) for header in _GENERAL_SERVICES),
        ],
        [
            "capabilities {capability_mask}",
            "answers within {resp_time:words}",
            Say("ask LID {redirect_lid} QP {redirect_qp}", IS_REDIRECTED | (F("redirect_qp") > 1), "warning"),
        ],
        derived=[
            _capabilities(
                "sa_capabilities",
                "capability_mask",
                16,
                SA,
                _ANY_CLASS | {256 << n: each for n, each in enumerate(_SA)},
            ),
            _capabilities(
                "sa_capabilities2",
                "capability_mask2",
                27,
                SA,
                {1 << n: each for n, each in enumerate(_SA2)} | {1 << 15: "HDR"},
            ),
            _capabilities("perf_capabilities", "capability_mask", 16, PERF, _ANY_CLASS | _PERF),
            _capabilities(
                "perf_capabilities2", "capability_mask2", 27, PERF, {1: "PM_Key", 2: "more extended counters"}
            ),
        ],
    )


class InformInfo(Header):
    """InformInfo."""

    fields_desc = content(
        Gid("gid", "Only events about this port; 0 to go by LID", ws="gid"),
        Uint("lid_range_begin", 16, "First LID of interest", words={0xFFFF: "all"}, ws="lidrangebegin"),
        Uint("lid_range_end", 16, "Last LID of interest", ws="lidrangeend"),
        Reserved(16),
        Uint("is_generic", 8, "Generic traps, or a vendor's", words={0: "vendor", 1: "generic"}, ws="isgeneric"),
        Uint("subscribe", 8, "Start or end the subscription", words={0: "unsubscribe", 1: "subscribe"}, ws="subscribe"),
        Uint("type", 16, "Kind of event", words=NOTICE_TYPES | {0xFFFF: "all"}, ws="type"),
        Uint(
            "trap_number", 16, "Trap, or the vendor's device ID", words=TRAPS | {0xFFFF: "all"}, ws="trapnumberdeviceid"
        ),
        Hex("qpn", 24, "Queue pair that gets the reports", ws="qpn"),
        Reserved(3),
        Uint("resp_time", 5, "Time that the subscriber takes to answer a report", words=ib_time, ws="resptimevalue"),
        Reserved(8),
        Uint(
            "producer",
            24,
            "Kind of node, or the vendor ID",
            words=PRODUCERS | {0xFFFFFF: "all"},
            ws="producertypevendorid",
        ),
        component=3,
    )
    layer = attribute(
        "inform_info",
        "IBA 13.4.8.3",
        [*carried_by("sa", 3, "InformInfo"), After("inform_info_record")],
        ["{subscribe:words}", "trap {trap_number:both}"],
        queried=fields_desc,
    )
