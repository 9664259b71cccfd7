"""One process's share of a pool: a connection, a reader of the log, and any set of services."""

import asyncio
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from faststream.nats import NatsBroker

from roost.protocol.addresses import Address
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.services.model.settings import Settings
from roost.services.platform.system import System
from roost.services.runtime import leases, snapshots, topics
from roost.services.runtime.bus import Bus
from roost.services.runtime.follower import Follower
from roost.services.runtime.objects import Objects
from roost.services.runtime.tasks import Tasks


class Hosted(Protocol):
    """What a host needs of a `Service`."""

    threads: int
    is_retired: bool

    async def run(self) -> None: ...
    def ask_to_stop(self) -> None: ...
    def cancel_work(self) -> None: ...


class Host:
    """Make each service as `Kind(host)`, then `serve`. The keywords are all that leads out of the process."""

    def __init__(
        self,
        home: Home,
        settings: Settings,
        address: Address,
        *,
        name: str = "roost",
        system: System | None = None,
        make_broker: Callable[..., NatsBroker] = NatsBroker,
        make_objects: Callable[[Address], Objects] = Objects,
        make_client: type[Connection] = Connection,
        snapshot_after_s: float = snapshots.AFTER_S,
        lease_look_s: float = leases.LOOK_S,
    ) -> None:
        self.home, self.settings, self.address, self.system = home, settings, address, system or System()
        self.make_objects, self.make_client = make_objects, make_client
        self.snapshot_after_s, self.lease_look_s = snapshot_after_s, lease_look_s
        self.bus = Bus(address, name, self._closed, make_broker)
        self._tasks = Tasks(self.fail)
        self.follower = Follower(self.bus, self._tasks.spawn)
        self.send_beat = self.bus.emit(topics.BEATS)
        self.services: list[Hosted] = []
        self.has_connected = asyncio.Event()
        self._ended = asyncio.Event()
        self._failure: BaseException | None = None

    @property
    def is_retired(self) -> bool:
        """Whether the process is not to be started again."""
        return all(service.is_retired for service in self.services)

    def fail(self, error: BaseException) -> None:
        """End all services and their work at once, so that nothing is written from a doubtful state."""
        self._failure = self._failure or error
        self._end()

    def stop(self) -> None:
        """Ask each service to stop cleanly. Asked again, they end at once."""
        for service in self.services:
            service.ask_to_stop()

    async def serve(self) -> None:
        """Run until every service has stopped. Raises what made one fail."""
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.stop)
        loop.set_default_executor(ThreadPoolExecutor(sum(service.threads for service in self.services)))
        self._tasks.spawn(self._connect())
        self._tasks.spawn(self._run_services())
        await self._ended.wait()
        if self._failure is not None:
            raise self._failure
        await self.bus.close()

    async def _connect(self) -> None:
        await self.bus.broker.connect()
        self.has_connected.set()
        await self.bus.keep_connection()

    async def _run_services(self) -> None:
        await asyncio.gather(*(service.run() for service in self.services))
        self._end()

    def _end(self) -> None:
        self._ended.set()
        self._tasks.cancel()
        for service in self.services:
            service.cancel_work()

    def _closed(self, error: Exception) -> None:
        if not self._ended.is_set():
            self.fail(error)
