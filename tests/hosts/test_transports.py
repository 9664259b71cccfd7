"""The two ways to a pool, on an event loop and in place, must behave alike when brokers and links fail."""

import asyncio
import contextlib
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from nats.aio.client import Client as Nats

from roost import AsyncClient, Client, NoPoolError, RoostError
from roost.protocol import waiting
from roost.protocol.addresses import address_in_token
from roost.protocol.calls import PAGE_BYTES
from roost.protocol.connection import RESEND_AFTER_S
from roost.protocol.home import Home
from roost.protocol.socket_transport import Link
from roost.services.supervisor.broker import certificates
from tests.hosts.far_machines import Proxy
from tests.hosts.shared_pools import free_place, heads
from tests.pools import PATIENCE_S, read, until

HELD = {"executable": "/bin/true", "hold": True}


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    with heads(tmp_path_factory.mktemp("shared"), cpus=0) as [head]:
        yield head


@pytest.fixture(scope="module")
def address(head):
    return address_in_token("user", head.client.credentials.add_user("daemon"))


@pytest.fixture
def proxy(address):
    with contextlib.closing(Proxy(address.url)) as proxy:
        yield proxy


@pytest.fixture
def login(tmp_path):
    def write(address):
        Home(tmp_path).login_file.write_bytes(address.encode())
        return tmp_path

    return write


@pytest.fixture(params=["in place", "on a loop"])
def call(request, login):
    def in_place(address, method, *arguments):
        with Client(login(address)) as client:
            return getattr(client, method)(*arguments)

    async def on_loop(address, method, *arguments):
        async with AsyncClient(login(address)) as client:
            return await getattr(client, method)(*arguments)

    return in_place if request.param == "in place" else lambda *given: asyncio.run(on_loop(*given))


@contextlib.contextmanager
def stopped(pid):
    (process := psutil.Process(pid)).send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def test_heads_that_are_down_or_hang_are_passed_over(address, call):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        others = [f"tls://127.0.0.1:{silent.getsockname()[1]}", address.url]
        assert call(address._replace(url=f"tls://{free_place()}", other_urls=others), "services")


def test_another_pool_and_unknown_credentials_are_named(address, call):
    with pytest.raises(NoPoolError, match="not the pool that made the token"):
        call(address._replace(authority=certificates.make_authority()[0]), "services")
    with pytest.raises(NoPoolError, match="does not know daemon's credentials"):
        call(address._replace(password="wrong"), "services")


def test_a_broker_that_reloads_its_users_during_the_greeting_is_asked_again(head, address, call, monkeypatch):
    broker = psutil.Process(head.pid("broker"))

    def reloads():
        return read(head.home.logs / "broker.log").count("Reloaded server configuration")

    def after_a_reload(step):
        def delayed(*given):
            if (before := reloads()) < last:
                broker.send_signal(signal.SIGHUP)
                until(lambda: reloads() > before)
            return step(*given)

        return delayed

    # A machine that joins causes two.
    last = reloads() + 2
    # In each transport, the step between the handshake of TLS and the password.
    monkeypatch.setattr(Link, "_send", after_a_reload(Link._send))
    monkeypatch.setattr(Nats, "_connect_command", after_a_reload(Nats._connect_command))
    assert call(address, "services")


def test_a_broker_without_tls_is_not_given_a_shared_pools_password(address, login):
    with socket.create_server(("127.0.0.1", 0)) as plain, ThreadPoolExecutor() as threads:
        client = Client(login(address._replace(url=f"tls://127.0.0.1:{plain.getsockname()[1]}")))
        asking = threads.submit(client.services)
        with plain.accept()[0] as heard:
            heard.sendall(b"INFO {}\r\nPONG\r\n")
            said = heard.recv(2**16)
            client.close()
        assert said.startswith(b"\x16\x03") and address.password.encode() not in said
        assert isinstance(asking.exception(PATIENCE_S), RoostError)


def test_a_command_whose_answer_was_lost_is_carried_out_once(head, address, proxy, call):
    before = len(head.client.jobs())
    with ThreadPoolExecutor() as threads:
        with stopped(head.pid("scheduler")):
            asking = threads.submit(call, address._replace(url=proxy.url), "submit", HELD)
            # The broker has it by the time that the client has given up on it and connected again.
            until(lambda: proxy.connections > 1)
        cluster = asking.result(PATIENCE_S).cluster
    assert [job.cluster for job in head.client.jobs()[before:]] == [cluster]


def test_an_answer_goes_on_over_a_new_connection_between_its_pages(address, proxy, login):
    with Client(login(address._replace(url=proxy.url))) as client:
        pages = client.stream_sql(f"SELECT repeat('x', {3 * PAGE_BYTES}) AS a", "csv")
        first = next(pages)
        proxy.cut()
        assert first + b"".join(pages) == b"a\n" + b"x" * 3 * PAGE_BYTES + b"\n"
    assert proxy.connections == 2


def test_a_page_may_take_longer_than_a_silence_while_it_keeps_coming(address, proxy, login):
    with Client(login(address._replace(url=proxy.url))) as client:
        client.sql("SELECT 1")
        proxy.bytes_per_s = 400_000 / (RESEND_AFTER_S + 0.5)
        assert client.sql("SELECT repeat('x', 400000)").rows == [("x" * 400_000,)]
    assert proxy.connections == 1


def test_a_time_limit_ends_a_blocking_call_and_its_late_answer_reaches_no_other(head):
    with Client(head.home.path) as client:
        client.accounts()
        with stopped(head.pid("scheduler")), pytest.raises(NoPoolError, match=r"not answered for 0\.2 s"):
            client.inspect_machines(timeout_s=0.2)
        assert client.reservations() == []


def test_closing_a_client_ends_the_call_of_another_thread(head):
    client, following = Client(head.home.path), threading.Event()

    def follow():
        for _ in client.events(follow=True):
            following.set()

    with ThreadPoolExecutor() as threads:
        left = threads.submit(follow)
        following.wait(PATIENCE_S)
        client.close()
        assert "closed" in str(left.exception(PATIENCE_S))


async def test_a_blocking_client_works_inside_an_event_loop_and_leaves_it_as_it_was(head):
    with Client(head.home.path) as client:
        assert [event.position for event in client.events(limit=2)] == [1, 2]
    assert not waiting.is_in_place()


def test_of_two_time_limits_in_place_the_one_that_ran_out_is_told():
    async def nested(outer_s, inner_s):
        try:
            async with waiting.timeout(outer_s):
                with contextlib.suppress(TimeoutError):
                    async with waiting.timeout(inner_s):
                        while True:
                            await waiting.sleep(60)
                return "inner"
        except TimeoutError:
            return "outer"

    for run in (waiting.InPlace().run, asyncio.run):
        assert [run(nested(0.01, 60)), run(nested(60, 0.01)), run(nested(0.01, None))] == [
            *("outer", "inner", "outer")
        ]
