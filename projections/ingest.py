"""Adding a batch of commits to the live tables.

Python only sorts the events and says which of them count. DuckDB expands them to one step for each job, and
folds again the jobs that they touch.
"""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from roost.events import models as ev
from roost.events.commits import Batch, encode_event
from roost.events.models.base import Stored
from roost.events.models.workflows import FromAccess, WorkflowEvent
from roost.projections.statements import fold_jobs, fold_runs, parsed, statement

# The attributes that are columns of `jobs`, which fold_jobs.sql reads under these names.
_KNOWN_TEXTS = frozenset({"cmd", "arguments", "args", "jobbatchname", "dagnodename"})
_KNOWN_NUMBERS = frozenset(
    {"jobprio", "jobsuccessexitcode", "requestcpus", "requestmemory", "requestdisk", "requestgpus"}
)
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

_dumps = json.JSONEncoder(separators=(",", ":")).encode

RunId = tuple[int, int, int]


class LiveRun(NamedTuple):
    machine: str
    reported_its_end: bool = False


class Arrivals:
    """The events of a batch, as lines of JSON for each statement that needs them."""

    def __init__(self, live_runs: dict[RunId, LiveRun]) -> None:
        self._live_runs = live_runs
        self._events: list[str] = []
        self._submissions: list[str] = []
        self._described: list[str] = []
        self._extensions: list[ev.AttributeExtended] = []
        self._kinds: set[type[ev.Event]] = set()
        self._has_node_clusters = False

    def add(self, batch: Batch) -> None:
        role, _, writers_machine = batch.writer.partition(".")
        head = f'"at_us":{round(batch.end.at * 1e6)},"writer":{_name(batch.writer)}'
        reporter = writers_machine if role == "worker" else None
        for position, event in enumerate(batch.events, batch.first_position):
            self._kinds.add(type(event))
            if _is_of_run(type(event)):
                extra = self._follow_run(event, reporter)  # type: ignore[arg-type]
            else:
                extra = self._sort(position, event, reporter)
            self._events.append(
                f'{{"position":{position},{head},{extra},"data":{encode_event(event).decode()}}}'
            )

    def store(self, connection: DuckDBPyConnection) -> None:
        if not self._events:
            return
        connection.execute(parsed(statement("arrive")), {"lines": self._events})
        connection.execute(parsed(statement("add_events")))
        if self._has(*_OF_MACHINES):
            connection.execute(parsed(statement("add_machine_events")))
        self._store_submissions(connection)
        if self._has(ev.JobEvent):
            connection.execute(parsed(statement("add_job_steps")))
        if self._has(ev.JobsHeld, ev.JobsReleased, ev.JobsEdited, ev.JobsRemoved, ev.JobsLeftQueue):
            connection.execute(parsed(statement("add_bulk_steps")))
        if self._has_node_clusters or self._has(ev.ManagerStarted, WorkflowEvent, FromAccess):
            connection.execute(parsed(statement("add_workflow_steps")))
        if self._has(ev.WorkflowCounted):
            _replace_counts(connection)
        if self._has(ev.JobEvent, ev.JobsEvent, ev.JobsLeftQueue, ev.WorkflowCounted):
            self._refold(connection)

    def _has(self, *kinds: type[ev.Event]) -> bool:
        return any(issubclass(kind, kinds) for kind in self._kinds)

    def _follow_run(self, event: ev.RunEvent, reporter: str | None) -> str:
        kind, run_id = type(event), event.run_id
        if kind is ev.JobMatched:
            self._live_runs[run_id] = LiveRun(event.machine)  # type: ignore[attr-defined]
        run = self._live_runs.get(run_id)
        if run is None or (reporter and run.reported_its_end):
            return f'"machine":{_name(reporter)},"moves_run":false'
        if kind is ev.RunClosed:
            del self._live_runs[run_id]
        elif _is_final(kind):
            self._live_runs[run_id] = LiveRun(run.machine, True)
        return f'"machine":{_name(reporter or run.machine)},"moves_run":true'

    def _sort(self, position: int, event: ev.Event, reporter: str | None) -> str:
        if type(event) in _OF_MACHINES:
            return f'"machine":{_name(event.machine)}'  # type: ignore[attr-defined]
        match event:
            case ev.JobsEdited():
                return f'"known":{_dumps(_known(event.attributes))}'
            case ev.AttributeExtended():
                self._extensions.append(event)
            case ev.ClusterReserved():
                self._add_reservation(position, event)
            case ev.JobsDescribed():
                self._add_description(position, event)
            case ev.JobsSubmitted():
                self._add_submission(
                    position, event, count=sum(last - first + 1 for first, last in event.procs)
                )
            case ev.SubmissionAbandoned():
                self._add_submission(position, event)
        return f'"machine":{_name(reporter)}'

    def _add_submission(self, position: int, event: ev.ClusterEvent, **columns: Any) -> None:
        row = {"position": position, "type": event.type, "cluster": event.cluster, **columns}
        self._submissions.append(_dumps(row))

    def _add_reservation(self, position: int, event: ev.ClusterReserved) -> None:
        workflow = event.for_node.workflow if event.for_node else None
        self._has_node_clusters |= workflow is not None
        self._add_submission(
            position, event, owner=event.owner, submit_host=event.submit_host, workflow=workflow
        )

    def _add_description(self, position: int, event: ev.JobsDescribed) -> None:
        span = {"first_proc": event.first_proc, "count": event.count}
        self._add_submission(position, event, shared=event.shared, known=_known(event.shared), **span)
        own = _rows(event.columns)
        has_known = any(name.lower() in _KNOWN_TEXTS | _KNOWN_NUMBERS for name in event.columns)
        known = list(map(_known, own)) if has_known else []
        part = {"position": position, "cluster": event.cluster, "attributes": own, "known": known, **span}
        self._described.append(_dumps(part))

    def _store_submissions(self, connection: DuckDBPyConnection) -> None:
        if self._submissions:
            connection.execute(parsed(statement("add_submissions")), {"lines": self._submissions})
        if self._described:
            connection.execute(parsed(statement("add_described")), {"lines": self._described})
        for event in self._extensions:
            pointer = "/" + event.name.replace("~", "~0").replace("/", "~1")
            values = event.model_dump(include={"cluster", "first_proc", "name", "text"})
            connection.execute(parsed(statement("extend_attribute")), {"pointer": pointer, **values})
        if self._has(ev.JobsSubmitted):
            connection.execute(parsed(statement("add_submitted_steps")))

    def _refold(self, connection: DuckDBPyConnection) -> None:
        connection.execute(parsed(statement("touched_steps")))
        if self._has(ev.RunEvent):
            _replace_touched(connection, "live.runs", fold_runs())
        runs = "FROM live.runs SEMI JOIN steps USING (cluster, proc)"
        _replace_touched(connection, "live.jobs", f"WITH job_runs AS ({runs}) FROM ({fold_jobs()})")


def _replace_touched(connection: DuckDBPyConnection, table: str, fold: str) -> None:
    touched = "steps.type = 'jobs_submitted' AND old.cluster = steps.cluster AND old.proc = steps.proc"
    connection.execute(parsed(f"DELETE FROM {table} AS old USING steps WHERE {touched}"))
    connection.execute(parsed(f"INSERT INTO {table} {fold}"))


def _replace_counts(connection: DuckDBPyConnection) -> None:
    counted = "WITH counted AS (FROM arrived WHERE type = 'workflow_counted')"
    replaced = "type = 'workflow_counted' AND cluster IN (SELECT cluster FROM counted)"
    connection.execute(parsed(f"{counted} DELETE FROM live.steps WHERE {replaced}"))
    connection.execute(parsed(f"INSERT INTO live.steps BY NAME {counted} FROM ({statement('last_counts')})"))


def _rows(columns: Mapping[str, Iterable[Stored | None]]) -> list[dict[str, Stored]]:
    return [
        {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        for row in zip(*columns.values(), strict=True)
    ]


def _known(attributes: Mapping[str, Stored]) -> dict[str, Stored]:
    """An empty object stands for a value that is no number, and hides any earlier one."""
    known: dict[str, Stored] = {}
    for name, value in attributes.items():
        key = name.lower()
        if key in _KNOWN_TEXTS:
            known[key] = value["expr"] if isinstance(value, dict) else value
        elif key in _KNOWN_NUMBERS:
            known[key] = value if type(value) in (int, float) else {}
    return known


@lru_cache(maxsize=4096)
def _name(name: str | None) -> str:
    return _dumps(name)


# pydantic makes `isinstance` too slow to ask of every event.
@lru_cache
def _is_of_run(kind: type[ev.Event]) -> bool:
    return issubclass(kind, ev.RunEvent)


@lru_cache
def _is_final(kind: type[ev.Event]) -> bool:
    return issubclass(kind, ev.FinalReport)
