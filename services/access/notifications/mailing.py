"""Handing a message to a mail server by SMTP. A password leaves the machine only inside verified TLS."""

import contextlib
import ipaddress
import smtplib
import socket
import ssl
from email.message import EmailMessage

from roost.events.errors import RefusedError
from roost.services.access.effects import Refusal
from roost.services.model.settings import NotifySettings

# This port speaks TLS from the first byte.
TLS_PORT = 465


def send(
    message: EmailMessage, only_to: list[str], settings: NotifySettings, timeout_s: float
) -> dict[str, Refusal]:
    """To the message's own recipients, if `only_to` names none. Returns those that do not get it.

    Raises `RefusedError` if the server does not give the protection that the settings call for.
    """
    own = [one.addr_spec for name in ("To", "Cc") if name in message for one in message[name].addresses]
    recipients = list(dict.fromkeys(only_to or own))
    try:
        with contextlib.closing(_connect(settings, timeout_s)) as server:
            _secure_and_log_in(server, settings)
            refused = _hand_over(server, message, recipients)
            # The server has the message, however it says goodbye.
            with contextlib.suppress(OSError):
                server.quit()
    except ssl.SSLCertVerificationError as error:
        raise RefusedError(
            f"the certificate of {settings.smtp_host} is not trusted: {error.verify_message}"
        ) from None
    return refused


def _connect(settings: NotifySettings, timeout_s: float) -> smtplib.SMTP:
    host, port, own_name = settings.smtp_host or "", settings.smtp_port, socket.gethostname()
    if port == TLS_PORT:
        return smtplib.SMTP_SSL(host, port, own_name, timeout=timeout_s, context=ssl.create_default_context())
    return smtplib.SMTP(host, port, own_name, timeout_s)


def _secure_and_log_in(server: smtplib.SMTP, settings: NotifySettings) -> None:
    server.ehlo_or_helo_if_needed()
    if settings.smtp_port != TLS_PORT:
        if server.has_extn("starttls"):
            context = ssl.create_default_context()
            if not (settings.smtp_user or settings.smtp_starttls):
                # This message may travel in clear, so a relay with a certificate of its own making will do.
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            server.starttls(context=context)
            server.ehlo_or_helo_if_needed()
        elif settings.smtp_starttls or (settings.smtp_user and not _is_on_this_machine(server)):
            needs = "notify.smtp_starttls asks for it" if settings.smtp_starttls else "a password needs it"
            raise RefusedError(f"{settings.smtp_host} offers no STARTTLS, and {needs}. Try port 587 or 465")
    if settings.smtp_user:
        server.login(settings.smtp_user, settings.smtp_password)


def _is_on_this_machine(server: smtplib.SMTP) -> bool:
    assert server.sock
    return ipaddress.ip_address(server.sock.getpeername()[0]).is_loopback


def _hand_over(server: smtplib.SMTP, message: EmailMessage, recipients: list[str]) -> dict[str, Refusal]:
    refused = {}
    if not server.has_extn("smtputf8"):
        refused = {
            one: Refusal(553, "the server takes only ASCII") for one in recipients if not one.isascii()
        }
    if not (recipients := [one for one in recipients if one not in refused]):
        return refused
    try:
        replies = server.send_message(message, to_addrs=recipients)
    except smtplib.SMTPRecipientsRefused as error:
        # After a 421 the server hangs up, and even those whom it had accepted get nothing.
        replies = dict.fromkeys(recipients, (421, b"the server hung up")) | error.recipients
    except (smtplib.SMTPDataError, smtplib.SMTPSenderRefused) as error:
        said = error.smtp_error
        replies = dict.fromkeys(
            recipients, (error.smtp_code, said.encode() if isinstance(said, str) else said)
        )
    return refused | {
        one: Refusal(code, text.decode(errors="replace")[:300]) for one, (code, text) in replies.items()
    }
