"""The end of a job's output: from its machine while it runs, and from the caller's own files afterwards."""

import asyncio
import os
import re
import stat
from typing import NamedTuple

from roost.client.pool import AsyncClient
from roost.events.errors import RoostError
from roost.web.look import Look, Row

END_BYTES = 8192
PATIENCE_S = 3

_STREAMS = {"stdout": "Out", "stderr": "Err"}
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


class Output(NamedTuple):
    stream: str
    text: str = ""
    note: str = ""


async def ends(look: Look, job: Row) -> list[Output]:
    if not look.client or not job["starts"]:
        return []
    return await asyncio.gather(*(_end(look, look.client, job, stream) for stream in _STREAMS))


async def _end(look: Look, client: AsyncClient, job: Row, stream: str) -> Output:
    name = job["ad"].get(_STREAMS[stream], os.devnull)
    if name == os.devnull:
        return Output(stream, note="The job does not keep it.")
    try:
        async with asyncio.timeout(PATIENCE_S):
            if not look.live and job["status"] not in ("completed", "removed"):
                return Output(stream, note="Output is not in the log, so it cannot be rewound.")
            if job["status"] in ("running", "suspended"):
                data, _ = await client.tail(
                    f"{job['cluster']}.{job['proc']}", file=stream, max_bytes=END_BYTES
                )
            elif job["owner"] == client.user:
                data = await asyncio.to_thread(_read_end, os.path.join(str(job["ad"].get("Iwd")), str(name)))
            else:
                # Another user's ad could name any of the caller's files.
                return Output(stream, note=f"Only {job['owner']} can see it.")
    except TimeoutError:
        return Output(stream, note=f"It could not be read within {PATIENCE_S} s.")
    except (RoostError, OSError, ValueError) as error:
        return Output(stream, note=f"It cannot be read: {getattr(error, 'strerror', error)}.")
    return Output(stream, _as_text(data), "" if data else "It is empty.")


def _read_end(path: str) -> bytes:
    # To open a pipe or a device can block, or take what is meant for another reader.
    if not stat.S_ISREG((status := os.stat(path)).st_mode):
        raise RoostError("it is not a plain file")
    with open(path, "rb") as file:
        file.seek(max(0, status.st_size - END_BYTES))
        return file.read(END_BYTES)


def _as_text(data: bytes) -> str:
    """Without colours, and with only the last state of a line that a progress bar wrote over."""
    lines = _COLOUR.sub("", data.decode(errors="replace")).split("\n")
    if len(data) == END_BYTES and any(lines[1:]):
        del lines[0]
    text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
