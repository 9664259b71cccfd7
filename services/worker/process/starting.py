"""The steps around a start of the job that look at its owner's files, and so are a deputy's to take.

They say why a job cannot start in words that name the fix.
"""

import errno
import os
import shutil
from pathlib import Path
from typing import Any

from roost.formats import holds
from roost.protocol.chirp import wire
from roost.protocol.home import write_private
from roost.services.worker.containers.choosing import container_of
from roost.services.worker.containers.container import Bounds
from roost.services.worker.containers.engine import Engine
from roost.services.worker.files.local_plan import LocalPlan
from roost.services.worker.plan import RunError

_NO_ACCOUNT = "Cannot take on the job's account, whose ids may be outside those that this machine can use"
_STEPS = {
    "cwd": ("Cannot enter the job's folder", holds.IWD_ERROR),
    "stdin": ("Cannot open the job's input file", holds.UNABLE_TO_OPEN_INPUT),
    "stdout": ("Cannot open the job's output file", holds.UNABLE_TO_OPEN_OUTPUT),
    "stderr": ("Cannot open the job's error file", holds.UNABLE_TO_OPEN_OUTPUT),
}
_HINTS = {
    errno.ENOEXEC: "; a script needs a first line such as #!/bin/sh",
    errno.E2BIG: "; its arguments and environment are too large",
    errno.EINVAL: "; its arguments or environment hold a NUL or a bad variable name",
}


def make_scratch(plan: LocalPlan, spare: str | None) -> bool:
    """Returns `plan.copies_executable`, which depends on the files."""
    if os.access(plan.scratch.path, os.F_OK):
        plan.scratch.delete()
    plan.scratch.make(*plan.ad_texts, spare)
    return plan.copies_executable


def write_chirp_config(plan: LocalPlan, text: str) -> None:
    write_private(Path(plan.scratch / wire.CONFIG_NAME), text.encode(), sync=False)


def spawn_order(
    plan: LocalPlan, inherited: dict[str, str], first_start: bool, bounds: Bounds | None = None
) -> dict[str, Any]:
    order = plan.spawn_order(inherited, first_start, bounds)
    if first_start:
        _check_script(plan, order)
    return order


def judge_engines_exit(plan: LocalPlan, attempt: int, status: int | None) -> bool:
    assert isinstance(plan.container, Engine)
    return plan.container.judge_exit(attempt, status, plan.stream_path("Err"))


def remove_container(plan: LocalPlan) -> None:
    if plan.runtimes.engine and isinstance(engine := container_of(plan.runtimes.engine, plan.wish), Engine):
        engine.remove()


def _check_script(plan: LocalPlan, order: dict[str, Any]) -> None:
    """Look at a `#!` line first: through `env`, its faults would only show as exit code 127."""
    if plan.image and not plan.flag("TransferExecutable", True):
        return
    try:
        fd = os.open(plan.executable if plan.image else order["argv"][0], os.O_RDONLY | os.O_NONBLOCK)
        try:
            line = os.read(fd, 256).partition(b"\n")[0]
        finally:
            os.close(fd)
    except (OSError, ValueError):
        return
    if line.startswith(b"\xef\xbb\xbf#!"):
        raise _cannot_run(
            plan, "it has a byte order mark before #!; save it as UTF-8 without one", errno.ENOEXEC
        )
    if not line.startswith(b"#!"):
        return
    if line.endswith(b"\r"):
        problem = "its #! line ends in a carriage return (Windows line ends, CRLF); convert it with dos2unix"
        raise _cannot_run(plan, problem, errno.ENOENT)
    if plan.image:
        return  # Its interpreter is the image's.
    match os.fsdecode(line[2:]).replace("\0", "").split():
        case [interpreter, *_] if not os.path.exists(os.path.join(plan.cwd, interpreter)):
            raise _cannot_run(plan, f"its interpreter {interpreter} does not exist", errno.ENOENT)
        case ["/usr/bin/env" | "/bin/env", name] if name[0] != "-" and "/" not in name:
            path = os.pathsep.join(
                os.path.join(plan.cwd, each) for each in order["env"]["PATH"].split(os.pathsep)
            )
            if shutil.which(name, path=path) is None:
                problem = f"its interpreter {name} is not on the job's PATH; try `getenv = PATH`"
                raise _cannot_run(plan, problem, errno.ENOENT)


def explain(plan: LocalPlan, step: str, number: int) -> None:
    """Raises the `RunError` that says why the keeper failed at that step."""
    if step == "account":
        raise RunError(f"{_NO_ACCOUNT}: {os.strerror(number)}", holds.FAILED_TO_CREATE_PROCESS, number)
    order = plan.spawn_order({}, first_start=False)
    if step in _STEPS:
        what, code = _STEPS[step]
        raise RunError(f"{what} {order[step]}: {os.strerror(number)}", code, number)
    if number == errno.ENOENT and os.path.exists(order["argv"][0]):
        raise _cannot_run(plan, "its interpreter or dynamic loader does not exist", number)
    raise _cannot_run(plan, os.strerror(number) + _HINTS.get(number, ""), number)


def _cannot_run(plan: LocalPlan, problem: str, number: int) -> RunError:
    return RunError(
        f"Cannot start the executable {plan.command}: {problem}", holds.FAILED_TO_CREATE_PROCESS, number
    )
