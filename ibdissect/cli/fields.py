"""`ibdissect fields`."""

import click

from ibdissect.cli import session
from ibdissect.cli.choices import decoding_options
from ibdissect.errors import InputError


@click.command()
@click.argument("words", metavar="[WORD]...", nargs=-1)
@decoding_options
@session.colour_option
def fields(words: tuple[str, ...], colour: str) -> None:
    """List the field names, or those whose name, meaning, values or Wireshark name hold every WORD."""
    from ibdissect.dissect.catalog import catalog, suggestion
    from ibdissect.render.reference import field_list

    listing = field_list(words, session.palette_for(colour))
    if not listing:
        search = " ".join(words)
        advice = suggestion(search, [*catalog().fields, *catalog().layers], otherwise="try a shorter word")
        raise InputError(f"no field matches {search!r}; {advice}")
    session.emit(listing.encode())
