"""Builds each connection's story from its CM or MPA messages."""

from __future__ import annotations

import functools
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibdissect.analyse.connection import SIDES, Connection, End, Event, State
from ibdissect.capture.batch import NO_TIME, Ints, Mask
from ibdissect.dissect.dissection import Dissection
from ibdissect.dissect.summary import Summary
from ibdissect.dissect.table import Table
from ibdissect.dissect.values import values_of
from ibdissect.track import cm
from ibdissect.track.rows import connections_by_frame, in_order, rows_where
from iblayers.carriers.ip import Tcp
from iblayers.connection import CLIENT, CM_REMARK, REMARK_KINDS, SERVER
from iblayers.declare.fields import BAD
from iblayers.declare.layer import Layer
from iblayers.iwarp import mpa
from iblayers.private.ip_cm import IPCM
from iblayers.private.sdp import SDPHello
from iblayers.private.storage import ISERHello, ISERHelloReply
from iblayers.private.users import BY_REQUEST
from iblayers.transport import AETH, BTH
from iblayers.units import MTUS, ib_seconds

MAX_CONNECTIONS = 65_536
_FRAME_BITS, _FIRST_NAK = 24, 0x20
_REQUEST, _REPLY = mpa.MPARequest.layer, mpa.MPAReply.layer
_ENDED = ("closed", "rejected", "terminated")
_FIELDS = (
    "service_id", "port", "local_qpn", "qpn", "starting_psn", "responder_resources", "initiator_depth", "path_mtu",
    "retry_count", "rnr_retry_count", "primary_ack_timeout", "max_cm_retries", "local_cm_timeout", "remote_cm_timeout",
    "status", "rejected", "src_port", "dst_port", "local_port", "ird", "ord", "mpa_ird", "mpa_ord", "reset", "kind",
    "remote_qpn", "syndrome", "fin",
)  # fmt: skip
_NOISE = re.compile(r"^\d+ → \d+,? |^CM |, IDs? 0x\w+( → 0x\w+)?")
Values = Mapping[str, int]


class _Frame(NamedTuple):
    transport: str
    source: str
    destination: str
    text: str


class Connections:
    def __init__(self) -> None:
        self.by_id: OrderedDict[int, Connection] = OrderedDict()

    def update(self, dissection: Dissection) -> Iterator[Connection]:
        """Gives out the oldest connections, once there are too many to hold."""
        ids, senders = connections_by_frame(dissection, with_data=True)
        if not ids.any():
            return
        batch, (is_data, wanted) = dissection.batch, _sorted_out(dissection, ids)
        data = np.sort(ids[is_data] << _FRAME_BITS | np.flatnonzero(is_data))
        rows = in_order(_rows(table, is_wanted) for table, is_wanted in wanted)
        frames = _described(dissection, sorted({row[0] for row in rows}))
        for frame, _, table, _, *numbers in rows:
            number, side, about = int(ids[frame]), int(senders[frame]), frames[frame]
            values = {name: each for name, each in zip(_names(table.layer), numbers, strict=True) if each >= 0}
            if number not in self.by_id:
                ends = End(about.source), End(about.destination)
                self.by_id[number] = Connection(number, about.transport, ends[::-1] if side else ends)
            connection, time = self.by_id[number], int(batch.packets.time[frame])
            before = np.searchsorted(data, (number << _FRAME_BITS, number << _FRAME_BITS | frame))
            event = Event(
                batch.first_number + frame,
                None if time == NO_TIME else time - batch.first_time,
                side,
                _name(table.layer, values),
                about.text,
                connection.data_packets + int(before[1] - before[0]),
            )
            _learn(connection, table.layer, event, values)
        for key, count in zip(*np.unique(ids[is_data] << 1 | senders[is_data], return_counts=True), strict=True):
            if key >> 1 in self.by_id:
                self.by_id[key >> 1].ends[key & 1].data_packets += int(count)
        while len(self.by_id) > MAX_CONNECTIONS:
            oldest = _concluded(self.by_id.popitem(last=False)[1])
            if oldest.state not in _ENDED:
                oldest.note("not followed further, at the limit of connections")
            yield oldest

    def finish(self) -> list[Connection]:
        return [_concluded(each) for each in self.by_id.values()]


def _sorted_out(dissection: Dissection, ids: Ints) -> tuple[Mask, list[tuple[Table, Mask]]]:
    """The frames that carry data, and the rows that say something about their connection."""
    (is_data, is_old, is_request), wanted = np.zeros((3, len(ids)), bool), []
    telling = {*cm.MESSAGES, _REQUEST, _REPLY, IPCM.layer, SDPHello.layer, CM_REMARK}
    telling |= {ISERHello.layer, ISERHelloReply.layer}
    for table in dissection.tables(cm.REQ, cm.SIDR_REQ, _REQUEST):
        is_request[table.frame] = True
    for table in dissection.all_tables:
        layer, is_linked = table.layer, ids[table.frame] > 0
        if layer in (BTH.layer, mpa.Segment.layer):
            is_data[table.frame] = is_linked
        elif layer is Tcp.layer:
            is_first = ids[table.frame] == table.frame + dissection.batch.first_number
            wanted.append((table, is_first | (is_linked & (table.number("fin") + table.number("reset") > 0))))
        elif layer is AETH.layer:
            wanted.append((table, is_linked & (table.number("syndrome") >= _FIRST_NAK)))
        elif layer is mpa.REMARK:
            wanted.append((table, table.number("kind") == mpa.REMARK_KINDS.index("hole")))
            is_old[table.frame[table.number("kind") == mpa.REMARK_KINDS.index("retransmission")]] = True
        elif layer in BY_REQUEST and "mpa_ird" not in layer.fields:
            wanted.append((table, is_linked & is_request[table.frame]))
        elif layer in telling or layer.key == "terminate" or "mpa_ird" in layer.fields:
            wanted.append((table, is_linked))
    for table, _ in wanted:
        if table.layer in (*cm.MESSAGES, _REQUEST, _REPLY) or table.layer.key == "terminate":
            is_data[table.frame] = False
    return is_data & ~is_old, wanted


@functools.cache
def _names(layer: Layer) -> list[str]:
    extra = ["has_private_data"] * (layer is cm.RTU) + ["bth.icrc_status"] * (layer in cm.MESSAGES)
    return [name for name in _FIELDS if name in layer.fields] + extra


def _rows(table: Table, is_wanted: Mask) -> list[tuple[int, ...]]:
    def column(name: str) -> str | NDArray[Any]:
        if name == "has_private_data":
            return np.array([any(each or b"") for each in values_of(table, table.layer.fields["private_data"])])
        if name == "service_id":  # all of its 64 bits are in use
            return np.array(
                [-1 if each is None else each for each in values_of(table, table.layer.fields[name])], object
            )
        return name

    return list(rows_where(table, is_wanted, *map(column, _names(table.layer))))


def _described(dissection: Dissection, frames: list[int]) -> dict[int, _Frame]:
    if not frames:
        return {}
    summary = Summary(dissection.choose(np.array(frames)))
    columns = zip(summary.protocol(), *summary.addresses(), summary.info(), strict=True)
    return {
        frame: _Frame(
            "iWARP" if protocol == "TCP" else protocol, source or "-", destination or "-", _NOISE.sub("", text)
        )
        for frame, (protocol, source, destination, text) in zip(frames, columns, strict=True)
    }


def _name(layer: Layer, values: Values) -> str:
    """Of a message that is a step of its own; empty for what only adds to one."""
    if layer in cm.MESSAGES:
        return layer.key.removeprefix("cm.").replace(".", "_").upper()
    if layer is Tcp.layer:
        return "RST" if values.get("reset") else "FIN" if values.get("fin") else ""
    if layer.key == "terminate":
        return "Terminate"
    return layer.title if layer in (_REQUEST, _REPLY, ISERHello.layer, ISERHelloReply.layer) else ""


def _learn(connection: Connection, layer: Layer, event: Event, values: Values) -> None:
    own, peer = connection.ends[event.sender], connection.ends[1 - event.sender]
    if layer is Tcp.layer:
        own.port, peer.port = values.get("src_port"), values.get("dst_port")
    elif layer in (IPCM.layer, SDPHello.layer):
        own.port = values.get("src_port", values.get("local_port"))
    elif layer is AETH.layer:
        connection.note(f"the {SIDES[event.sender]} sent {layer.fields['syndrome'].phrase(values['syndrome'])}")
    elif layer is mpa.REMARK:
        connection.note("the capture has holes")
        if connection.state == "unanswered" and event.sender == SERVER:
            connection.state, connection.reason = "incomplete", "the MPA Reply is not in the capture"
    elif layer is cm.DREQ and peer.qpn is None:
        peer.qpn = values.get("remote_qpn")
    elif layer is CM_REMARK:
        kind = REMARK_KINDS[values["kind"]]
        connection.resent += kind != "crossing"
        if kind != "resent":
            changed = f"the {SIDES[event.sender]} resent its {connection.events[-1].name} with different private data"
            connection.note("the DREQs crossed" if kind == "crossing" else changed)
    elif layer in (cm.REQ, cm.REP, cm.SIDR_REQ, cm.SIDR_REP):
        _learn_cm(connection, layer, own, peer, values)
    elif "mpa_ird" in values:
        own.ird, own.ord = values["mpa_ird"], values.get("mpa_ord")
        connection.reply_decides = False, layer is mpa.MPAEnhanced.layer
    elif layer in (ISERHello.layer, ISERHelloReply.layer):
        own.ird, own.ord = (
            values.get(name) if old is None else old for name, old in (("ird", own.ird), ("ord", own.ord))
        )
    if layer in BY_REQUEST and event.sender == CLIENT:
        connection.protocol = BY_REQUEST[layer].title
    if values.get("bth.icrc_status") == BAD:
        connection.note(f"a {event.name} has a bad ICRC")
    if event.name:
        _step(connection, layer, event, values)
        connection.add(event)


def _learn_cm(connection: Connection, layer: Layer, own: End, peer: End, values: Values) -> None:
    def seconds(name: str) -> float | None:
        return ib_seconds(values[name]) if name in values else None

    own.qpn = values.get("local_qpn", None if values.get("status") else values.get("qpn"))
    own.ird, own.ord = values.get("responder_resources"), values.get("initiator_depth")
    peer.first_psn, peer.rnr_retries = values.get("starting_psn"), values.get("rnr_retry_count")
    connection.reply_decides = True, True
    if "service_id" in values and connection.service_id is None:
        connection.service_id, connection.ends[SERVER].port = values["service_id"], values.get("port")
    if layer is cm.REQ:
        connection.mtu = 128 << values["path_mtu"] if values.get("path_mtu") in MTUS else None
        connection.retries, connection.cm_retries = values.get("retry_count"), values.get("max_cm_retries")
        connection.ack_timeout = values.get("primary_ack_timeout") and seconds("primary_ack_timeout")
        own.cm_timeout, peer.cm_timeout = seconds("local_cm_timeout"), seconds("remote_cm_timeout")


def _step(connection: Connection, layer: Layer, event: Event, values: Values) -> None:
    is_first, by = not connection.events, SIDES[event.sender]

    def enter(state: State, reason: str | None = None) -> None:
        connection.state, connection.reason = state, reason

    if layer in (cm.REQ, cm.SIDR_REQ, _REQUEST):
        if is_first:
            enter("unanswered", f"no answer to the {event.name}")
        return
    if layer.key == "terminate" and connection.state != "terminated":
        enter("terminated", f"{by}: {event.text}")
    elif connection.state in _ENDED:
        return
    elif layer is cm.REJ or values.get("rejected") or (layer is cm.SIDR_REP and values.get("status")):
        if connection.handshake:
            connection.note("it had been established")
        enter("rejected", f"{by}: {event.text}")
    elif layer is cm.MRA and (connection.state == "unanswered" or is_first):
        enter("unanswered", f"the {by} asked for time with an MRA, and never answered")
    elif layer is cm.REP and not connection.is_accepted:
        connection.is_accepted = True
        enter("incomplete", "no RTU was seen")
    elif layer in (cm.RTU, cm.SIDR_REP, _REPLY) and not connection.handshake:
        connection.is_accepted = True
        connection.handshake = "three-way" if values.get("has_private_data") else "two-way"
        start = connection.events[0] if connection.events else None
        if start and start.sender == CLIENT and start.time is not None and event.time is not None:
            connection.setup_time = event.time - start.time
        enter("established")
    elif layer is Tcp.layer and connection.state == "unanswered":
        if not any(each.name in ("FIN", "RST") for each in connection.events):
            connection.reason = f"the {by} {'reset' if event.name == 'RST' else 'closed'} TCP before any MPA Reply"
    elif layer in (cm.DREQ, cm.DREP, Tcp.layer):
        if connection.state == "incomplete" and connection.reason:
            connection.note(connection.reason)
        lost = f"DREQ from the {SIDES[1 - event.sender]}, which is not in the capture"
        enter("closed", lost if layer is cm.DREP else f"{event.name} from the {by}")


def _concluded(connection: Connection) -> Connection:
    names = [each.name for each in connection.events]
    if connection.state == "incomplete" and connection.reason and connection.ends[CLIENT].data_packets:
        connection.note(connection.reason)
        connection.state, connection.reason = "established", None
    if {"REQ", "SIDR_REQ", _REQUEST.title}.isdisjoint(names):
        connection.note("its start is not in the capture")
    elif "RTU" in names and "REP" not in names:
        connection.note("the REP is not in the capture, so the client's data is not counted")
    if "DREQ" in names and "DREP" not in names:
        connection.note("no DREP was seen")
    return connection
