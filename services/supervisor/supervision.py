"""Starting a head's broker and services, keeping them running, and stopping them in order."""

import asyncio
import contextlib
import logging
import os
import signal
from collections.abc import Callable
from typing import Any

import nats.errors

from roost.events.errors import RoostError
from roost.protocol import calls, operations
from roost.protocol import roster as requests
from roost.protocol.cancelling import end_tasks
from roost.protocol.commands import ListServices
from roost.protocol.home import Home, write_private
from roost.services.model.settings import Settings
from roost.services.model.settings.clouds import require_reachable
from roost.services.runtime import launch, topics
from roost.services.runtime.answering import Answer
from roost.services.runtime.heads import read_head, supervisor_id
from roost.services.runtime.tasks import Tasks
from roost.services.supervisor import links, start_progress
from roost.services.supervisor.backups import former_heads, restoring
from roost.services.supervisor.broker import damage, forming
from roost.services.supervisor.broker.find_broker import Broker
from roost.services.supervisor.broker.manager import BrokerManager
from roost.services.supervisor.broker.registrar import Registrar
from roost.services.supervisor.child import Child
from roost.services.supervisor.handover import Handover, leave_runs_to_keeper
from roost.services.supervisor.health.monitor import Monitor
from roost.services.supervisor.history.archive_folder import ArchiveFolder
from roost.services.supervisor.history.archivist import Archivist
from roost.services.supervisor.history.clearing import Clearing
from roost.services.supervisor.history.commands import Commands
from roost.services.supervisor.history.editions import rewrite_apart
from roost.services.supervisor.history.upkeep import Upkeep
from roost.services.supervisor.housekeeping import Housekeeping
from roost.services.supervisor.reloading import Reloader

POLL_S = 0.01
WATCH_S = 2.0
STOP_PATIENCE_S = 30
DESTROY_VMS_PATIENCE_S = 60
MAX_QUICK_DEATHS = 3

logger = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, home: Home, broker: Broker, children: list[Child]) -> None:
        self._home = home
        self._head = read_head(home)
        self._broker = BrokerManager(home, self._head, broker)
        self._broker.on_log_cut = self._log_was_cut
        self._children = children
        self._reloader = Reloader(home, children, heard=True, adopt=self._adopt)
        self._monitor = Monitor(home, self._head, self._settings, self._broker, children)
        self._housekeeping = Housekeeping(home, lambda: self._settings)
        self._keeping_history: list[asyncio.Task[None]] = []
        home.stopping_file.unlink(missing_ok=True)
        # While `roost up` waits, a process that does not start is an error; after that it is tried for ever.
        self._is_awaited = True
        self._spawn = Tasks(
            lambda error: logger.error("a task of the supervisor failed", exc_info=error)
        ).spawn

    @property
    def _settings(self) -> Settings:
        return self._reloader.settings

    @property
    def has_started(self) -> bool:
        return self._monitor.has_started

    async def run(self, stopped: asyncio.Event) -> BaseException | None:
        """Until it is stopped, or meets what the pool cannot go on with, which it returns."""
        upkeep = (self._reloader.run(), self._monitor.run(), self._housekeeping.run())
        tasks = [asyncio.create_task(each) for each in (*upkeep, self._start_and_watch(), stopped.wait())]
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await end_tasks(tasks)
        return next(filter(None, (task.exception() for task in ended)), None)

    async def _start_and_watch(self) -> None:
        await self._start_unless_stalled()
        start_progress.tell("ready")
        self._monitor.has_started = True
        await self._watch()

    async def _start_unless_stalled(self) -> None:
        minding = asyncio.create_task(start_progress.until_stalled(self._awaited))
        starting = asyncio.create_task(self._start())
        try:
            await asyncio.wait([starting, minding], return_when=asyncio.FIRST_COMPLETED)
            if not starting.done() and self._head.replicas == 1:
                raise RoostError("\n".join(each.why_it_does_not_start() for each in minding.result()))
            if not starting.done():
                self._wait_for_other_heads()
            await starting
        finally:
            await end_tasks([minding, starting])

    def _awaited(self) -> list[Child]:
        return [each for each in self._children if each.is_kept and not each.is_heard] or [self._broker.child]

    def _adopt(self, settings: Settings) -> None:
        require_reachable(settings.clouds, len(self._head.places))
        self._monitor.adopt(settings)

    def _wait_for_other_heads(self) -> None:
        self._is_awaited = False
        start_progress.tell("waiting")

    async def _start(self) -> None:
        # The process is started by a task, so only after the next line has written its configuration.
        self._broker.child.start()
        await self._broker.serve(self._pause_unless_failing)
        if not await forming.others_listen(self._head):
            self._wait_for_other_heads()
        await self._create_streams()
        await restoring.finish(self._home, self._head, self._broker.connection)
        await self._open_history()
        await self._broker.look_at_log()
        await self._listen()
        for service in self._children:
            if not service.retired.is_set():
                service.start()
        # First: it restarts a broker whose copy is stuck, from which a service may be trying to read.
        await self._broker.catch_up(self._pause_unless_failing)
        while not all(each.is_heard or each.retired.is_set() for each in self._children):
            await self._pause_unless_failing()
        self._housekeeping.put_back()

    async def _create_streams(self) -> None:
        minding = []
        if self._head.replicas > 1:
            minding.append(
                self._spawn(forming.restart_until_formed(self._home, self._head, self._broker.child))
            )
        try:
            await self._broker.create_streams(self._settings, self._pause_unless_failing)
        finally:
            await end_tasks(minding)

    async def _open_history(self) -> None:
        head = self._head
        archivist = Archivist(self._broker.connection, ArchiveFolder(self._home), head.number, head.replicas)
        await archivist.start()
        clearing = Clearing(self._home, self._broker, self._children, lambda: self._settings)
        self._history = Upkeep(archivist, clearing, lambda: self._settings.retention_s, rewrite_apart)
        self._history_commands = Commands(archivist)

    async def _watch(self) -> None:
        served_by = self._broker.child.pid
        self._keeping_history = [self._spawn(self._history.run())]
        if self._home.restored_file.exists():
            hearing = self._monitor.watchdog.hearing
            self._spawn(former_heads.give_up(self._home, self._broker.connection, hearing))
        while True:
            if self._head.replicas > 1:
                await self._tell_heads(self._monitor.table.own_rows())
            await asyncio.sleep(WATCH_S)
            with contextlib.suppress(OSError):
                self._broker.write_missing_files()
            await self._check_store()
            if self._broker.child.quick_deaths >= MAX_QUICK_DEATHS and not self._head.places:
                await self._move_broker()
            # A broker that has started again may lack a stream.
            if (pid := self._broker.child.pid) and pid != served_by and self._head.replicas == 1:
                with contextlib.suppress(nats.errors.Error, OSError):
                    await self._broker.create_streams(self._settings, self._pause_unless_failing)
                    served_by = pid
            await self._broker.look_at_log()

    async def _check_store(self) -> None:
        self._broker.child.raise_failure()
        for service in self._children:
            if service.last_status == launch.LOG_DAMAGED:
                service.last_status = None
                if self._head.replicas == 1:
                    await asyncio.to_thread(ArchiveFolder(self._home).require_whole)
                await self._broker.look_at_log(is_suspect=True)

    def _log_was_cut(self, text: str) -> None:
        start_progress.report(text)
        for service in self._children:
            service.send_signal(signal.SIGKILL)

    async def stop(self) -> None:
        await self._monitor.stop()
        await end_tasks(self._keeping_history)
        # The workers go first, while the others can still record their evictions.
        machines = (self._settings, *self._settings.machines.values())
        patience_s = max(each.shutdown_grace for each in machines) + STOP_PATIENCE_S
        with contextlib.suppress(OSError):
            self._home.stopping_file.touch()
        first = dict.fromkeys(launch.workers(self._settings), patience_s)
        first |= {each.name: patience_s for each in links.among(self._children)}
        first[launch.CLOUD] = patience_s + DESTROY_VMS_PATIENCE_S
        await asyncio.gather(*(each.stop(first[each.name]) for each in self._children if each.name in first))
        await self._stop_services_and_broker()

    async def stop_all_but_jobs(self) -> None:
        await self._monitor.stop()
        await end_tasks(self._keeping_history)
        workers = [each for each in self._children if each.name in launch.workers(self._settings)]
        await asyncio.gather(*map(leave_runs_to_keeper, (*workers, *links.among(self._children))))
        await self._stop_services_and_broker()

    async def _stop_services_and_broker(self) -> None:
        await asyncio.gather(*(service.stop(STOP_PATIENCE_S) for service in self._children))
        if self.has_started and self._broker.child.pid:
            with contextlib.suppress(RoostError):
                await self._broker.look_at_log()
        await self._broker.child.stop(STOP_PATIENCE_S)
        if self._head.replicas > 1 and not self._home.log_end_file.exists():
            with contextlib.suppress(OSError):
                damage.note_end_of_copy(self._home)

    async def _move_broker(self) -> None:
        """Another program has taken a personal pool's port while its broker was down."""

        async def pause() -> None:
            self._broker.child.raise_failure()
            await asyncio.sleep(WATCH_S)

        await self._broker.connection.close()
        await end_tasks(self._keeping_history)
        await self._broker.serve(pause)
        await self._open_history()
        self._keeping_history = [self._spawn(self._history.run())]
        await self._listen()
        for service in self._children:
            service.send_signal(signal.SIGKILL)

    async def _listen(self) -> None:
        bus, monitor = self._broker.bus, self._monitor
        monitor.connect(bus.connection)
        await bus.listen(
            topics.BEATS, monitor.table.heard_service, supervisor=supervisor_id(self._home)
        ).start()
        await bus.listen(topics.HEADS, monitor.table.heard_head).start()
        await bus.listen(topics.SLURM_NEEDED, self._slurm_needed).start()
        self._tell_heads = bus.emit(topics.HEADS)
        own_machines = [self._settings.machine, *self._settings.machines, *launch.link_names(self._settings)]
        registrar = Registrar(bus.connection, self._head, own_machines)
        handlers: dict[type[calls.Request], Callable[[Any, calls.Caller], Answer]] = {
            ListServices: self._list_services,
            operations.ReadProblems: monitor.pool.read_problems,
            operations.Trace: monitor.pool.trace,
            operations.Examine: monitor.pool.examine,
            operations.ReadMetrics: monitor.read_metrics,
            requests.Enrol: registrar.enrol,
            requests.Join: registrar.join,
            requests.Revoke: registrar.revoke,
            requests.ListCredentials: registrar.credentials,
            **self._history_commands.handlers,
        }
        for kind, handler in handlers.items():
            # Any one head answers.
            await bus.answer(kind, handler, queue="supervisors", needs_log=False).start()
        if self._head.authority:
            self._spawn(self._broker.follow_roster())

    async def _slurm_needed(self, _: bytes) -> None:
        if self.has_started and not self._home.stopping_file.exists():
            links.keep_slurm_running(self._children)

    async def _pause_unless_failing(self) -> None:
        await self._check_store()
        for child in (self._broker.child, *self._children):
            if child.restarts >= MAX_QUICK_DEATHS and not child.is_heard and self._is_awaited:
                raise RoostError(child.why_it_does_not_start())
        await asyncio.sleep(POLL_S)

    async def _list_services(self, request: ListServices, caller: calls.Caller) -> bytes:
        return calls.encode(self._monitor.table.all_rows())


async def supervise(home: Home, broker: Broker, children: list[Child]) -> None:
    supervisor = Supervisor(home, broker, children)
    stopped = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    handover = Handover(home, stopped)
    failure = await supervisor.run(stopped)
    # Not a normal exit, which would wait for nats-py's reconnecting task, and that can ignore cancellation.
    status = 1
    try:
        if failure:
            _tell_failure(home, failure)
        elif handover.command:
            handover.tell_progress_to_asker()
            await supervisor.stop_all_but_jobs()
            handover.become_successor()
        # After a failure, as after a crash, the keepers hold the jobs for the next start.
        if not failure or not (supervisor.has_started or handover.is_successor) or not home.path.exists():
            await supervisor.stop()
        status = 1 if failure else 0
    except Exception:
        logger.exception("the supervisor failed to stop the pool")
    finally:
        os._exit(status)


def _tell_failure(home: Home, error: BaseException) -> None:
    is_foreseen = isinstance(error, RoostError)
    text = str(error) if is_foreseen else f"the supervisor met {error!r}; see {home.logs}"
    logger.error("the supervisor failed: %s", text, exc_info=None if is_foreseen else error)
    with contextlib.suppress(OSError):
        write_private(home.failure_file, text.encode(errors="replace"))
    start_progress.tell("failed", text)
