"""The shell's part: the order for the keeper, and the way between a job's image and the Object Store."""

import tempfile
import threading
from pathlib import Path
from typing import Any

from roost.events.models import Checkpoint
from roost.formats import holds
from roost.services.platform.criu import control, namespaces, trial
from roost.services.platform.criu.control import CriuError
from roost.services.runtime.objects import ObjectError
from roost.services.worker.files.local_plan import LocalPlan
from roost.services.worker.files.run_files import RunFiles
from roost.services.worker.plan import RunError
from roost.services.worker.process_checkpoints import archives
from roost.services.worker.tools import Tools


def under_init(plan: LocalPlan, order: dict[str, Any], short_path: str | None) -> dict[str, Any]:
    """An ordinary order for the keeper, with what the job is told turned into what it sees."""

    def inside(text: str) -> str:
        for path in filter(None, (plan.scratch.path, short_path)):
            text = text.replace(path, namespaces.SCRATCH)
        return text

    criu = {
        "program": trial.program() or "criu",
        "folder": str(archives.folder_of(plan)),
        "scratch": plan.scratch.path,
        "restores": bool(plan.match.checkpoint and plan.match.checkpoint.process),
        "argv": list(map(inside, order["argv"])),
        "env": {name: inside(value) for name, value in order.pop("env").items()},
        "cwd": inside(order["cwd"]),
    }
    return order | {"criu": criu}


async def save(
    tools: Tools, plan: LocalPlan, files: RunFiles, number: int, is_last: bool
) -> Checkpoint | str:
    """A string says why there is none."""
    try:
        with tempfile.TemporaryFile(dir=tools.scratch_space.path) as archive:
            arguments = plan, number, is_last, archive, threading.Event()
            checkpoint = await tools.deputies.call(plan.owner, archives.pack, *arguments)
            assert checkpoint.object
            await files.secure_streams()
            await tools.remote.put(plan, checkpoint.object, archive, "a checkpoint", gives_up=lambda: True)
            return checkpoint
    except CriuError as error:
        return f"cannot save the job's processes: {error}"
    except (ObjectError, OSError) as error:
        return f"cannot store the checkpoint: {error}"


async def restore(tools: Tools, plan: LocalPlan, files: RunFiles) -> None:
    """Up to where the keeper can start it."""
    checkpoint = plan.match.checkpoint
    assert checkpoint and checkpoint.object
    try:
        with tempfile.TemporaryFile(dir=tools.scratch_space.path) as archive:
            await tools.remote.objects.get(checkpoint.object, archive)
            await tools.deputies.call(plan.owner, archives.unpack, plan, archive, checkpoint.sha256)
    except (CriuError, ObjectError, OSError) as error:
        raise _cannot_restore(str(error)) from None
    if files.relay:
        await files.relay.resume()


async def explain(tools: Tools, plan: LocalPlan, step: str, number: int) -> None:
    """Raises the `RunError` that says why the job's first process has failed at one of its own steps."""
    folder: Path = archives.folder_of(plan)
    problem = await tools.deputies.call(plan.owner, control.explained, folder, step, number)
    if step == "restore":
        raise _cannot_restore(problem)
    raise RunError(
        f"Cannot give the job process checkpoints: {problem}", holds.FAILED_TO_CREATE_PROCESS, number
    )


def _cannot_restore(problem: str) -> RunError:
    reason = f"Cannot restore the job's processes: {problem}"
    return RunError(reason, holds.FAILED_TO_CHECKPOINT, checkpoint_unusable=True)
