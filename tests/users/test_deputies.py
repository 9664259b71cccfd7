"""What crosses between a service and a deputy. The functions here are the deputy's to import."""

import asyncio
import errno
import logging
import os
import signal
import tempfile
import threading

import psutil
import pytest

from roost.protocol.addresses import Address
from roost.services.model import settings
from roost.services.runtime import deputies as module
from roost.services.runtime.deputies import Deputies, DeputyLostError
from roost.services.worker.plan import RunError
from tests.pools import PATIENCE_S, until


def echo(name: str, file) -> tuple[str, bytes]:
    logging.warning("a word")
    return name, file.read()


def try_to_be_root() -> None:
    os.setuid(0)


def hold() -> None:
    raise RunError("a reason", 13, 2)


def lie() -> int:
    return "many"


def wait(pipe, cancelled) -> None:
    pipe.write(b"begun")
    pipe.flush()
    pipe.write(b"cancelled" if cancelled.wait(PATIENCE_S) else b"")


def own_pid() -> int:
    return os.getpid()


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


async def test_values_files_errors_and_cancellation_cross_and_a_deputy_is_replaced(monkeypatch, caplog):
    deputies = Deputies(settings.load(None, {}), Address("", "", "", authority="any"))
    with tempfile.TemporaryFile() as file:
        file.write(b"\xff\0")
        file.seek(0)
        assert await deputies.call("bin", echo, "not utf-8 \udcff", file) == ("not utf-8 \udcff", b"\xff\0")
        long = "more than a socket holds" * 50_000
        assert await deputies.call("bin", echo, long, file) == (long, b"")
    assert "a word" in caplog.text
    with pytest.raises(PermissionError) as refused:
        await deputies.call("bin", try_to_be_root)
    with pytest.raises(RunError, match="a reason") as held:
        await deputies.call("bin", hold)
    assert (refused.value.errno, held.value.code, held.value.subcode) == (errno.EPERM, 13, 2)
    with pytest.raises(ValueError, match="valid integer"):
        await deputies.call("bin", lie)

    near, far = os.pipe()
    with open(near, "rb", buffering=0) as told, open(far, "wb") as pipe:
        waiting = asyncio.create_task(deputies.call("bin", wait, pipe, threading.Event()))
        assert await asyncio.to_thread(told.read, 100) == b"begun"
        first = await deputies.call("bin", own_pid)
        waiting.cancel()
        assert await asyncio.to_thread(told.read, 100) == b"cancelled"

    with pytest.raises(DeputyLostError):
        await deputies.call("bin", die)
    monkeypatch.setattr(module, "IDLE_S", 0)
    second = await deputies.call("bin", own_pid)
    assert second != first
    await asyncio.to_thread(until, lambda: not psutil.pid_exists(second))


@pytest.mark.parametrize("is_busy", [False, True])
async def test_deputy_with_outdated_groups_ends_once_its_calls_are_over(monkeypatch, is_busy):
    deputies = Deputies(settings.load(None, {}), Address("", "", "", authority="any"))
    outdated, (near, far) = await deputies.call("bin", own_pid), os.pipe()
    with open(near, "rb", buffering=0) as told, open(far, "wb") as pipe:
        if is_busy:
            waiting = asyncio.create_task(deputies.call("bin", wait, pipe, threading.Event()))
            assert await asyncio.to_thread(told.read, 100) == b"begun"
        monkeypatch.setattr(os, "getgrouplist", lambda user, gid: [gid, 12345])
        assert await deputies.call("bin", own_pid) != outdated
        if is_busy:
            assert not waiting.done()
            waiting.cancel()
        await asyncio.to_thread(until, lambda: not psutil.pid_exists(outdated))
