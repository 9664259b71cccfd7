"""Answering from the tails and samples that workers have stored."""

from collections.abc import AsyncGenerator

import nats.errors
from nats.aio.client import Client as Nats

from roost.events.errors import NotNowError, RefusedError
from roost.projections import paging
from roost.protocol.calls import Caller, encode
from roost.protocol.diagnosis import MAX_RUNS_READ, ReadSamples, ReadTails
from roost.services.runtime import run_store


async def pages(connection: Nats, request: ReadTails | ReadSamples, caller: Caller) -> AsyncGenerator[bytes]:
    if len(request.runs) > MAX_RUNS_READ:
        raise RefusedError(f"at most {MAX_RUNS_READ} runs can be read at once")
    shelf = run_store.TAILS if isinstance(request, ReadTails) else run_store.SAMPLES
    try:
        kept = await run_store.read(connection, shelf, request.runs)
    except nats.errors.Error as error:
        raise NotNowError(f"the broker cannot read the kept {shelf.prefix} now ({error})") from None
    if isinstance(request, ReadTails):
        found = [
            each for each in filter(None, kept) if caller.is_administrator or caller.user == each["owner"]
        ]
    else:
        found = [each or [] for each in kept]
    for page in paging.to_pages(encode(each) + b"\n" for each in found):
        yield page
