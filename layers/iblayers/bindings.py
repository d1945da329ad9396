"""Joins the declared layers to Scapy's own, by the declared rules."""

from scapy.config import conf
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP, GRE, CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Ether
from scapy.packet import Packet, bind_layers, bind_top_down

from iblayers import carriers
from iblayers.declare.expr import constraints
from iblayers.declare.header import TWINS
from iblayers.declare.layer import LAYERS, RULES, After

# Scapy's class, the declaration of the same header, and Scapy's name for the field that chooses its payload.
_SCAPY_CARRIERS = (
    (Ether, carriers.ethernet.Ethernet, "type"),
    (Dot1Q, carriers.ethernet.Vlan, "type"),
    (Dot1AD, carriers.ethernet.Vlan, "type"),
    (CookedLinux, carriers.capture.Cooked, "proto"),
    (CookedLinuxV2, carriers.capture.CookedV2, "proto"),
    (GRE, carriers.tunnels.Gre, "proto"),
    (ARP, carriers.ethernet.Arp, ""),
    (IP, carriers.ip.Ipv4, "proto"),
    (IPv6, carriers.ip.Ipv6, "nh"),
    (UDP, carriers.ip.Udp, "dport"),
)
_FIRST_DYNAMIC_PORT = 0xC000


def _bind_above_scapy(rule: After, ours: type[Packet]) -> None:
    for theirs, twin, selector in _SCAPY_CARRIERS:
        if twin.layer.key == rule.parent:
            values = {selector: dict(constraints(rule.when)).popitem()[1][0]}
            # First in line, to win over scapy.contrib.roce and over bindings by source port.
            theirs.payload_guess = [(values, ours), *theirs.payload_guess]
            # Scapy's default source port, 53, would make other readers see DNS.
            bind_top_down(theirs, ours, **values, **({"sport": _FIRST_DYNAMIC_PORT} if theirs is UDP else {}))


def bind() -> None:
    TWINS.update({theirs: twin.layer for theirs, twin, _ in _SCAPY_CARRIERS})
    declared = [each for each in LAYERS if each.packet_class]
    ours = {each.key: each for each in declared if not each.packet_class.__module__.startswith(carriers.__name__)}
    for layer in ours.values():
        for rule in layer.after:
            _bind_above_scapy(rule, layer.packet_class)
    for theirs in (IP, IPv6, ARP):
        for rule in TWINS[theirs].after:
            if rule.parent in ours:
                pinned = {name: values[0] for name, values in constraints(rule.when)}
                bind_layers(ours[rule.parent].packet_class, theirs, **pinned)
    for rule, layer in RULES["frame"]:
        for link_type in dict(constraints(rule.when))["link_type"]:
            if link_type not in conf.l2types:
                conf.l2types.register(link_type, layer.packet_class)
