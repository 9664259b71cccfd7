"""The scheduler without its I/O: time is an argument, and what it decides comes back as a `Decision`.

Deciders are generators. Each event they yield is applied at once, so the next decision sees it; the shell
acts on a decision only when the log has it, and ends the process if the log refuses it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from roost.events import commands
from roost.events import models as ev
from roost.events.calls import Request
from roost.events.commits import Batch
from roost.events.orders import Contact, Forwarded, Heartbeat, Start
from roost.events.selection import MAX_NUMBER
from roost.services import objects
from roost.services.answering import Caller
from roost.services.scheduler import control, dependents, machines, outcomes, policy, submissions
from roost.services.scheduler.matching import Matcher
from roost.services.state.answers import Answers
from roost.services.state.cluster import Cluster
from roost.services.state.pool import Pool

_ENDINGS = (ev.JobCompleted, ev.JobsRemoved, ev.SubmissionAbandoned)


@dataclass
class Decision:
    events: list[ev.Event] = field(default_factory=list)
    orders: list[tuple[str, Start | Contact | Forwarded]] = field(default_factory=list)


class State:
    """All that follows from the log. It is what a snapshot holds."""

    def __init__(self) -> None:
        self.pool = Pool()
        self.answers = Answers()

    def apply(self, event: ev.Event, at: float) -> None:
        if isinstance(event, ev.CommandAnswered):
            self.answers.remember(event)
        else:
            self.pool.apply(event, at)


class Core:
    def __init__(self, state: State, administrators: frozenset[str], lease_s: float) -> None:
        self.state = state
        self.pool = state.pool
        self._administrators = administrators
        self._lease_s = lease_s
        self.events_applied = 0
        self._matcher = Matcher(self.pool)
        # Clusters that time alone can change, and those that an event may have given something to do.
        self._timed = {number for number, cluster in self.pool.clusters.items() if _is_timed(cluster)}
        self._due = set(self.pool.clusters)

    def take_over(self, host: str, now: float) -> Decision:
        """Begin an epoch, and deal with the reports that the last scheduler left unanswered."""
        unanswered = (
            event for run in list(self.pool.runs.values()) for event in outcomes.advance(self.pool, run, now)
        )
        return self._decide(now, [ev.SchedulerTookOver(occurred_at=now, host=host)], unanswered)

    def observe(self, batches: Iterable[Batch], now: float) -> Decision:
        """Take in what workers, access and workflows have written."""
        reported = {}
        for batch in batches:
            for event in batch.events:
                if isinstance(event, ev.RunEvent) and (run := self.pool.live_run(event)):
                    self.pool.apply(event, batch.end.at)
                    reported[run.job] = run
                elif isinstance(event, ev.WorkflowEvent | ev.WorkflowFilesWritten):
                    self.pool.apply(event, batch.end.at)
                    self._due.add(event.job_cluster if isinstance(event, ev.RemovalAsked) else event.cluster)
        return self._decide(now, *(outcomes.advance(self.pool, run, now) for run in reported.values()))

    def command(self, request: Request, caller: Caller, now: float) -> tuple[Decision, dict[str, Any]]:
        """Carry a command out once. Raises `RefusedError`, having changed nothing, if it is faulty."""
        if (earlier := self.state.answers.to(caller.user, caller.call_id)) is not None:
            return Decision(), earlier
        events, outcome = self._carry_out(request, caller, now)
        if outcome is None:
            return self._decide(now, events), {}
        name = getattr(request, "action", type(request).__name__.lower())
        answered = ev.CommandAnswered(
            occurred_at=now, command_id=caller.call_id, command=name, by=caller.user, outcome=outcome
        )
        return self._decide(now, events, [answered]), outcome

    def heartbeat(self, heartbeat: Heartbeat, now: float) -> Decision:
        missed = [(heartbeat.machine, order) for order in machines.reconcile(self.pool, heartbeat)]
        decision = self._decide(now, machines.heard(self.pool, heartbeat, now))
        return Decision(decision.events, missed + decision.orders)

    def tick(self, silence_s: Callable[[str], float], now: float) -> Decision:
        """Let time pass. `silence_s` says for how long a machine has not been heard."""
        self._matcher.time_passed()
        self._timed = {n for n in self._timed if n in self.pool.clusters and _is_timed(self.pool.clusters[n])}
        silent = (
            machines.not_heard(self.pool, machine, silence_s(machine.name), self._lease_s, now)
            for machine in self.pool.machines.values()
        )
        return self._decide(now, *silent, self._apply_policies(now))

    def needs_object(self, name: str) -> bool:
        match objects.parse_name(name):
            case "environment", [cluster, _]:
                return cluster in self.pool.clusters
            case "checkpoint", [cluster, proc, run, number]:
                record = self.pool.clusters[cluster].record(proc) if cluster in self.pool.clusters else None
                if record is None:
                    return False
                good = record.checkpoint and record.checkpoint.object
                newer = not good or [run, number] > objects.parse_name(good)[1][2:]
                # A newer one of the live run may be stored and not yet reported.
                return name == good or (
                    newer and run == record.facts.runs and (cluster, proc) in self.pool.runs
                )
        return True

    def _carry_out(
        self, request: Request, caller: Caller, now: float
    ) -> tuple[Iterator[ev.Event], dict[str, Any] | None]:
        """The events, and the outcome to record; none for parts, whose numbers make a repeat harmless."""
        pool, user = self.pool, caller.user

        def may_change(cluster: Cluster) -> bool:
            return user == cluster.owner or user in self._administrators

        match request:
            case commands.Reserve():
                events, cluster = submissions.reserve(pool, request, caller, now)
                return iter(events), vars(commands.Reserved(cluster))
            case commands.Describe():
                return submissions.describe(pool, request, user, now), None
            case commands.Extend():
                return submissions.extend(pool, request, user, now), None
            case commands.Submit():
                return submissions.submit(pool, request, user, now), {}
            case commands.Abandon():
                return submissions.abandon(pool, request, user, now), {}
            case commands.Act():
                targets = control.Targets(
                    pool, request.selection, may_change, control.statuses_for(request), now
                )
                return control.act(pool, request, targets, user, now), vars(targets.result)
            case commands.Signal():
                targets = control.Targets(pool, request.selection, may_change, ("running", "suspended"), now)
                return control.send_signal(pool, request, targets, user, now), vars(targets.result)
            case commands.Edit():
                targets = control.Targets(pool, request.selection, may_change, None, now)
                return control.edit(request, targets, user, now), vars(targets.result)
        raise AssertionError(f"not a command: {request}")

    def _apply_policies(self, now: float) -> Iterator[ev.Event]:
        for number in sorted(self._timed):
            if cluster := self.pool.clusters.get(number):
                yield from policy.periodic(self.pool, cluster, now)
                yield from submissions.abandon_if_stale(cluster, now)

    def _decide(self, now: float, *deciders: Iterable[ev.Event]) -> Decision:
        decision = Decision()
        for decider in (*deciders, self._fill_machines(now)):
            for event in decider:
                self._record(event, decision)
        return decision

    def _fill_machines(self, now: float) -> Iterator[ev.Event]:
        # A match makes room under max_idle, and a job let in may be matched.
        while True:
            due, self._due = self._due, set()
            for cluster in filter(None, map(self.pool.clusters.get, sorted(due))):
                yield from dependents.advance(self.pool, cluster, now)
                yield from submissions.materialize(self.pool, cluster, now)
            yield from self._matcher.matches(now)
            if not self._due:
                return

    def _record(self, event: ev.Event, decision: Decision) -> None:
        decision.events.append(event)
        self.events_applied += 1
        if isinstance(event, Forwarded):
            decision.orders.append((self.pool.runs[event.cluster, event.proc].match.machine, event))
        self.state.apply(event, event.occurred_at)
        match event:
            case ev.JobMatched():
                run = self.pool.runs[event.cluster, event.proc]
                decision.orders.append((event.machine, machines.start_order(self.pool, run)))
            case ev.JobsSubmitted() | ev.JobsReleased() | ev.JobsEdited():
                for first, last in event.procs:
                    self._matcher.offer(event.cluster, first, last)
            case ev.JobRequeued() | ev.RunClosed():
                self._matcher.offer(event.cluster, event.proc, event.proc)
            case ev.DependenciesEnded():
                self._matcher.offer(event.cluster, 0, MAX_NUMBER)
            case ev.MachineJoined():
                self._matcher.machines_changed()
        if isinstance(event, ev.ClusterReserved | ev.JobsEdited):
            self._timed.add(event.cluster)
        if isinstance(event, ev.ClusterEvent) and (cluster := self.pool.clusters.get(event.cluster)):
            self._due.update([cluster.number] if cluster.withheld or cluster.manager or cluster.after else [])
        if isinstance(event, _ENDINGS):
            self._due.update(dependent.number for dependent, _ in self.pool.waiting_for(event.cluster))


def _is_timed(cluster: Cluster) -> bool:
    """Whether it is an open submission, which may go stale, or has a policy that depends on time."""
    return not cluster.records or cluster.may_have(*policy.TIMED)
