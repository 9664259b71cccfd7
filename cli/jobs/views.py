"""`roost q` and `history`."""

import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.jobs.queue_notes import QueueNotes
from roost.cli.terminal import output, tables, words
from roost.cli.terminal.output import Styled
from roost.client.pool import Client
from roost.client.views import Views

HISTORY_ROWS_ON_TERMINAL = 50
_VERDICTS: dict[bool | None, str] = {True: "succeeded", False: "failed"}


def q(
    jobs: options.Jobs = None,
    owner: options.Owner = None,
    constraint: options.Constraint = None,
    limit: options.Limit = None,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """List the jobs in the queue."""
    moment = options.moment(at)
    with options.views(file) as source:
        batches = source.stream_jobs(jobs, owner=owner, constraint=constraint, limit=limit, at=moment)
        if as_json:
            output.json_array(batches)
            return
        now = shown_time(source, moment, file)
        table, counted = tables.queue_table(), Counter[str]()
        notes = QueueNotes(source if isinstance(source, Client) and moment is None else None)
        for batch in batches:
            noted = notes.of(batch)
            table.show(tables.queue_row(job, now, noted.get((job.cluster, job.proc))) for job in batch)
            counted.update(job.status for job in batch)
    is_narrowed = jobs or owner or constraint or limit == 0
    _sum_up(counted, limit, "No job in the queue matches." if is_narrowed else "The queue is empty.")


def history(
    jobs: options.Jobs = None,
    owner: options.Owner = None,
    constraint: options.Constraint = None,
    limit: options.Limit = None,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
    failed: Annotated[bool, typer.Option("--failed", help="Only jobs that failed.")] = False,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN", help="Only jobs that left after a position or a time, or in the last 2h."
        ),
    ] = None,
) -> None:
    """List the jobs that have left the queue, the latest first. A terminal gets 50 unless you ask."""
    moment, earliest = options.moment(at), options.since(since)
    is_narrowed = jobs or owner or constraint or limit == 0 or failed or since
    if limit is None and not (as_json or jobs) and sys.stdout.isatty():
        limit = HISTORY_ROWS_ON_TERMINAL
    with options.views(file) as source:
        batches = source.stream_jobs(
            jobs,
            owner=owner,
            constraint=constraint,
            scope="history",
            order="newest",
            limit=limit,
            at=moment,
            failed=failed,
            since=earliest,
        )
        if as_json:
            output.json_array(batches)
            return
        if moment is not None:
            announce(source, moment)
        table, counted = tables.history_table(), Counter[str]()
        for batch in batches:
            table.show(map(tables.history_row, batch))
            counted.update(_VERDICTS.get(job.succeeded, job.status) for job in batch)
    _sum_up(counted, limit, "No job in the history matches." if is_narrowed else "The history is empty.")


def shown_time(source: Views, moment: int | datetime | None, file: list[Path] | None) -> datetime:
    """The time that a table is as of. Unless that is now, it is announced."""
    return datetime.now(UTC) if moment is None and file is None else announce(source, moment)


def announce(source: Views, moment: int | datetime | None) -> datetime:
    """Say which moment of the log is shown, and return its time."""
    for event in source.events(until=moment, last=1):
        output.say(Styled(f"As of position {event.position}, {words.timestamp(event.at)}", "dim"))
        return moment if isinstance(moment, datetime) else event.at
    output.say(Styled("As of position 0, before the first event", "dim"))
    return datetime.now(UTC)


def _sum_up(counted: Counter[str], limit: int | None, if_empty: str) -> None:
    if not counted:
        output.say(if_empty)
        return
    more = " A higher --limit may show more." if counted.total() == limit else ""
    output.say()
    output.say(f"{counted.total()} job(s): {words.counts(counted)}.{more}")
