"""A process's connection to the broker, on which its services declare FastStream handlers and publishers."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import cache, partial
from typing import Any, TypeVar

import nats.errors
from faststream import BaseMiddleware
from faststream.exceptions import SkipMessage
from faststream.nats import JStream, NatsBroker, NatsResponse
from faststream.nats.message import NatsMessage
from faststream.nats.security import NatsUserPassword
from faststream.nats.subscriber.usecases import LogicSubscriber
from nats.aio.client import Client as Nats
from nats.js.api import PubAck
from pydantic import RootModel, TypeAdapter, ValidationError, create_model

from roost.events import log
from roost.events.commits import Commit, first_fault
from roost.events.errors import RefusedError, RoostError
from roost.events.writer import Publish
from roost.protocol import calls, nats_patches
from roost.protocol.addresses import Address
from roost.protocol.calls import Caller, Status
from roost.services.runtime.answering import Answer, Calls, R, Reply, refusal
from roost.services.runtime.topics import Topic

RECONNECT_PAUSE_S = 0.1
NETWORK_PING_S = 1
LOOPBACK_PING_S = 10
# A broker that leaves this many pings unanswered is given up for another. A machine's link may be slow.
HEAD_PINGS, MACHINE_PINGS = 2, 5
# So is one that has not reached the log for longer than an election takes.
PROBE_S = 3
CUT_OFF_PROBES = 4
GOODBYE_PATIENCE_S = 3
# Of one kind. Each has its reply within a second, so this only bounds the memory that a flood can take.
MAX_CALLS_AT_ONCE = 50_000

Subscriber = LogicSubscriber[Any]
T = TypeVar("T")

logger = logging.getLogger(__name__)


class Bus:
    """Whoever declares a subscriber must `start` it. `on_closed` hears of a connection lost for good."""

    def __init__(
        self,
        address: Address,
        name: str,
        on_closed: Callable[[RoostError], None],
        make_broker: Callable[..., NatsBroker] = NatsBroker,
    ) -> None:
        options = address.options()
        self.broker = make_broker(
            security=NatsUserPassword(
                options.pop("user"), options.pop("password"), ssl_context=options.pop("tls", None)
            ),
            **options,
            name=name,
            max_reconnect_attempts=-1,
            reconnect_time_wait=RECONNECT_PAUSE_S,
            ping_interval=NETWORK_PING_S if address.authority else LOOPBACK_PING_S,
            max_outstanding_pings=MACHINE_PINGS if address.user.startswith("machine:") else HEAD_PINGS,
            reconnected_cb=self._reconnected,
            error_cb=self._connection_error,
            closed_cb=self._closed,
            logger=None,
            middlewares=[_Refusing],
            # A caller asks again, so no reply is waited for at the end.
            graceful_timeout=None,
        )
        self.on_reconnect: list[Callable[[], object]] = []
        self._address, self._on_closed = address, on_closed
        self._calls = Calls()
        self._last_error: Exception | None = None
        self._reached_log_at = -math.inf

    @property
    def connection(self) -> Nats:
        connection: Nats = self.broker.connection
        return connection

    def answer(
        self,
        kind: type[R],
        handler: Callable[[R, Caller], Answer],
        until_ready: Callable[[], Awaitable[object]] | None = None,
        queue: str = "",
        needs_log: bool = True,
    ) -> Subscriber:
        """Answer calls of one kind, concurrently. The handler is a coroutine or yields pages."""
        model = _as_model(kind)  # type: ignore[arg-type]

        async def reply(request: model):  # type: ignore[valid-type, no-untyped-def]
            headers = self.broker.context.get_local("message").headers
            if until_ready:
                await until_ready()
            status, body = await self._calls.reply(headers, partial(handler, request.root))  # type: ignore[attr-defined]
            # A caller waits for as long as it hears that the work goes on, and none does without the log.
            if status == Status.PENDING and needs_log and not await self._reaches_log():
                raise SkipMessage
            return _response((status, body))

        subscriber = self.broker.subscriber(
            kind.subject,
            queue=queue,
            max_workers=MAX_CALLS_AT_ONCE,
            decoder=_decoder(model.model_validate_json),
            title=kind.__name__,
            description=kind.__doc__,
        )
        subscriber(reply)
        return subscriber

    def listen(self, topic: Topic[T], handler: Callable[[T], Awaitable[None]], **names: str) -> Subscriber:
        """Take a topic's messages, in order. The names complete its subject."""

        async def receive(message: topic.kind):  # type: ignore[name-defined, no-untyped-def]
            await handler(message)

        subscriber = self.broker.subscriber(
            topic.subject.format(**names),
            no_reply=not topic.is_acknowledged,
            max_workers=MAX_CALLS_AT_ONCE if topic.is_acknowledged else None,
            decoder=_decoder(topic.decode or _adapter(topic.kind).validate_json),
            title=f"{topic.name}:Receive",
            description=topic.description,
        )
        subscriber(receive)
        return subscriber

    def emit(self, topic: Topic[T]) -> Callable[..., Coroutine[Any, Any, None]]:
        """Gives `send(message, **names)`, which drops a message while the broker is away."""
        publisher = self.broker.publisher(
            topic.subject, schema=topic.kind, title=f"{topic.name}:Send", description=topic.description
        )

        async def send(message: T, **names: str) -> None:
            if self.connection.is_connected:
                with contextlib.suppress(
                    nats.errors.ConnectionClosedError, nats.errors.OutboundBufferLimitError
                ):
                    for body in topic.encode(message):
                        await publisher.publish(body, topic.subject.format(**names))

        return send

    def append_as(self, writer: str) -> Publish:
        """Declare a writer's subject in the log."""
        publisher = self.broker.publisher(
            log.SUBJECT_PREFIX + writer,
            stream=JStream(log.STREAM, declare=False),
            schema=Commit,
            description="Commits of this writer's events.",
        )

        async def publish(body: bytes, headers: dict[str, str]) -> PubAck:
            return await publisher.publish(
                body, headers=headers, stream=log.STREAM, timeout=log.REQUEST_TIMEOUT_S
            )

        return publish

    async def keep_connection(self) -> None:
        """Stay with a broker that is only slow, and leave one that is cut off from the others."""
        async with asyncio.TaskGroup() as watches:
            if self._address.authority:
                watches.create_task(nats_patches.excuse_late_pongs(self.connection))
            if self._address.other_urls:
                watches.create_task(self._leave_cut_off_brokers())

    async def close(self) -> None:
        await stop_all([self.broker])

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

    async def _reaches_log(self) -> bool:
        now = asyncio.get_running_loop().time
        if now() - self._reached_log_at >= PROBE_S:
            try:
                await log.ask_last_sequence(self.connection, log.REQUEST_TIMEOUT_S)
            except nats.errors.Error:
                return False
            self._reached_log_at = now()
        return True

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
        if self._address.authority and "authorization" in str(error).lower():
            await self._closed()

    async def _closed(self) -> None:
        self._on_closed(RoostError("the broker closed the connection; the credentials may have been revoked"))


async def stop_all(parts: Iterable[Subscriber | NatsBroker]) -> None:
    """A broker that is away or hangs must not keep the process from ending."""

    async def stop() -> None:
        with contextlib.suppress(nats.errors.Error):
            for part in parts:
                await part.stop()

    await asyncio.wait([asyncio.create_task(stop())], timeout=GOODBYE_PATIENCE_S)


class _Refusing(BaseMiddleware):
    """FastStream says nothing when a message is bad or its handler raises, and a caller would time out."""

    async def consume_scope(self, call_next: Callable[[Any], Awaitable[Any]], msg: Any) -> Any:
        try:
            return await call_next(msg)
        except SkipMessage:
            raise
        except Exception as error:
            if (subject := msg.raw_message.subject).startswith(calls.SUBJECT_PREFIX):
                if isinstance(error, ValidationError):
                    error = RefusedError(f"bad request: {first_fault(error)}")
                return _response(refusal(error))
            logger.warning("a message on %s was dropped: %r", subject, error)


def _response(reply: Reply) -> NatsResponse:
    return NatsResponse(reply[1], headers={calls.STATUS_HEADER: reply[0].value})


def _decoder(decode: Callable[[bytes], T]) -> Callable[[NatsMessage], Awaitable[T]]:
    """Straight from JSON: the models are strict, and would refuse a list that `json` had made of a tuple."""

    async def decoder(message: NatsMessage) -> T:
        return decode(message.body)

    return decoder


@cache
def _as_model(kind: type[calls.Request]) -> type[RootModel[Any]]:
    """Given a bare dataclass, FastStream describes the first type by name that it refers to instead."""
    return create_model(f"{kind.__name__}Call", __base__=RootModel, root=(kind, ...))


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
