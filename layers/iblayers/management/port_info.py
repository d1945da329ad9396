"""PortInfo and its extensions."""

from iblayers.declare import After, F, Flag, Flags, Header, Hex, Inside, Reserved, Say, Uint
from iblayers.management.attribute import attribute, carried_by, content
from iblayers.units import MTUS, ib_time


def _by_bit(names: str) -> dict[int, str]:
    return {1 << bit: name for bit, name in enumerate(names.split()) if name != "-"}


CAPABILITIES = _by_bit(
    "- IsSM Notice Trap OptionalIPD AutomaticMigration SLMapping MKeyNVRAM PKeyNVRAM LEDInfo SMDisabled"
    " SystemImageGUID PKeySwitchExternalPortTrap CableInfo ExtendedSpeeds CapabilityMask2 CommunicationManagement"
    " SNMPTunneling Reinit DeviceManagement VendorClass DRNotice CapabilityMaskNotice BootManagement"
    " LinkRoundTripLatency ClientReregistration OtherLocalChangesNotice LinkSpeedWidthPairsTable VendorMADsTable"
    " McastPKeyTrapSuppression MulticastFDBTop HierarchyInfo"
)
CAPABILITIES2 = _by_bit(
    "SetNodeDescription PortInfoExtended Virtualization SwitchPortStateTable LinkWidth2x LinkSpeedHDR"
    " MKeyProtectBitsExt EnhancedTrap128 PartitionTop EnhancedQoSArbiter LinkSpeedNDR ExtendedSpeeds2 LinkSpeedXDR"
)
_WIDTHS = _by_bit("1X 4X 8X 12X 2X")
_SPEEDS = {1: "SDR 2.5 Gb/s", 2: "DDR 5 Gb/s", 4: "QDR 10 Gb/s"}
_EXTENDED_SPEEDS = {1: "FDR 14.0625 Gb/s", 2: "EDR 25.78125 Gb/s", 4: "HDR 53.125 Gb/s", 8: "NDR 106.25 Gb/s"}
_STATES = dict(enumerate(("no change", "Down", "Initialize", "Armed", "Active", "ActiveDefer")))
_PHYSICAL_STATES = dict(
    enumerate(("no change", "Sleep", "Polling", "Disabled", "Training", "LinkUp", "LinkErrorRecovery", "PhyTest"))
)
_LANES = {1: "VL0", 2: "VL0-1", 3: "VL0-3", 4: "VL0-7", 5: "VL0-14"}
_FEC_MODES = {0: "none", 1: "Firecode", 2: "Reed-Solomon", 3: "low-latency Reed-Solomon"}


class _Choices(Flags):
    """Widths or speeds. In a Set, some values are commands instead."""

    separator = " or "

    def words(self, value: int) -> str | None:
        commands = {0: "none"}
        if self.name.endswith("enabled"):
            commands = {0: "no change", (1 << self.bits) - 1: "all that are supported"}
        if self.name == "link_speed_ext_enabled":
            commands[30] = "none"
        return commands.get(value) or super().words(value)


def life_time(exponent: int) -> str:
    return ib_time(exponent) if exponent < 20 else "without limit"


def _xdr(bits: int) -> str:
    return "XDR" if bits else "none"


_IS_BELOW_XDR = (F("state") > 1) & (F("link_speed_ext2_active") == 0)


def modifier_port() -> Uint:
    meaning = "The port that the attribute modifier names"
    return Uint("port", 8, meaning, value=F("mad.attribute_modifier") & 0xFF, when=Inside("smp"))


class PortInfo(Header):
    """PortInfo."""

    fields_desc = content(
        Hex("m_key", 64, "Key that SMPs must carry", ws="m_key"),
        Hex("gid_prefix", 64, "First half of the port's GIDs", ws="guid"),
        Uint("lid", 16, "The port's first LID", ws="lid"),
        Uint("sm_lid", 16, "Its master subnet manager", ws="mastersmlid"),
        Flags("capability_mask", 32, "Optional features", words=CAPABILITIES, ws="capabilitymask"),
        Hex("diag_code", 16, "Result of the port's self-test", ws="diagcode"),
        Uint("m_key_lease_period", 16, "Seconds that the M_Key outlives its manager", ws="m_keyleaseperiod"),
        Uint("local_port", 8, "The port by which the SMP came in", ws="localportnum"),
        _Choices("link_width_enabled", 8, "Widths that the link may train to", words=_WIDTHS, ws="linkwidthenabled"),
        _Choices("link_width_supported", 8, "Widths that the port has", words=_WIDTHS, ws="linkwidthsupported"),
        _Choices("link_width_active", 8, "Width of the link now", words=_WIDTHS, ws="linkwidthactive"),
        _Choices("link_speed_supported", 4, "Lane speeds that the port has", words=_SPEEDS, ws="linkspeedsupported"),
        Uint("state", 4, "Logical state of the link", words=_STATES, ws="portstate"),
        Uint("physical_state", 4, "Physical state of the link", words=_PHYSICAL_STATES, ws="portphysicalstate"),
        Uint(
            "link_down_state",
            4,
            "Physical state after a link goes down",
            words=_PHYSICAL_STATES,
            ws="linkdowndefaultstate",
        ),
        Uint("m_key_protect", 2, "How far the M_Key guards reading", ws="m_keyprotectbits"),
        Reserved(3),
        Uint("lmc", 3, "The port has 2^LMC LIDs", ws="lmc"),
        _Choices(
            "link_speed_active", 4, "Lane speed now, unless an extended one is", words=_SPEEDS, ws="linkspeedactive"
        ),
        _Choices(
            "link_speed_enabled", 4, "Lane speeds that the link may train to", words=_SPEEDS, ws="linkspeedenabled"
        ),
        Uint("neighbor_mtu", 4, "Largest payload to send on this link", words=MTUS, ws="neighbormtu"),
        Uint("sm_sl", 4, "Service level for reaching the subnet manager", ws="mastersmsl"),
        Uint("vl_cap", 4, "Data lanes that the port has", words=_LANES, ws="vlcap"),
        Hex("init_type", 4, "What the port asks to keep over a reinitialisation", ws="inittype"),
        Uint("vl_high_limit", 8, "High-priority data before the low gets a turn, in 4 KiB", ws="vlhighlimit"),
        Uint("vl_arb_high_cap", 8, "Entries in the high-priority arbitration table", ws="vlarbitrationhighcap"),
        Uint("vl_arb_low_cap", 8, "Entries in the low-priority arbitration table", ws="vlarbitrationlowcap"),
        Hex("init_type_reply", 4, "What the subnet manager has kept", ws="inittypereply"),
        Uint("mtu_cap", 4, "Largest payload that the port can take", words=MTUS, ws="mtucap"),
        Uint("vl_stall_count", 3, "Drops in a row after which a lane counts as stalled", ws="vlstallcount"),
        Uint("hoq_life", 5, "Time that a packet may wait at the head of a queue", words=life_time, ws="hoqlife"),
        Uint("operational_vls", 4, "Data lanes in use", words=_LANES, ws="operationalvls"),
        Flag("enforce_partitions_in", "Check the P_Keys of packets coming in", ws="partitionenforcementinbound"),
        Flag("enforce_partitions_out", "Check the P_Keys of packets going out", ws="partitionenforcementoutbound"),
        Flag("filter_raw_in", "Drop raw packets coming in", ws="filterrawinbound"),
        Flag("filter_raw_out", "Drop raw packets going out", ws="filterrawoutbound"),
        Uint("m_key_violations", 16, "SMPs with a wrong M_Key", ws="m_keyviolations"),
        Uint("p_key_violations", 16, "Packets with a wrong P_Key", ws="p_keyviolations"),
        Uint("q_key_violations", 16, "Packets with a wrong Q_Key", ws="q_keyviolations"),
        Uint("guid_cap", 8, "Entries in the GUID table", ws="guidcap"),
        Flag("client_reregister", "Clients must register with the SA again", ws="clientreregister"),
        Uint("mcast_p_key_trap_suppression", 2, "No bad-P_Key traps for multicast"),
        Uint("subnet_timeout", 5, "Longest time across the subnet", words=ib_time, ws="subnettimeout"),
        Reserved(3),
        Uint("resp_time", 5, "Longest time that an answer to an SMP takes", words=ib_time, ws="resptimevalue"),
        Uint("local_phy_errors", 4, "Physical errors that raise trap 129", ws="localphyerrors"),
        Uint("overrun_errors", 4, "Buffer overruns that raise trap 130", ws="overrunerrors"),
        Uint("max_credit_hint", 16, "Credits that one lane can offer", ws="maxcredithint"),
        Reserved(1),
        Hex("link_speed_ext2_active", 2, "XDR lane speed now, which overrules the others", words=_xdr),
        Hex("link_speed_ext2_supported", 2, "XDR lane speeds that the port has"),
        Hex("link_speed_ext2_enabled", 3, "XDR lane speeds that the link may train to"),
        Uint("link_round_trip", 24, "Measured round trip of the link", ws="linkroundtriplatency"),
        Flags("capability_mask2", 16, "More optional features", words=CAPABILITIES2),
        _Choices("link_speed_ext_active", 4, "Extended lane speed now", words=_EXTENDED_SPEEDS),
        _Choices("link_speed_ext_supported", 4, "Extended lane speeds that the port has", words=_EXTENDED_SPEEDS),
        Reserved(3),
        _Choices(
            "link_speed_ext_enabled", 5, "Extended lane speeds that the link may train to", words=_EXTENDED_SPEEDS
        ),
        component=3,
        components={f"link_speed_ext2_{each}": 0 for each in ("active", "supported", "enabled")},
    )
    layer = attribute(
        "port_info",
        "IBA 14.2.5.6",
        [*carried_by("smp", 0x15, "PortInfo"), After("port_info_record")],
        [
            "port {port}",
            Say("LID {lid}", F("lid") != 0),
            Say("{state:words}", F("state") != 0),
            Say("{physical_state:words}", F("physical_state") != 0),
            Say("{link_width_active:words}", F("state") > 1),
            Say("{link_speed_active:words}", _IS_BELOW_XDR & (F("link_speed_ext_active") == 0)),
            Say("{link_speed_ext_active:words}", _IS_BELOW_XDR & (F("link_speed_ext_active") != 0)),
            Say("{link_speed_ext2_active:words}", (F("state") > 1) & (F("link_speed_ext2_active") != 0)),
        ],
        queried=fields_desc,
        derived=[modifier_port()],
    )


class PortInfoExtended(Header):
    """PortInfoExtended."""

    fields_desc = content(
        Flags("capability_mask", 32, "Optional features", words={1: "FEC modes"}),
        Uint("fec_mode_active", 16, "Forward error correction in use", words=_FEC_MODES),
        *(
            Hex(f"{speed.lower()}_fec_{state}", 16, f"Forward error correction modes {state} at {speed}")
            for speed in ("FDR", "EDR", "HDR", "NDR")
            for state in ("supported", "enabled")
        ),
        component=3,
    )
    layer = attribute(
        "port_info_ext",
        "libibmad fields.c",
        [*carried_by("smp", 0x33, "PortInfoExtended"), After("port_info_ext_record")],
        ["port {port}", "FEC {fec_mode_active:words}"],
        queried=fields_desc,
        derived=[modifier_port()],
    )


class MlnxExtPortInfo(Header):
    """Mellanox extended PortInfo."""

    fields_desc = content(
        Reserved(24),
        Hex("state_change_enable", 8, "Lets the settings below change the link's state"),
        Reserved(24),
        Flags("link_speed_supported", 8, "Mellanox speeds that the port has", words={1: "FDR10"}),
        Reserved(24),
        Flags("link_speed_enabled", 8, "Mellanox speeds that the link may train to", words={1: "FDR10"}),
        Reserved(24),
        Flags("link_speed_active", 8, "Mellanox speed now", words={1: "FDR10"}),
    )
    layer = attribute(
        "mlnx_ext_port_info",
        "libibmad fields.c",
        carried_by("smp", 0xFF90, "MlnxExtPortInfo"),
        ["port {port}", Say("{link_speed_active:words}", F("link_speed_active") != 0)],
        derived=[modifier_port()],
    )
