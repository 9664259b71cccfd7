"""Notifications by SMTP, to servers of the test's own."""

import asyncio
import socket
import ssl

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from roost.services.access.effects import Compose
from roost.services.access.notifications import channels, mailing, notifying
from roost.services.access.notifications.notices import Notice, Notices
from roost.services.model.settings import NotifySettings
from roost.services.supervisor.broker import certificates
from tests.access.driving import Driver, Part
from tests.pools import until, write

LOGIN = {"smtp_user": "roost", "smtp_password": "hunter2"}
pytestmark = pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")


class Mailbox:
    def __init__(self):
        self.logins, self.delivered, self.is_busy = [], [], True

    def log_in(self, server, session, envelope, mechanism, login):
        self.logins.append(server.transport.get_extra_info("ssl_object") is not None)
        return AuthResult(success=True)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody"):
            return "550 no such user"
        if address.startswith("busy") and self.is_busy:
            return "450 try later"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.delivered += [address.partition("@")[0] for address in envelope.rcpt_tos]
        return "250 OK"


@pytest.fixture
def serve(tmp_path, monkeypatch):
    servers = []

    def serve(tls=None, is_trusted=True):
        authority, key = certificates.make_authority()
        if is_trusted:
            monkeypatch.setenv("SSL_CERT_FILE", str(write(tmp_path / "authority", authority)))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(write(tmp_path / "own", "".join(certificates.issue(key, ["127.0.0.1"]))))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if tls == "at once":
            monkeypatch.setattr(mailing, "TLS_PORT", port)
        box = Mailbox()
        box.port = port
        options = {"at once": {"ssl_context": context}, "offered": {"tls_context": context}, None: {}}[tls]
        options |= {"authenticator": box.log_in, "auth_require_tls": False, "enable_SMTPUTF8": False}
        servers.append(
            Controller(box, "127.0.0.1", port, server_hostname="mail", ready_timeout=60, **options)
        )
        servers[-1].start()
        return box

    yield serve
    for server in servers:
        server.stop()


async def notify(box, tmp_path, recipients, meanwhile=lambda recorded: None, **settings):
    """The problem that was recorded for each."""
    notices, recorded = Notices(), []
    for number, recipient in enumerate(recipients):
        notices.owed[number, 1, 0] = Notice(1, 0, number, recipient, "subject", "body")
    chosen = NotifySettings(smtp_host="127.0.0.1", smtp_port=box.port, domain="example.org", **settings)

    async def do(effect):
        if isinstance(effect, Compose):
            return channels.compose(effect.notice, chosen)
        return await asyncio.to_thread(channels.send, effect, chosen, tmp_path)

    driver = Driver(Part(), do, recorded.extend)
    driver.handle(notifying.Notifier(driver.core, notices, chosen).attend)
    try:
        await asyncio.to_thread(meanwhile, recorded)
        await asyncio.to_thread(until, lambda: len(recorded) == len(recipients))
    finally:
        await driver.stop()
    return [event.problem for event in sorted(recorded, key=lambda event: event.cause)]


@pytest.mark.parametrize("tls", ["offered", "at once"])
async def test_password_goes_inside_tls_and_only_to_a_trusted_server(serve, tmp_path, tls):
    box = serve(tls, is_trusted=False)
    [problem] = await notify(box, tmp_path, ["ada"], **LOGIN)
    assert "is not trusted" in problem and box.logins == []
    box = serve(tls)
    assert await notify(box, tmp_path, ["ada"], **LOGIN) == [None]
    assert (box.logins, box.delivered) == ([True], ["ada"])


async def test_password_goes_in_clear_only_to_this_machine(serve, tmp_path, monkeypatch):
    box = serve()
    assert await notify(box, tmp_path, ["ada"], **LOGIN) == [None]
    monkeypatch.setattr(mailing, "_is_on_this_machine", lambda server: False)
    [problem] = await notify(box, tmp_path, ["bob"], **LOGIN)
    assert "offers no STARTTLS" in problem
    assert (box.logins, box.delivered) == ([False], ["ada"])


async def test_relay_that_takes_no_password_may_have_any_certificate(serve, tmp_path):
    assert await notify(serve("offered", is_trusted=False), tmp_path, ["ada"]) == [None]


async def test_each_refusal_is_recorded_and_holds_up_no_other_mail(serve, tmp_path, monkeypatch):
    def relent_once_the_others_are_sent(recorded):
        until(lambda: len(recorded) == 4)
        box.is_busy = False

    monkeypatch.setattr(notifying, "SEND_AGAIN_S", [0.1] * 600)
    box = serve()
    recipients = ["busy, bob", "nobody1, ada, nobody2", "nobody3", "zoë, eve", "cy"]
    problems = await notify(box, tmp_path, recipients, relent_once_the_others_are_sent)
    refusal = "smtp: nobody{}@example.org was refused: 550 no such user".format
    assert problems[:3] == [None, f"{refusal(1)}; {refusal(2)}", refusal(3)]
    assert "zoë@example.org was refused" in problems[3] and problems[4] is None
    assert box.delivered == ["bob", "ada", "eve", "cy", "busy"]
