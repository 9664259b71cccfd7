"""Reading part of a live run's output for its owner."""

import asyncio
import os

from roost.events.calls import PAGE_BYTES
from roost.events.commands import Tail
from roost.events.errors import NotNowError, RefusedError
from roost.services.worker.plan import Plan


async def read(plan: Plan, request: Tail, user: str) -> bytes:
    if plan.text("Owner") != user:
        raise RefusedError("only its owner may read a job's output")
    stream = {"stdout": "Out", "stderr": "Err"}.get(request.file)
    folder = os.path.realpath(plan.cwd)
    path = plan.stream_path(stream) if stream else os.path.realpath(os.path.join(folder, request.file))
    if not stream and os.path.commonpath([folder, path]) != folder:
        raise RefusedError(f"{request.file} is outside the job's folder")
    if not stream and not os.path.isfile(path):
        raise NotNowError(f"the job has no file {request.file}")
    return await asyncio.to_thread(_read_part, path, request.offset, min(request.max_bytes, PAGE_BYTES))


def _read_part(path: str, offset: int | None, max_bytes: int) -> bytes:
    if not os.path.isfile(path):
        return b"0\n"
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, min(size, size - max_bytes if offset is None else offset)))
        data = file.read(max(0, max_bytes))
        return b"%d\n%s" % (file.tell(), data)
