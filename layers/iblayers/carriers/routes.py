"""The numbers by which a carrier names its payload: link types, ERF types, EtherTypes and IP protocols."""

from iblayers.declare import After, Expr, F

LINK_TYPES = {
    0: "loopback", 1: "Ethernet", 12: "raw IP", 14: "raw IP", 101: "raw IP", 108: "loopback", 113: "Linux cooked",
    197: "ERF", 228: "IPv4", 229: "IPv6", 242: "IPoIB", 247: "InfiniBand", 276: "Linux cooked v2",
}  # fmt: skip
ERF_TYPES = {
    2: "Ethernet", 11: "coloured Ethernet", 16: "DSM coloured Ethernet", 20: "hashed Ethernet", 21: "InfiniBand",
    22: "IPv4", 23: "IPv6", 25: "InfiniBand link", 27: "metadata", 48: "padding",
}  # fmt: skip
ERF_ETHERNET = (2, 11, 16, 20)
ETHERTYPES = {
    0x0800: "IPv4", 0x0806: "ARP", 0x1123: "Mellanox mirror", 0x22EB: "ERSPAN III", 0x6558: "bridged Ethernet",
    0x8035: "RARP", 0x8100: "VLAN", 0x86DD: "IPv6", 0x8808: "MAC control", 0x8809: "slow protocols", 0x8847: "MPLS",
    0x88A8: "service VLAN", 0x88BE: "ERSPAN", 0x88CC: "LLDP", 0x88F7: "PTP", 0x8915: "RoCE v1", 0x9100: "QinQ",
}  # fmt: skip
IP_PROTOCOLS = {
    0: "hop-by-hop options", 1: "ICMP", 2: "IGMP", 4: "IPv4", 6: "TCP", 17: "UDP", 41: "IPv6", 43: "routing header",
    44: "fragment header", 47: "GRE", 50: "ESP", 51: "AH", 58: "ICMPv6", 59: "none", 60: "destination options",
    89: "OSPF", 112: "VRRP", 132: "SCTP",
}  # fmt: skip


def link_type(*numbers: int, when: Expr | bool = True) -> list[After]:
    return [After("frame", F("link_type").one_of(numbers) & when)]


def erf_type(*numbers: int) -> list[After]:
    is_type = F("erf.type").one_of(numbers)
    return [After(parent, is_type & (F("more") == 0)) for parent in ("erf", "erf.extension")]


def ethertype(*numbers: int, when: Expr | bool = True) -> list[After]:
    parents = ("eth", "vlan", "sll", "gre", "ipoib", "rwh")
    return [After(parent, F("type").one_of(numbers) & when) for parent in parents]


def ip_protocol(*numbers: int) -> list[After]:
    """Only the first fragment starts with the next header."""
    next_header, first = F("next_header").one_of(numbers), F("fragment_offset") == 0
    return [
        After("ip", F("protocol").one_of(numbers) & first),
        After("ipv6", next_header),
        After("ipv6.options", next_header),
        After("ipv6.fragment", next_header & first),
    ]
