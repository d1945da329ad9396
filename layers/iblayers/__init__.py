"""Scapy layers for InfiniBand and RoCE.

Importing the package binds them to Scapy's `Ether`, `IP` and `UDP`. A program that only reads the declarations can
set `IBLAYERS_UNBOUND=1` first, and so spare itself the import of Scapy's network layers.
"""

import os

from iblayers.carriers.capture import ERF
from iblayers.cm import IPCM, CMApr, CMDrep, CMDreq, CMLap, CMMra, CMRej, CMRep, CMReq, CMRtu, SIDRRep, SIDRReq
from iblayers.ipoib import IPoIB, IPoIBCapture
from iblayers.link import GRH, LRH, RWH, FlowControl, Mirror
from iblayers.mad import MAD, DirectedMAD
from iblayers.pause import PFC, MACControl, Pause
from iblayers.transport import AETH, BTH, CNP, DETH, FETH, IETH, RDETH, RETH, XRCETH, AtomicAckETH, AtomicETH, ImmDt

__all__ = [
    "AETH", "BTH", "CNP", "DETH", "ERF", "FETH", "GRH", "IETH", "IPCM", "LRH", "MAD", "PFC", "RDETH", "RETH", "RWH",
    "XRCETH", "AtomicAckETH", "AtomicETH", "CMApr", "CMDrep", "CMDreq", "CMLap", "CMMra", "CMRej", "CMRep", "CMReq",
    "CMRtu", "DirectedMAD", "FlowControl", "IPoIB", "IPoIBCapture", "ImmDt", "MACControl", "Mirror", "Pause",
    "SIDRRep", "SIDRReq",
]  # fmt: skip

if not os.environ.get("IBLAYERS_UNBOUND"):
    from iblayers.bindings import bind

    bind()
