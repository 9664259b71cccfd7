"""The end of a run's output: from its machine while it runs, and then as kept by the pool or in its file."""

import asyncio
import contextlib
import os
from typing import NamedTuple

from roost.client.job_output import STREAMS, OutputEnd
from roost.client.output_text import as_text
from roost.client.pool import AsyncClient
from roost.events.errors import RoostError
from roost.protocol.diagnosis import TAIL_BYTES
from roost.protocol.sessions import ATTACHED_ATTRIBUTE
from roost.web.look import Look, Row
from roost.web.rendering import as_time, sentence

END_BYTES = 8192
PATIENCE_S = 3


class Output(NamedTuple):
    stream: str
    text: str = ""
    note: str = ""
    """Why there is no text, or else where it is from."""


async def ends(look: Look, ad: Row, run: Row) -> list[Output]:
    if not look.client:
        return []
    return await asyncio.gather(*(_end(look, look.client, ad, run, stream) for stream in STREAMS))


async def _end(look: Look, client: AsyncClient, ad: Row, run: Row, stream: str) -> Output:
    attribute, command = STREAMS[stream]
    if ATTACHED_ATTRIBUTE in ad:
        return Output(stream, note="It goes only to the terminal or pipe that started the job.")
    if ad.get(attribute, os.devnull) == os.devnull:
        return Output(stream, note=f"The job does not keep it, as it would with `{command} = FILE`.")
    if run["outcome"] is None and not look.live:
        return Output(stream, note="A live run's output is not in the log, so it cannot be rewound.")
    try:
        async with asyncio.timeout(PATIENCE_S):
            return await (_of_closed if run["outcome"] else _of_live)(client, run, stream)
    except TimeoutError:
        return Output(stream, note=f"It could not be read within {PATIENCE_S} s.")
    except RoostError as error:
        return Output(stream, note=sentence(str(error)))


async def _of_live(client: AsyncClient, run: Row, stream: str) -> Output:
    data, _ = await client.tail(f"{run['cluster']}.{run['proc']}", file=stream, max_bytes=END_BYTES)
    text = as_text(data, is_cut=len(data) == END_BYTES)
    return Output(stream, text, "so far" if text else "It is empty so far.")


async def _of_closed(client: AsyncClient, run: Row, stream: str) -> Output:
    async def read(max_bytes: int) -> OutputEnd:
        job = f"{run['cluster']}.{run['proc']}"
        return await client.last_output(job, file=stream, run=run["run"], max_bytes=max_bytes)

    end = await read(END_BYTES)
    if await _is_rewritten(end, run):
        # What the pool keeps is preferred to the file, if it is as much as is asked for.
        end = await read(TAIL_BYTES)
        if end.path:
            return Output(
                stream,
                note=f"{end.path} has been written since this run ended, so it is no longer the run's.",
            )
    return Output(
        stream, end.text, f"from {end.path or 'what the pool kept'}" if end.text else "It is empty."
    )


async def _is_rewritten(end: OutputEnd, run: Row) -> bool:
    """A run is closed only when its outputs are on disk. A spooled job's files are its own, on the head."""
    with contextlib.suppress(OSError):
        if end.path:
            return await asyncio.to_thread(os.path.getmtime, end.path) > as_time(run["closed_at"]).timestamp()
    return False
