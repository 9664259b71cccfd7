"""`roost log`, `export` and `rebuild`."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.terminal import output, words
from roost.cli.terminal.output import Styled, Text
from roost.client import event_words
from roost.client.pool import Client
from roost.protocol.rows import LoggedEvent

EVENTS_AT_ONCE = 500
_COLOURS = {
    "green": (
        "job_completed",
        "checkpoint_accepted",
        "jobs_released",
        "node_succeeded",
        "quarantine_lifted",
        "machine_undrained",
    ),
    "cyan": ("jobs_submitted", "job_matched", "run_started"),
    "yellow": (
        "jobs_held",
        "eviction_asked",
        "run_evicted",
        "job_requeued",
        "jobs_removed",
        "node_retried",
        "run_doubted",
        "leftovers_killed",
        "machine_drained",
    ),
    "red": (
        "run_failed",
        "run_lost",
        "checkpoint_failed",
        "outputs_failed",
        "machine_absent",
        "machine_quarantined",
        "unreadable",
        "node_failed",
    ),
}
_COLOUR_OF = {kind: colour for colour, kinds in _COLOURS.items() for kind in kinds}


def log(
    jobs: options.Jobs = None,
    types: Annotated[
        list[str] | None,
        typer.Option("--type", "-t", metavar="TYPE", help="Only these types; repeat it or use commas."),
    ] = None,
    machine: Annotated[str | None, typer.Option(metavar="NAME", help="Only this machine's events.")] = None,
    after: Annotated[
        str, typer.Option(metavar="WHEN", show_default=False, help="Only events after a position or time.")
    ] = "0",
    last: Annotated[
        int | None, typer.Option(min=0, max=2**31, metavar="N", help="Only the last so many.")
    ] = None,
    limit: options.Limit = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on with each new event; --json then gives JSON lines.")
    ] = False,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """List the events of the pool, or of some jobs."""
    start, end = options.position_or_time(after), options.moment(at)
    kinds = options.listed(types)
    with options.views(file) as source:
        events = source.events(
            jobs, types=kinds, machine=machine, after=start, until=end, limit=limit, last=last, follow=follow
        )
        if as_json and not follow:
            output.json_array(iter(lambda: list(islice(events, EVENTS_AT_ONCE)), []))
            return
        if not (output.each_line(events, as_json, _show) or as_json):
            options.require_known(source, jobs, end)
            output.note("No event matches.")


def export(
    target: Annotated[Path, typer.Argument(metavar="FILE", help="It is gzipped if its name ends in .gz.")],
    file: options.From = None,
) -> None:
    """Write the log to a file, which `--from` reads with no pool."""
    with options.views(file) as source:
        output.confirm(f"Wrote {source.export(target)} events to {target}.")


def rebuild() -> None:
    """Make every view again from the log. The old ones answer until the new ones are complete."""
    events = 0
    with Client() as client, output.progress_bar() as bar:
        task = bar.add_task("reading the log", total=None)
        for progress in client.rebuild():
            events = progress.events
            bar.update(task, completed=progress.commits, total=progress.total_commits)
    output.confirm(f"Rebuilt the views from {events} events.")


def _show(event: LoggedEvent) -> None:
    output.say(f"{event.position:>6}  {words.timestamp(event.at)}  ", *describe(event, 20, 10))


def describe(event: LoggedEvent, type_width: int = 0, subject_width: int = 0) -> list[Text]:
    """The event's type, what it is about, and its telling fields."""
    kind = event.type.ljust(type_width)
    colour = _COLOUR_OF.get(event.type)
    rest = f" {event_words.subject(event).ljust(subject_width)} {event_words.details(event)}".rstrip()
    return [Styled(kind, colour) if colour else kind, rest]
