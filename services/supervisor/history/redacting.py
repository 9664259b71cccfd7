"""Taking the text of forgotten jobs out of events. Each event keeps its place, its times and its numbers."""

import dataclasses
from collections.abc import Iterable
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel

from roost.events import commits
from roost.events import models as ev
from roost.events.commits import REMAINS_WRITER, Cursor, Entry, Remains
from roost.formats.dag.model import Inline, Node
from roost.protocol.history import ERASED
from roost.protocol.selection import MAX_NUMBER, covers, merge_ranges

# All other text in a job's events is erased, so a field that is added is safe.
_KEPT_FIELDS = {
    *("by", "owner", "account", "machine", "submit_host", "host", "hosts", "gpus", "pool", "far_job"),
    *("app", "name", "outbox", "objects", "environment"),
}
_TEXTS = (str, str | None, list[str], list[str] | None)
# What the views count and group by.
_KEPT_ATTRIBUTES = {
    *("requestcpus", "requestmemory", "requestdisk", "requestgpus", "jobuniverse", "jobprio", "qdate"),
    *("jobsuccessexitcode", "minhosts", "maxhosts", "niceuser", "rerunof", "dagnodename", "dagmanjobid"),
    *("accountinggroup", "acctgroup", "acctgroupuser"),
}

E = TypeVar("E", bound=ev.Event)


def is_kept(attribute: str) -> bool:
    return attribute.lower() in _KEPT_ATTRIBUTES


class Redactor:
    """Call `survey` with the whole log before the rest, since a node is defined before it has jobs."""

    def __init__(self, jobs: dict[int, ev.ProcRanges]) -> None:
        self._jobs = {cluster: merge_ranges(procs) for cluster, procs in jobs.items()}
        self._nodes: set[tuple[int, int]] = set()
        self._instances: set[tuple[str, int]] = set()
        self._erased_parts: set[tuple[int, int]] = set()
        self.described: dict[int, list[range]] = {cluster: [] for cluster in jobs}
        """The procs of each part of these clusters."""
        self.served_clusters: set[int] = set()
        """Those whose description an app or an executor has too."""

    def survey(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if b'"jobs_described"' in entry.body or b'"cluster_reserved"' in entry.body:
                for event in commits.decode(entry, Cursor()).events:
                    self._note(event)

    def covers(self, cluster: int | None, first: int = 0, last: int = MAX_NUMBER) -> bool:
        return covers(self._jobs.get(cluster or 0, ()), first, last)

    def redact(self, entry: Entry) -> Entry:
        """The same entry if it has nothing to erase."""
        batch = commits.decode(entry, Cursor())
        events = [self._event(event) for event in batch.events]
        if events == batch.events:
            return entry
        if entry.writer == REMAINS_WRITER:
            body = Remains.of(entry).model_copy(update={"events": events}).encode()
        else:
            encoded = [commits.encode_event(event) for event in events]
            body = commits.encode_commit(entry.commit_id, entry.writer, batch.epoch, encoded)
        return Entry.of(entry.sequence, entry.stored_at, entry.writer, body, entry.commit_id)

    def _note(self, event: ev.Event) -> None:
        match event:
            case ev.ClusterReserved() if event.cluster in self._jobs:
                if event.for_node and self.covers(event.cluster):
                    self._nodes.add((event.for_node.workflow, event.for_node.node))
                if event.for_app:
                    self._instances.add((event.for_app.app, event.for_app.instance))
                    self.served_clusters.add(event.cluster)
            case ev.ExecutorWorkersAdded() if event.workers_cluster in self._jobs:
                self.served_clusters.add(event.workers_cluster)
            case ev.JobsDescribed() if event.cluster in self._jobs:
                first, last = event.first_proc, event.first_proc + event.count - 1
                if self.covers(event.cluster, first, last):
                    self._erased_parts.add((event.cluster, first))
                self.described[event.cluster].append(range(first, last + 1))

    def _event(self, event: ev.Event) -> ev.Event:
        match event:
            case ev.JobsDescribed() if event.cluster in self._jobs:
                return self._description(event)
            case ev.AttributeExtended():
                is_erased = (event.cluster, event.first_proc) in self._erased_parts
                return event.model_copy(update={"name": "Cmd", "text": ""}) if is_erased else event
            case ev.GraphExtended():
                nodes = [
                    _node(node)
                    if self.covers(event.cluster) or (event.cluster, number) in self._nodes
                    else node
                    for number, node in enumerate(event.nodes, event.first_node)
                ]
                return event.model_copy(update={"nodes": nodes})
        return _erased(event) if self._is_about_forgotten(event) else event

    def _is_about_forgotten(self, event: ev.Event) -> bool:
        match event:
            case ev.JobEvent() | ev.NotificationSent(proc=int()):
                return self.covers(event.cluster, event.proc or 0, event.proc or 0)
            case ev.JobsEvent():
                return all(self.covers(event.cluster, *procs) for procs in event.procs)
            case ev.NodeEvent() | ev.ScriptEnded() | ev.SubmissionFailed():
                return self.covers(event.cluster) or (event.cluster, event.node) in self._nodes
            case ev.ClusterEvent():
                # A reason that is about a whole cluster or workflow may quote any of its jobs.
                return event.cluster in self._jobs or any(each[0] == event.cluster for each in self._nodes)
            case ev.InstanceEvent():
                return (event.app, event.instance) in self._instances
            case ev.ExecutorWorkerEnded():
                return self.covers(event.worker[0], event.worker[1], event.worker[1])
            case ev.MachineQuarantined() | ev.QuarantineLifted():
                jobs = getattr(event, "jobs", None) or ()
                return event.scope.cluster in self._jobs or any(self.covers(c, p, p) for c, p in jobs)
            case ev.CommandAnswered():
                return any(event.outcome.get(key) in [*self._jobs] for key in ("cluster", "workflow"))
            case ev.Unreadable():
                return any(f'"cluster": {cluster},' in event.text for cluster in self._jobs)
        return False

    def _description(self, event: ev.JobsDescribed) -> ev.JobsDescribed:
        if (event.cluster, event.first_proc) in self._erased_parts:
            columns = {name: column for name, column in event.columns.items() if is_kept(name)}
            changes = {
                "shared": _attributes(event.shared) | {"Cmd": ERASED},
                "columns": columns,
                "params": None,
            }
            return event.model_copy(update=changes)

        def blanked(column: list[Any], blank: str | None = None) -> list[Any]:
            procs = enumerate(column, event.first_proc)
            return [blank if self.covers(event.cluster, proc, proc) else value for proc, value in procs]

        columns = {
            name: column if is_kept(name) else blanked(column, ERASED if name == "Cmd" else None)
            for name, column in event.columns.items()
        }
        if "Cmd" not in columns and columns != event.columns:
            # Or a rerun would start the shared program without its arguments.
            columns["Cmd"] = blanked([None] * event.count, ERASED)
        params = event.params and {name: blanked(column) for name, column in event.params.items()}
        return event.model_copy(update={"columns": columns, "params": params})


def _erased(event: E) -> E:
    changes: dict[str, Any] = {}
    for name in _text_fields(type(event)):
        if value := getattr(event, name):
            changes[name] = ERASED if isinstance(value, str) else [ERASED]
    match event:
        case ev.JobsEdited():
            changes["attributes"] = _attributes(event.attributes)
        case ev.InstanceAsked():
            changes["job"] = _attributes(event.job)
        case ev.MetricsReported():
            changes["metrics"] = {}
        case ev.FilesKept():
            changes["largest"] = []
        case ev.WorkflowLoaded():
            changes["digests"] = None
        case ev.CommandAnswered():
            changes = {"outcome": event.outcome | {"warnings": []}} if "warnings" in event.outcome else {}
    return event.model_copy(update=changes)


@cache
def _text_fields(kind: type[BaseModel]) -> list[str]:
    fields = kind.model_fields.items()
    return [name for name, field in fields if field.annotation in _TEXTS and name not in _KEPT_FIELDS]


def _attributes(attributes: dict[str, ev.Stored]) -> dict[str, ev.Stored]:
    return {name: value for name, value in attributes.items() if is_kept(name)}


def _node(node: Node) -> Node:
    scripts: dict[str, Any] = {
        name: dataclasses.replace(script, argv=[ERASED])
        for name in ("pre", "post", "hold")
        if (script := getattr(node, name))
    }
    inline = Inline(ERASED, node.inline.file, node.inline.line) if node.inline else None
    return dataclasses.replace(node, vars={}, append_vars={}, inline=inline, **scripts)
