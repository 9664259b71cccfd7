"""Sending a notification as a mail message: to a file, to a command, or by SMTP."""

import asyncio
import logging
import mailbox
import smtplib
import socket
import ssl
import subprocess
import time
from email.message import EmailMessage
from email.utils import formatdate, getaddresses, make_msgid
from pathlib import Path

from roost.events.home import Home
from roost.events.models import NotificationSent
from roost.events.writer import LogWriter
from roost.services.access.notices import Notice, Notices
from roost.services.settings import NotifySettings

TIMEOUT_S = 60
SEND_AGAIN_S = (1, 10, 60)
MAX_SUBJECT_CHARS = 200

logger = logging.getLogger(__name__)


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
        self._wake = asyncio.Event()

    def look(self) -> None:
        if self._owed:
            self._wake.set()

    async def run(self) -> None:
        sent: set[Notice] = set()
        while True:
            self._wake.clear()
            sent &= set(self._owed.values())
            for notice in [each for each in self._owed.values() if each not in sent]:
                problems = await self._send_everywhere(notice)
                sent.add(notice)
                event = NotificationSent(
                    occurred_at=time.time(),
                    cluster=notice.cluster,
                    proc=notice.proc,
                    cause=notice.cause,
                    problem="; ".join(filter(None, problems)) or None,
                )
                self._writer.append([event])
            await self._wake.wait()

    async def _send_everywhere(self, notice: Notice) -> list[str | None]:
        try:
            message = _message(notice, self._settings)
        except Exception as error:
            # An odd address makes `email` raise errors of any kind. Trying again would only delay the others.
            logger.warning("cannot notify of %s: %s", notice.subject[:80], error)
            return [str(error)]
        return [await self._send(notice, message, channel) for channel in self._channels]

    async def _send(self, notice: Notice, message: EmailMessage, channel: str) -> str | None:
        # A channel that is down is not waited for again with every message behind this one.
        for pause_s in (0,) if channel in self._failing else (0, *SEND_AGAIN_S):
            await asyncio.sleep(pause_s)
            problem = await asyncio.to_thread(_send_once, message, channel, self._settings, self._file)
            if problem is None:
                self._failing.discard(channel)
                return None
            logger.warning("cannot notify of %s: %s", notice.subject[:80], problem)
        self._failing.add(channel)
        return problem


def _send_once(message: EmailMessage, channel: str, settings: NotifySettings, file: Path) -> str | None:
    """Returns what went wrong, if anything did. Runs on a thread."""
    try:
        if channel == "file":
            _append(message, file)
        elif channel == "command":
            subprocess.run(
                settings.command,
                input=message.as_bytes(),
                capture_output=True,
                check=True,
                timeout=TIMEOUT_S,
            )
        else:
            _send_by_smtp(message, settings)
    except subprocess.CalledProcessError as error:
        return (
            f"command: exit status {error.returncode}: {error.stderr.decode(errors='replace')[-300:].strip()}"
        )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        return f"{channel}: {error}"
    return None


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


def _send_by_smtp(message: EmailMessage, settings: NotifySettings) -> None:
    assert settings.smtp_host
    with smtplib.SMTP(settings.smtp_host, settings.smtp_port, socket.gethostname(), TIMEOUT_S) as server:
        if settings.smtp_starttls:
            server.starttls(context=ssl.create_default_context())
        if settings.smtp_user:
            server.login(settings.smtp_user, settings.smtp_password)
        server.send_message(message)


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
