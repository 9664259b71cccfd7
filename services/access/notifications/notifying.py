"""Sending a notification as a mail message: to a file, to a command, or by SMTP."""

import asyncio
import logging
import mailbox
import socket
import subprocess
import time
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.utils import formatdate, getaddresses, make_msgid
from pathlib import Path

from roost.events.models import NotificationSent
from roost.events.writer import LogWriter
from roost.protocol.home import Home
from roost.services.access.notifications import mailing
from roost.services.access.notifications.notices import Notice, Notices
from roost.services.model.settings import NotifySettings

TIMEOUT_S = 60
SEND_AGAIN_S = (1, 10, 60)
MAX_SUBJECT_CHARS = 200
MAX_PROBLEM_CHARS = 20_000

logger = logging.getLogger(__name__)


@dataclass
class _Delivery:
    """One message's way through one channel."""

    channel: str
    message: EmailMessage
    is_over: bool = False
    problem: str | None = None
    # By SMTP: the last word on each recipient that does not have it.
    refusals: dict[str, mailing.Refusal] = field(default_factory=dict)

    @property
    def problems(self) -> list[str]:
        refused = [f"smtp: {address} was refused: {why}" for address, why in self.refusals.items()]
        return [self.problem, *refused] if self.problem else refused


class Notifier:
    """A crash between sending and recording repeats a message, which is better than dropping one."""

    def __init__(self, notices: Notices, writer: LogWriter, settings: NotifySettings, home: Home) -> None:
        self._owed = notices.owed
        self._writer = writer
        self._settings = settings
        self._file = settings.file or home.logs / "notifications.mbox"
        chosen = {"file": settings.file, "command": settings.command, "smtp": settings.smtp_host}
        # With none chosen, messages go to a file, so that none is dropped.
        self._channels = [name for name, value in chosen.items() if value] or ["file"]
        self._failing: set[str] = set()
        self._turns = {channel: asyncio.Lock() for channel in self._channels}
        self._wake = asyncio.Event()

    def look(self) -> None:
        if self._owed:
            self._wake.set()

    async def run(self) -> None:
        begun: set[Notice] = set()
        async with asyncio.TaskGroup() as later:
            while True:
                self._wake.clear()
                begun &= set(self._owed.values())
                for notice in [each for each in self._owed.values() if each not in begun]:
                    begun.add(notice)
                    await self._send(notice, later)
                await self._wake.wait()

    async def _send(self, notice: Notice, later: asyncio.TaskGroup) -> None:
        try:
            message = _message(notice, self._settings)
        except Exception as error:
            # An odd address makes `email` raise errors of any kind.
            return self._record(notice, [str(error)])
        deliveries = [_Delivery(channel, message) for channel in self._channels]
        for delivery in deliveries:
            await self._try(delivery)
        if all(delivery.is_over for delivery in deliveries):
            return self._record(notice, [problem for each in deliveries for problem in each.problems])
        # The messages behind it do not wait.
        later.create_task(self._send_again(notice, deliveries))
        return None

    async def _send_again(self, notice: Notice, deliveries: list[_Delivery]) -> None:
        for pause_s in SEND_AGAIN_S:
            if left := [delivery for delivery in deliveries if not delivery.is_over]:
                await asyncio.sleep(pause_s)
                for delivery in left:
                    await self._try(delivery)
        self._failing |= {delivery.channel for delivery in deliveries if delivery.problem}
        self._record(notice, [problem for each in deliveries for problem in each.problems])

    async def _try(self, delivery: _Delivery) -> None:
        async with self._turns[delivery.channel]:
            await asyncio.to_thread(_try_once, delivery, self._settings, self._file)
        if delivery.problem is None:
            self._failing.discard(delivery.channel)
        elif delivery.channel in self._failing:
            # A channel that is down is not waited for four times with every message.
            delivery.is_over = True

    def _record(self, notice: Notice, problems: list[str]) -> None:
        problem = "; ".join(problems)[:MAX_PROBLEM_CHARS].encode(errors="replace").decode() or None
        if problem:
            logger.warning("cannot notify of %s: %s", notice.subject[:80], _one_line(problem))
        event = NotificationSent(
            occurred_at=time.time(),
            cluster=notice.cluster,
            proc=notice.proc,
            cause=notice.cause,
            problem=problem,
        )
        self._writer.append([event])


def _try_once(delivery: _Delivery, settings: NotifySettings, file: Path) -> None:
    """Runs on a thread."""
    delivery.problem = None
    try:
        if delivery.channel == "file":
            _append(delivery.message, file)
        elif delivery.channel == "command":
            subprocess.run(
                settings.command,
                input=delivery.message.as_bytes(),
                capture_output=True,
                check=True,
                timeout=TIMEOUT_S,
            )
        else:
            final = {address: why for address, why in delivery.refusals.items() if why.is_final}
            again = [address for address in delivery.refusals if address not in final]
            delivery.refusals = final | mailing.send(delivery.message, again, settings, TIMEOUT_S)
        delivery.is_over = all(why.is_final for why in delivery.refusals.values())
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace")[-300:].strip()
        delivery.problem = f"command: exit status {error.returncode}: {said}"
    except Exception as error:
        delivery.problem = f"{delivery.channel}: {error}"
        delivery.is_over = isinstance(error, mailing.UnsafeError)


def _message(notice: Notice, settings: NotifySettings) -> EmailMessage:
    domain = settings.domain or socket.gethostname()
    addresses = [address for _, address in getaddresses([_one_line(notice.recipient)]) if address]
    # To a mail program, these could name a command or a file.
    if not addresses or any("|" in each or each.lstrip('"').startswith("/") for each in addresses):
        raise ValueError(f"notify_user = {notice.recipient[:80]!r} is not an address")
    message = EmailMessage()
    message["From"] = settings.sender or f"roost@{domain}"
    message["To"] = ", ".join(address if "@" in address else f"{address}@{domain}" for address in addresses)
    if settings.administrator:
        message["Cc"] = settings.administrator
    message["Subject"] = f"[Roost] {_one_line(notice.subject)[:MAX_SUBJECT_CHARS]}"
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=domain)
    message["Auto-Submitted"] = "auto-generated"
    message.set_content("\n".join(map(_one_line, notice.body.split("\n"))))
    return message


def _append(message: EmailMessage, path: Path) -> None:
    path.touch(0o600)
    box = mailbox.mbox(path)
    try:
        box.add(message)
    finally:
        box.close()


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
