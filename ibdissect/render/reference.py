"""The list of fields, from their declarations."""

from collections.abc import Sequence

from ibdissect.dissect.catalog import Selector, catalog
from ibdissect.dissect.summary import Palette, paint


def _type(selector: Selector) -> str:
    member = selector.member
    name = f"uint{member.bits}" if member.kind == "number" else member.kind
    return f"{name}[]" if selector.repeats else name


def _other_names(selector: Selector) -> list[str]:
    names = (name for layer, member in selector.members for name in layer.wireshark_names(member))
    return [name for name in dict.fromkeys(names) if name != selector.name]


def field_list(words: Sequence[str], palette: Palette) -> str:
    """A single word that is a layer's name lists just that layer."""
    wanted = [word.lower() for word in words]
    layers = catalog().layers.get(wanted[0]) if len(wanted) == 1 else None
    found = []
    for each in catalog().fields.values():
        layer, member = each.members[0]
        text = " ".join((each.name, member.meaning, *_other_names(each), *member.names.values())).lower()
        if layer in layers if layers else all(word in text for word in wanted):
            found.append(each)
    width = max((len(each.name) for each in found), default=0)
    lines = []
    for each in found:
        others = paint(f"  [{', '.join(_other_names(each))}]", "quiet", palette) if _other_names(each) else ""
        lines.append(
            f"{paint(each.name.ljust(width), 'title', palette)}  {_type(each):9} {each.member.meaning}{others}\n"
        )
    return "".join(lines)
