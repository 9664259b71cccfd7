"""`roost executor`."""

from typing import Annotated

import typer

from roost.cli import options
from roost.cli.terminal import output, words
from roost.cli.terminal.output import Table
from roost.client.pool import Client
from roost.client.words import byte_size, duration

Name = Annotated[str, typer.Argument(metavar="NAME", help="The executor's name.")]


def list_(as_json: options.Json = False) -> None:
    """List the executors that the pool keeps, with what they store and until when."""
    with Client() as client:
        found = client.executors()
    if output.needs_table(found, as_json, "The pool keeps no executor of yours."):
        Table("NAME", "OWNER", "WORKERS", "STORED", "KEPT UNTIL", "CALLS", right=(2, 3)).show(
            [
                each.name,
                each.owner,
                str(len(each.workers)),
                byte_size(each.stored_bytes),
                words.clock(each.expires_at) if each.expires_at else "in use",
                words.counts(each.calls),
            ]
            for each in found
        )


def calls(name: Name, as_json: options.Json = False) -> None:
    """List an executor's calls, also after it was dropped. `roost why NAME:CALL` explains one."""
    with Client() as client:
        found = client.calls(name)
    if output.needs_table(found, as_json, f"No executor called {name} has had calls."):
        Table("CALL", "FUNCTION", "STATUS", "WORKER", "TIME", "REASON", right=[4]).show(
            [
                f"{call.name}:{call.call}",
                call.function,
                call.status,
                "-" if call.cluster is None else f"{call.cluster}.{call.proc}",
                "-" if call.duration_s is None else duration(call.duration_s),
                call.reason or "",
            ]
            for call in found
        )


def drop(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The executors' names.")],
    owner: Annotated[
        str | None, typer.Option(metavar="USER", help="Whose they are, for an administrator.")
    ] = None,
) -> None:
    """Delete executors' stored results, and stop their calls and workers."""
    with Client() as client:
        for name in names:
            client.drop_executor(name, owner=owner)
            output.confirm(f"Dropped {name}.")
