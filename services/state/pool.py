"""`Pool.apply`: the one place where an event changes the live state.

A job is dropped as it leaves the queue, so the state costs what is live, not what is history.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from roost.events import models as ev
from roost.events.facts import JobFacts, JobStatus
from roost.events.selection import JobRange
from roost.services.state.cluster import Cluster, Manager, Part, Record
from roost.services.state.instances import Instances
from roost.services.state.run import Machine, Run

E = TypeVar("E", bound=ev.Event)

_APPLY: dict[type[ev.Event], Callable[["Pool", Any, float], None]] = {}


class Pool:
    def __init__(self) -> None:
        self.clusters: dict[int, Cluster] = {}
        self.machines: dict[str, Machine] = {}
        # A job has at most one live run.
        self.runs: dict[tuple[int, int], Run] = {}
        # Clusters that wait for other jobs.
        self.dependents: dict[int, Cluster] = {}
        self.instances = Instances(self.machines)
        self.next_cluster = 1
        # Those that are queued, withheld, or described in an open submission.
        self.jobs_by_owner: Counter[str] = Counter()

    def apply(self, event: ev.Event, at: float) -> None:
        if apply := _APPLY.get(type(event)):
            apply(self, event, at)
        elif isinstance(event, ev.RunEvent) and (run := self.live_run(event)):
            _note_report(run, event, at)

    def live_run(self, event: ev.RunEvent) -> Run | None:
        run = self.runs.get((event.cluster, event.proc))
        return run if run is not None and run.match.run == event.run else None

    def clusters_in(self, jobs: JobRange) -> Iterator[Cluster]:
        numbers = range(jobs.first_cluster, jobs.last_cluster + 1)
        if len(numbers) < len(self.clusters):
            return (self.clusters[number] for number in numbers if number in self.clusters)
        return (cluster for cluster in list(self.clusters.values()) if cluster.number in numbers)

    def facts_now(self, cluster: Cluster, proc: int) -> JobFacts:
        """A job's facts with what its live run has reported."""
        facts = cluster.facts(proc)
        run = self.runs.get((cluster.number, proc))
        return facts if run is None else with_run(facts, run.started_at, run.usage)

    def drop_if_over(self, cluster: Cluster) -> None:
        if cluster.over:
            del self.clusters[cluster.number]
            self.dependents.pop(cluster.number, None)

    def manager(self, workflow: int) -> Manager | None:
        return self.clusters[workflow].manager if workflow in self.clusters else None

    def waiting_for(self, number: int) -> Iterator[tuple[Cluster, JobRange]]:
        for dependent in self.dependents.values():
            yield from (
                (dependent, jobs)
                for jobs in dependent.after
                if jobs.first_cluster <= number <= jobs.last_cluster
            )


def with_status(facts: JobFacts, status: JobStatus, at: float, **changes: Any) -> JobFacts:
    if facts.status == "suspended":
        changes["suspended_s"] = facts.suspended_s + max(0.0, at - facts.status_since)
    return facts._replace(status=status, status_since=at, last_status=facts.status, **changes)


def with_run(facts: JobFacts, started_at: float | None, usage: ev.Usage, wall_s: float = 0.0) -> JobFacts:
    return facts._replace(
        starts=facts.starts + (started_at is not None),
        started_at=started_at,
        run_time_s=facts.run_time_s + max(0.0, wall_s),
        user_cpu_s=facts.user_cpu_s + usage.user_cpu_s,
        system_cpu_s=facts.system_cpu_s + usage.system_cpu_s,
        peak_memory_kb=max(facts.peak_memory_kb, usage.peak_memory_kb),
        peak_disk_kb=max(facts.peak_disk_kb, usage.disk_kb),
    )


def _note_report(run: Run, report: ev.RunEvent, at: float) -> None:
    match report:
        case ev.OutputsLanded() | ev.OutputsFailed():
            run.landing = run.landing or report
        case ev.TransferDelayed():
            run.delay = report.reason
        case _ if run.final_report is not None:
            pass
        case ev.RunAccepted():
            run.accepted = True
        case ev.InputsStored():
            run.inputs, run.delay = report.objects, None
        case ev.RunStaged():
            run.staged, run.input_bytes, run.inputs = True, report.input_bytes, ()
        case ev.RunStarted():
            run.started_at = run.executing_since = at
            run.started_elapsed_s = report.elapsed_s
        case ev.FinalReport():
            run.final_report, run.usage, run.delay = report, report.usage, None
        case ev.RunRestarted():
            run.executing_since = at
        case ev.CheckpointSaved():
            run.checkpoint_to_accept = report
        case ev.RunMeasured():
            run.usage = report.usage


def _applies(kind: type[E]) -> Callable[[Callable[[Pool, E, float], None]], None]:
    return lambda apply: _APPLY.__setitem__(kind, apply)


def _change(pool: Pool, event: ev.JobEvent, changed: Callable[[JobFacts], JobFacts]) -> None:
    cluster, proc = pool.clusters[event.cluster], event.proc
    facts, edits, checkpoint = cluster.queued_record(proc)
    cluster.put(proc, Record(changed(facts), edits, checkpoint))


def _set_checkpoint(pool: Pool, event: ev.JobEvent, checkpoint: ev.Checkpoint | None) -> None:
    cluster = pool.clusters[event.cluster]
    cluster.put(event.proc, cluster.queued_record(event.proc)._replace(checkpoint=checkpoint))


def _change_all(pool: Pool, event: ev.JobsEvent, changed: Callable[[JobFacts], JobFacts]) -> None:
    pool.clusters[event.cluster].change(
        event.procs, lambda record: record._replace(facts=changed(record.facts))
    )


def _leave(pool: Pool, number: int, procs: ev.ProcRanges) -> None:
    cluster = pool.clusters[number]
    cluster.change(procs, lambda _: None)
    pool.jobs_by_owner[cluster.owner] -= sum(last - first + 1 for first, last in procs)
    pool.drop_if_over(cluster)


def _note_failure(pool: Pool, number: int, procs: ev.ProcRanges, what: str) -> None:
    for dependent, jobs in pool.waiting_for(number):
        for first, last in procs:
            if first <= jobs.last_proc and jobs.first_proc <= last and dependent.after_failure is None:
                dependent.after_failure = f"job {number}.{max(first, jobs.first_proc)}, which {what}"


@_applies(ev.MachineJoined)
def _joined(pool: Pool, event: ev.MachineJoined, at: float) -> None:
    known = pool.machines.get(event.machine) or Machine(event.machine, event.offer)
    pool.machines[event.machine] = replace(known, offer=event.offer, absent_reason=None, is_silent=False)
    pool.instances.regroup()


@_applies(ev.MachineAbsent)
def _absent(pool: Pool, event: ev.MachineAbsent, at: float) -> None:
    pool.machines[event.machine].absent_reason = event.reason
    pool.machines[event.machine].is_silent = bool(event.silent)
    pool.instances.regroup()


@_applies(ev.MachineLeft)
def _machine_left(pool: Pool, event: ev.MachineLeft, at: float) -> None:
    del pool.machines[event.machine]


@_applies(ev.ClusterReserved)
def _reserved(pool: Pool, event: ev.ClusterReserved, at: float) -> None:
    cluster = pool.clusters[event.cluster] = Cluster(event.cluster, event.owner, event.submit_host, at)
    if event.after:
        cluster.after = [JobRange(*jobs) for jobs in event.after]
        pool.dependents[event.cluster] = cluster
    if (step := event.for_node) and (manager := pool.manager(step.workflow)):
        cluster.for_node, manager.reservations[step.node] = step, (step.step, event.cluster)
    if event.for_app:
        cluster.instance = pool.instances.asked.pop((event.for_app.app, event.for_app.instance))
    pool.next_cluster = event.cluster + 1


@_applies(ev.JobsDescribed)
def _described(pool: Pool, event: ev.JobsDescribed, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    cluster.parts.append(Part(event))
    pool.jobs_by_owner[cluster.owner] += event.count
    cluster.parts_received += 1


@_applies(ev.AttributeExtended)
def _extended(pool: Pool, event: ev.AttributeExtended, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    shared = cluster.part(event.first_proc).shared
    shared[event.name] = f"{shared[event.name]}{event.text}"
    cluster.parts_received += 1


@_applies(ev.JobsSubmitted)
def _submitted(pool: Pool, event: ev.JobsSubmitted, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    cluster.manager = Manager() if cluster.describes_a_workflow else None
    cluster.max_materialize, cluster.max_idle = event.max_materialize, event.max_idle
    cluster.admit(sum(last - first + 1 for first, last in event.procs), Record(JobFacts("idle", at, at)))


@_applies(ev.SubmissionAbandoned)
def _abandoned(pool: Pool, event: ev.SubmissionAbandoned, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    if cluster.withheld:
        _note_failure(
            pool, cluster.number, [(len(cluster.records), cluster.described - 1)], "was never queued"
        )
    elif not cluster.records and (step := cluster.for_node) and (manager := pool.manager(step.workflow)):
        manager.reservations.pop(step.node, None)
    cluster.abandoned = True
    pool.jobs_by_owner[cluster.owner] -= cluster.described - len(cluster.records)
    pool.drop_if_over(cluster)


@_applies(ev.JobsHeld)
def _held(pool: Pool, event: ev.JobsHeld, at: float) -> None:
    hold = {"hold_code": event.code, "hold_subcode": event.subcode, "hold_reason": event.reason}
    _change_all(pool, event, lambda facts: with_status(facts, "held", at, holds=facts.holds + 1, **hold))


@_applies(ev.JobsReleased)
def _released(pool: Pool, event: ev.JobsReleased, at: float) -> None:
    _change_all(pool, event, lambda facts: with_status(facts, "idle", at, release_reason=event.reason))


@_applies(ev.JobsEdited)
def _edited(pool: Pool, event: ev.JobsEdited, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    if (step := cluster.for_node) and (manager := pool.manager(step.workflow)) and event.by == "policy":
        memory_mb = event.attributes.get("RequestMemory")
        manager.learned_memory_mb |= {step.node: memory_mb} if isinstance(memory_mb, int) else {}
    cluster.edited_names.update(event.attributes)
    if event.whole_cluster:
        cluster.edits |= event.attributes
    cluster.change(event.procs, lambda record: record._replace(edits={**record.edits, **event.attributes}))


@_applies(ev.JobsRemoved)
def _removed(pool: Pool, event: ev.JobsRemoved, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    unended = [procs for procs in event.procs if pool.dependents and cluster.has_unended(*procs)]
    _note_failure(pool, event.cluster, unended, "was removed")
    if event.stays:
        _change_all(pool, event, lambda facts: with_status(facts, "removed", at, remove_reason=event.reason))
    else:
        _leave(pool, event.cluster, event.procs)


@_applies(ev.JobCompleted)
def _completed(pool: Pool, event: ev.JobCompleted, at: float) -> None:
    if pool.dependents and not pool.clusters[event.cluster].is_success(event.proc, event.exit_code):
        _note_failure(pool, event.cluster, [(event.proc, event.proc)], "failed")
    if event.stays:
        _change(pool, event, lambda facts: with_status(facts, "completed", at, completed_at=at))
    else:
        _leave(pool, event.cluster, [(event.proc, event.proc)])


@_applies(ev.JobsLeftQueue)
def _left(pool: Pool, event: ev.JobsLeftQueue, at: float) -> None:
    _leave(pool, event.cluster, event.procs)


@_applies(ev.JobRequeued)
def _requeued(pool: Pool, event: ev.JobRequeued, at: float) -> None:
    _change(pool, event, lambda facts: with_status(facts, "idle", at))


@_applies(ev.JobMatched)
def _matched(pool: Pool, event: ev.JobMatched, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    run = pool.runs[event.cluster, event.proc] = Run(event, at, cluster.owner, is_early=bool(event.early))
    pool.machines[event.machine].add(run)
    cluster.ranks_ended = None
    if cluster.instance:
        pool.instances.add(run, cluster.instance)

    def placed(facts: JobFacts) -> JobFacts:
        place: dict[str, Any] = {"runs": event.run, "machine": event.machine, "slot": event.slot}
        place |= {"matched_at": at, "first_matched_at": facts.first_matched_at or at}
        return facts._replace(**place) if event.early else with_status(facts, "running", at, **place)

    _change(pool, event, placed)


@_applies(ev.SlotTaken)
def _slot_taken(pool: Pool, event: ev.SlotTaken, at: float) -> None:
    run = pool.runs[event.cluster, event.proc]
    machine = pool.machines[run.match.machine]
    machine.discard(run)
    run.is_early = False
    machine.add(run)
    if not event.stopping:
        _change(pool, event, lambda facts: with_status(facts, "running", at))


@_applies(ev.EvictionAsked)
def _eviction_asked(pool: Pool, event: ev.EvictionAsked, at: float) -> None:
    pool.runs[event.cluster, event.proc].eviction = event


@_applies(ev.JobSuspended)
def _suspended(pool: Pool, event: ev.JobSuspended, at: float) -> None:
    _change(pool, event, lambda facts: with_status(facts, "suspended", at))


@_applies(ev.JobContinued)
def _continued(pool: Pool, event: ev.JobContinued, at: float) -> None:
    _change(pool, event, lambda facts: with_status(facts, "running", at))


@_applies(ev.CheckpointAccepted)
def _checkpoint_accepted(pool: Pool, event: ev.CheckpointAccepted, at: float) -> None:
    run = pool.runs[event.cluster, event.proc]
    run.checkpointed_at = at
    # In a replay, a newer report may come before the acceptance of an older one.
    if run.checkpoint_to_accept and run.checkpoint_to_accept.elapsed_s <= event.elapsed_s:
        run.checkpoint_to_accept = None
    _change(pool, event, lambda facts: facts._replace(checkpoints=facts.checkpoints + 1))
    _set_checkpoint(pool, event, event.checkpoint)


@_applies(ev.CheckpointDiscarded)
def _checkpoint_discarded(pool: Pool, event: ev.CheckpointDiscarded, at: float) -> None:
    _set_checkpoint(pool, event, None)


@_applies(ev.ExitAccepted)
def _exit_accepted(pool: Pool, event: ev.ExitAccepted, at: float) -> None:
    pool.runs[event.cluster, event.proc].exit = event
    _change(
        pool,
        event,
        lambda facts: facts._replace(
            exits=facts.exits + 1, exit_code=event.exit_code, exit_signal=event.exit_signal
        ),
    )


@_applies(ev.RunClosed)
def _closed(pool: Pool, event: ev.RunClosed, at: float) -> None:
    run = pool.runs.pop((event.cluster, event.proc))
    pool.machines[run.match.machine].discard(run)
    if instance := pool.clusters[event.cluster].instance:
        pool.instances.discard(run, instance)
    started_at = (run.started_at or at) if event.started else None
    _change(pool, event, lambda facts: with_run(facts, started_at, event.usage, at - run.matched_at))


@_applies(ev.DependenciesEnded)
def _dependencies_ended(pool: Pool, event: ev.DependenciesEnded, at: float) -> None:
    pool.dependents.pop(event.cluster).after = []


@_applies(ev.ManagerStarted)
def _manager_started(pool: Pool, event: ev.ManagerStarted, at: float) -> None:
    if manager := pool.manager(event.cluster):
        manager.started = True
    _change(pool, event, lambda facts: with_status(facts, "running", at))


@_applies(ev.WorkflowCounted)
def _workflow_counted(pool: Pool, event: ev.WorkflowCounted, at: float) -> None:
    if pool.manager(event.cluster):
        pool.clusters[event.cluster].change(
            [(0, 0)], lambda record: record._replace(edits={**record.edits, **event.attributes})
        )


@_applies(ev.WorkflowEnded)
def _workflow_ended(pool: Pool, event: ev.WorkflowEnded, at: float) -> None:
    if manager := pool.manager(event.cluster):
        manager.exit_code = event.exit_code


@_applies(ev.WorkflowFilesWritten)
def _workflow_files_written(pool: Pool, event: ev.WorkflowFilesWritten, at: float) -> None:
    if manager := pool.manager(event.cluster):
        manager.files_written = True


@_applies(ev.RemovalAsked)
def _removal_asked(pool: Pool, event: ev.RemovalAsked, at: float) -> None:
    if cluster := pool.clusters.get(event.job_cluster):
        cluster.removal = event.reason


@_applies(ev.InstanceAsked)
def _instance_asked(pool: Pool, event: ev.InstanceAsked, at: float) -> None:
    pool.instances.asked[event.app, event.instance] = event


@_applies(ev.InstanceStopAsked)
def _instance_stop_asked(pool: Pool, event: ev.InstanceStopAsked, at: float) -> None:
    if cluster := pool.clusters.get(event.cluster):
        cluster.removal = event.reason


@_applies(ev.MachineDrained)
def _drained(pool: Pool, event: ev.MachineDrained, at: float) -> None:
    pool.machines[event.machine].drain_reason = event.reason
    pool.machines[event.machine].is_to_stop = event.then_stop


@_applies(ev.MachineUndrained)
def _undrained(pool: Pool, event: ev.MachineUndrained, at: float) -> None:
    pool.machines[event.machine].drain_reason = None
    pool.machines[event.machine].is_to_stop = False


@_applies(ev.RunCleared)
def _cleared(pool: Pool, event: ev.RunCleared, at: float) -> None:
    pool.runs[event.cluster, event.proc].cleared = True


@_applies(ev.RanksEnded)
def _ranks_ended(pool: Pool, event: ev.RanksEnded, at: float) -> None:
    pool.clusters[event.cluster].ranks_ended = event
