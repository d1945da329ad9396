"""`ibdissect conns`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from ibdissect.cli import session
from ibdissect.cli.choices import decoding_options
from ibdissect.errors import DamagedCapture

if TYPE_CHECKING:
    from ibdissect.analyse.connection import Connection


@click.command(no_args_is_help=True)
@click.argument("file")
@click.option("--ladder", is_flag=True, help="Draw each connection's exchange as a sequence diagram.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object for each connection.")
@decoding_options
@session.colour_option
def conns(file: str, ladder: bool, as_json: bool, colour: str) -> int:
    """List who connected to whom, what they agreed, and how it ended.

    Where a cell has two values, they are the client's and the server's.
    """
    if ladder and as_json:
        raise click.UsageError("give either --ladder or --json")

    from ibdissect.analyse.connections import Connections
    from ibdissect.capture.reader import read_batches
    from ibdissect.pipeline import Pipeline
    from ibdissect.render import connections as render

    palette, connections, damage = session.palette_for(colour), Connections(), None

    def show(found: list[Connection]) -> None:
        if ladder or as_json:
            for each in found:
                session.emit((render.as_ladder(each, palette) if ladder else render.as_json(each)).encode())
        elif found:
            session.emit(render.as_table(found, palette).encode())

    with session.opened(file) as source, session.progress(source) as tracked:
        try:
            for dissection in Pipeline().run(tracked(read_batches(source))):
                show(list(connections.update(dissection)))
        except DamagedCapture as error:
            damage = error
    show(connections.finish())
    if damage:
        raise damage
    if not connections.by_id:
        session.complain(f"{source.name} holds no CM messages and no iWARP")
    return session.INTERRUPTED if source.stop.is_set() else 0
