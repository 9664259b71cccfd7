"""A query is given up when the browser leaves, or the pool falls silent."""

import asyncio
import socket
import threading
from types import SimpleNamespace

import pytest

from roost.client.views import AsyncViews
from roost.web import app
from tests.pools import PATIENCE_S


@pytest.fixture
def endless(monkeypatch):
    """Every query waits for ever. Gives the events of one beginning, and being cancelled."""
    begun, cancelled = threading.Event(), threading.Event()

    async def sql(*_, **__):
        begun.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    monkeypatch.setattr(AsyncViews, "sql", sql)
    return begun, cancelled


def test_a_query_ends_when_the_browser_leaves(site, endless):
    begun, cancelled = endless
    with socket.create_connection(("127.0.0.1", site.port)) as browser:
        browser.sendall(f"GET /queue?token={site.token} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        assert begun.wait(PATIENCE_S)
    assert cancelled.wait(PATIENCE_S)


def test_a_pool_that_falls_silent_during_a_query_is_unreachable(site, endless, monkeypatch):
    async def position(_):
        raise TimeoutError

    monkeypatch.setattr(AsyncViews, "position", position)
    answer = site.request(f"/queue?token={site.token}")
    assert answer.status == 503 and "The pool is unreachable: it has not answered" in answer.text
    assert endless[1].wait(PATIENCE_S)


async def test_a_page_comes_though_it_is_ready_just_as_the_pool_shows_that_it_is_there():
    async def page(turns):
        """The pool's position comes so many turns of the event loop after the page is ready."""
        asked = asyncio.Event()

        async def position():
            asked.set()
            for _ in range(turns):
                await asyncio.sleep(0)

        look = SimpleNamespace(views=SimpleNamespace(position=position), locate=lambda: asyncio.sleep(0))
        return await app._while_heard(look, asked.wait)

    _, waiting = await asyncio.wait(
        [asyncio.create_task(page(turns)) for turns in range(8)], timeout=PATIENCE_S
    )
    assert not waiting
