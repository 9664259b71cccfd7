"""The scheduler without its I/O. Its effects are orders, each with the machine that it is for."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from roost.events import models as ev
from roost.events.commits import Batch
from roost.protocol import commands, links
from roost.protocol.calls import Caller, Request
from roost.protocol.orders import Forwarded, Heartbeat
from roost.protocol.selection import MAX_NUMBER
from roost.services.model.cluster import Cluster
from roost.services.model.matching.matcher import Matcher
from roost.services.model.run import Run
from roost.services.model.settings.scheduler import SchedulerSettings
from roost.services.model.world import State, World
from roost.services.runtime import core
from roost.services.runtime.core import Decision, answered
from roost.services.scheduler.commands import (
    additions,
    administration,
    bulk_submit,
    dispatch,
    revocation,
    submissions,
)
from roost.services.scheduler.executors import dispatcher, nesting
from roost.services.scheduler.jobs import dependents, instances, machine_history
from roost.services.scheduler.jobs.agenda import Agenda
from roost.services.scheduler.jobs.noops import Noops
from roost.services.scheduler.machines import clouds, contact
from roost.services.scheduler.queries import explaining
from roost.services.scheduler.runs import black_holes, early_matching, outcomes, parallel, preemption

# The more is remembered of jobs that have run, the more seldom it is swept of those that have left.
SWEPT_PER_TICK = 100

_ENDINGS = (ev.JobCompleted, ev.JobsRemoved, ev.SubmissionAbandoned)
# These give a job a new record. Others do so only for one that has a run or a workflow at work.
_CHANGES_TO_ONE = (
    ev.JobMatched,
    ev.RunClosed,
    ev.JobRequeued,
    ev.JobCompleted,
    ev.CheckpointDiscarded,
    ev.ManagerStarted,
)
_DEFAULTS = SchedulerSettings()


class TakeOver(NamedTuple):
    host: str


class CarryOn:
    """The clock is set, and the roster is heeded."""


class Tick(NamedTuple):
    silence_s: Callable[[str], float]


class ClockStep(NamedTuple):
    step_s: float


class Roster(NamedTuple):
    standing: revocation.Standing


class Core(core.Core[State]):
    def __init__(self, state: State, lease_s: float, settings: SchedulerSettings = _DEFAULTS) -> None:
        super().__init__(state)
        self.pool = state.pool
        self.world = World.of(state, settings)
        self.matcher = Matcher(self.world)
        self._early = early_matching.EarlyMatcher(self.world, self.matcher)
        self.dispatcher = dispatcher.Dispatcher(self.world, state.executors)
        self.victim_cost: preemption.Cost = Run.at_risk_s
        self._lease_s, self._heartbeat_s = lease_s, contact.pace_s(self.pool)
        self._agenda, self._noops = Agenda(self.pool), Noops(self.pool)
        # Submissions that may go stale, and clusters that an event may have given something to do.
        self._open = {number for number, cluster in self.pool.clusters.items() if not cluster.records}
        self._due = set(self.pool.clusters)
        self._closed_borrowers: list[Run] = []
        self._ticks_until_sweep = 0
        # Jobs whose kept outputs there is news of.
        self._delivered = set(self.pool.undelivered)

    @property
    def is_cut_short(self) -> bool:
        """If so, it is to handle `Due` once others have had their turn."""
        return self.matcher.is_cut_short or self._agenda.is_behind or self._noops.awaits_a_look

    def handle(self, given: object, now: float) -> Decision:
        match given:
            case Heartbeat():
                return self.heartbeat(given, now)
            case Tick(silence_s):
                return self.tick(silence_s, now)
            case TakeOver(host):
                return self.take_over(host, now)
            case CarryOn():
                return self.carry_on(now)
            case ClockStep(step_s):
                return self._decide(now, [ev.ClockChecked(occurred_at=now, step_s=step_s)])
            case Roster(standing):
                return self._decide(now, revocation.follow(self.pool, standing, now))
        return super().handle(given, now)

    def take_over(self, host: str, now: float) -> Decision:
        """Begin an epoch."""
        half_life_s = float(self.world.settings.half_life)
        return self._decided([ev.SchedulerTookOver(occurred_at=now, host=host, half_life_s=half_life_s)])

    def carry_on(self, now: float) -> Decision:
        """Deal with the reports that the last scheduler left unanswered."""
        lines = [(machine, slot) for machine in self.pool.machines.values() for slot in machine.lines]
        passed_on = filter(None, (early_matching.pass_slot_on(machine, slot, now) for machine, slot in lines))
        return self._decide(
            now,
            passed_on,
            *(outcomes.advance(self.world, run, now) for run in self.pool.runs.values()),
            # Before any machine is heard, so that no job starts whose time ran out meanwhile.
            self._apply_policies(now),
        )

    @property
    def needs_slurm(self) -> bool:
        """Whether there is work for the link to Slurm, which runs only while there is."""
        machine = self.pool.machines.get(links.SLURM_MACHINE)
        return bool(self.matcher.backlog.for_slurm or (machine and machine.runs))

    def observe(self, batches: Iterable[Batch], now: float) -> Decision:
        """Take in what workers, access and workflows have written."""
        reported, of_vms = {}, []
        for batch in batches:
            # As in a replay. The log's time is ahead only while it stands still, after a step back.
            at = min(batch.end.at, now)
            for event in batch.events:
                if isinstance(event, ev.RunEvent) and (run := self.pool.live_run(event)):
                    self.state.apply(event, at)
                    reported[run.job] = run
                    if run.match.hosts:
                        self._due.add(event.cluster)
                elif isinstance(event, ev.RunEvent) and (run := self.pool.run_with_outputs(*event.run_id)):
                    self.state.apply(event, at)
                    self._delivered.add(run.job)
                elif isinstance(event, ev.WorkflowEvent | ev.WorkflowFilesWritten):
                    self.state.apply(event, at)
                    self._due.add(event.job_cluster if isinstance(event, ev.RemovalAsked) else event.cluster)
                elif batch.writer == "apps":
                    self.state.apply(event, at)
                    if isinstance(event, ev.InstanceStopAsked):
                        self._due.add(event.cluster)
                elif isinstance(event, ev.CloudEvent):
                    self.state.apply(event, at)
                    of_vms = [clouds.follow(self.world, now)]
        advanced = (outcomes.advance(self.world, run, now) for run in reported.values())
        return self._decide(now, *advanced, *of_vms)

    def _carry_out(self, request: Request, caller: Caller, now: float) -> Decision:
        if isinstance(request, dispatcher.COMMANDS):
            return self._decide(now, self.dispatcher.carry_out(request, caller, now))
        if isinstance(request, commands.BulkSubmit):
            return self._decide(now, self._bulk_submit(request, caller, now))
        if isinstance(request, commands.AddJobs):
            return self._decide(now, self._add_jobs(request, caller, now))
        events, outcome = dispatch.carry_out(self.world, request, caller, now)
        if outcome is None:
            return self._decide(now, events)
        if isinstance(request, commands.Submit) and not caller.is_service:
            decision = self._decide(now, events, self._preempt(now))
            outcome["warnings"] = self._warnings(request.cluster, now)
        else:
            decision = self._decide(now, events)
        name = getattr(request, "action", type(request).__name__.lower())
        return self._decided([answered(caller, name, outcome, now)], decision=decision)

    def _bulk_submit(self, request: commands.BulkSubmit, caller: Caller, now: float) -> Iterator[ev.Event]:
        """The answer comes before the matches, so that it shares a commit with the submission."""
        clusters = yield from bulk_submit.submit(self.world, request, caller, now)
        of_user = () if caller.is_service else filter(None, clusters)
        warnings = [warning for number in of_user for warning in self._warnings(number, now)]
        yield answered(caller, "submit", {"clusters": clusters, "warnings": warnings}, now)
        if not caller.is_service:
            yield from self._preempt(now)

    def _warnings(self, number: int, now: float, first_proc: int = 0) -> list[str]:
        cluster = self.pool.clusters.get(number)
        return (
            explaining.hopeless(self.world, cluster, self.matcher.roots, now, first_proc) if cluster else []
        )

    def _add_jobs(self, request: commands.AddJobs, caller: Caller, now: float) -> Iterator[ev.Event]:
        yield from additions.add(self.world, request, caller.user, now)
        warnings = self._warnings(request.cluster, now, request.first_proc)
        yield answered(caller, "submit", {"warnings": warnings}, now)
        yield from self._preempt(now)

    def heartbeat(self, heartbeat: Heartbeat, now: float) -> Decision:
        if clouds.is_of_ended_vm(self.world, heartbeat):
            return Decision()
        missed = contact.reconcile(self.pool, heartbeat, self._lease_s, self._heartbeat_s)
        decision = Decision(effects=[(heartbeat.machine, order) for order in missed])
        self._decided(contact.heard(self.pool, heartbeat, now), decision=decision)
        if self._note_live_values(heartbeat, now) or decision.events:
            self._decide(now, clouds.follow(self.world, now) if decision.events else (), decision=decision)
        return decision

    def go_on(self, now: float) -> Decision:
        """Take up a round of matching, or of policies, that was cut short."""
        self.matcher.begin_round()
        return self._decide(now, self._agenda.go_on(now))

    def tick(self, silence_s: Callable[[str], float], now: float) -> Decision:
        """Let time pass. `silence_s` says for how long a machine has not been heard."""
        self.matcher.begin_round()
        self.matcher.backlog.time_passed(now)
        self._heartbeat_s = contact.pace_s(self.pool)
        healths = self.world.healths
        self._ticks_until_sweep -= 1
        if self._ticks_until_sweep < 0:
            self._ticks_until_sweep = healths.forget_finished(self.pool) // SWEPT_PER_TICK
        healths.with_news |= {
            name for name, health in healths.by_machine.items() if health.quarantines or health.failing
        }
        silent = (
            contact.not_heard(
                self.pool, machine, silence_s(machine.name), self._lease_s, self._heartbeat_s, now
            )
            for machine in self.pool.machines.values()
        )
        reserved = administration.keep_reservations(self.world, now)
        stranded = self.matcher.backlog.stranded(now)
        forgiven = (event for job in stranded for event in black_holes.forgive([job], now))
        of_vms = clouds.forget(self.world, now), clouds.follow(self.world, now)
        return self._decide(
            now,
            *silent,
            *of_vms,
            self._apply_policies(now),
            reserved,
            forgiven,
            self.dispatcher.tick(now),
            self._preempt(now),
        )

    def _note_live_values(self, heartbeat: Heartbeat, now: float) -> bool:
        """Returns whether a job may start that could not before."""
        if (machine := self.pool.machines.get(heartbeat.machine)) is None:
            return False
        if is_new := not machine.is_heard:
            self.matcher.openings.note(machine.name)
        changed = contact.note_live_values(machine, heartbeat, now)
        return self.matcher.backlog.attributes_changed(machine, changed, now) or is_new

    def _apply_policies(self, now: float) -> Iterator[ev.Event]:
        yield from self._agenda.tick(now)
        clusters = self.pool.clusters
        self._open = {number for number in self._open if number in clusters and not clusters[number].records}
        for number in sorted(self._open):
            yield from submissions.abandon_if_stale(clusters[number], now)

    def _preempt(self, now: float) -> Iterator[ev.Event]:
        yield from self._fill_machines(now)
        if not self._noops.awaits_a_look:
            for applicant, places in self.matcher.blocked(now):
                yield from preemption.make_room(self.world, applicant, places, now, self.victim_cost)

    def _decide(
        self, now: float, *deciders: Iterable[ev.Event], decision: Decision | None = None
    ) -> Decision:
        if not self.matcher.is_cut_short:
            self.matcher.begin_round()
        return self._decided(*deciders, self._fill_machines(now), decision=decision)

    def _fill_machines(self, now: float) -> Iterator[ev.Event]:
        if self.pool.instances.asked:
            yield from instances.queue_asked(self.world, now)
        self._noops.begin_round()
        # A match makes room under max_idle, and a job let in may be matched.
        while True:
            yield from self.dispatcher.tend(now)
            while self._due or self._noops.awaits_a_look:
                yield from self._noops.complete(now)
                if self._noops.awaits_a_look:
                    return
                due, self._due = self._due, set()
                for cluster in filter(None, map(self.pool.clusters.get, sorted(due))):
                    yield from self._advance(cluster, now)
            while self._delivered:
                if run := self.pool.undelivered.get(self._delivered.pop()):
                    yield from outcomes.after_delivery(self.pool, run, now)
            while self._closed_borrowers:
                yield from preemption.resume_lenders(self.world, self._closed_borrowers.pop(), now)
            while self.world.healths.with_news:
                yield from black_holes.review(self.world, self.world.healths.with_news.pop(), now)
            yield from self.matcher.matches(now)
            yield from self._early.matches(now)
            yield from self.dispatcher.lend(now)
            if not self._due and not self.state.executors.with_news:
                return

    def _advance(self, cluster: Cluster, now: float) -> Iterator[ev.Event]:
        if cluster.instance and not cluster.records:
            yield from instances.finish_submission(self.world, cluster, now)
        yield from revocation.hold_if_revoked(self.pool, cluster, now)
        yield from dependents.advance(self.pool, cluster, now)
        yield from submissions.materialize(self.pool, cluster, now)
        if cluster.records and cluster.is_parallel:
            yield from parallel.advance(self.pool, cluster, now)
            for run in parallel.live_ranks(self.pool, cluster):
                yield from outcomes.advance(self.world, run, now)

    def _record(self, event: ev.Event, decision: Decision) -> None:
        # Before the match, so that the run's order has them.
        if isinstance(event, ev.JobMatched) and (noted := machine_history.note(self.pool, event)):
            self._record(noted, decision)
        decision.events.append(event)
        self.events_applied += 1
        now = event.occurred_at
        if isinstance(event, Forwarded):
            run = self.pool.runs[event.cluster, event.proc]
            if not (isinstance(event, ev.JobSuspended | ev.JobContinued) and event.by_machine):
                decision.effects.append((run.match.machine, event))
            has_borrowed = run.lenders and isinstance(event, ev.RunClosed)
            if has_borrowed and not nesting.borrows_from_parent(self.state.executors, run):
                self._closed_borrowers.append(run)
        self.state.apply(event, now)
        backlog = self.matcher.backlog
        for first, last in _changed_procs(event):
            backlog.jobs_changed(event.cluster, first, last)  # type: ignore[attr-defined]
            self._agenda.jobs_changed(event.cluster, first, last)  # type: ignore[attr-defined]
        match event:
            case ev.JobMatched():
                run = self.pool.runs[event.cluster, event.proc]
                decision.effects.append((event.machine, contact.start_order(self.pool, run)))
                backlog.lanes.account_changed(run.account)
            case ev.SlotTaken():
                backlog.lanes.account_changed(self.pool.runs[event.cluster, event.proc].account)
            case ev.RunClosed():
                backlog.lanes.account_changed(run.account)
                self.matcher.openings.note(run.match.machine)
                self._early.note_closed(run)
                if event.outcome == "declined" and (undone := machine_history.undo(self.pool, event)):
                    self._record(undone, decision)
                machine = self.pool.machines[run.match.machine]
                if taken := early_matching.pass_slot_on(machine, run.match.slot, now):
                    self._record(taken, decision)
            case ev.ClusterReserved():
                self._open.add(event.cluster)
            case ev.DependenciesEnded():
                backlog.offer(event.cluster, 0, MAX_NUMBER)
                self._noops.note(event.cluster, [(0, MAX_NUMBER)])
            case ev.JobsSubmitted() | ev.JobsReleased() | ev.JobsEdited():
                self._noops.note(event.cluster, event.procs)
            case ev.MachineJoined():
                backlog.machine_joined(self.pool.machines[event.machine], now)
            case ev.Revoked(kind="user"):
                self._due.update(n for n, each in self.pool.clusters.items() if each.owner == event.name)
            case ev.ClockChecked() if event.step_s:
                backlog.regroup()
                self._agenda = Agenda(self.pool)
            case ev.UsageReset() | ev.FactorSet() | ev.SchedulerTookOver():
                for account in backlog.lanes.by_account:
                    backlog.lanes.account_changed(account)
            case ev.MachineUndrained():
                self.matcher.openings.note(event.machine)
            case ev.MachineQuarantined() if event.scope.cluster is not None:
                backlog.regroup()
        if isinstance(event, ev.JobsReleased):
            self._delivered |= {each.job for each in self.pool.undelivered_among(event.cluster, event.procs)}
        if isinstance(event, ev.ClusterEvent) and (cluster := self.pool.clusters.get(event.cluster)):
            is_special = (
                cluster.withheld
                or cluster.manager
                or cluster.after
                or ("user", cluster.owner) in self.pool.revoked
                or (cluster.records and cluster.is_parallel)
            )
            if is_special:
                self._due.add(cluster.number)
        if isinstance(event, _ENDINGS):
            self._due.update(dependent.number for dependent, _ in self.pool.waiting_for(event.cluster))


def _changed_procs(event: ev.Event) -> ev.ProcRanges:
    if isinstance(event, _CHANGES_TO_ONE):
        return [(event.proc, event.proc)]
    return event.procs if isinstance(event, ev.JobsEvent) else []
