"""What a look at Slurm's queue and at the jobs' folders means."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from roost.formats import holds
from roost.services.worker.link.far_jobs import State
from roost.services.worker.link.slurm.scripts import NAME_PREFIX, Place

# In any other state a job may still have processes.
_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
_TIME = r"(\d+)m(\d+\.\d+)s"
_ENDING = re.compile(rf"(-?\d{{1,3}}|unstarted) (\d+\.\d+) {_TIME} {_TIME}")


class _Files(NamedTuple):
    started: str
    ended: str
    # How often the batch script got SIGTERM.
    terms: str
    last_words: str


def read(text: str, places: Iterable[Place]) -> dict[str, State]:
    """Raises `ValueError` for a text that is cut short, or has a number out of range."""
    queue: dict[tuple[str, str], tuple[str | None, str]] = {}
    files, now = {}, 0.0
    for line in text.split("\n"):
        match line.split("|", 5):
            case ["queue", number, state, name, reason]:
                queue[number, name.removeprefix(NAME_PREFIX)] = state, reason
            case ["files", key, started, ended, terms, last_words]:
                files[key] = _Files(started, ended, terms, last_words.strip())
            case ["now", seconds]:
                now = float(seconds)
    if not all(each.key in files for each in places):
        raise ValueError("its answer was cut short")
    return {
        each.key: _state(*queue.get((each.number, each.key), (None, "")), files[each.key], now)
        for each in places
    }


def _state(in_slurm: str | None, reason: str, files: _Files, now: float) -> State:
    """Slurm forgets a job some minutes after its end, and then only its files tell."""
    ending = _ENDING.fullmatch(files.ended)
    ended_at = float(ending[2]) if ending else now
    started_at = float(files.started) if re.fullmatch(r"\d+\.\d+", files.started) else None
    ran_s = (
        None
        if started_at is None or (ending and ending[1] == "unstarted")
        else max(0.0, ended_at - started_at)
    )
    if in_slurm == "PENDING":
        if reason == "JobHeldUser":
            return State(kind="held")
        return State(kind="waiting", reason=None if reason == "None" else f"Slurm's reason is {reason}.")
    # A shared file system may show the files of a job that has completed only after a while.
    if (in_slurm is not None and in_slurm not in _ENDED) or (in_slurm == "COMPLETED" and not ending):
        return State(kind="waiting" if ran_s is None else "running", ran_s=ran_s)
    times = {"ran_s": ran_s, "ended_ago_s": max(0.0, now - ended_at)}
    if ending:
        minutes_and_seconds = list(map(float, ending.groups()[2:]))
        times["user_cpu_s"] = minutes_and_seconds[0] * 60 + minutes_and_seconds[1]
        times["system_cpu_s"] = minutes_and_seconds[2] * 60 + minutes_and_seconds[3]
    return State.model_validate(dict(_end(in_slurm, ending and ending[1], files)) | times)


def _end(in_slurm: str | None, status: str | None, files: _Files) -> State:
    failed = {"kind": "failed", "code": holds.JOB_OUT_OF_RESOURCES}
    if status == "unstarted":
        cause = files.last_words or "its executable or that one's interpreter is missing, or may not be run"
        reason = f"Cannot start the job on Slurm's node: {cause}"
        return State(kind="failed", reason=reason, code=holds.FAILED_TO_CREATE_PROCESS)
    was_stopped = files.terms not in ("", "0")
    if status and (in_slurm == "COMPLETED" or (in_slurm is None and not was_stopped)):
        return State(kind="exited", status=int(status))
    # Slurm says why it stops a job in the job's output, too.
    if in_slurm in ("TIMEOUT", "DEADLINE") or "DUE TO TIME LIMIT" in files.last_words:
        reason = "Slurm stopped the job at its time limit. Raise batch_runtime."
        return State.model_validate(failed | {"reason": reason, "exceeded": "wall_time"})
    if in_slurm == "OUT_OF_MEMORY":
        reason = (
            "Slurm stopped the job at its memory limit. Raise request_memory, or add retry_request_memory."
        )
        return State.model_validate(
            failed | {"reason": reason, "exceeded": "memory", "subcode": holds.OUT_OF_MEMORY}
        )
    if in_slurm == "CANCELLED":
        return State(kind="failed", reason="The job was cancelled in Slurm.", code=holds.USER_REQUEST)
    if in_slurm == "FAILED" and not files.started:
        reason = (
            f"Slurm could not start the job. Its nodes must see the folder `slurm.folder`. {files.last_words}"
        )
        return State(kind="failed", reason=reason.strip(), code=holds.FAILED_TO_CREATE_PROCESS)
    if in_slurm == "PREEMPTED" or was_stopped:
        return State(kind="evicted", reason=f"Slurm stopped it. {files.last_words}".strip())
    return State(kind="lost", reason=f"Slurm says {in_slurm}" if in_slurm else "Slurm knows nothing of it")
