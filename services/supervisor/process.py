"""The supervisor's own process: `python -m roost.services.supervisor.process HOME BROKER VERSION`."""

import asyncio
import getpass
import json
import logging
import os
import secrets
import shutil
import signal
import sys
import time
from urllib.parse import urlsplit

from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

from roost.events import calls, log
from roost.events.commands import ListServices, ServiceInfo
from roost.events.errors import RoostError
from roost.events.home import Address, Home, write_private
from roost.services import cgroups, launch, objects
from roost.services.settings import Settings
from roost.services.supervisor import broker_config
from roost.services.supervisor.child import Child
from roost.services.supervisor.find_broker import Broker

SERVICE_USER = "roost services"
POLL_S = 0.01
WATCH_S = 2.0
STOP_PATIENCE_S = 30
MAX_QUICK_DEATHS = 3
LOG_EXCERPT_CHARS = 1500

logger = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, home: Home, settings: Settings, broker: Broker) -> None:
        self._home = home
        self._settings = settings
        self._program = broker
        self._config_file = home.run / "broker.conf"
        self._service_address = Address("", SERVICE_USER, secrets.token_hex(24))
        self._user_address = Address("", getpass.getuser(), secrets.token_hex(24))
        self._broker = Child("broker", [broker.path, "-c", str(self._config_file)], home.logs)
        self._workers = launch.workers(settings)
        self._services = {
            name: Child(name, launch.command(name, home), home.logs)
            for name in dict.fromkeys([*launch.SERVICES, *self._workers])
        }
        self._connection = Nats()

    async def start(self) -> None:
        if any(each.limits == "auto" for each in (self._settings, *self._settings.machines.values())):
            cgroups.step_aside()
        # The process is started by a task, so only after the next line has written its configuration.
        self._broker.start()
        await self._serve_on_a_free_port()
        await log.create_stream(self._connection)
        room = self._settings.object_store
        await objects.create_bucket(
            self._connection, room and room * 2**20, shutil.disk_usage(self._home.store).free // 2
        )
        for service in self._services.values():
            service.start()
        while any(service.last_heard is None for service in self._services.values()):
            await self._pause_unless_failing()

    async def watch(self) -> None:
        """Move the broker if another program has taken its port while it was down."""
        while True:
            await asyncio.sleep(WATCH_S)
            if self._broker.quick_deaths >= MAX_QUICK_DEATHS:
                await self._connection.close()
                await self._serve_on_a_free_port(patient=True)
                for service in self._services.values():
                    service.kill()

    async def stop(self) -> None:
        # The workers go first, while the others can still record their evictions.
        machines = (self._settings, *self._settings.machines.values())
        patience_s = max(each.shutdown_grace for each in machines) + STOP_PATIENCE_S
        await asyncio.gather(*(self._services[name].stop(patience_s) for name in self._workers))
        await asyncio.gather(*(service.stop(STOP_PATIENCE_S) for service in self._services.values()))
        await self._broker.stop(STOP_PATIENCE_S)

    async def _serve_on_a_free_port(self, patient: bool = False) -> None:
        for stale in self._home.run.glob("*.ports"):
            stale.unlink()
        self._configure(broker_config.ANY_FREE_PORT)
        while (url := self._broker_url()) is None:
            await (asyncio.sleep(WATCH_S) if patient else self._pause_unless_failing())
        self._broker.quick_deaths = 0
        # From now on it keeps this port, so that everyone finds it again after a restart.
        self._configure(urlsplit(url).port or 0)
        files = {
            self._home.service_address_file: self._service_address,
            self._home.user_address_file: self._user_address,
        }
        for file, address in files.items():
            write_private(file, json.dumps(address._replace(url=url)._asdict()).encode())
        self._connection = Nats()
        await self._connection.connect(
            url,
            user=SERVICE_USER,
            password=self._service_address.password,
            max_reconnect_attempts=-1,
            reconnect_time_wait=0.1,  # type: ignore[arg-type]
            error_cb=_ignore,
        )
        await self._connection.subscribe(launch.HEARTBEAT_SUBJECT, cb=self._heard)
        await self._connection.subscribe(ListServices.subject, cb=self._list_services)

    def _configure(self, port: int) -> None:
        config = broker_config.render(
            self._home, self._program, port, self._service_address, self._user_address
        )
        write_private(self._config_file, config)

    def _broker_url(self) -> str | None:
        try:
            url: str = json.loads(next(self._home.run.glob(f"*_{self._broker.pid}.ports")).read_bytes())[
                "nats"
            ][0]
        except (StopIteration, ValueError, OSError):
            return None
        return url

    async def _pause_unless_failing(self) -> None:
        for child in (self._broker, *self._services.values()):
            if child.restarts >= MAX_QUICK_DEATHS and child.last_heard is None:
                said = child.log_file.read_text(errors="replace")[-LOG_EXCERPT_CHARS:].partition("\n")[2]
                raise RoostError(f"the {child.name} does not start. {child.log_file} ends:\n{said}")
        await asyncio.sleep(POLL_S)

    async def _heard(self, message: Msg) -> None:
        beat = json.loads(message.data)
        self._broker.last_heard = time.monotonic()
        if (service := self._services.get(beat["name"])) and service.pid == beat["pid"]:
            service.last_heard = time.monotonic()

    async def _list_services(self, message: Msg) -> None:
        now = self._broker.last_heard = time.monotonic()
        rows = [
            ServiceInfo(
                each.name, each.pid, each.last_heard and round(now - each.last_heard, 3), each.restarts
            )
            for each in (self._broker, *self._services.values())
        ]
        headers = {calls.STATUS_HEADER: calls.Status.LAST.value}
        await self._connection.publish(message.reply, calls.encode(rows), headers=headers)


async def _ignore(error: Exception) -> None:
    """The broker's absence shows in its own restarts."""


async def supervise(home: Home, broker: Broker) -> None:
    supervisor = Supervisor(home, launch.settings_in_use(home), broker)

    async def run() -> None:
        try:
            await supervisor.start()
        except Exception as error:
            _tell_starter(
                str(error) if isinstance(error, RoostError) else f"the pool did not start: {error!r}"
            )
            raise
        _tell_starter(launch.READY)
        await supervisor.watch()

    running = asyncio.create_task(run())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    await asyncio.wait([running])
    if not running.cancelled():
        logger.error("the supervisor failed", exc_info=running.exception())
    await supervisor.stop()
    # Not a normal exit, which would wait for nats-py's reconnecting task, and that can ignore cancellation.
    os._exit(0)


def _tell_starter(text: str) -> None:
    """`roost up` reads our standard output to its end; it may have been interrupted meanwhile."""
    try:
        os.write(sys.stdout.fileno(), text.encode(errors="replace"))
    except BrokenPipeError:
        logger.info("nobody waits for the pool to start")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


if __name__ == "__main__":
    launch.log_to_stderr()
    folder, path, version = sys.argv[1:]
    asyncio.run(supervise(Home(folder), Broker(path, tuple(map(int, version.split("."))))))
