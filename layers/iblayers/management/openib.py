"""ibping and ibsysstat, the vendor classes of the InfiniBand diagnostics."""

from iblayers.declare import PAYLOAD, After, Expr, F, Header, Layer, Say, Text, Unused
from iblayers.mad import RESPONSE
from iblayers.management.attribute import attribute
from iblayers.management.class_headers import OPENIB_OUI
from iblayers.management.rmpp import IS_WHOLE

PING_CLASS, SYSSTAT_CLASS = 0x32, 0x33


def _answer(meaning: str) -> Text:
    return Text("text", PAYLOAD, meaning, over=("unused", 0), when=F("mad.method") & RESPONSE != 0)


def _tool(key: str, is_this: Expr, meaning: str, *summary: str | Say) -> Layer:
    """A vendor class number means nothing without the OUI."""
    is_this = (F("vendor.oui") == OPENIB_OUI) & is_this & (F("mad.status") == 0)
    after = [After("vendor", is_this & IS_WHOLE), After("rmpp.message", is_this)]
    return attribute(key, f"rdma-core {key}.c", after, summary, derived=[_answer(meaning)])


class IBPing(Header):
    """ibping."""

    fields_desc = [Unused()]
    layer = _tool(
        "ibping",
        (F("mad.mgmt_class") == PING_CLASS) & (F("mad.attribute_id") == 0),
        "The answering host's name",
        "ibping",
        'from "{text}"',
    )


_QUESTIONS = {0x10: "ping", 0x11: "host", 0x12: "cpu"}


class IBSysstat(Header):
    """ibsysstat."""

    fields_desc = [Unused()]
    layer = _tool(
        "ibsysstat",
        (F("mad.mgmt_class") == SYSSTAT_CLASS) & F("mad.attribute_id").one_of(_QUESTIONS),
        "The host's name, or a description of its processors",
        *(Say(f"ibsysstat {name}", F("mad.attribute_id") == number) for number, name in _QUESTIONS.items()),
        Say('"{text}"', F("mad.attribute_id") != 0x10),
    )
