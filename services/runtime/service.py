"""What every service has around its core: a FastStream app, calls, heartbeats and a way to end."""

import asyncio
import contextlib
import json
import logging
import math
import os
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, TypeVar

import nats.errors
from faststream import FastStream
from faststream.nats import JStream, NatsBroker
from faststream.nats.message import NatsMessage
from faststream.nats.security import NatsUserPassword
from faststream.specification import AsyncAPI
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.js.api import PubAck
from pydantic import SkipValidation

from roost.events import log
from roost.events.commits import Commit
from roost.events.errors import RoostError
from roost.events.log import LogReader
from roost.events.writer import LogWriter
from roost.protocol import calls, nats_patches
from roost.protocol.addresses import Address
from roost.protocol.home import Home
from roost.services.model.settings import Settings
from roost.services.runtime.answering import Answer, Caller, Calls, Start, validating
from roost.services.runtime.heads import heartbeat_subject, read_head
from roost.services.runtime.leases import Lease

HEARTBEAT_S = 2.0
RECONNECT_PAUSE_S = 0.1
NETWORK_PING_S = 1
LOOPBACK_PING_S = 10
# A broker that leaves this many pings unanswered is given up for another. A machine's link may be slow.
HEAD_PINGS, MACHINE_PINGS = 2, 5
# So is one that has not reached the log for longer than an election takes.
PROBE_S = 3
CUT_OFF_PROBES = 4
GOODBYE_PATIENCE_S = 3

R = TypeVar("R", bound=calls.Request)

logger = logging.getLogger(__name__)


class Service(ABC):
    """Subclasses declare their calls and their writer when constructed, and do their work in `start`."""

    name: str

    def __init__(self, home: Home, settings: Settings, address: Address) -> None:
        self.home = home
        self.settings = settings
        self.address = address
        options = address.options()
        self.broker = NatsBroker(
            security=NatsUserPassword(
                options.pop("user"), options.pop("password"), ssl_context=options.pop("tls", None)
            ),
            **options,
            name=self.name,
            max_reconnect_attempts=-1,
            reconnect_time_wait=RECONNECT_PAUSE_S,  # type: ignore[arg-type]
            ping_interval=NETWORK_PING_S if address.authority else LOOPBACK_PING_S,
            max_outstanding_pings=MACHINE_PINGS if address.user.startswith("machine:") else HEAD_PINGS,
            reconnected_cb=self._reconnected,
            error_cb=self._connection_error,
            closed_cb=self._closed,
            logger=None,
            # Its dependency injection would cost each call a visit to a thread.
            apply_types=False,
        )
        self.specification = AsyncAPI(self.broker, title=f"Roost {self.name}", description=self.__doc__)
        self.app = FastStream(self.broker, specification=self.specification, logger=None)
        self.on_reconnect: list[Callable[[], object]] = []
        self.standing_by = self.is_retired = False
        self.has_connected = asyncio.Event()
        self._lease: Lease | None = None
        self._beating: asyncio.Task[None] | None = None
        self._last_error: Exception | None = None
        self._reached_log_at = -math.inf
        self._calls = Calls()
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended = asyncio.Event()
        self._failure: BaseException | None = None

    @abstractmethod
    async def start(self) -> None:
        """Catch up and `spawn` the lasting work. Calls are answered once this returns."""

    async def stop(self) -> None:  # noqa: B027
        """Finish cleanly, with the connection still open and the spawned work still going."""

    @property
    def connection(self) -> Nats:
        connection: Nats = self.broker.connection
        return connection

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run work in the background. If it raises, the service ends, to be restarted from the log."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    def fail(self, error: BaseException) -> None:
        """End the service and all its work at once, so that nothing is written from a doubtful state."""
        self._failure = self._failure or error
        self._ended.set()
        for task in self._tasks:
            task.cancel()

    def retire(self) -> None:
        """Stop cleanly, and have the supervisor start no other."""
        self.is_retired = True
        self._ended.set()

    async def take_lead(self) -> None:
        """In a pool of several heads, stand by until this instance is the one to act."""
        if self.address.other_urls:
            self._lease = Lease(self.connection, self.name, read_head(self.home).number)
            await self._lease.acquire(self._stand_by)
            self.standing_by = False
            self.spawn(self._lease.keep())

    async def still_leading(self) -> float:
        """Wait while another may have taken over. Returns the monotonic time until which none can."""
        if self._lease is None:
            return math.inf
        await self._lease.held()
        return self._lease.good_until

    def reader(self, after_sequence: int) -> LogReader:
        """A reader that lasts as long as the service."""
        reader = LogReader(self.connection, after_sequence)
        self.on_reconnect.append(reader.restart)
        return reader

    def declare_writer(self, name: str) -> Callable[[], Coroutine[Any, Any, LogWriter]]:
        """Declare this service's subject in the log. The function returned takes the subject over."""
        publisher = self.broker.publisher(
            log.SUBJECT_PREFIX + name,
            stream=JStream(log.STREAM, declare=False),
            schema=Commit,
            description="Commits of this writer's events.",
        )

        async def publish(body: bytes, headers: dict[str, str]) -> PubAck:
            return await publisher.publish(
                body, headers=headers, stream=log.STREAM, timeout=log.REQUEST_TIMEOUT_S
            )

        async def take_over() -> LogWriter:
            writer = LogWriter(self.connection, name, publish)
            await writer.open()
            self.spawn(writer.run())
            return writer

        return take_over

    def answer(self, kind: type[R], handler: Callable[[R, Caller], Answer]) -> None:
        """Answer calls of one kind, concurrently. The handler is a coroutine or yields pages."""
        start = validating(kind, handler)

        # FastStream sends no reply when its own validation fails, so the type serves the description alone.
        async def receive(request: Annotated[kind, SkipValidation]) -> None:  # type: ignore[valid-type]
            self.spawn(self._reply(request, start))

        self.broker.subscriber(
            kind.subject, no_reply=True, decoder=_undecoded, description=kind.__doc__, title=kind.__name__
        )(receive)

    async def tell(self, subject: str, body: bytes, headers: dict[str, str] | None = None) -> None:
        """Send a message that is repeated or asked for again if it is lost."""
        if self.connection.is_connected:
            with contextlib.suppress(nats.errors.ConnectionClosedError, nats.errors.OutboundBufferLimitError):
                await self.connection.publish(subject, body, headers=headers)

    async def serve(self) -> None:
        """Run until told to stop. Raises what made the service fail."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._ended.set)
        starting = self.spawn(self._start_serving())
        await self._ended.wait()
        if starting.done() and self._failure is None:
            self._ended.clear()
            self.spawn(self.stop()).add_done_callback(lambda _: self._ended.set())
            await self._ended.wait()
        for task in self._tasks:
            task.cancel()
        if self._failure is not None:
            raise self._failure
        if self._lease and not self.standing_by:
            await self._lease.release()
        await asyncio.wait([asyncio.create_task(self._say_goodbye())], timeout=GOODBYE_PATIENCE_S)

    async def _say_goodbye(self) -> None:
        with contextlib.suppress(nats.errors.Error):
            await self.app.stop()

    async def _start_serving(self) -> None:
        await self.broker.connect()
        self.has_connected.set()
        if self.address.authority:
            self.spawn(nats_patches.excuse_late_pongs(self.connection))
        if self.address.other_urls:
            self.spawn(self._leave_cut_off_brokers())
        await self.start()
        await self.app.start()
        logger.info("%s is ready", self.name)
        self._beating = self._beating or self.spawn(self._beat())

    async def _leave_cut_off_brokers(self) -> None:
        failures = 0
        while True:
            await asyncio.sleep(PROBE_S)
            failures = 0 if await self._reaches_log() else failures + 1
            if failures >= CUT_OFF_PROBES:
                failures = 0
                with contextlib.suppress(nats.errors.Error):
                    # If this is slow too, the fault is the link's, and another broker would do no better.
                    await self.connection.flush(NETWORK_PING_S)
                    logger.warning("this broker does not reach the log; turning to another")
                    await self.connection.force_reconnect()

    def _stand_by(self) -> None:
        if not self.standing_by:
            logger.info("%s stands by", self.name)
            self.standing_by, self._beating = True, self.spawn(self._beat())

    async def _beat(self) -> None:
        subject = heartbeat_subject(self.home)
        while True:
            beat = {"name": self.name, "pid": os.getpid(), "standby": self.standing_by}
            await self.tell(subject, json.dumps(beat).encode())
            await asyncio.sleep(HEARTBEAT_S)

    async def _reply(self, message: Msg, start: Start) -> None:
        await self.still_leading()
        body, headers = await self._calls.reply_to(message, start)
        # A caller waits for as long as it hears that the work goes on, and none does without the log.
        is_stuck = headers[calls.STATUS_HEADER] == calls.Status.PENDING and not await self._reaches_log()
        if message.reply and not is_stuck:
            await self.tell(message.reply, body, headers)

    async def _reaches_log(self) -> bool:
        if time.monotonic() - self._reached_log_at >= PROBE_S:
            try:
                await log.ask_last_sequence(self.connection, log.REQUEST_TIMEOUT_S)
            except nats.errors.Error:
                return False
            self._reached_log_at = time.monotonic()
        return True

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)

    async def _reconnected(self) -> None:
        logger.info("reconnected to the broker")
        self._last_error = None
        for callback in self.on_reconnect:
            callback()

    async def _connection_error(self, error: Exception) -> None:
        # The same refusal comes ten times a second for as long as the broker is away.
        if type(error) is not type(self._last_error) or not isinstance(error, OSError):
            logger.warning("broker connection: %r", error)
        self._last_error = error
        if self.address.authority and "authorization" in str(error).lower():
            await self._closed()

    async def _closed(self) -> None:
        if not self._ended.is_set():
            self.fail(RoostError("the broker closed the connection; the credentials may have been revoked"))


async def _undecoded(message: NatsMessage) -> Any:
    """The handler decodes the body itself."""
    return message.raw_message
