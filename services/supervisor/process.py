"""The supervisor's own process: `python -m roost.services.supervisor.process HOME BROKER VERSION`."""

import asyncio
import contextlib
import json
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

import nats.errors
from nats.aio.msg import Msg

from roost.events.errors import RoostError
from roost.protocol import calls, operations
from roost.protocol import roster as requests
from roost.protocol.commands import ListServices, ServiceInfo
from roost.protocol.home import Home, write_private
from roost.services.model.settings import Settings
from roost.services.platform import cgroups
from roost.services.runtime import launch
from roost.services.runtime.answering import Answer, Caller, Calls, R, validating
from roost.services.runtime.heads import heartbeat_subject, read_head
from roost.services.supervisor import start_progress
from roost.services.supervisor.backups import former_heads, restoring
from roost.services.supervisor.broker import damage
from roost.services.supervisor.broker.find_broker import Broker
from roost.services.supervisor.broker.manager import BrokerManager
from roost.services.supervisor.broker.registrar import Registrar
from roost.services.supervisor.child import Child
from roost.services.supervisor.health.monitor import Monitor
from roost.services.supervisor.housekeeping import Upkeep

HEADS_SUBJECT = "heartbeat.head"
POLL_S = 0.01
WATCH_S = 2.0
STOP_PATIENCE_S = 30
DESTROY_VMS_PATIENCE_S = 60
MAX_QUICK_DEATHS = 3

logger = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, home: Home, settings: Settings, broker: Broker) -> None:
        self._home = home
        self._head = read_head(home)
        self._brokering = BrokerManager(home, self._head, broker)
        self._broker = self._brokering.child
        self._workers = launch.workers(settings)
        self._services = {
            name: Child(name, launch.command(name, home), home.logs)
            for name in dict.fromkeys([*launch.SERVICES, *self._workers, launch.CLOUD])
        }
        home.stopping_file.unlink(missing_ok=True)
        if not settings.clouds and not home.clouds_file.exists():
            self._services[launch.CLOUD].retired.set()
        # What each other head last said of its processes, and when.
        self._other_heads: dict[int, tuple[float, list[ServiceInfo]]] = {}
        # While `roost up` waits, a process that does not start is an error; after that it is tried for ever.
        self._is_awaited = True
        self._brokering.on_log_cut = self._log_was_cut
        self._upkeep = Upkeep(home)
        self._calls = Calls()
        self._tasks: set[asyncio.Task[None]] = set()
        self.operations = Monitor(home, self._head, self._brokering, self._services, self._all_processes)

    @property
    def _settings(self) -> Settings:
        return self.operations.settings

    async def start(self) -> None:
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
            minding.cancel()
            starting.cancel()

    def _awaited(self) -> list[Child]:
        return [each for each in self._services.values() if each.is_kept and not each.last_heard] or [
            self._broker
        ]

    def _wait_for_other_heads(self) -> None:
        self._is_awaited = False
        start_progress.tell("waiting")

    async def _start(self) -> None:
        if any(each.limits == "auto" for each in (self._settings, *self._settings.machines.values())):
            cgroups.step_aside()
        # The process is started by a task, so only after the next line has written its configuration.
        self._broker.start()
        await self._brokering.serve(self._pause_unless_failing)
        if not await self._other_heads_listen():
            self._wait_for_other_heads()
        await self._brokering.create_streams(self._settings, self._pause_unless_failing)
        await restoring.finish(self._home, self._head, self._brokering.connection)
        await self._brokering.look_at_log()
        await self._listen()
        for service in self._services.values():
            if not service.retired.is_set():
                service.start()
        while not all(each.last_heard or each.retired.is_set() for each in self._services.values()):
            await self._pause_unless_failing()
        self._upkeep.look(self._settings)

    async def watch(self) -> None:
        """Raises what the pool cannot go on with."""
        served_by = self._broker.pid
        if self._home.restored_file.exists():
            self._spawn(
                former_heads.give_up(self._home, self._brokering.connection, self.operations.watchdog.hearing)
            )
        while True:
            if self._head.replicas > 1:
                await self._tell(HEADS_SUBJECT, calls.encode(self._own_processes()))
            await asyncio.sleep(WATCH_S)
            if not self._home.path.exists():
                raise RoostError(f"{self._home.path} was deleted")
            with contextlib.suppress(OSError):
                self._upkeep.look(self._settings)
                self._brokering.write_missing_files()
            await self._check_store()
            if self._broker.quick_deaths >= MAX_QUICK_DEATHS and not self._head.places:
                await self._move_broker()
            # A broker that has started again may lack a stream.
            if (pid := self._broker.pid) and pid != served_by and self._head.replicas == 1:
                with contextlib.suppress(nats.errors.Error, OSError):
                    await self._brokering.create_streams(self._settings, self._pause_unless_failing)
                    served_by = pid
            await self._brokering.look_at_log()

    async def _check_store(self) -> None:
        self._broker.raise_failure()
        for service in self._services.values():
            if service.last_status == launch.LOG_DAMAGED:
                service.last_status = None
                await self._brokering.look_at_log(is_suspect=True)

    def _log_was_cut(self, text: str) -> None:
        start_progress.report(text)
        for service in self._services.values():
            service.send_signal(signal.SIGKILL)

    async def stop(self) -> None:
        await self.operations.stop()
        # The workers go first, while the others can still record their evictions.
        machines = (self._settings, *self._settings.machines.values())
        patience_s = max(each.shutdown_grace for each in machines) + STOP_PATIENCE_S
        with contextlib.suppress(OSError):
            self._home.stopping_file.touch()
        await asyncio.gather(
            self._services[launch.CLOUD].stop(patience_s + DESTROY_VMS_PATIENCE_S),
            *(self._services[name].stop(patience_s) for name in self._workers),
        )
        await asyncio.gather(*(service.stop(STOP_PATIENCE_S) for service in self._services.values()))
        if self.operations.has_started and self._broker.pid:
            with contextlib.suppress(RoostError):
                await self._brokering.look_at_log()
        await self._broker.stop(STOP_PATIENCE_S)
        if self._head.replicas > 1 and not self._home.log_end_file.exists():
            with contextlib.suppress(OSError):
                damage.note_end_of_copy(self._home)

    async def _move_broker(self) -> None:
        """Another program has taken a personal pool's port while its broker was down."""

        async def pause() -> None:
            self._broker.raise_failure()
            await asyncio.sleep(WATCH_S)

        await self._brokering.connection.close()
        await self._brokering.serve(pause)
        await self._listen()
        for service in self._services.values():
            service.send_signal(signal.SIGKILL)

    async def _other_heads_listen(self) -> bool:
        for host, port in self._head.places[: self._head.number - 1] + self._head.places[self._head.number :]:
            try:
                _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), WATCH_S)
            except OSError:
                return False
            writer.close()
        return True

    async def _listen(self) -> None:
        connection = self._brokering.connection
        await connection.subscribe(heartbeat_subject(self._home), cb=self._heard)
        await connection.subscribe(HEADS_SUBJECT, cb=self._heard_head)
        registrar = Registrar(connection, self._head, [self._settings.machine, *self._settings.machines])
        self.operations.connect(connection)
        await self._answer(ListServices, self._list_services)
        await self._answer(operations.ReadProblems, self.operations.pool.read_problems)
        await self._answer(operations.Trace, self.operations.pool.trace)
        await self._answer(operations.Examine, self.operations.pool.examine)
        await self._answer(operations.ReadMetrics, self.operations.read_metrics)
        await self._answer(requests.Enrol, registrar.enrol)
        await self._answer(requests.Join, registrar.join)
        await self._answer(requests.Revoke, registrar.revoke)
        await self._answer(requests.ListCredentials, registrar.credentials)
        if self._head.authority:
            self._spawn(self._brokering.follow_roster())

    async def _answer(self, kind: type[R], handler: Callable[[R, Caller], Answer]) -> None:
        start = validating(kind, handler)

        async def reply(message: Msg) -> None:
            await self._tell(message.reply, *await self._calls.reply_to(message, start))

        async def receive(message: Msg) -> None:
            self._spawn(reply(message))

        # One head answers, and the broker prefers its own.
        await self._brokering.connection.subscribe(kind.subject, queue="supervisors", cb=receive)

    async def _tell(self, subject: str, body: bytes, headers: dict[str, str] | None = None) -> None:
        with contextlib.suppress(nats.errors.Error):
            if self._brokering.connection.is_connected:
                await self._brokering.connection.publish(subject, body, headers=headers)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _pause_unless_failing(self) -> None:
        await self._check_store()
        for child in (self._broker, *self._services.values()):
            if child.restarts >= MAX_QUICK_DEATHS and child.last_heard is None and self._is_awaited:
                raise RoostError(child.why_it_does_not_start())
        await asyncio.sleep(POLL_S)

    async def _heard(self, message: Msg) -> None:
        beat = json.loads(message.data)
        self._broker.last_heard = time.monotonic()
        if (service := self._services.get(beat["name"])) and service.pid == beat["pid"]:
            service.last_heard, service.standing_by = time.monotonic(), beat["standby"]
            self.operations.watchdog.hearing.heard("service", service.name)

    async def _heard_head(self, message: Msg) -> None:
        rows = [ServiceInfo(**row) for row in json.loads(message.data)]
        self.operations.watchdog.hearing.heard("head", str(rows[0].head))
        if rows[0].head != self._head.number:
            self._other_heads[rows[0].head] = time.monotonic(), rows

    def _own_processes(self) -> list[ServiceInfo]:
        now = time.monotonic()
        return [
            ServiceInfo(
                each.name,
                each.pid,
                each.last_heard and round(now - each.last_heard, 3),
                each.restarts,
                self._head.number,
                each.standing_by,
            )
            for each in (self._broker, *self._services.values())
            if not each.retired.is_set()
        ]

    async def _list_services(self, request: ListServices, caller: Caller) -> bytes:
        return calls.encode(self._all_processes())

    def _all_processes(self) -> list[ServiceInfo]:
        now = self._broker.last_heard = time.monotonic()
        rows = self._own_processes()
        for number in set(range(1, self._head.replicas + 1)) - {self._head.number}:
            heard_at, theirs = self._other_heads.get(
                number, (now, [ServiceInfo("broker", None, None, 0, number)])
            )
            rows += [
                replace(
                    row,
                    heartbeat_age_s=row.heartbeat_age_s and round(row.heartbeat_age_s + now - heard_at, 3),
                )
                for row in theirs
            ]
        return sorted(rows, key=lambda row: row.head)


async def supervise(home: Home, broker: Broker) -> None:
    supervisor = Supervisor(home, launch.settings_in_use(home), broker)

    async def run() -> None:
        await supervisor.start()
        start_progress.tell("ready")
        supervisor.operations.has_started = True
        await supervisor.watch()

    async def run_and_look_after() -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(supervisor.operations.run())
            await run()

    running = asyncio.create_task(run_and_look_after())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    await asyncio.wait([running])
    # Not a normal exit, which would wait for nats-py's reconnecting task, and that can ignore cancellation.
    status = 1
    try:
        if not running.cancelled():
            _tell_failure(home, running.exception())
        # After a failure, as after a crash, the keepers hold the jobs for the next start.
        if running.cancelled() or not supervisor.operations.has_started or not home.path.exists():
            await supervisor.stop()
        status = 0 if running.cancelled() else 1
    except Exception:
        logger.exception("the supervisor failed to stop the pool")
    finally:
        os._exit(status)


def _tell_failure(home: Home, error: BaseException | None) -> None:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    is_foreseen = isinstance(error, RoostError)
    text = str(error) if is_foreseen else f"the supervisor met {error!r}; see {home.logs}"
    logger.error("the supervisor failed: %s", text, exc_info=None if is_foreseen else error)
    with contextlib.suppress(OSError):
        write_private(home.failure_file, text.encode(errors="replace"))
    start_progress.tell("failed", text)


if __name__ == "__main__":
    launch.log_to_stderr()
    folder, path, version = sys.argv[1:]
    asyncio.run(supervise(Home(folder), Broker(path, tuple(map(int, version.split("."))))))
