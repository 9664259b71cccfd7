"""Making a notice into a mail message, and sending that: to a file, to a command, or by SMTP."""

import contextlib
import mailbox
import socket
import subprocess
from email.message import EmailMessage
from email.utils import formatdate, getaddresses, make_msgid
from pathlib import Path

from roost.services.access.effects import Refusal, Send
from roost.services.access.notifications import mailing
from roost.services.access.notifications.notices import Notice, one_line
from roost.services.model.settings import NotifySettings

TIMEOUT_S = 60
MAX_SUBJECT_CHARS = 200


def send(asked: Send, settings: NotifySettings, logs: Path) -> dict[str, Refusal]:
    """Runs on a thread."""
    if asked.channel == "smtp":
        return mailing.send(asked.message, asked.only_to, settings, TIMEOUT_S)
    if asked.channel == "file":
        (path := settings.file or logs / "notifications.mbox").touch(0o600)
        with contextlib.closing(mailbox.mbox(path)) as box:
            box.add(asked.message)
        return {}
    ran = subprocess.run(settings.command, input=bytes(asked.message), capture_output=True, timeout=TIMEOUT_S)
    if ran.returncode:
        raise OSError(f"exit status {ran.returncode}: {ran.stderr.decode(errors='replace')[-300:].strip()}")
    return {}


def compose(notice: Notice, settings: NotifySettings) -> EmailMessage:
    domain = settings.domain or socket.gethostname()
    addresses = [address for _, address in getaddresses([one_line(notice.recipient)]) if address]
    # To a mail program, these could name a command or a file.
    if not addresses or any("|" in each or each.lstrip('"').startswith("/") for each in addresses):
        raise ValueError(f"notify_user = {notice.recipient[:80]!r} is not an address")
    message = EmailMessage()
    message["From"] = settings.sender or f"roost@{domain}"
    message["To"] = ", ".join(address if "@" in address else f"{address}@{domain}" for address in addresses)
    if settings.administrator:
        message["Cc"] = settings.administrator
    message["Subject"] = f"[Roost] {one_line(notice.subject)[:MAX_SUBJECT_CHARS]}"
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=domain)
    message["Auto-Submitted"] = "auto-generated"
    message.set_content("\n".join(map(one_line, notice.body.split("\n"))))
    return message
