"""Headers that carry RDMA traffic or travel beside it.

The engine reads these declarations. In Scapy, use Scapy's own `Ether`, `IP` and `UDP`: `iblayers.bindings` joins
them to the InfiniBand layers.
"""

from iblayers.carriers import capture, ethernet, ip, tunnels

__all__ = ["capture", "ethernet", "ip", "tunnels"]
