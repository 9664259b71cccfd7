"""Answering from the tails and samples that workers have stored."""

from collections.abc import AsyncGenerator

from nats.aio.client import Client as Nats

from roost.events.errors import RefusedError
from roost.projections import paging
from roost.protocol.calls import Caller, encode
from roost.protocol.diagnosis import MAX_RUNS_READ, ReadSamples, ReadTails
from roost.services.runtime import run_store


async def pages(connection: Nats, request: ReadTails | ReadSamples, caller: Caller) -> AsyncGenerator[bytes]:
    if len(request.runs) > MAX_RUNS_READ:
        raise RefusedError(f"at most {MAX_RUNS_READ} runs can be read at once")
    if isinstance(request, ReadTails):
        kept = filter(None, await run_store.read(connection, run_store.TAILS, request.runs))
        found = [each for each in kept if caller.is_administrator or caller.user == each["owner"]]
    else:
        found = [each or [] for each in await run_store.read(connection, run_store.SAMPLES, request.runs)]
    for page in paging.to_pages(encode(each) + b"\n" for each in found):
        yield page
