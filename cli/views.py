"""`roost q`, `history`, `status` and `why`."""

import re
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from roost.cli import options, output, tables, words
from roost.cli.output import Styled, Table
from roost.client.pool import Client
from roost.client.views import Views
from roost.events.errors import RoostError
from roost.events.queries import Machine
from roost.events.selection import JobRange
from roost.formats.classad import from_stored, unparse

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
        for batch in batches:
            table.show(tables.queue_row(job, now) for job in batch)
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
) -> None:
    """List the jobs that have left the queue, the latest first. A terminal gets 50 unless you ask."""
    moment = options.moment(at)
    is_narrowed = jobs or owner or constraint or limit == 0
    if limit is None and not (as_json or jobs) and sys.stdout.isatty():
        limit = HISTORY_ROWS_ON_TERMINAL
    with options.views(file) as source:
        batches = source.stream_jobs(
            jobs, owner=owner, constraint=constraint, scope="history", order="newest", limit=limit, at=moment
        )
        if as_json:
            output.json_array(batches)
            return
        if moment is not None:
            _announce(source, moment)
        table, counted = tables.history_table(), Counter[str]()
        for batch in batches:
            table.show(map(tables.history_row, batch))
            counted.update(_VERDICTS.get(job.succeeded, job.status) for job in batch)
    _sum_up(counted, limit, "No job in the history matches." if is_narrowed else "The history is empty.")


def status(
    machine: Annotated[
        str | None, typer.Argument(metavar="[MACHINE]", help="Show this one, with its runs and attributes.")
    ] = None,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """List the machines, and what each has free."""
    moment = options.moment(at)
    with options.views(file) as source:
        machines = [each for each in source.machines(at=moment) if machine in (None, each.machine)]
        if machine is not None and not machines:
            raise RoostError(f"there is no machine {machine!r}; `roost status` lists them")
        if as_json:
            output.json_array([machines])
            return
        if moment is not None:
            _announce(source, moment)
        tables.show_machines(machines)
        if not machines:
            output.say("There are no machines.")
        elif machine is not None:
            _show_details(source, machines[0], moment)


def why(
    jobs: options.Jobs = None,
    constraint: options.Constraint = None,
    every: options.All = False,
    as_json: options.Json = False,
) -> None:
    """Say why jobs are idle, held or ended. For a cluster, its first job that waits.

    A workflow's id explains the workflow, and `12:NAME` or `12 NAME` one of its nodes.
    """
    with Client() as client:
        owner = options.chosen_owner(client, jobs, constraint, every)
        if jobs and constraint is None:
            ids = [each for named in _with_workflows(jobs) for each in _spell_out(client, named)]
        else:
            ids = [job.id for job in client.queue(jobs, owner=owner, constraint=constraint)]
        if not ids:
            raise RoostError("no job in the queue matches")
        explanations = [client.why(each) for each in ids]
    if as_json:
        output.json_array([explanations])
        return
    for each in explanations:
        first, *rest = each.reason.split("\n")
        output.say(f"{each.job} ", words.status(each.status), f": {first}")
        Table(indent="  ").show([line] for line in rest)
        Table(indent="  ").show(each.machines.items())


def _with_workflows(names: list[str]) -> list[str]:
    """After a plain number, a word that cannot be a job is a node of that workflow."""
    is_node = [re.fullmatch(r"[0-9.-]+|[0-9]+:.*", name) is None for name in names]
    if len(names) > 1 and names[0].isdigit() and all(is_node[1:]):
        return [f"{names[0]}:{name}" for name in names[1:]]
    return names


def _spell_out(client: Client, named: str) -> list[str]:
    if ":" in named:
        return [named]
    span = JobRange.parse(named)
    if span.first_cluster != span.last_cluster:
        clusters = {row.cluster: None for row in client.summary(span, scope="all")}
        return list(map(str, clusters)) or [named]
    if span.whole_clusters or span.first_proc == span.last_proc:
        return [named]
    return [job.id for job in client.jobs(span)] or [named]


def shown_time(source: Views, moment: int | datetime | None, file: Path | None) -> datetime:
    """The time that a table is as of. Unless that is now, it is announced."""
    return datetime.now(UTC) if moment is None and file is None else _announce(source, moment)


def _announce(source: Views, moment: int | datetime | None) -> datetime:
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


def _show_details(source: Views, machine: Machine, moment: int | datetime | None) -> None:
    if runs := source.runs(machine=machine.machine, live=True, at=moment):
        output.say()
        tables.show_runs(runs)
    output.say()
    for name, value in sorted((machine.attributes or {}).items()):
        output.say(f"{name} = {unparse(from_stored(value))}")
