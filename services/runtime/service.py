"""What every service has around its core: calls, messages, a lease, heartbeats and a way to end."""

import asyncio
import logging
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from nats.aio.client import Client as Nats

from roost.events.writer import LogWriter
from roost.protocol.calls import Caller
from roost.services.runtime import topics
from roost.services.runtime.answering import Answer, R
from roost.services.runtime.bus import Subscriber, stop_all
from roost.services.runtime.heads import read_head, supervisor_id
from roost.services.runtime.host import Host
from roost.services.runtime.leases import Lease
from roost.services.runtime.tasks import Tasks

HEARTBEAT_S = 2.0

T = TypeVar("T")


class Service(ABC):
    """Subclasses declare what they answer, hear and send when constructed, and do their work in `start`."""

    name: str
    threads = min(32, (os.cpu_count() or 1) + 4)
    """What it adds to the process's default executor."""

    def __init__(self, host: Host) -> None:
        self.host, self.system = host, host.system
        self.home, self.settings, self.address = host.home, host.settings, host.address
        self.on_reconnect, self.emit = host.bus.on_reconnect, host.bus.emit
        self.standing_by = self.is_retired = False
        # Each service's lines go to a file of its own, by the name of the logger.
        self._logger = logging.getLogger(f"roost.services.{self.name}")
        self._lease: Lease | None = None
        self._beating: asyncio.Task[None] | None = None
        self._answerers: list[Subscriber] = []
        self._listeners: list[Subscriber] = []
        self._tasks = Tasks(self.fail)
        self._is_to_stop = asyncio.Event()
        host.services.append(self)

    async def prepare(self) -> None:  # noqa: B027
        """Do what cannot wait until the broker is reached."""

    @abstractmethod
    async def start(self) -> None:
        """Catch up and `spawn` the lasting work. Calls are answered once this returns."""

    async def stop(self) -> None:  # noqa: B027
        """Finish cleanly, with the connection still open and the spawned work still going."""

    @property
    def connection(self) -> Nats:
        return self.host.bus.connection

    def answer(self, kind: type[R], handler: Callable[[R, Caller], Answer]) -> None:
        """Answer calls of one kind, concurrently. The handler is a coroutine or yields pages."""
        self._answerers.append(self.host.bus.answer(kind, handler, self.still_leading))

    def listen(self, topic: topics.Topic[T], handler: Callable[[T], Awaitable[None]], **names: str) -> None:
        """Take a topic's messages in order, from `start_listening` on."""
        self._listeners.append(self.host.bus.listen(topic, handler, **names))

    async def start_listening(self) -> None:
        for listener in self._listeners:
            await listener.start()

    def declare_writer(self, name: str) -> Callable[[], Coroutine[Any, Any, LogWriter]]:
        """Declare this service's subject in the log. The function returned takes the subject over."""
        publish = self.host.bus.append_as(name)

        async def take_over() -> LogWriter:
            writer = LogWriter(self.connection, name, publish, self.system.random_bytes)
            await writer.open()
            self.spawn(writer.run())
            return writer

        return take_over

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run work in the background, for as long as the service lasts. If it raises, the service fails."""
        return self._tasks.spawn(work)

    def fail(self, error: BaseException) -> None:
        """End the process, to be restarted from the log."""
        self.host.fail(error)

    def retire(self) -> None:
        """Stop cleanly, and have the supervisor start no other."""
        self.is_retired = True
        self.ask_to_stop()

    async def take_lead(self) -> None:
        """In a pool of several heads, stand by until this instance is the one to act."""
        if self.address.other_urls:
            head = read_head(self.home).number
            self._lease = Lease(self.connection, self.name, head, self.system, self.host.lease_look_s)
            await self._lease.acquire(self._stand_by)
            self.standing_by = False
            self.spawn(self._lease.keep())

    async def still_leading(self) -> float:
        """Wait while another may have taken over. Returns the monotonic time until which none can."""
        if self._lease is None:
            return math.inf
        await self._lease.held()
        return self._lease.good_until

    # The rest is for the host.

    async def run(self) -> None:
        starting = self.spawn(self._start_serving())
        await self._is_to_stop.wait()
        if starting.done():
            self._is_to_stop.clear()
            self.spawn(self.stop()).add_done_callback(lambda _: self.ask_to_stop())
            await self._is_to_stop.wait()
        self.cancel_work()
        if self._lease and not self.standing_by:
            await self._lease.release()
        await stop_all([*self._answerers, *self._listeners])

    def ask_to_stop(self) -> None:
        self._is_to_stop.set()

    def cancel_work(self) -> None:
        self._tasks.cancel()

    async def _start_serving(self) -> None:
        await self.prepare()
        await self.host.has_connected.wait()
        await self.start()
        for answerer in self._answerers:
            await answerer.start()
        self._logger.info("%s is ready", self.name)
        self._beating = self._beating or self.spawn(self._beat())

    def _stand_by(self) -> None:
        if not self.standing_by:
            self._logger.info("%s stands by", self.name)
            self.standing_by, self._beating = True, self.spawn(self._beat())

    async def _beat(self) -> None:
        supervisor = supervisor_id(self.home)
        while True:
            await self.host.send_beat(
                topics.Beat(self.name, os.getpid(), self.standing_by), supervisor=supervisor
            )
            await asyncio.sleep(HEARTBEAT_S)
