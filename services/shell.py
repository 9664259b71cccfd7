"""What every service has around its core: a FastStream app, calls, heartbeats and a way to end."""

import asyncio
import contextlib
import json
import logging
import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, TypeVar

import nats.errors
from faststream import Context, FastStream
from faststream.nats import JStream, NatsBroker
from faststream.nats.message import NatsMessage
from faststream.nats.security import NatsUserPassword
from faststream.specification import AsyncAPI
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.js.api import PubAck
from pydantic import SkipValidation, TypeAdapter, ValidationError

from roost.events import calls, log
from roost.events.commits import Commit
from roost.events.errors import RefusedError
from roost.events.home import Address, Home
from roost.events.log import LogReader
from roost.events.writer import LogWriter
from roost.services.answering import Answer, Caller, Calls
from roost.services.launch import HEARTBEAT_SUBJECT
from roost.services.settings import Settings

HEARTBEAT_S = 2.0
RECONNECT_PAUSE_S = 0.1
PING_S = 10

R = TypeVar("R", bound=calls.Request)

logger = logging.getLogger(__name__)


class Service(ABC):
    """Subclasses declare their calls and their writer when constructed, and do their work in `start`."""

    name: str

    def __init__(self, home: Home, settings: Settings, address: Address) -> None:
        self.home = home
        self.settings = settings
        self.broker = NatsBroker(
            address.url,
            security=NatsUserPassword(address.user, address.password),
            name=self.name,
            max_reconnect_attempts=-1,
            reconnect_time_wait=RECONNECT_PAUSE_S,  # type: ignore[arg-type]
            ping_interval=PING_S,
            reconnected_cb=self._reconnected,
            error_cb=self._connection_error,
            logger=None,
        )
        self.specification = AsyncAPI(self.broker, title=f"Roost {self.name}", description=self.__doc__)
        self.app = FastStream(self.broker, specification=self.specification, logger=None)
        self.on_reconnect: list[Callable[[], object]] = []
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
        adapter = TypeAdapter(kind)

        def start(body: bytes, caller: Caller) -> Answer:
            try:
                return handler(adapter.validate_json(body), caller)
            except ValidationError as error:
                fault = error.errors()[0]
                raise RefusedError(
                    f"bad request: {'.'.join(map(str, fault['loc']))}: {fault['msg']}"
                ) from None

        # FastStream sends no reply when its own validation fails, so the type serves the description alone.
        async def receive(
            request: Annotated[kind, SkipValidation],  # type: ignore[valid-type]
            message: Annotated[NatsMessage, Context("message")],
        ) -> None:
            self.spawn(self._reply(message.raw_message, start))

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
        await self.app.stop()

    async def _start_serving(self) -> None:
        await self.broker.connect()
        await self.start()
        await self.app.start()
        logger.info("%s is ready", self.name)
        self.spawn(self._beat())

    async def _beat(self) -> None:
        body = json.dumps({"name": self.name, "pid": os.getpid()}).encode()
        while True:
            await self.tell(HEARTBEAT_SUBJECT, body)
            await asyncio.sleep(HEARTBEAT_S)

    async def _reply(self, message: Msg, start: Callable[[bytes, Caller], Answer]) -> None:
        headers = message.headers or {}
        try:
            caller = _caller(headers)
            page = int(headers.get(calls.PAGE_HEADER, 0))
        except (KeyError, ValueError):
            status, body = (
                calls.Status.REFUSED,
                f"a call needs a user and a {calls.ID_HEADER} header".encode(),
            )
        else:
            status, body = await self._calls.reply(caller, page, lambda: start(message.data, caller))
        if message.reply:
            await self.tell(message.reply, body, {calls.STATUS_HEADER: status.value})

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)

    async def _reconnected(self) -> None:
        logger.info("reconnected to the broker")
        for callback in self.on_reconnect:
            callback()

    async def _connection_error(self, error: Exception) -> None:
        # Refusals come ten times a second for as long as the broker is away.
        if not isinstance(error, ConnectionRefusedError):
            logger.warning("broker connection: %r", error)


def _caller(headers: dict[str, str]) -> Caller:
    call_id = headers[calls.ID_HEADER][:64]
    # The broker writes this header on every request from the users' account, over any forged one.
    if info := headers.get("Nats-Request-Info"):
        return Caller(json.loads(info)["user"], call_id)
    return Caller(headers[calls.BEHALF_HEADER], call_id, is_service=True)


async def _undecoded(message: Any) -> None:
    """The handler decodes the body itself."""
