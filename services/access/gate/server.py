"""The gate's I/O: it takes what machines send, has it judged, passes it on, and hands the answers back.

It keeps nothing of a request, so a worker takes a restart of access as it takes one of the broker.
"""

import asyncio
import contextlib
import logging
import re
from collections import Counter, defaultdict

import nats.errors
from nats.aio.msg import Msg
from nats.js.api import Header

from roost.protocol.calls import STATUS_HEADER
from roost.services.access.gate import rules
from roost.services.access.gate.verdicts import MAX_REFUSAL_CHARS, Answer, Pass, Sent, Verdict
from roost.services.access.matched_runs import MatchedRuns
from roost.services.runtime import machine_subjects
from roost.services.runtime.bus import Bus
from roost.services.runtime.following import FollowingService

ANSWER_PATIENCE_S = 30
# What one machine may have under way. More is dropped, which an honest one takes as a lost message.
MAX_BYTES_OF_MACHINE, OVERHEAD_BYTES = 64 * 2**20, 16 * 1024
MAX_UNREAD_BYTES = 512 * 2**20
_SUBJECT = re.compile(
    rf"{re.escape(machine_subjects.GATE_PREFIX)}([0-9a-f]+)\.([\w$=.-]{{1,1000}})", re.ASCII
)
_NOBODY_LISTENS = {Header.STATUS.value: "503"}

logger = logging.getLogger(__name__)


class Gate:
    def __init__(self, service: FollowingService, runs: MatchedRuns) -> None:
        self._service, self._runs = service, runs
        # A connection of its own, so that the renewal of access's lease waits behind no upload.
        self._bus = Bus(service.address, "gate", service.fail)
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._bytes_under_way = Counter[str]()

    async def serve(self) -> None:
        """Call once access leads. One gate at a time keeps the chunks of each upload in order."""
        connection = await self._bus.broker.connect()
        await connection.subscribe(
            f"{machine_subjects.GATE_PREFIX}>", cb=self._arrived, pending_bytes_limit=MAX_UNREAD_BYTES
        )
        await self._bus.keep_connection()

    async def _arrived(self, message: Msg) -> None:
        if found := _SUBJECT.fullmatch(message.subject):
            sent = Sent(machine_subjects.machine_of(found[1]), found[2], message.data, message.headers or {})
            if self._bytes_under_way[sent.machine] < MAX_BYTES_OF_MACHINE:
                self._bytes_under_way[sent.machine] += len(sent.body) + OVERHEAD_BYTES
                self._service.spawn(self._handle(sent, message.reply))

    async def _handle(self, sent: Sent, reply: str) -> None:
        try:
            with contextlib.suppress(nats.errors.Error):
                await self._carry_out(await self._judge(sent), sent, reply)
        except Exception:
            logger.exception("the gate dropped what %s sent to %s", sent.machine, sent.subject)
        finally:
            self._bytes_under_way[sent.machine] -= len(sent.body) + OVERHEAD_BYTES

    async def _judge(self, sent: Sent) -> Verdict:
        async with self._turns[sent.machine]:
            await self._service.still_leading()
            if (verdict := rules.judge(self._runs, sent)).refusal:
                # An order may reach its machine before its match has been read here.
                await self._service.reach_end_of_log()
                verdict = rules.judge(self._runs, sent)
        if verdict.refusal:
            logger.warning("%s was refused: %s", sent.machine, verdict.refusal[:MAX_REFUSAL_CHARS])
        return verdict

    async def _carry_out(self, verdict: Verdict, sent: Sent, reply: str) -> None:
        connection = self._bus.connection
        if isinstance(verdict, Answer):
            if reply:
                await connection.publish(reply, verdict.body, headers=verdict.headers)
        elif reply:
            body, headers = await self._ask(sent.subject, verdict)
            await connection.publish(reply, body, headers=headers)
        else:
            await connection.publish(sent.subject, verdict.body, headers=verdict.headers)

    async def _ask(self, subject: str, passed: Pass) -> tuple[bytes, dict[str, str] | None]:
        try:
            answer = await self._bus.connection.request(
                subject, passed.body, ANSWER_PATIENCE_S, headers=passed.headers
            )
        except nats.errors.NoRespondersError:
            return b"", _NOBODY_LISTENS
        status = (answer.headers or {}).get(STATUS_HEADER)
        return passed.trim_answer(answer.data), {STATUS_HEADER: status} if status else None
