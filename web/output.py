"""The end of a job's output: from its machine while it runs, and then as kept by the pool or in its file."""

import asyncio
import os
from typing import NamedTuple

from roost.client.job_output import STREAMS, as_text
from roost.client.pool import AsyncClient
from roost.events.errors import RoostError
from roost.web.look import Look, Row

END_BYTES = 8192
PATIENCE_S = 3


class Output(NamedTuple):
    stream: str
    text: str = ""
    note: str = ""


async def ends(look: Look, job: Row) -> list[Output]:
    if not look.client or not job["starts"]:
        return []
    return await asyncio.gather(*(_end(look, look.client, job, stream) for stream in STREAMS))


async def _end(look: Look, client: AsyncClient, job: Row, stream: str) -> Output:
    job_id = f"{job['cluster']}.{job['proc']}"
    if job["ad"].get(STREAMS[stream][0], os.devnull) == os.devnull:
        return Output(stream, note="The job does not keep it.")
    try:
        async with asyncio.timeout(PATIENCE_S):
            if not look.live and job["status"] not in ("completed", "removed"):
                return Output(stream, note="Output is not in the log, so it cannot be rewound.")
            if job["status"] in ("running", "suspended"):
                data, _ = await client.tail(job_id, file=stream, max_bytes=END_BYTES)
                text = as_text(data, is_cut=len(data) == END_BYTES)
            else:
                text = (await client.last_output(job_id, file=stream, max_bytes=END_BYTES)).text
    except TimeoutError:
        return Output(stream, note=f"It could not be read within {PATIENCE_S} s.")
    except (RoostError, OSError, ValueError) as error:
        return Output(stream, note=f"It cannot be read: {getattr(error, 'strerror', error)}.")
    return Output(stream, text, "" if text else "It is empty.")
