"""What a Service ID says by itself: who assigns it, its port space and port, and its well-known user."""

import functools

from iblayers.declare import Expr, F, Hex, Uint, WireField

SDP_SPACE, IPOIB_SPACE, TCP_SPACE, UDP_SPACE, IB_SPACE = 0x0001, 0x0002, 0x0106, 0x0111, 0x013F
PORT_SPACES = {SDP_SPACE: "SDP", IPOIB_SPACE: "IPoIB", TCP_SPACE: "TCP", UDP_SPACE: "UDP", IB_SPACE: "IB"}
TCP_SERVICES = {
    445: "SMB Direct", 987: "Lustre", 3260: "iSER", 4420: "NVMe-oF", 16385: "RDS", 18634: "RDS", 20049: "NFS",
}  # fmt: skip
# RFC 4755 starts IPoIB-CM with 0x01, and Linux with 0x10.
_IPOIB_CM_PREFIXES = (0x01_0000_0000, 0x10_0000_0000)


@functools.lru_cache(maxsize=4096)
def describe_service(service_id: int) -> str | None:
    space, port = divmod(service_id, 1 << 16)
    if space in PORT_SPACES or space >> 8 == 1:
        name = PORT_SPACES.get(space, f"IP protocol {space & 0xFF}")
        user = TCP_SERVICES.get(port) if space == TCP_SPACE else None
        return f"{user} on {name} port {port}" if user else f"{name} port {port}"
    if service_id >> 24 in _IPOIB_CM_PREFIXES:
        return f"IPoIB-CM of UD QP {service_id & 0xFFFFFF:#08x}"
    return None


def uses_ip_cm(service_id: Expr) -> Expr:
    """Whether the RDMA CM owns this ID, and so may put its IP header in the private data."""
    return (service_id >> 24 == 1) | (service_id >> 16 == IPOIB_SPACE)


def service_fields(ws: str | None = None) -> list[WireField]:
    """Derived fields for a header that has a `service_id`."""
    has_port = uses_ip_cm(F("service_id")) | (F("service_id") >> 16 == SDP_SPACE)
    return [
        Hex("port_space", 16, "RDMA CM port space", over=("service_id", 32), when=has_port, words=PORT_SPACES),
        Uint("port", 16, "Destination port in that space", over=("service_id", 48), when=has_port, ws=ws or ()),
    ]
