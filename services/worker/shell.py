"""The worker's shell: it gives the core its inputs, and carries the core's effects out."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Callable
from functools import partial
from pathlib import Path
from typing import Any

from roost.events.commits import encode_event
from roost.events.errors import NotNowError, RefusedError, RoostError
from roost.events.retrying import wait_while
from roost.formats.errors import FormatError
from roost.protocol import commands, orders, sessions
from roost.protocol.calls import Caller, encode
from roost.protocol.diagnosis import ReadLiveSamples
from roost.protocol.history import DropJobs
from roost.protocol.kept import ListKept, ReadKept
from roost.services.model.settings import Settings
from roost.services.platform import cgroups
from roost.services.runtime import run_store, topics, tracing
from roost.services.runtime.host import Host
from roost.services.runtime.objects import ObjectError
from roost.services.runtime.service import Service
from roost.services.worker import log_identity
from roost.services.worker.core import Core, Done, Entered, HeartbeatDue, Input, Resumed
from roost.services.worker.files import tail
from roost.services.worker.journal import JOURNAL_NAME, Journal
from roost.services.worker.machine.local import LocalMachine
from roost.services.worker.plan import IncompleteCheckpointError, RunError
from roost.services.worker.process import hooks, orphans
from roost.services.worker.process.keeper_link import KeeperFinder
from roost.services.worker.process.keepers import Keepers
from roost.services.worker.process.sampler import Sampler
from roost.services.worker.run_work import WORK, RunWork
from roost.services.worker.runs.lease import Lease
from roost.services.worker.runs.phases import Work
from roost.services.worker.runs.records import Alive, TakenUp
from roost.services.worker.runs.recovery import Recovery
from roost.services.worker.runs.run import (
    Cancel,
    Context,
    Do,
    Effect,
    Keep,
    Now,
    Run,
    Send,
    StoreSeries,
    ToKeeper,
    Trace,
)
from roost.services.worker.sessions.calls import SessionCalls
from roost.services.worker.tools import Tools

SAMPLE_S = 1.0
# After a power cut, a run is known to have been alive until at most this long before.
SYNC_ALIVE_S = 5.0
CLOSE_PATIENCE_S, LOOK_AT_CLOSING_S = 15, 0.02
# Any other error in a run's work is a fault of ours, and goes to the worker's log too.
_FORESEEN = (RunError, IncompleteCheckpointError, OSError, FormatError, ObjectError, RefusedError)
# One of these comes before any final report of a run that has started.
_AFTER_THE_EXIT = ("sending", "salvaging", "syncing")

logger = logging.getLogger(__name__)


class Worker(Service):
    """Runs the jobs matched to one machine, and reports what happens to each run."""

    name = "worker"
    # A link to another pool or to Slurm has its own.
    new_machine: Callable[[Tools, Settings], LocalMachine] = LocalMachine
    new_work: Callable[[Tools, Run], RunWork] = RunWork

    def __init__(self, host: Host, keepers: KeeperFinder = Keepers, folder: Path | None = None) -> None:
        machine, self._folder = host.settings.machine, folder or host.home.worker
        if machine in host.settings.machines:
            self.name, self._folder = f"worker.{machine}", host.home.machines / machine
        super().__init__(host)
        self._tools, self._keepers = Tools(host, self._folder), keepers
        self._orders: asyncio.Queue[list[orders.Order]] = asyncio.Queue()
        self._take_over_log = self.declare_writer(f"worker.{machine}")
        self._send_heartbeat = self.emit(topics.HEARTBEATS)
        self.listen(topics.ORDERS, self._orders.put, machine=machine)
        self.listen(topics.ROLL_CALLS, self._answer_roll_call)
        self.answer(commands.Tail.at(machine), self._tail)
        self.answer(ReadLiveSamples.at(machine), self._samples)
        self.answer(DropJobs.at(machine), self._drop_jobs)
        self.answer(ListKept.at(machine), self._list_kept)
        self.answer(ReadKept.at(machine), self._tools.kept.read)
        calls = SessionCalls(self._folder, lambda: self._core.live_runs(), self._work_of, self._record_entry)
        self.answer(sessions.EnterRun.at(machine), calls.enter)
        self.answer(sessions.ReadSession.at(machine), calls.read)
        self.answer(sessions.WriteSession.at(machine), calls.write)
        self.answer(sessions.SteerSession.at(machine), calls.steer)
        self._runs_lease = Lease(self.settings.lease, self.system.monotonic())
        self._work: dict[Run, RunWork] = {}
        # The time of the last report that the log is known to have.
        self._stored_through = 0.0
        self._has_reconnected = self._has_ended = False
        self._in_contact, self._has_news = asyncio.Event(), asyncio.Event()
        self._busy, self._idle = asyncio.Event(), asyncio.Event()

    async def prepare(self) -> None:
        self._journal = Journal(self._folder / JOURNAL_NAME)
        self._journal.tell_of_damage()
        self._recovery = recovery = Recovery(str(self._folder), self._journal, self.settings.machine)
        # With the keeper gone nobody holds the lease, and the broker may be away for longer than that.
        if not self._keepers.is_there(self._folder):
            await self._kill_orphans({each.taken_up.tag for each in recovery.unended()}, spared=set())
        if self.settings.leave_after:
            self.spawn(self._leave_when_abandoned(self.settings.leave_after))

    async def start(self) -> None:
        space = self._tools.scratch_space
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        had_scratch = space.path.is_dir()
        space.make()
        self._machine = self.new_machine(self._tools, self.settings)
        await self._open_log()
        self._keeper = await self._keepers.connect(self._folder)
        await self._tools.job_relay.open(lambda: self._core.live_runs())
        await self._tools.chirp.open()
        await self._recover(had_scratch)
        await self._tools.chirp.resume(self._core.live_runs())
        self._tools.job_relay.has_runs.set()
        self._machine.sense(self._core.live_runs())
        await self.start_listening()
        self.on_reconnect.append(self._note_reconnection)
        self._listening = self.spawn(self._pass_notices())
        self._feeding = self.spawn(self._machine.feed_attributes(self._has_news.set))
        for work in (self._pass_orders(), self._keep_in_touch(), self._measure(), self._sync_now_and_then()):
            self.spawn(work)
        self.spawn(self._tools.kept.sweep(self._promised_kb))
        self.spawn(self._tools.run_store.run())
        self._trying = self.spawn(self._machine.try_runtimes(self._has_news.set))
        await self._in_contact.wait()

    async def stop(self) -> None:
        """Evict every run, and stay until the scheduler has closed them."""
        self._handle("stop")
        self._heartbeat()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.settings.shutdown_grace + CLOSE_PATIENCE_S):
                await self._idle.wait()
                await self._writer.flush()
        self._has_ended = True
        unclosed = (task for run in self._core.runs.values() for task in self._work_of(run).tasks.values())
        for task in (self._listening, self._feeding, self._trying, *unclosed):
            task.cancel()
        await self.system.kill_all({self._machine.script.tag, *map(hooks.tag_for, self._core.live_runs())})
        await asyncio.wait([self._trying], timeout=CLOSE_PATIENCE_S)
        self._keeper.send("quit")
        self._tools.chirp.close()
        self._tools.job_relay.close()
        self._tools.scratch_space.tidy()

    def _handle(self, given: Input) -> None:
        if self._has_ended:
            return
        try:
            for effect in self._core.handle(given, self._now()):
                self._carry_out(effect)
        except Exception as error:
            # The core may be ahead of the journal, so nothing more is done on its word.
            self._has_ended = True
            self.fail(error)
            raise
        (self._idle if self._core.runs else self._busy).clear()
        (self._busy if self._core.runs else self._idle).set()

    def _carry_out(self, effect: Effect) -> None:
        match effect:
            case Do():
                work = self._work_of(effect.run)
                work.cancel(effect.work)
                work.tasks[effect.work] = self.spawn(self._do(work, *effect))
            case Send():
                self._send(
                    self._journal.append_report(effect.report), effect.report.occurred_at, effect.linger_s
                )
            case Trace():
                tracing.note(*effect.run_id[:2], effect.template, *effect.values)
            case ToKeeper():
                self._keeper.send(**effect.order)
            case Cancel():
                self._work_of(effect.run).cancel(effect.work)
            case Keep(run):
                self._tools.kept.add(run.owner, run.id, run.meter.disk_kb)
            case StoreSeries():
                self._tools.run_store.put(run_store.SAMPLES, *effect)
            case "contact":
                self._in_contact.set()
            case "news":
                self._has_news.set()
            case "retire":
                self.retire()
            case orders.Heartbeat():
                self.spawn(self._send_heartbeat(effect))
            case _:
                if isinstance(effect, TakenUp):
                    # Its number may have been another run's, before the pool was restored.
                    self._tools.kept.forget(effect.order.match.run_id)
                self._journal.append(effect)

    async def _do(self, of_run: RunWork, run: Run, work: Work, arguments: tuple[Any, ...]) -> None:
        tracing.current_job.set(run.id[:2])
        try:
            if work in _AFTER_THE_EXIT and (caller := self._tools.chirp.callers.get(run)):
                await caller.delayed.send()
            done = Done(run, work, await WORK[work](of_run, *arguments))
        except Exception as error:
            if not isinstance(error, _FORESEEN):
                logger.exception("run %s failed in %s", run.id, work)
            done = Done(run, work, error=error)
        # Work may come to its end although it was cancelled.
        if of_run.tasks.get(work) is asyncio.current_task():
            del of_run.tasks[work]
            if work == "closed":
                del self._work[run]
                self._tools.chirp.forget(run)
            self._handle(done)

    def _work_of(self, run: Run) -> RunWork:
        return self._work.get(run) or self._work.setdefault(run, self.new_work(self._tools, run))

    def _now(self) -> Now:
        return Now(self.system.time(), self.system.monotonic())

    def _send(self, report: bytes, occurred_at: float, linger_s: float = 0) -> None:
        self._writer.append_encoded(
            [report], partial(setattr, self, "_stored_through", occurred_at), linger_s
        )

    async def _open_log(self) -> None:
        position = self._journal.position
        if await log_identity.stored_through(self.connection, position) is None:
            await log_identity.until_whole(
                self.host.make_client(self.home, self.settings.machine, self.address)
            )
        self._writer = await self._take_over_log()
        self._writer.before_commit = self._before_commit
        stored_through = await log_identity.stored_through(self.connection, position)
        self._recovery.catch_up(stored_through, self._writer.last_occurred_at)

    async def _recover(self, had_scratch: bool) -> None:
        tools, journal, recovery, keeper = self._tools, self._journal, self._recovery, self._keeper
        told = {notice["tag"] for notice in keeper.earlier_notices}
        lost = recovery.lost(keeper.identity, had_scratch, told)
        kept = {each.taken_up.tag for each in journal.runs.values() if each not in lost}
        known = {each.taken_up.tag for each in (*lost, *recovery.discarded)}
        await self._kill_orphans(known | told - kept, spared={tools.family.keeper, *kept})
        endings = recovery.endings(lost, keeper.identity)
        # Only now, since until its processes were gone the file had to name each run.
        journal.rewrite()
        for record in recovery.discarded:
            tools.deputies.release_tag(record.taken_up.tag)
        for report in list(journal.unsent):
            self._send(encode_event(report), report.occurred_at)
        self._core = Core(Context(self.settings, self._machine, journal, self._now()), self._runs_lease)
        cgroup_parent = cgroups.usable_parent() if self.settings.limits == "auto" else None
        self._handle(Resumed(keeper.identity, keeper.earlier_notices, endings, cgroup_parent))
        live = (tools.scratch_space.scratch_of(run.owner, run.id).path for run in self._core.runs.values())
        tools.scratch_space.delete_strays({*tools.kept.paths(), *live}, self.spawn)

    async def _kill_orphans(self, known: set[int], spared: set[int]) -> None:
        self._recovery.seen_at |= await orphans.kill(self.system, self._tools.family, known, spared)

    async def _before_commit(self) -> None:
        # Whoever hears that a run has failed can read its tails.
        await self._tools.run_store.flush()
        # What a job makes of a folder that is deleted under it is not its own doing.
        self._require_folders()
        await self._sync_journal()

    async def _sync_journal(self) -> None:
        self._journal.stored(self.settings.machine, self._stored_through)
        await self._journal.sync()

    def _require_folders(self) -> None:
        self._journal.require_in_place()
        if not (path := self._tools.scratch_space.path).is_dir():
            raise RoostError(f"{path} was deleted, so the live runs are lost")

    def _promised_kb(self) -> int:
        return sum(max(0, run.match.disk_kb - run.meter.scratch_kb) for run in self._core.live_runs())

    async def _pass_notices(self) -> None:
        async for notice in self._keeper.notices():
            self._handle(notice)

    async def _pass_orders(self) -> None:
        while True:
            message = await self._orders.get()
            if self._has_reconnected and (commit := self._core.last_commit):
                self._has_reconnected = False
                if not await log_identity.has_commit(self.connection, commit):
                    raise RoostError("the pool's log was replaced or restored, so the worker starts anew")
            for order in message:
                self._handle(order)

    def _note_reconnection(self) -> None:
        self._has_reconnected = True
        self._has_news.set()

    async def _answer_roll_call(self, _: bytes) -> None:
        self._has_news.set()

    def _heartbeat(self) -> None:
        self._tools.scratch_space.renew_link()
        unfit = self._machine.look_at_disk()
        self._machine.sense(self._core.live_runs())
        self._handle(HeartbeatDue(unfit))

    async def _keep_in_touch(self) -> None:
        was_unanswered = False
        while True:
            self._has_news.clear()
            self._require_folders()
            self._heartbeat()
            if (
                is_unanswered := self._runs_lease.is_unanswered(self.system.monotonic())
            ) and not was_unanswered:
                logger.warning(
                    "the scheduler is silent; runs go on for the lease of %g s", self._runs_lease.length_s
                )
            elif was_unanswered and not is_unanswered:
                logger.warning("the scheduler answers again")
            was_unanswered = is_unanswered
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), self._runs_lease.pause_s)

    async def _leave_when_abandoned(self, after_s: float) -> None:
        lease = self._runs_lease
        while (left_s := lease.contact_at + lease.length_s + after_s - self.system.monotonic()) > 0:
            await asyncio.sleep(min(left_s, after_s))
        logger.warning("the worker ends, since the scheduler is silent and `leave_after` has passed")
        self.retire()

    async def _measure(self) -> None:
        sampler = Sampler(self.system)
        while await self._busy.wait():
            seen = [run for run in self._core.runs.values() if run.is_executing]
            await asyncio.sleep(SAMPLE_S)
            self._journal.note_alive(Alive(keeper=self._keeper.identity, monotonic_s=self.system.monotonic()))
            # Runs shorter than a sample are left to the totals at their exit, and cost no event.
            lasting = [run for run in seen if run.is_executing]
            if lasting and self._core.policy.watches_runs:
                self._machine.sense(self._core.live_runs())
            self._handle(
                sampler.sample(lasting, self._machine.offer.memory_mb, self._machine.disk_spare_mb())
            )

    async def _sync_now_and_then(self) -> None:
        """Also for reports that wait while the broker is away."""
        while await self._busy.wait():
            await asyncio.sleep(SYNC_ALIVE_S)
            await self._sync_journal()

    async def _record_entry(self, run: Run, by: str, has_terminal: bool) -> None:
        self._handle(Entered(run, by, has_terminal))
        await self._writer.flush()

    async def _samples(self, request: ReadLiveSamples, caller: Caller) -> bytes:
        run = self._core.runs.get(request.run_id)
        return encode(run.activity.series.samples() if run and run.activity else [])

    async def _list_kept(self, request: ListKept, caller: Caller) -> AsyncGenerator[bytes, None]:
        """Until a run is closed and cleaned up here, its folder also has the files that are sent back."""
        await wait_while(
            lambda: any(run.id == request.run_id for run in (*self._core.runs.values(), *self._work)),
            partial(asyncio.sleep, LOOK_AT_CLOSING_S),
            CLOSE_PATIENCE_S,
        )
        if request.run_id in self._core.runs:
            raise NotNowError("job {}.{} is still ending; fetch it once it has".format(*request.run_id))
        async for page in self._tools.kept.listing(request, caller):
            yield page

    async def _drop_jobs(self, request: DropJobs, caller: Caller) -> bytes:
        caller.require_administrator()
        await self._tools.kept.drop(request.jobs)
        # Nothing says which bundles have the job's program.
        self._tools.remote.cache.clear()
        await self._journal.drop_ended_runs()
        return b""

    async def _tail(self, request: commands.Tail, caller: Caller) -> bytes:
        for run in self._core.live_runs():
            if run.id[:2] == (request.cluster, request.proc):
                if caller.user != run.owner and not caller.is_administrator:
                    raise RefusedError("only its owner or an administrator may read a job's output")
                part = request.file, request.offset, request.max_bytes
                return await self._tools.deputies.call(run.owner, tail.read, self._work_of(run).plan, *part)
        raise NotNowError(f"job {request.cluster}.{request.proc} is not running")
