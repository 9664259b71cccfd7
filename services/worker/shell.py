"""The worker's shell: heartbeats, orders, the keeper's notices, and reports to the log."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

from nats.aio.msg import Msg

from roost.events import models as ev
from roost.events.commits import encode_event
from roost.events.errors import NotNowError, RefusedError, RoostError
from roost.formats.classad import ClassAd, Stored
from roost.protocol import commands, orders
from roost.protocol.addresses import Address
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.protocol.kept import ListKept, ReadKept
from roost.protocol.orders import CommitId, Contact, Heartbeat, RunId, Start
from roost.services.model.settings import Settings
from roost.services.platform import cgroups, processes, tags
from roost.services.runtime import tracing
from roost.services.runtime.answering import Caller
from roost.services.runtime.deputies import Deputies
from roost.services.runtime.service import Service
from roost.services.worker import lineage
from roost.services.worker import runner as runner_module
from roost.services.worker.files import kept_files, tail
from roost.services.worker.files.courier import Courier
from roost.services.worker.files.group_sync import GroupSync
from roost.services.worker.files.kept_files import Keeping, KeptFiles, what_to_keep
from roost.services.worker.files.scratch_space import ScratchSpace
from roost.services.worker.journal import JOURNAL_NAME, Alive, Closed, Journal, TakenUp
from roost.services.worker.lease import Tenure
from roost.services.worker.lines import Lines
from roost.services.worker.live_run import LiveRun, plan_ahead
from roost.services.worker.machine import admission, live_attributes
from roost.services.worker.machine.admission import Refusal
from roost.services.worker.machine.description import Portrait
from roost.services.worker.machine.owner_policy import OwnerPolicy
from roost.services.worker.plan import Plan
from roost.services.worker.process import health, hooks, memory
from roost.services.worker.process.keeper_link import KeeperLink
from roost.services.worker.recovery import Recovery
from roost.services.worker.runner import Runner

SAMPLE_S = 1.0
# After a power cut, a run is known to have been alive until at most this long before.
SYNC_ALIVE_S = 5.0
# Nothing waits for the news of a start, so a short run's reports can all go in one commit.
LINGER_S = 0.02
# Nor for that of an exit, while this many runs are in line for the slot.
AMPLE_LINE, LINE_LINGER_S = 8, 0.05
CLOSE_PATIENCE_S = 15
_STARTING = (ev.RunAccepted, ev.RunStaged, ev.RunStarted)

logger = logging.getLogger(__name__)


class Worker(Service):
    """Runs the jobs matched to one machine, and reports what happens to each run."""

    name = "worker"

    def __init__(self, home: Home, settings: Settings, address: Address) -> None:
        self._folder = home.worker
        if settings.machine in settings.machines:
            self.name, self._folder = f"worker.{settings.machine}", home.machines / settings.machine
        super().__init__(home, settings, address)
        self.deputies = Deputies(
            settings, address, settings.shared_files is not False, [kept_files, health, tail, runner_module]
        )
        self._take_over_log = self.declare_writer(f"worker.{settings.machine}")
        self.answer(commands.Tail.at(settings.machine), self._tail)
        self.scratch_space = ScratchSpace(self._folder, settings.scratch, self.deputies)
        self.group_sync = GroupSync(self.deputies)
        self._kept = KeptFiles(self._folder, settings, self.scratch_space, self.deputies)
        self.answer(ListKept.at(settings.machine), self._kept.listing)
        self.answer(ReadKept.at(settings.machine), self._kept.read)
        self._runners: dict[RunId, tuple[Runner, asyncio.Task[None]]] = {}
        self._by_tag: dict[int, Runner] = {}
        self._lines = Lines()
        self._orders: asyncio.Queue[Msg] = asyncio.Queue()
        self._last_order = 0, 0
        self._last_commit: CommitId | None = None
        self._has_reconnected = False
        self._family = tags.Family(self._folder)
        self._deleting_strays: dict[str, asyncio.Task[None]] = {}
        self._stopping = False
        self._tenure = Tenure(settings.lease)
        self._in_contact = asyncio.Event()
        self._busy = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()
        self._has_news = asyncio.Event()
        self._policy = OwnerPolicy(settings)

    @property
    def machine_ad(self) -> ClassAd:
        return self._portrait.ad

    async def serve(self) -> None:
        self.journal = Journal(self._folder / JOURNAL_NAME)
        self.journal.tell_of_damage()
        self._recovery = Recovery(self._folder, self.journal, self.settings.machine)
        await self._recovery.kill_orphans()
        if self.settings.leave_after:
            self.spawn(self._leave_when_abandoned(self.settings.leave_after))
        await super().serve()

    async def _leave_when_abandoned(self, after_s: float) -> None:
        await self._tenure.abandoned(after_s)
        logger.warning("the worker ends, since the scheduler is silent and `leave_after` has passed")
        self.retire()

    async def start(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        had_scratch = self.scratch_space.path.is_dir()
        self.scratch_space.make()
        self._cgroup_parent = cgroups.usable_parent() if self.settings.limits == "auto" else None
        # An engine's containers are made by root, or are out of the reach of the run's tag.
        may_use_engine = not self.deputies.are_processes
        offered = self.settings.model_copy(update={"attributes": await self._attributes()})
        self._portrait = Portrait(
            offered, self._folder, self.scratch_space.path, self.address.domain, may_use_engine
        )
        self.courier = Courier(self.home, self.settings, self.address, self._folder, self.deputies)
        await self._open_log()
        self.keeper = await KeeperLink.connect(self._folder)
        await self._recover(had_scratch)
        self._portrait.sense(self._live_runs())
        await self.connection.subscribe(orders.order_subject(self.settings.machine), cb=self._orders.put)
        await self.connection.subscribe(orders.ROLL_CALL_SUBJECT, cb=self._heartbeat)
        self.on_reconnect.append(self._note_reconnection)
        self._listening = self.spawn(self._pass_notices())
        self._feeding = self.spawn(self._portrait.feed_attributes(self._has_news.set))
        for work in (self._obey_orders(), self._keep_in_touch(), self._measure(), self._sync_now_and_then()):
            self.spawn(work)
        self.spawn(self._kept.sweep(self._promised_kb))
        await self._in_contact.wait()

    def _promised_kb(self) -> int:
        return sum(max(0, run.match.disk_kb - run.meter.scratch_kb) for run in self._live_runs())

    async def _attributes(self) -> dict[str, Stored]:
        """`roost run` as root must know whom to give its pipes to."""
        with contextlib.suppress(OSError):
            if self.settings.shared_files is not False and (root := await self.deputies.account_of("root")):
                return {**self.settings.attributes, orders.ROOT_UID_ATTRIBUTE: root.uid}
        return dict(self.settings.attributes)

    async def _open_log(self) -> None:
        position = self.journal.position
        if await lineage.stored_through(self.connection, position) is None:
            await lineage.until_whole(Connection(self.home, self.settings.machine, self.address))
        self._writer = await self._take_over_log()
        self._writer.before_commit = self._before_commit
        stored_through = await lineage.stored_through(self.connection, position)
        self._recovery.catch_up(stored_through, self._writer.last_occurred_at)
        self._last_commit = self.journal.position.commit

    async def _before_commit(self) -> None:
        # What a job makes of a folder that is deleted under it is not its own doing.
        self._require_folders()
        await self.journal.sync()

    def _require_folders(self) -> None:
        self.journal.require_in_place()
        if not self.scratch_space.path.is_dir():
            raise RoostError(f"{self.scratch_space.path} was deleted, so the live runs are lost")

    def _note_reconnection(self) -> None:
        self._has_reconnected = True
        self.spawn(self._heartbeat())

    async def stop(self) -> None:
        """Evict every run, and stay until the scheduler has closed them."""
        self._stopping = True
        self._decline(self._lines, "the worker is stopping")
        await self._heartbeat()
        for runner, _ in self._runners.values():
            runner.steering.evict("the worker was stopped", self.settings.shutdown_grace)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.settings.shutdown_grace + CLOSE_PATIENCE_S):
                await self._idle.wait()
                await self._writer.flush()
        for task in (self._listening, self._feeding, *(task for _, task in self._runners.values())):
            task.cancel()
        await processes.kill_all({self._portrait.script.tag, *map(hooks.tag_for, self._live_runs())})
        self.keeper.send("quit")
        self.scratch_space.tidy()

    def report(self, kind: type[ev.Report], run_id: RunId, **fields: Any) -> None:
        cluster, proc, run = run_id
        now = max(time.time(), self.journal.last_report_time + 1e-6)
        report = kind(occurred_at=now, cluster=cluster, proc=proc, run=run, **fields)
        text = self.journal.write_report(report)
        runner = self._runners.get(run_id)
        is_ample = runner is not None and self._lines.length(runner[0].live.match.slot) >= AMPLE_LINE
        self._send(text, now, LINE_LINGER_S if is_ample else LINGER_S if kind in _STARTING else 0)

    def _send(self, report: bytes, occurred_at: float, linger_s: float = 0) -> None:
        self._writer.append_encoded(
            [report], partial(self.journal.stored, self.settings.machine, occurred_at), linger_s
        )

    async def _recover(self, had_scratch: bool) -> None:
        endings = await self._recovery.end_what_cannot_go_on(self.keeper, had_scratch)
        # Only now, since until its processes were gone the file had to name each run.
        self.journal.rewrite()
        for story in self._recovery.discarded:
            self.deputies.release_tag(story.taken_up.tag)
        for report in list(self.journal.unsent):
            self._send(encode_event(report), report.occurred_at)
        runners = [Runner(self, story) for story in self.journal.stories.values()]
        for runner in runners:
            if ending := endings.get(runner.live.match.run_id):
                runner.end(ending[0], **ending[1])
        for runner in runners:
            self._begin(runner)
        for notice in self.keeper.earlier_notices:
            if notice["tag"] in self._by_tag:
                self._by_tag[notice["tag"]].recall(notice)
            else:
                self.keeper.send("forget", tag=notice["tag"])
        for owner, stray in self.scratch_space.strays(
            {*self._kept.paths(), *(each.live.scratch.path for each in runners)}
        ):
            self._deleting_strays[stray.path] = self.spawn(self.scratch_space.delete(owner, stray))

    def _begin(self, runner: Runner) -> None:
        self._runners[runner.live.match.run_id] = runner, self.spawn(self._run(runner))
        if check := runner.live.story.taken_up.order.health:
            checking = self.spawn(
                health.Checker(runner.live, runner.steering, check).watch(self.home, self.address)
            )
            self._runners[runner.live.match.run_id][1].add_done_callback(lambda _: checking.cancel())
        if runner.live.keeps_its_slot:
            self._lines.hold(runner.live)
        self._by_tag[runner.live.tag] = runner
        self._idle.clear()
        self._busy.set()

    async def _run(self, runner: Runner) -> None:
        # A run of another pool may have had the same number.
        if deleting := self._deleting_strays.pop(runner.live.scratch.path, None):
            await asyncio.shield(deleting)
        await runner.run()
        if not runner.live.keeps_its_slot:
            self._pass_slot_on(runner.live.match)

    def pass_slot_on_early(self, run: LiveRun) -> bool:
        """Let the next in line start while this run's writes go to disk. False if none waits."""
        if is_awaited := self._lines.length(run.match.slot) > 0:
            run.has_left_its_slot = True
            self._pass_slot_on(run.match)
        return is_awaited

    def _pass_slot_on(self, match: ev.JobMatched) -> None:
        self._lines.release(match)
        while waiting := self._lines.next_for(match.slot):
            self._take_up(waiting.order, self._refusal(waiting.order), waiting.plan)

    def _decline(self, waiting: Iterable[RunId], reason: str) -> None:
        for run_id in waiting:
            self._take_up(self._lines.remove(run_id).order, Refusal(reason))

    async def _pass_notices(self) -> None:
        async for notice in self.keeper.notices():
            if runner := self._by_tag.get(notice["tag"]):
                runner.notice(notice)

    async def _obey_orders(self) -> None:
        while True:
            message = await self._orders.get()
            if self._has_reconnected and self._last_commit:
                self._has_reconnected = False
                if not await lineage.has_commit(self.connection, self._last_commit):
                    raise RoostError("the pool's log was replaced or restored, so the worker starts anew")
            for order in orders.unpack(message.data):
                if (order.epoch, order.number) > self._last_order:
                    self._last_order, self._last_commit = (order.epoch, order.number), order.commit
                    self._obey(order.body)

    def _obey(self, order: Start | Contact | orders.Forwarded) -> None:
        if isinstance(order, Contact):
            self._renew(order)
        elif isinstance(order, Start):
            if order.match.run_id in self._runners or order.match.run_id in self._lines:
                return
            # Outside the lease, the scheduler may have given the run up. If not, it will say so again.
            if self._tenure.left_s <= 0:
                return
            if self._lines.must_wait(order.match) and not (order.accepted_before or self._stopping):
                self._lines.add(order, plan_ahead(self, order))
            else:
                self._take_up(order, self._refusal(order))
        elif order.run_id in self._lines:
            if isinstance(order, ev.RunClosed):
                self._lines.remove(order.run_id)
            elif isinstance(order, ev.EvictionAsked):
                self._decline([order.run_id], order.reason)
        elif order.run_id in self._runners:
            runner, _ = self._runners[order.run_id]
            match order:
                case ev.RunClosed():
                    self._close(order.run_id, order)
                case ev.RunCleared():
                    runner.cleared.set()
                case ev.EvictionAsked():
                    most_s = 0 if order.fast else None
                    runner.steering.stop(order.reason, order.cause, most_s, order.checkpoint_first)
                case ev.SignalAsked():
                    runner.live.send_signal(order.signal)
                case ev.JobSuspended() | ev.JobContinued():
                    runner.steering.suspend(isinstance(order, ev.JobSuspended))

    def _renew(self, contact: Contact) -> None:
        if not self._tenure.renew(contact):
            return
        self.keeper.send("renew", lease_s=self._tenure.left_s)
        if contact.stop and not self._stopping:
            self.retire()
        for run_id in set(self._lines).intersection(contact.closed):
            self._lines.remove(run_id)
        for run_id in self._runners.keys() & contact.closed:
            self._close(run_id)
        for run_id, (runner, _) in self._runners.items():
            runner.steering.suspend(run_id in contact.suspended)
        self._in_contact.set()

    def _take_up(self, order: Start, refusal: Refusal | None, plan: Plan | None = None) -> None:
        tag = self._family.new_tag(self._by_tag)
        if self.deputies.are_processes and not refusal:
            try:
                tag = self.deputies.claim_tag(f"{self._folder} {order.match.run_id}")
            except OSError as error:
                refusal = Refusal(str(error.strerror))
        taken_up = TakenUp(
            order=order,
            monotonic_s=time.monotonic(),
            tag=tag,
            keeper=self.keeper.identity,
            cgroup_parent=self._cgroup_parent,
            commit=self._last_commit,
        )
        # Its number may have been another run's, before the pool was restored.
        self._kept.forget(order.match.run_id)
        self.journal.write(taken_up)
        tracing.note(*order.match.run_id[:2], "takes up run %d", order.match.run)
        runner = Runner(self, self.journal.stories[order.match.run_id])
        if plan:
            runner.live.plan = plan
        if order.accepted_before:
            runner.end(ev.RunLost, reason="the worker has no record of the run")
        elif refusal:
            runner.owes_after_run = False
            runner.end(ev.RunDeclined, reason=refusal.reason, busy_ports=refusal.busy_ports)
        self._begin(runner)

    def _refusal(self, order: Start) -> Refusal | None:
        if self._stopping:
            return Refusal("the worker is stopping")
        runs = [run for run in self._live_runs() if not run.has_left_its_slot]
        if order.match.slot and self._policy.start_can_change:
            live = self._portrait.sensed | live_attributes.of_runs(runs)
            if reason := self._policy.start_refusal(order, self.machine_ad, live):
                self._has_news.set()
                return Refusal(reason)
        return admission.lack_of_room(order.match, [run.match for run in runs], self._portrait.offer)

    def _live_runs(self) -> list[LiveRun]:
        return [runner.live for runner, _ in self._runners.values() if not runner.live.story.has_ended]

    def _close(self, run_id: RunId, closed: ev.RunClosed | None = None) -> None:
        runner, task = self._runners.pop(run_id)
        keeping = what_to_keep(runner.live.story, closed)
        if keeping:
            self._kept.add(runner.live.owner, run_id, runner.live.meter.disk_kb)
        del self._by_tag[runner.live.tag]
        task.cancel()
        self.keeper.send("forget", tag=runner.live.tag)
        self.journal.write(Closed(run_id=run_id))
        tracing.note(*run_id[:2], "closes run %d, and deletes %s", run_id[2], runner.live.scratch.path)
        self.spawn(self._clean_up(runner, task, keeping))
        self._pass_slot_on(runner.live.match)
        if self._policy.start_counts_runs:
            self._has_news.set()
        if not self._runners:
            self._busy.clear()
            self._idle.set()

    async def _clean_up(self, runner: Runner, task: asyncio.Task[None], keeping: Keeping | None) -> None:
        if runner.live.is_executing:
            await processes.kill_all({runner.live.tag})
        if runner.owes_after_run:
            # The run was closed over its head. A hook that this cut short must be gone before the next.
            await asyncio.wait(filter(None, (task, runner.steering.eviction_hook)))
            await runner.call_after_run(ev.RunLost, {})
        if runner.live.story.taken_up.cgroup_parent:
            runner.limits.release()
        self.deputies.release_tag(runner.live.tag)
        if keeping == "unsent" and not await runner.keep_all():
            self._kept.forget(runner.live.match.run_id)
            keeping = None
        if keeping in ("unsent", "left behind"):
            await self._kept.prune(runner.live.match.run_id)
        if not keeping and not (self._lines and self.scratch_space.keep_as_spare(runner.live.scratch)):
            await self.scratch_space.delete(runner.live.owner, runner.live.scratch)
        if not self._lines:
            await self.scratch_space.delete_spares()

    async def _heartbeat(self, roll_call: Msg | None = None) -> None:
        portrait, runs = self._portrait, self._live_runs()
        unfit = portrait.look_at_disk()
        beat = Heartbeat(
            machine=self.settings.machine,
            offer=portrait.offer,
            runs=[*self._runners, *self._lines],
            stopping=self._stopping,
            sent_at=time.monotonic(),
            every_s=self._tenure.heartbeat_s,
            unfit=unfit,
            live_attributes=portrait.sense(runs),
            used=[(run.match.run_id, run.meter.in_use) for run in runs],
        )
        self._policy.note_told(portrait.ad, portrait.sensed)
        await self.tell(orders.HEARTBEAT_SUBJECT, beat.model_dump_json().encode())

    async def _keep_in_touch(self) -> None:
        while True:
            self._has_news.clear()
            self._require_folders()
            await self._heartbeat()
            self._tenure.note_silence()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), self._tenure.pause_s)

    async def _measure(self) -> None:
        while await self._busy.wait():
            seen = {tag for tag, runner in self._by_tag.items() if runner.live.is_executing}
            await asyncio.sleep(SAMPLE_S)
            self.journal.note_alive(Alive(keeper=self.keeper.identity, monotonic_s=time.monotonic()))
            self._decline(self._lines.kept_waiting(), "the run ahead of it in the slot is not short")
            # Runs shorter than a sample are left to the totals at their exit, and cost no event.
            if not (lasting := seen & self._by_tag.keys()):
                continue
            live = self._portrait.sense(self._live_runs()) if self._policy.watches_runs else None
            for tag, pids in tags.find(lasting).items():
                runner = self._by_tag[tag]
                if runner.live.is_executing:
                    runner.watch.look(pids)
                    if live is not None:
                        self._policy.apply(runner.live, runner.steering, live)
            if self.settings.limits != "off":
                memory.relieve(list(self._by_tag.values()), self._portrait.offer.memory_mb)

    async def _sync_now_and_then(self) -> None:
        """Also for reports that wait while the broker is away."""
        while await self._busy.wait():
            await asyncio.sleep(SYNC_ALIVE_S)
            await self.journal.sync()

    async def _tail(self, request: commands.Tail, caller: Caller) -> bytes:
        for run in self._live_runs():
            if (run.match.cluster, run.match.proc) == (request.cluster, request.proc):
                if caller.user != run.owner and not caller.is_administrator:
                    raise RefusedError("only its owner or an administrator may read a job's output")
                part = request.file, request.offset, request.max_bytes
                return await self.deputies.call(run.owner, tail.read, run.plan, *part)
        raise NotNowError(f"job {request.cluster}.{request.proc} is not running")
