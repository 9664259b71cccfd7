"""Reading part of a live run's output. It is a deputy's work."""

import os

from roost.events.errors import NotNowError, RefusedError
from roost.protocol.calls import PAGE_BYTES
from roost.services.worker.files.local_plan import LocalPlan


def read(plan: LocalPlan, file: str, offset: int | None, max_bytes: int) -> bytes:
    stream = {"stdout": "Out", "stderr": "Err"}.get(file)
    folder = os.path.realpath(plan.cwd)
    path = plan.stream_path(stream) if stream else os.path.realpath(os.path.join(folder, file))
    if not stream and os.path.commonpath([folder, path]) != folder:
        raise RefusedError(f"{file} is outside the job's folder")
    if not stream and not os.path.isfile(path):
        raise NotNowError(f"the job has no file {file}")
    if not os.path.isfile(path):
        return b"0\n"
    max_bytes = min(max_bytes, PAGE_BYTES)
    try:
        with open(path, "rb") as opened:
            size = opened.seek(0, os.SEEK_END)
            opened.seek(max(0, min(size, size - max_bytes if offset is None else offset)))
            data = opened.read(max(0, max_bytes))
            return b"%d\n%s" % (opened.tell(), data)
    except OSError as error:
        raise RefusedError(f"cannot read {path}: {error.strerror}") from None
