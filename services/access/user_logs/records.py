"""Turning events into user log records. The same log always gives the same records."""

import itertools
import posixpath
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from roost.events import models as ev
from roost.events.actors import BY_POLICY
from roost.events.lifecycle import UNFINISHED
from roost.formats import holds
from roost.formats.userlog import writing
from roost.formats.userlog.writing import Body, Resources, Used
from roost.protocol.selection import from_ranges
from roost.services.access.user_logs import ad_information
from roost.services.model.cluster import Cluster
from roost.services.model.pool import Pool
from roost.services.model.run import Run
from roost.services.model.workflows import Workflows

LOG_ATTRIBUTES = ("UserLog", "DAGManNodesLog")
NOT_IN_NODES_LOG = (6, 8, 21, 28, 40)
DATAFLOW_SKIPPED = 46
MAX_CLUSTERS_KNOWN = 2000
_EXITS = (ev.ExitAccepted, ev.RunExited)
_NOTES = ("SubmitEventNotes", "SubmitEventUserNotes")
_WHERE = (*LOG_ATTRIBUTES, "Iwd", "JobUmask")


class Record(NamedTuple):
    position: int
    second: int
    path: str
    mode: int
    text: str
    owner: str = ""
    workflow: int = 0
    """Set on a line of a job state log."""

    def is_of(self, cluster: int, proc: int) -> bool:
        return self.text.startswith(f"({cluster:03}.{proc:03}.", len("000 "))


class _Log(NamedTuple):
    path: str
    mode: int
    is_nodes_log: bool


class Recorder:
    """Call `before` each event is applied. Keeps the records that the log does not yet call written."""

    wants = ev.kinds(
        *(ev.JobsSubmitted, ev.JobsHeld, ev.JobsReleased, ev.JobsRemoved, ev.JobCompleted, ev.JobsLeftQueue),
        *(ev.RunStaged, ev.RunStarted, ev.RunMeasured, ev.RunSuspended, ev.RunContinued, ev.NoteAdded),
        *(ev.ExitAccepted, ev.OutputsLanded, ev.RunClosed, ev.JobsEdited, ev.UserLogsWritten),
        *(ev.ManagerStarted, ev.ScriptEnded, ev.WorkflowFilesWritten),
    )

    def __init__(self, pool: Pool, workflows: Workflows) -> None:
        self.pool = pool
        self._workflows = workflows
        self.written_through = 0
        # It also keeps written records of the last second, which later ones could equal to the letter.
        self.backlog: deque[Record] = deque()
        # HTCondor logs a hold or a removal after the eviction that it causes.
        self._after_run: dict[tuple[int, int], list[Body]] = {}
        self._last_closed: tuple[Run, float] | None = None
        self._known_logs: dict[int, tuple[range, list[_Log]]] = {}
        # Of the event that is being recorded.
        self._position, self._at = 0, 0.0
        self._event: ev.Event | None = None

    def before(self, event: ev.Event, position: int, at: float) -> None:
        if type(event) not in self.wants:
            return
        self._position, self._at, self._event = position, at, event
        if isinstance(event, ev.UserLogsWritten):
            self._forget_through(event.through)
        elif isinstance(event, ev.ScriptEnded):
            self._record_post_script(event)
        elif isinstance(event, ev.ClusterEvent) and (cluster := self.pool.clusters.get(event.cluster)):
            self._record(cluster, event)
        self._event = None

    def forget(self, cluster: int, proc: int) -> None:
        """Drop the text that it has of a job. The job's user log gets no record that it is still owed."""
        self.backlog = deque(each for each in self.backlog if not each.is_of(cluster, proc))
        self._after_run.pop((cluster, proc), None)
        self._known_logs.pop(cluster, None)
        if self._last_closed and self._last_closed[0].job == (cluster, proc):
            self._last_closed = None

    def records_after(self, position: int) -> list[Record]:
        return list(itertools.takewhile(lambda record: record.position > position, reversed(self.backlog)))[
            ::-1
        ]

    def _record(self, cluster: Cluster, event: ev.ClusterEvent) -> None:
        match event:
            case ev.JobsSubmitted():
                self._record_submitted(cluster, event)
            case ev.JobsHeld() if event.code != holds.SUBMITTED_ON_HOLD:
                self._add_to_all(cluster, event, writing.held(event.reason, event.code, event.subcode))
            case ev.JobsEdited():
                self._known_logs.pop(cluster.number, None)
            case ev.JobsReleased():
                self._add_to_all(cluster, event, writing.released(event.reason))
            case ev.JobsRemoved():
                self._add_to_all(cluster, event, writing.aborted(event.reason))
            case ev.ManagerStarted():
                self._add(cluster, 0, [writing.executing(cluster.submit_host, None, 0, 0, 0)])
            case ev.JobsLeftQueue() | ev.WorkflowFilesWritten() if cluster.manager:
                self._add(cluster, 0, self._after_run.pop((cluster.number, 0), []))
            case ev.JobCompleted() if cluster.manager or event.noop:
                nothing = Used(0, 0, 0, 0)
                ending = writing.terminated(
                    event.exit_code,
                    event.exit_signal,
                    nothing,
                    nothing,
                    Resources(0, 0, 0, 0, 0, 0),
                    self._at,
                )
                self._add(cluster, event.proc, [ending])
            case ev.JobCompleted() if run := self.pool.undelivered.get((event.cluster, event.proc)):
                self._add(cluster, event.proc, [self._terminated(cluster, event, run, run.exit_accepted_at)])
            case ev.JobCompleted() if self._last_closed and self._logs(cluster, event.proc):
                self._add(cluster, event.proc, [self._terminated(cluster, event, *self._last_closed)])
            case ev.RunEvent() if (run := self.pool.live_run(event)) and self._logs(cluster, event.proc):
                self._add(cluster, event.proc, self._about_run(run, event))
                if isinstance(event, ev.RunClosed):
                    self._add(cluster, event.proc, self._after_run.pop(run.job, []))
                    self._last_closed = run, self._at

    def _record_submitted(self, cluster: Cluster, event: ev.JobsSubmitted) -> None:
        has_notes, body = cluster.may_have(*_NOTES), writing.submitted(cluster.submit_host)
        for proc in self._logged(cluster, event.procs):
            if has_notes:
                notes = (str(cluster.value(proc, name) or "") for name in _NOTES)
                body = writing.submitted(cluster.submit_host, *notes)
            self._add(cluster, proc, [body])

    def _record_post_script(self, ended: ev.ScriptEnded) -> None:
        workflow = self._workflows.live.get(ended.cluster)
        asked = workflow and workflow.scripts.get(ended.step)
        if workflow and workflow.loaded and asked and asked.script == "post":
            facts = workflow.facts(workflow.nodes[ended.node])
            if facts.cluster > 0 and (path := workflow.loaded.settings.nodes_log):
                text = writing.record(
                    writing.post_script_ended(ended.returned, asked.name), facts.cluster, 0, self._at
                )
                self.backlog.append(Record(self._position, int(self._at), path, 0o644, text, workflow.owner))

    def _about_run(self, run: Run, event: ev.RunEvent) -> list[Body]:
        match event:
            case ev.RunStaged() if event.input_bytes:
                return [writing.transferring("input", False), writing.transferring("input", True)]
            case ev.RunStarted():
                return [_executing(run)]
            case ev.RunMeasured():
                return [writing.image_size(event.usage.peak_memory_kb)]
            case ev.NoteAdded():
                return [writing.generic(event.text)]
            case ev.RunSuspended():
                return [writing.suspended()]
            case ev.RunContinued():
                return [writing.unsuspended()]
            case ev.ExitAccepted() if isinstance(run.final_report, ev.RunExited) and run.final_report.skipped:
                return [Body(DATAFLOW_SKIPPED, "Dataflow job was skipped.\n")]
            case ev.ExitAccepted() if event.outbox:
                return [writing.transferring("output", False)]
            case ev.OutputsLanded():
                return [writing.transferring("output", True)]
            # A doubted run's exit is reported, but never accepted.
            case ev.RunClosed(outcome="retried") if isinstance(end := run.exit or run.final_report, _EXITS):
                return [writing.requeued(_used(run), end.exit_code, end.exit_signal, event.reason or "")]
            case ev.RunClosed() if not event.started and isinstance(run.final_report, ev.RunFailed):
                return self._failed_to_start(run, run.final_report)
            case ev.RunClosed() if ends_with_no_eviction(run):
                return []
            # An exit whose outputs are lost leads to no termination or hold that would end the run.
            case ev.RunClosed() if event.started and (not run.exit or event.outcome == "lost"):
                return [writing.evicted(_used(run), _resources(run, self._at))]
        return []

    def _failed_to_start(self, run: Run, failure: ev.RunFailed) -> list[Body]:
        """HTCondor says that a job is executing before it tries the program."""
        was_tried = failure.code == holds.FAILED_TO_CREATE_PROCESS
        return [
            *([_executing(run)] if was_tried else []),
            writing.remote_error(run.slot_name, failure.reason, failure.code, failure.subcode),
            writing.evicted(_used(run), _resources(run, self._at)),
        ]

    def _terminated(self, cluster: Cluster, event: ev.JobCompleted, run: Run, closed_at: float) -> Body:
        facts, used = cluster.facts(event.proc), _used(run)
        total = used._replace(user_cpu_s=facts.user_cpu_s, system_cpu_s=facts.system_cpu_s)
        return writing.terminated(
            event.exit_code, event.exit_signal, used, total, _resources(run, closed_at), self._at
        )

    def _add_to_all(self, cluster: Cluster, event: ev.JobsEvent, body: Body) -> None:
        manager = cluster.manager
        winds_up = isinstance(event, ev.JobsRemoved) and event.stays and manager and manager.is_at_work
        for proc in self._logged(cluster, event.procs):
            if winds_up or (cluster.number, proc) in self.pool.runs:
                self._after_run.setdefault((cluster.number, proc), []).append(body)
            elif cluster.facts(proc).status in UNFINISHED:
                self._add(cluster, proc, [body])

    def _add(self, cluster: Cluster, proc: int, bodies: list[Body]) -> None:
        if bodies and cluster.value(proc, ad_information.ATTRIBUTE):
            bodies = [each for body in bodies for each in (body, self._information(cluster, proc, body))]
        if not bodies:
            return
        for path, mode, is_nodes_log in self._logs(cluster, proc):
            for body in bodies:
                if not is_nodes_log or body.code not in NOT_IN_NODES_LOG:
                    text = writing.record(body, cluster.number, proc, self._at)
                    self.backlog.append(
                        Record(self._position, int(self._at), path, mode, text, cluster.owner)
                    )

    def _information(self, cluster: Cluster, proc: int, trigger: Body) -> Body:
        assert self._event
        return ad_information.record(self.pool, cluster, proc, trigger, self._event, self._at)

    def _logged(self, cluster: Cluster, procs: ev.ProcRanges) -> Iterable[int]:
        return from_ranges(procs) if cluster.may_have(*LOG_ATTRIBUTES) else ()

    def _logs(self, cluster: Cluster, proc: int) -> list[_Log]:
        """Mostly the same for a whole part, so those of each busy cluster's last part are kept."""
        if (known := self._known_logs.get(cluster.number)) and proc in known[0]:
            return known[1]
        logs, part = _logs_of(cluster, proc), cluster.part(proc)
        if part.columns.keys().isdisjoint(_WHERE) and cluster.edited_names.isdisjoint(_WHERE):
            if len(self._known_logs) >= MAX_CLUSTERS_KNOWN:
                self._known_logs.clear()
            self._known_logs[cluster.number] = range(part.first_proc, part.last_proc + 1), logs
        return logs

    def _forget_through(self, position: int) -> None:
        self.written_through = max(self.written_through, position)
        last_second = next(
            (record.second for record in reversed(self.backlog) if record.position <= position), 0
        )
        while self.backlog and self.backlog[0].second < last_second:
            self.backlog.popleft()
        # A job is submitted once, so no later record can equal that one. There may be a million of them.
        written = []
        while self.backlog and self.backlog[0].position <= position:
            written.append(self.backlog.popleft())
        self.backlog.extendleft(each for each in reversed(written) if not each.text.startswith("000 "))


def ends_with_no_eviction(run: Run) -> bool:
    """HTCondor logs only the hold or removal if the job's own policy made it, unless the job took no slot."""
    asked = run.eviction
    return bool(asked and asked.by == BY_POLICY and asked.cause in ("held", "removed") and run.match.slot)


def _logs_of(cluster: Cluster, proc: int) -> list[_Log]:
    own, of_nodes, folder, umask = (cluster.value(proc, name) for name in _WHERE)
    mode = 0o666 & ~(umask if isinstance(umask, int) else 0o022)
    named = [(own, False)] if own == of_nodes else [(own, False), (of_nodes, True)]
    return [
        _Log(posixpath.join(str(folder), path), mode, is_nodes_log)
        for path, is_nodes_log in named
        if path and isinstance(path, str)
    ]


def _executing(run: Run) -> Body:
    match = run.match
    slot = run.slot_name if match.slot else None
    return writing.executing(match.machine, slot, match.cpus, match.memory_mb, match.disk_kb)


def _used(run: Run) -> Used:
    sent_bytes = run.landing.output_bytes if isinstance(run.landing, ev.OutputsLanded) else 0
    return Used(run.usage.user_cpu_s, run.usage.system_cpu_s, sent_bytes, run.input_bytes)


def _resources(run: Run, closed_at: float) -> Resources:
    match, usage = run.match, run.usage
    used_cpus = (usage.user_cpu_s + usage.system_cpu_s) / max(1.0, closed_at - (run.started_at or closed_at))
    used_memory_mb = (usage.peak_memory_kb + 1023) // 1024
    return Resources(match.cpus, match.memory_mb, match.disk_kb, used_cpus, used_memory_mb, usage.disk_kb)
