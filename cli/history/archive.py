"""`roost archive`."""

from datetime import datetime
from typing import Annotated

import typer

from roost import Client
from roost.cli import options
from roost.cli.terminal import output
from roost.client.times import position_or_time
from roost.events.errors import RoostError

Before = Annotated[
    str, typer.Option(metavar="TIME", help="As 2026-03-01, 14:05, '30d ago' or now.", show_default=False)
]


def archive(before: Before, as_json: options.Json = False) -> None:
    """Move the log's commits before a time out of the broker, into compressed files. No answer changes."""
    with Client() as client:
        done = client.operations.archive(_time(before))
    output.confirm(
        f"Archived {done.new_commits:,} commit(s). The archive has {done.commits:,}, "
        f"in {done.files:,} file(s) of {done.size_bytes:,} bytes in all.",
        done if as_json else None,
    )
    if not done.is_trimmed:
        output.note("The broker keeps them too until every head is up and has the files.")


def _time(text: str) -> datetime | None:
    """None for now, which only the pool's own clock can tell."""
    if text.strip().lower() == "now":
        return None
    try:
        if isinstance(moment := position_or_time(text), datetime):
            return moment
    except RoostError:
        pass
    raise RoostError(
        f"{text!r} is not a time: write 2026-03-01, 2026-03-01T14:05:00, 14:05, '30d ago' or now"
    )
