"""Adding commits to the live tables. Jobs, runs and workflows are folded from them when they are needed.

DuckDB reads the events. Python first checks them and writes them anew, so that they have every field and can
mean only one thing. It skips the scheduler's commits about the ordinary course of jobs: half of the log.
"""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import duckdb
from duckdb import DuckDBPyConnection

from roost.events import commits
from roost.events import models as ev
from roost.events.commits import Batch, Cursor, Message
from roost.events.lifecycle import LIVE, RUN
from roost.projections.statements import literal, parsed, statement

_OF_MACHINES = (
    ev.MachineJoined,
    ev.MachineAbsent,
    ev.MachineLeft,
    ev.MachineDrained,
    ev.MachineUndrained,
    ev.MachineQuarantined,
    ev.QuarantineLifted,
    ev.MachineTrusted,
)
_OF_SUBMISSIONS = (ev.ClusterReserved, ev.JobsDescribed, ev.JobsSubmitted, ev.SubmissionAbandoned)
_IN_BULK = (ev.JobsHeld, ev.JobsReleased, ev.JobsEdited, ev.JobsRemoved, ev.JobsLeftQueue)
_OF_WORKFLOWS = (ev.ManagerStarted, ev.WorkflowEvent, ev.FromAccess, ev.ClusterReserved)
# These must have been stored with every field that has a default. A test holds them to the oldest logs.
TAKEN_AS_STORED = (
    *("cluster_reserved", "jobs_described", "jobs_submitted", "command_answered"),
    *("job_matched", "slot_taken", "exit_accepted", "run_closed", "job_completed"),
)
_OTHER_TYPE = re.compile(b'"type":"(?!(?:%s)")' % "|".join(TAKEN_AS_STORED).encode())
_MANY_JOBS = 10_000
_COMMIT_BEGINS = b'{"v":%d,' % commits.FORMAT_VERSION


class Arrivals(NamedTuple):
    """Commits, ready for DuckDB. `end` lacks its position until their events are counted."""

    lines: list[str]
    end: Cursor
    pruned_events: int = 0
    """They are gone, and their positions are passed over."""

    @classmethod
    def of_messages(cls, messages: Sequence[Message], at: float) -> "Arrivals":
        """`at` is the time of the commit before. This can be done while that one is being stored."""
        lines, start, pruned = [], Cursor(), 0
        for message in messages:
            at = max(at, message.stored_at)
            if message.writer == commits.REMAINS_WRITER:
                remains = commits.Remains.of(message)
                for count, (place, event) in enumerate(zip(remains.places, remains.events, strict=True), 1):
                    gone = pruned + place.position - remains.after - count
                    lines.append(_line(place.at, place.writer, _commit([event]), gone))
                pruned = gone
                continue
            commit = message.body if _is_ordinary(message) else _commit(commits.decode(message, start).events)
            lines.append(_line(at, message.writer, commit, pruned))
        end = commits.decode(messages[-1], start).end._replace(at=at) if messages else start
        return cls(lines, end, pruned)

    @classmethod
    def of_batches(cls, batches: Iterable[Batch]) -> "Arrivals":
        lines, end = [], Cursor()
        for batch in batches:
            lines.append(_line(batch.end.at, batch.writer, _commit(batch.events)))
            end = batch.end
        return cls(lines, end)


class Stored(NamedTuple):
    events: int
    types: Iterable[str]
    submitted_jobs: int
    touches_jobs: bool
    touches_runs: bool
    touches_workflows: bool


def store(connection: DuckDBPyConnection, arrivals: Arrivals, after_position: int) -> Stored:
    _arrived_after(connection, after_position)
    connection.execute(_arrive_statement(), {"lines": arrivals.lines})
    counts = dict(connection.execute(parsed("SELECT type, count(*) FROM arrived GROUP BY type")).fetchall())

    def has(*kinds: type[ev.Event]) -> bool:
        return not counts.keys().isdisjoint(_types(*kinds))

    if has(*_OF_MACHINES):
        _run(connection, "add_machine_events")
    if has(*_OF_SUBMISSIONS):
        _run(connection, "add_submissions")
    if has(ev.JobsDescribed):
        _add_described(connection)
    if has(ev.AttributeExtended):
        _extend_attributes(connection)
    submitted_jobs = _run(connection, "add_submitted") if has(ev.JobsSubmitted) else 0
    if submitted_jobs >= _MANY_JOBS:
        _drop_described(connection, submitted_jobs)
    if has(*_IN_BULK):
        _run(connection, "add_bulk_events")
    if has(ev.WorkflowCounted):
        _run(connection, "add_counts")
        _run(connection, "drop_old_counts")
    if has(ev.UsageCarried):
        _add_carried_usage(connection)
    touches_jobs = has(ev.JobEvent, ev.WorkflowCounted, *_IN_BULK)
    return Stored(
        sum(counts.values()) + arrivals.pruned_events,
        counts,
        submitted_jobs,
        touches_jobs,
        has(ev.RunEvent),
        has(*_OF_WORKFLOWS),
    )


def add_workflow_events(connection: DuckDBPyConnection, after_position: int) -> None:
    """From events that are stored, and not yet sealed."""
    _arrived_after(connection, after_position)
    _run(connection, "add_workflow_events")


def _arrived_after(connection: DuckDBPyConnection, position: int) -> None:
    connection.execute(f"SET VARIABLE arrived_after = {position}::BIGINT")


def _add_described(connection: DuckDBPyConnection) -> None:
    counts = "max(len(json_keys(data, '$.columns'))), bool_or(json_exists(data, '$.params'))"
    [(most, has_params)] = connection.execute(
        parsed(f"SELECT {counts} FROM arrived WHERE type = 'jobs_described'")
    ).fetchall()
    members = [f"labels[{number}] || unnest(lists[{number}])" for number in range(1, most + 1)]
    connection.execute(parsed(statement("add_described", members=", ".join(members) or "NULL")))
    if has_params:
        _run(connection, "add_params")


def _add_carried_usage(connection: DuckDBPyConnection) -> None:
    columns = connection.execute("DESCRIBE live.usage").fetchall()
    sums = [
        f"coalesce((it ->> '{name}')::BIGINT, 0) AS {name}" for name, kind, *_ in columns if kind == "BIGINT"
    ]
    connection.execute(statement("add_carried_usage", sums=", ".join(sums)))


def _drop_described(connection: DuckDBPyConnection, submitted_jobs: int) -> None:
    """Frees the memory of a large submission now, rather than at the next seal."""
    [(described,)] = connection.execute("SELECT count(*) FROM live.described").fetchall()
    if described <= 2 * submitted_jobs:
        left = "FROM live.described ANTI JOIN live.submitted USING (cluster, proc)"
        connection.execute(f"CREATE OR REPLACE TABLE live.described AS {left}")


def _extend_attributes(connection: DuckDBPyConnection) -> None:
    query = "SELECT data FROM arrived WHERE type = 'attribute_extended' ORDER BY position"
    for (data,) in connection.execute(parsed(query)).fetchall():
        values = ev.AttributeExtended.model_validate_json(data).model_dump(
            include={"cluster", "first_proc", "name", "text"}
        )
        pointer = "/" + values["name"].replace("~", "~0").replace("/", "~1")
        connection.execute(parsed(statement("extend_attribute")), {"pointer": pointer, **values})


def _run(connection: DuckDBPyConnection, name: str) -> int:
    """Returns the number of rows that the statement changed."""
    [(rows,)] = connection.execute(parsed(statement(name))).fetchall()
    return int(rows)


@cache
def _arrive_statement() -> duckdb.Statement:
    bounds = [name for name, move in RUN.moves.items() if not move.sources or move.target not in LIVE]
    run_bounds, of_machines = (", ".join(map(literal, names)) for names in (bounds, _types(*_OF_MACHINES)))
    return parsed(statement("arrive", run_bounds=run_bounds, of_machines=of_machines))


@cache
def _types(*kinds: type[ev.Event]) -> list[str]:
    return [name for name, kind in ev.EVENT_TYPES.items() if issubclass(kind, kinds)]


def _is_ordinary(message: Message) -> bool:
    body = message.body
    return message.writer == "scheduler" and body.startswith(_COMMIT_BEGINS) and not _OTHER_TYPE.search(body)


def _commit(events: Sequence[ev.Event]) -> bytes:
    return b'{"events":[%s]}' % b",".join(map(commits.encode_event, events))


def _line(at: float, writer: str, commit: bytes, pruned: int = 0) -> str:
    return f'{{"at_us":{round(at * 1e6)},"pruned":{pruned},{_writer(writer)},"commit":{commit.decode()}}}'


@lru_cache(maxsize=8192)
def _writer(writer: str) -> str:
    role, _, machine = writer.partition(".")
    return json.dumps({"writer": writer, "reporter": machine if role == "worker" else None})[1:-1]
