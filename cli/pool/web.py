"""`roost web`."""

from typing import Annotated

import typer

import roost
from roost.cli import options
from roost.cli.terminal import output
from roost.client.pool import AsyncClient


def web(
    link: Annotated[
        str,
        typer.Argument(
            metavar="[LINK]", show_default=False, help="A link that someone shared, to open with your rights."
        ),
    ] = "/",
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="Default: 7667 or, if that is taken, any free one."),
    ] = None,
    file: options.From = None,
) -> None:
    """Serve a live, read-only dashboard on loopback. The first line is its address, token included."""
    # Imported late, since `roost --help` loads this module too.
    from roost.web.server import Dashboard

    dashboard = Dashboard(AsyncClient() if file is None else roost.open_log_async(*file), port)
    output.say(dashboard.url(link))
    output.note("Keep this address to yourself; the page's own links hold no token. Ctrl-C stops it.")
    dashboard.run()
