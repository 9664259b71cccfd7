"""Sending a notification as a mail message: to a file, to a command, or by SMTP."""

import mailbox
import smtplib
import socket
import ssl
import subprocess
from email.message import EmailMessage
from email.utils import formatdate, getaddresses, make_msgid
from pathlib import Path

from roost.services.access.notices import Notice
from roost.services.settings import NotifySettings

TIMEOUT_S = 60
MAX_SUBJECT_CHARS = 200


def channels(settings: NotifySettings) -> list[str]:
    """With none chosen, messages go to a file, so that none is dropped."""
    chosen = {"file": settings.file, "command": settings.command, "smtp": settings.smtp_host}
    return [name for name, value in chosen.items() if value] or ["file"]


def send(notice: Notice, channel: str, settings: NotifySettings, default_file: Path) -> str | None:
    """Returns what went wrong, if anything did. Runs on a thread."""
    try:
        message = _message(notice, settings)
        if channel == "file":
            _append(message, settings.file or default_file)
        elif channel == "command":
            subprocess.run(
                settings.command,
                input=message.as_bytes(),
                capture_output=True,
                check=True,
                timeout=TIMEOUT_S,
                umask=0o022,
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
    if not addresses:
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
