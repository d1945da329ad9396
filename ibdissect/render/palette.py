"""Colours that read on light and dark terminals alike."""

from rich.color import ColorSystem
from rich.style import Style

from ibdissect.dissect.summary import Palette

_STYLES = {
    "error": "bold red",
    "warning": "yellow",
    "setup": "cyan",
    "management": "magenta",
    "quiet": "dim",
    "title": "bold",
}


def terminal_palette() -> Palette:
    painted = {
        tone: Style.parse(style).render("*", color_system=ColorSystem.STANDARD) for tone, style in _STYLES.items()
    }
    return {tone: (text.partition("*")[0], text.partition("*")[2]) for tone, text in painted.items()}
