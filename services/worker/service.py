"""The worker's shell: heartbeats, orders, the keeper's notices, and reports to the log."""

import asyncio
import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from nats.aio.msg import Msg

from roost.events import commands, orders
from roost.events import models as ev
from roost.events.calls import PAGE_BYTES
from roost.events.errors import RefusedError
from roost.events.home import Address, Home
from roost.events.orders import Contact, Heartbeat, Order, RunId, Start
from roost.formats.classad import ClassAd
from roost.services import processes, tags
from roost.services.answering import Caller
from roost.services.objects import Objects
from roost.services.settings import Settings
from roost.services.shell import HEARTBEAT_S, Service
from roost.services.worker.journal import Closed, Journal, TakenUp, reported
from roost.services.worker.keeper_link import KeeperLink
from roost.services.worker.offer import make_offer
from roost.services.worker.runner import Runner
from roost.services.worker.scratch import Scratch

SAMPLE_S = 1.0
CLOSE_PATIENCE_S = 15
MAX_FILE_THREADS = 64


class Worker(Service):
    """Runs the jobs matched to one machine, and reports what happens to each run."""

    name = "worker"

    def __init__(self, home: Home, settings: Settings, address: Address) -> None:
        self._folder = home.worker
        if settings.machine in settings.machines:
            self.name, self._folder = f"worker.{settings.machine}", home.machines / settings.machine
        super().__init__(home, settings, address)
        self._take_over_log = self.declare_writer(f"worker.{settings.machine}")
        self.answer(commands.Tail.at(settings.machine), self._tail)
        self.runs_folder = self._folder / "runs"
        self._runners: dict[RunId, tuple[Runner, asyncio.Task[None]]] = {}
        self._by_tag: dict[int, Runner] = {}
        self._orders: asyncio.Queue[Msg] = asyncio.Queue()
        self._epoch = 0
        self._stopping = False
        self._in_contact = asyncio.Event()
        self._busy = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()

    async def start(self) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(MAX_FILE_THREADS))
        for folder in (self._folder, self.runs_folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        self._offer = make_offer(self.settings, self.runs_folder)
        self.machine_ad = ClassAd.from_stored(self._offer.attributes)
        self.objects = Objects(self.connection)
        self._writer = await self._take_over_log()
        self.journal = Journal(self._folder / "journal.jsonl", self._writer.last_occurred_at)
        self.keeper = await KeeperLink.connect(self._folder)
        await self._recover()
        await self.connection.subscribe(orders.order_subject(self.settings.machine), cb=self._orders.put)
        await self.connection.subscribe(orders.ROLL_CALL_SUBJECT, cb=self._heartbeat)
        self.on_reconnect.append(lambda: self.spawn(self._heartbeat()))
        self._listening = self.spawn(self._pass_notices())
        for work in (self._obey_orders(), self._keep_in_touch(), self._measure()):
            self.spawn(work)
        await self._in_contact.wait()

    async def stop(self) -> None:
        """Evict every run, and stay until the scheduler has closed them."""
        self._stopping = True
        await self._heartbeat()
        for runner, _ in self._runners.values():
            runner.stop("the worker was stopped", "evicted", self.settings.shutdown_grace)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.settings.shutdown_grace + CLOSE_PATIENCE_S):
                await self._idle.wait()
                await self._writer.flush()
        self._listening.cancel()
        self.keeper.send("quit")

    def report(self, kind: type[ev.Report], run_id: RunId, **fields: Any) -> None:
        cluster, proc, run = run_id
        now = max(time.time(), self.journal.last_report_time + 1e-6)
        report = kind(occurred_at=now, cluster=cluster, proc=proc, run=run, **fields)
        self.journal.write(reported(report))
        self._send(report)

    def _send(self, report: ev.Report) -> None:
        self._writer.append([report], lambda: self.journal.stored(report))

    async def _recover(self) -> None:
        for report in list(self.journal.unsent):
            self._send(report)
        runners = [Runner(self, story) for story in self.journal.stories.values()]
        orphaned = [
            runner
            for runner, story in zip(runners, self.journal.stories.values(), strict=True)
            if story.taken_up.keeper != self.keeper.identity and not runner.has_ended
        ]
        await processes.kill_all({runner.tag for runner in orphaned})
        for runner in orphaned:
            runner.end(ev.RunLost, reason="the machine restarted or the worker's keeper died")
        for runner in runners:
            self._begin(runner)
        for notice in self.keeper.earlier_notices:
            if notice["tag"] in self._by_tag:
                self._by_tag[notice["tag"]].notice(notice)
            else:
                self.keeper.send("forget", tag=notice["tag"])
        found = {Scratch.owning(str(path)).path for path in self.runs_folder.iterdir()}
        for path in found - {runner.scratch.path for runner in runners}:
            self.spawn(Scratch(path).delete())

    def _begin(self, runner: Runner) -> None:
        self._runners[runner.match.run_id] = runner, self.spawn(runner.run())
        self._by_tag[runner.tag] = runner
        self._idle.clear()
        self._busy.set()

    async def _pass_notices(self) -> None:
        async for notice in self.keeper.notices():
            if runner := self._by_tag.get(notice["tag"]):
                runner.notice(notice)

    async def _obey_orders(self) -> None:
        while True:
            order = Order.model_validate_json((await self._orders.get()).data)
            if order.epoch >= self._epoch:
                self._epoch = order.epoch
                self._obey(order.body)

    def _obey(self, order: Start | Contact | orders.Forwarded) -> None:
        if isinstance(order, Contact):
            self._renew(order)
        elif isinstance(order, Start):
            if order.match.run_id not in self._runners:
                self._take_up(order)
        elif order.run_id in self._runners:
            runner, _ = self._runners[order.run_id]
            match order:
                case ev.RunClosed():
                    self._close(order.run_id)
                case ev.EvictionAsked():
                    runner.stop(order.reason, order.cause, 0 if order.fast else None)
                case ev.SignalAsked():
                    runner.send_signal(order.signal)
                case ev.JobSuspended() | ev.JobContinued():
                    runner.suspend(isinstance(order, ev.JobSuspended))

    def _renew(self, contact: Contact) -> None:
        self.keeper.send("renew", lease_s=self.settings.lease)
        for run_id in self._runners.keys() & contact.closed:
            self._close(run_id)
        for run_id, (runner, _) in self._runners.items():
            runner.suspend(run_id in contact.suspended)
        self._in_contact.set()

    def _take_up(self, order: Start) -> None:
        refusal = "the worker is stopping" if self._stopping else self._lack_of_room(order.match)
        taken_up = TakenUp(
            order=order, monotonic_s=time.monotonic(), tag=tags.new_tag(), keeper=self.keeper.identity
        )
        self.journal.write(taken_up)
        runner = Runner(self, self.journal.stories[order.match.run_id])
        if order.accepted_before:
            runner.end(ev.RunLost, reason="the worker has no record of the run")
        elif refusal:
            runner.end(ev.RunDeclined, reason=refusal)
        self._begin(runner)

    def _lack_of_room(self, match: ev.JobMatched) -> str | None:
        holding = [match, *(runner.match for runner, _ in self._runners.values() if not runner.has_ended)]
        for resource in ("cpus", "memory_mb", "disk_kb"):
            if match.slot and sum(getattr(each, resource) for each in holding) > getattr(
                self._offer, resource
            ):
                return f"the worker has too little {resource} free"
        return None

    def _close(self, run_id: RunId) -> None:
        runner, task = self._runners.pop(run_id)
        del self._by_tag[runner.tag]
        task.cancel()
        self.keeper.send("forget", tag=runner.tag)
        self.journal.write(Closed(run_id=run_id))
        self.spawn(self._clean_up(runner))
        if not self._runners:
            self._busy.clear()
            self._idle.set()

    async def _clean_up(self, runner: Runner) -> None:
        if runner.is_executing:
            await processes.kill_all({runner.tag})
        await runner.scratch.delete()

    async def _heartbeat(self, roll_call: Msg | None = None) -> None:
        beat = Heartbeat(
            machine=self.settings.machine,
            offer=self._offer,
            runs=list(self._runners),
            stopping=self._stopping,
        )
        await self.tell(orders.HEARTBEAT_SUBJECT, beat.model_dump_json().encode())

    async def _keep_in_touch(self) -> None:
        while True:
            await self._heartbeat()
            await asyncio.sleep(min(HEARTBEAT_S, self.settings.lease / 4))

    async def _measure(self) -> None:
        while await self._busy.wait():
            seen = {tag for tag, runner in self._by_tag.items() if runner.is_executing}
            await asyncio.sleep(SAMPLE_S)
            # Runs shorter than a sample are left to the totals at their exit, and cost no event.
            for tag, pids in tags.find(seen & self._by_tag.keys()).items():
                if self._by_tag[tag].is_executing:
                    self._by_tag[tag].measure(pids)

    async def _tail(self, request: commands.Tail, caller: Caller) -> bytes:
        job = (request.cluster, request.proc)
        runner = next(
            (each for (cluster, proc, _), (each, _) in self._runners.items() if (cluster, proc) == job), None
        )
        if runner is None or runner.has_ended:
            raise RefusedError(f"job {request.cluster}.{request.proc} is not running")
        if runner.plan.text("Owner") != caller.user:
            raise RefusedError("only its owner may read a job's output")
        stream = {"stdout": "Out", "stderr": "Err"}.get(request.file)
        folder = os.path.realpath(runner.plan.cwd)
        path = (
            runner.plan.stream_path(stream)
            if stream
            else os.path.realpath(os.path.join(folder, request.file))
        )
        if not stream and os.path.commonpath([folder, path]) != folder:
            raise RefusedError(f"{request.file} is outside the job's folder")
        if not stream and not os.path.isfile(path):
            raise RefusedError(f"the job has no file {request.file}")
        return await asyncio.to_thread(_read_part, path, request.offset, min(request.max_bytes, PAGE_BYTES))


def _read_part(path: str, offset: int | None, max_bytes: int) -> bytes:
    if not os.path.isfile(path):
        return b"0\n"
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, min(size, size - max_bytes if offset is None else offset)))
        data = file.read(max(0, max_bytes))
        return b"%d\n%s" % (file.tell(), data)
