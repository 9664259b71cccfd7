"""The HTTP check, against servers that answer badly."""

import asyncio
import contextlib

import pytest

from roost.services.worker.process.health_checks import BadAnswerError, ask_port
from tests.pools import PATIENCE_S


async def check(answer, timeout_s=PATIENCE_S, then_hangs=False):
    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(answer)
            await writer.drain()
            if then_hangs:
                await reader.read()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        await ask_port(*server.sockets[0].getsockname(), "/health", timeout_s)


@pytest.mark.parametrize("status", [200, 204, 302])
async def test_a_good_status_passes_whatever_follows(status):
    assert await check(b"HTTP/1.1 %d Fine\r\n\r\n%s" % (status, b"x" * 2**21), then_hangs=True) is None


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (b"HTTP/1.0 503 Busy\r\n\r\n", "status 503"),
        (b"SSH-2.0\r\n", "not HTTP"),
        (b"", "not HTTP"),
        pytest.param(b"x" * 2**17, "not HTTP", id="endless line"),
    ],
)
async def test_any_other_answer_fails(answer, said):
    with pytest.raises(BadAnswerError, match=said):
        await check(answer)


async def test_half_an_answer_runs_out_of_time():
    with pytest.raises(TimeoutError):
        await check(b"HTTP/1.1 2", 0.1, then_hangs=True)
