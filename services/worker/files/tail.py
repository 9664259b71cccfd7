"""Reading part of a run's output. It is a deputy's work."""

import contextlib
import os

from roost.events.errors import NotNowError, RefusedError
from roost.protocol.calls import PAGE_BYTES
from roost.protocol.diagnosis import TAIL_BYTES
from roost.services.worker.files.local_plan import LocalPlan

STREAMS = {"stdout": "Out", "stderr": "Err"}


def read(plan: LocalPlan, file: str, offset: int | None, max_bytes: int) -> bytes:
    stream = STREAMS.get(file)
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


def ends(plan: LocalPlan) -> dict[str, tuple[str, int]]:
    """As in `KeptTails`, for the streams that are plain files."""
    found = {}
    for name, stream in STREAMS.items():
        if os.path.isfile(plan.stream_path(stream)):
            with contextlib.suppress(RefusedError):
                size, _, data = read(plan, name, None, TAIL_BYTES).partition(b"\n")
                found[name] = data.decode("latin-1"), int(size)
    return found


def streams_size(plan: LocalPlan) -> int:
    return sum(map(plan.stream_bytes, STREAMS.values()))
