"""The worker's core: it takes one input at a time, and returns the effects that the shell is to carry out.

It reads no clock and does no I/O. This file has what concerns the whole machine: the lease, admission and the
slots. `runs/steps/` leads each run through the phases of `runs/phases.py`.
"""

import contextlib
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from roost.events import models as ev
from roost.protocol.orders import CommitId, Contact, Forwarded, Heartbeat, Order, RunId, Start
from roost.services.worker.machine import admission
from roost.services.worker.machine.admission import Refusal
from roost.services.worker.machine.owner_policy import OwnerPolicy
from roost.services.worker.plan import Plan
from roost.services.worker.runs import disk, limits, memory, stopping, unrecorded
from roost.services.worker.runs.lease import Lease
from roost.services.worker.runs.meter import Sample
from roost.services.worker.runs.phases import Work
from roost.services.worker.runs.records import TakenUp
from roost.services.worker.runs.run import Context, Effect, Ending, Notice, Now, Run, ToKeeper
from roost.services.worker.runs.steps import closing, concluding, dispatch, executing, preparing


class Resumed(NamedTuple):
    """The first input: the journal's runs go on, but for those with an ending."""

    keeper: str
    notices: list[Notice]
    endings: dict[RunId, Ending]
    cgroup_parent: str | None = None


class Done(NamedTuple):
    """Work or a timer that the core asked for, and did not cancel, is over."""

    run: Run
    work: Work
    result: Any = None
    error: Exception | None = None


class Sampled(NamedTuple):
    """It comes each second while there are runs. Those that lasted through that second have a sample."""

    samples: dict[Run, Sample]
    host_spare_mb: int
    disk_spare_mb: int = 0


class Timed(NamedTuple):
    """It comes each second on a link, in place of samples, for the runs that have started at its far end."""

    runs: list[Run]


class HeartbeatDue(NamedTuple):
    unfit: str | None


class Entered(NamedTuple):
    """A user is about to start a command in a run that is executing."""

    run: Run
    by: str
    has_terminal: bool


Input = Resumed | Order | Notice | Done | Sampled | Timed | HeartbeatDue | Entered | Literal["stop"]


class Core:
    def __init__(self, worker: Context, lease: Lease) -> None:
        self._worker, self._queues, self._machine = worker, worker.queues, worker.machine
        self.lease = worker.lease = lease
        self.policy = OwnerPolicy(worker.settings)
        self.runs: dict[RunId, Run] = {}
        self.last_commit: CommitId | None = worker.records.position.commit
        self._by_tag: dict[int, Run] = {}
        self._last_order = 0, 0
        self._is_stopping = False

    def handle(self, given: Input, now: Now) -> list[Effect]:
        worker = self._worker
        worker.now, worker.effects = now, []
        match given:
            case Done():
                dispatch.done(*given)
                self._pass_slot_on_if_left(given.run)
            case dict():
                if run := self._by_tag.get(given["tag"]):
                    executing.hear(run, given)
                    self._pass_slot_on_if_left(run)
            case Sampled():
                self._look(given)
            case Timed(runs):
                for run in runs:
                    stopping.ask_for_checkpoint_if_due(run)
            case HeartbeatDue():
                self._beat(given.unfit)
            case Entered():
                given.run.report(ev.RunEntered, by=given.by, terminal=given.has_terminal)
            case Resumed():
                self._resume(given)
            case Order():
                if (given.epoch, given.number) > self._last_order:
                    self._last_order, self.last_commit = (given.epoch, given.number), given.commit
                    self._obey(given.body)
            case "stop":
                self._stop()
        return worker.effects

    def live_runs(self) -> list[Run]:
        return [run for run in self.runs.values() if not run.record.has_ended]

    def run_with(self, tag: int) -> Run | None:
        return self._by_tag.get(tag)

    def _resume(self, resumed: Resumed) -> None:
        self._keeper, self._cgroup_parent = resumed.keeper, resumed.cgroup_parent
        notices: dict[int, list[Notice]] = {}
        for notice in resumed.notices:
            notices.setdefault(notice["tag"], []).append(notice)
        for record in self._worker.records.runs.values():
            run = Run(self._worker, record)
            self._begin(run, resumed.endings.get(run.id), notices.pop(run.tag, ()))
        self._worker.effects += [ToKeeper({"do": "forget", "tag": tag}) for tag in notices]

    def _obey(self, order: Start | Contact | Forwarded) -> None:
        if isinstance(order, Start):
            self._start(order)
        elif isinstance(order, Contact):
            self._renew(order)
        elif run := self.runs.get(order.run_id):
            self._steer(run, order)
        elif order.run_id in self._queues:
            if isinstance(order, ev.RunClosed):
                self._queues.remove(order.run_id)
            elif isinstance(order, ev.EvictionAsked):
                self._decline([order.run_id], order.reason)

    def _steer(self, run: Run, order: Forwarded) -> None:
        match order:
            case ev.RunClosed():
                self._close(run, order)
            case ev.RunCleared():
                preparing.clear(run)
            case ev.EvictionAsked():
                stopping.stop(
                    run, order.reason, order.cause, 0 if order.fast else None, order.checkpoint_first
                )
                concluding.heed_stop(run)
                self._pass_slot_on_if_left(run)
            case ev.SignalAsked():
                run.signal(order.signal)
            case ev.JobSuspended() | ev.JobContinued():
                stopping.suspend(run, isinstance(order, ev.JobSuspended))

    def _renew(self, contact: Contact) -> None:
        effects, now = self._worker.effects, self._worker.now.monotonic
        if not self.lease.renew(contact, now):
            return
        effects += [ToKeeper({"do": "renew", "lease_s": self.lease.ends - now}), "contact"]
        if contact.stop and not self._is_stopping:
            effects.append("retire")
        for run_id in set(self._queues).intersection(contact.closed):
            self._queues.remove(run_id)
        for run_id in self.runs.keys() & contact.closed:
            self._close(self.runs[run_id], None)
        for run in self.runs.values():
            stopping.suspend(run, run.id in contact.suspended)

    def _start(self, order: Start) -> None:
        is_known = order.match.run_id in self.runs or order.match.run_id in self._queues
        # Outside the lease, the scheduler may have given the run up. If not, it will say so again.
        if is_known or self.lease.ends <= self._worker.now.monotonic:
            return
        if order.accepted_before and unrecorded.must_wait(self._worker):
            return
        if self._queues.must_wait(order.match) and not (order.accepted_before or self._is_stopping):
            self._queues.add(order, self._plan_ahead(order))
        else:
            self._take_up(order, self._refusal(order))

    def _plan_ahead(self, order: Start) -> Plan | None:
        """None for a job that has a fault, which its run will meet again and report."""
        with contextlib.suppress(Exception):
            (plan := self._machine.plan(order)).work_ahead()
            return plan
        return None

    def _refusal(self, order: Start) -> Refusal | None:
        if self._is_stopping:
            return Refusal("the worker is stopping")
        machine, runs = self._machine, [run for run in self.live_runs() if not run.has_left_its_slot]
        if order.match.slot and (reason := self.policy.start_refusal(order, machine, runs)):
            self._worker.effects.append("news")
            return Refusal(reason)
        return admission.lack_of_room(
            order.match, [run.match for run in runs], machine.offer, machine.port_user
        )

    def _take_up(self, order: Start, refusal: Refusal | None, plan: Plan | None = None) -> None:
        worker, run_id, claimed, ending = self._worker, order.match.run_id, None, None
        try:
            claimed = None if refusal else self._machine.claim_tag(run_id)
        except OSError as error:
            refusal = Refusal(str(error.strerror))
        taken_up = TakenUp(
            order=order,
            monotonic_s=worker.now.monotonic,
            tag=claimed or self._machine.new_tag(self._by_tag),
            keeper=self._keeper,
            cgroup_parent=self._cgroup_parent,
            commit=self.last_commit,
        )
        worker.write(taken_up)
        run = Run(worker, worker.records.runs[run_id])
        run.trace("takes up run %d", order.match.run)
        if plan:
            run.plan = plan
        if order.accepted_before:
            ending = unrecorded.ending(worker)
        elif refusal:
            run.owes_after_run, ending = False, Ending(ev.RunDeclined, refusal._asdict())
        self._begin(run, ending)

    def _begin(self, run: Run, ending: Ending | None, notices: Iterable[Notice] = ()) -> None:
        self.runs[run.id] = self._by_tag[run.tag] = run
        if ending:
            concluding.end(run, ending)
        dispatch.begin(run, notices)
        if run.keeps_its_slot:
            self._queues.hold(run.record.taken_up)

    def _decline(self, queued: Iterable[RunId], reason: str) -> None:
        for run_id in queued:
            self._take_up(self._queues.remove(run_id).order, Refusal(reason))

    def _close(self, run: Run, closed: ev.RunClosed | None) -> None:
        del self.runs[run.id], self._by_tag[run.tag]
        closing.close(run, closed)
        self._pass_slot_on(run)
        if self.policy.start_counts_runs:
            self._worker.effects.append("news")

    def _pass_slot_on_if_left(self, run: Run) -> None:
        if not run.keeps_its_slot:
            self._pass_slot_on(run)

    def _pass_slot_on(self, run: Run) -> None:
        self._queues.release(run.record.taken_up)
        while queued := self._queues.next_for(run.match.slot):
            self._take_up(queued.order, self._refusal(queued.order), queued.plan)

    def _look(self, sampled: Sampled) -> None:
        kept_waiting = self._queues.kept_waiting(self._worker.now.monotonic)
        self._decline(kept_waiting, "the run ahead of it in the slot is not short")
        for run, sample in sampled.samples.items():
            limits.sampled(run, sample)
            self.policy.apply(run)
        if sampled.samples and self._worker.settings.limits != "off":
            memory.relieve(self.runs.values(), self._machine.offer.memory_mb, sampled.host_spare_mb)
            disk.relieve(self.runs.values(), self._machine.offer.disk_kb, sampled.disk_spare_mb * 1024)

    def _beat(self, unfit: str | None) -> None:
        now, machine = self._worker.now.monotonic, self._machine
        self.policy.note_told(machine, now)
        beat = Heartbeat(
            machine=self._worker.settings.machine,
            offer=machine.offer,
            runs=[*self.runs, *self._queues],
            stopping=self._is_stopping,
            sent_at=now,
            every_s=self.lease.heartbeat_s,
            unfit=unfit,
            live_attributes=machine.sensed,
            used=[(run.id, run.in_use) for run in self.live_runs()],
        )
        self._worker.effects.append(beat)

    def _stop(self) -> None:
        self._is_stopping = True
        self._decline(self._queues, "the worker is stopping")
        for run in self.runs.values():
            stopping.evict(run, "the worker was stopped", self._worker.settings.shutdown_grace)
            concluding.heed_stop(run)
