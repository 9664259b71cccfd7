"""`roost spool`."""

from typing import Annotated

import typer

from roost.cli import options
from roost.cli.terminal import output, words
from roost.cli.terminal.output import Table
from roost.client.pool import Client
from roost.client.words import byte_size
from roost.events.errors import RoostError


def list_(as_json: options.Json = False) -> None:
    """List the submissions whose files you sent to the pool, and until when it keeps their results."""
    with Client() as client:
        found = client.spools()
    if output.needs_table(found, as_json, "The pool keeps no files of yours."):
        Table("CLUSTER", "SIZE", "FETCHED", "KEPT UNTIL", "FOLDER", right=[1]).show(
            [
                "-" if each.cluster is None else str(each.cluster),
                byte_size(each.size_bytes),
                "yes" if each.is_fetched else "no",
                words.clock(each.until) if each.until else "in use",
                each.folder or "-",
            ]
            for each in found
        )


def drop(
    clusters: Annotated[list[str], typer.Argument(metavar="CLUSTER...", help="Those whose jobs have ended.")],
) -> None:
    """Delete the pool's copy of these submissions' files, with any results that you have not fetched."""
    with Client() as client:
        if not (count := client.drop_spools(clusters)):
            raise RoostError("you sent the pool no files for those jobs")
    output.confirm(f"Dropped the files of {count} submission(s).")
