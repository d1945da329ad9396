"""IRD and ORD in an application's own private data, as was usual before RFC 6581."""

from iblayers.declare import PAYLOAD, After, F, Header, Layer, Octets, Uint, WireField
from iblayers.iwarp.mpa import DEPTHS, IS_PLAIN, MAX_PRIVATE_BYTES, as_mpa_depths
from iblayers.private.data import PRIVATE_DATA, private_data


def _depth(name: str, bits: int, little: bool) -> Uint:
    return Uint(
        name, bits, f"Reads that the sender will {'serve' if name == 'ird' else 'issue'} at once", little=little
    )


def _smb_direct() -> Layer:
    return Layer("smb_direct", spec="MS-SMBD 6.1", derived=as_mpa_depths(), summary=[f"SMB Direct {DEPTHS}"])


class SMBDirect(Header):
    """SMB Direct IRD and ORD."""

    fields_desc = [_depth("ird", 32, little=False), _depth("ord", 32, little=False), private_data(())]
    layer = _smb_direct()


class SMBDirectLittleEndian(Header):
    """SMB Direct IRD and ORD, little-endian."""

    fields_desc = [_depth("ird", 32, little=True), _depth("ord", 32, little=True), private_data(())]
    layer = _smb_direct()


def depths_at(ird: int, ord: int, bits: int, little: bool = False, port: int | None = None) -> type[Header]:
    """From now on, read IRD and ORD at these byte offsets of MPA private data that has no RFC 6581 word.

    Without a `port`, this holds wherever no other layer decodes that data.
    """
    if bits not in (8, 16, 32):
        raise ValueError("a depth has 8, 16 or 32 bits")
    fields: list[WireField] = []
    position = 0
    for offset, name in sorted([(ird, "ird"), (ord, "ord")]):
        if not position <= offset <= MAX_PRIVATE_BYTES - bits // 8:
            raise ValueError(f"IRD and ORD must lie apart, within {MAX_PRIVATE_BYTES} bytes")
        if offset > position:
            fields.append(Octets(f"before_{name}", offset - position, "The application's own bytes"))
        fields.append(_depth(name, bits, little and bits > 8))
        position = offset + bits // 8

    class StatedDepths(Header):
        """IRD and ORD, where the user has stated them."""

        fields_desc = [*fields, private_data((), has_length=True)]
        layer = Layer("depths", spec="", derived=as_mpa_depths(), summary=[DEPTHS, PRIVATE_DATA])

    when = IS_PLAIN & (position <= PAYLOAD)
    if port is not None:
        when &= (F("tcp.src_port") == port) | (F("tcp.dst_port") == port)
    StatedDepths.layer.follow(After("mpa", when, fallback=port is None), overrules=port is not None)
    return StatedDepths
