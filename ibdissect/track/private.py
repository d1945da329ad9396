"""Decodes the answers and the Sends whose protocol only their connection's request tells."""

import struct
from collections import OrderedDict
from collections.abc import Iterator, Sequence

import numpy as np
from scapy.error import Scapy_Exception
from scapy.packet import Packet

from ibdissect.capture.batch import Ints, Mask
from ibdissect.dissect.dissection import Dissection, Further
from ibdissect.dissect.table import Table
from ibdissect.dissect.values import values_of
from ibdissect.track.cm import MAX_CONNECTIONS, REJ, REP, REQ, SIDR_REP, SIDR_REQ
from ibdissect.track.rows import Findings, connections_by_frame
from iblayers.declare import Label, WireField
from iblayers.iwarp import ddp, mpa
from iblayers.private.choices import READ_BY_SCAPY
from iblayers.private.users import BY_REQUEST, BY_SERVICE, Form, User
from iblayers.service_id import TCP_SPACE
from iblayers.transport import BTH, IETH, ImmDt

_CONSUMER_REJECT = 28
_RC_SEND_STARTS = (0x00, 0x04, 0x05, 0x17)
_ANSWERS = (REP, REJ, SIDR_REP, mpa.MPAReply.layer, mpa.MPAEnhanced.layer)
_DISSECTION_ERRORS = (
    struct.error,
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    Scapy_Exception,
)


class Users:
    def __init__(self) -> None:
        self.users: OrderedDict[int, tuple[User, int]] = OrderedDict()
        """By connection, with the number of the frame that told."""
        self.have_sends = False

    def update(self, dissection: Dissection) -> Iterator[Further]:
        self._learn(dissection)
        if not self.users:
            return
        ids, _ = connections_by_frame(dissection, with_data=self.have_sends)
        for table in list(dissection.tables(*_ANSWERS)):
            is_refusal = (table.number("mpa.rejected") == 1) | (table.number("status") > 0) | (table.layer is REJ)
            is_open = table.number("mpa.message") != mpa.REQUEST
            if table.layer is REJ:
                is_open = (table.number("reason") == _CONSUMER_REJECT) & (table.number("message") == 0)
            for user, is_its in self._by_user(dissection, table, ids, is_open):
                yield from _decoded(table, is_its & ~is_refusal, user.reply)
                yield from _decoded(table, is_its & is_refusal, user.reject)
        senders = (BTH.layer, ImmDt.layer, IETH.layer, ddp.DDPUntagged.layer)
        for table in list(dissection.tables(*senders)) if self.have_sends else ():
            starts_send = np.isin(table.number("rdmap_opcode"), ddp.SENDS) & (table.number("mo") == 0)
            starts_send |= np.isin(table.number("bth.opcode"), _RC_SEND_STARTS)
            for user, is_its in self._by_user(dissection, table, ids, starts_send):
                yield from _decoded(table, is_its, user.send)
        while len(self.users) > MAX_CONNECTIONS:
            self.users.popitem(last=False)

    def _learn(self, dissection: Dissection) -> None:
        requests = list(dissection.tables(REQ, SIDR_REQ, mpa.MPARequest.layer))
        if not requests:
            return
        ids, _ = connections_by_frame(dissection, with_data=False)
        by_content = {
            frame: BY_REQUEST[table.layer] for table in dissection.tables(*BY_REQUEST) for frame in table.frame.tolist()
        }
        for table in requests:
            services = table.number("service_id")
            if table.layer is mpa.MPARequest.layer:
                services = TCP_SPACE << 16 | table.number("tcp.dst_port")
            for frame, service in zip(table.frame.tolist(), services.tolist(), strict=True):
                if ids[frame] and (user := by_content.get(frame) or BY_SERVICE.get(service)):
                    self.users.setdefault(int(ids[frame]), (user, dissection.batch.first_number + frame))
                    self.have_sends |= bool(user.send)

    def _by_user(self, dissection: Dissection, table: Table, ids: Ints, is_open: Mask) -> Iterator[tuple[User, Mask]]:
        connections, index = np.unique(ids[table.frame] * is_open, return_inverse=True)
        known = [self.users.get(each, (None, 0)) for each in connections.tolist()]
        is_later = np.array([since for _, since in known])[index] < table.frame + dissection.batch.first_number
        for user in filter(None, dict.fromkeys(user for user, _ in known)):
            yield user, np.array([each is user for each, _ in known])[index] & is_later


def _decoded(table: Table, is_wanted: Mask, forms: Sequence[Form]) -> Iterator[Further]:
    is_wanted = is_wanted if table.sound is None else is_wanted & table.sound
    for form in forms:
        if len(rows := np.flatnonzero(is_wanted & ~table.is_claimed & table.evaluate(form.when))):
            yield Further(table, form.layer, rows)


def read_plugins(dissection: Dissection) -> Iterator[Further]:
    """A plain Scapy layer is read by Scapy, for its packets only."""
    for table in list(dissection.tables(*READ_BY_SCAPY)) if READ_BY_SCAPY else ():
        packet_class, layer = READ_BY_SCAPY[table.layer]
        found = Findings(layer, table.stage + 1)
        for row, data in enumerate(values_of(table, table.layer.fields["data"])):
            try:
                if data:
                    packet = packet_class(data)
                    members = zip(packet_class.fields_desc, layer.fields.values(), strict=True)
                    found.add(table, row, *(_value(packet, theirs.name, ours) for theirs, ours in members))
            except _DISSECTION_ERRORS as error:
                fault = f"{packet_class.__name__} cannot read the private data: {str(error)!a}"
                dissection.faults.malformed.setdefault(int(table.frame[row]), fault)
        yield from found.further()


def _value(packet: Packet, name: str, ours: WireField) -> int | str | None:
    value = packet.fields.get(name)
    if value is None or not isinstance(ours, Label):
        return None if value is None else int(value)
    text = value.rstrip(b"\0").decode("latin-1") if isinstance(value, bytes) else str(value)
    return text.encode("unicode_escape").decode()
