"""The machine owner's hooks. A crash of the worker can repeat one."""

import logging
import os
from typing import Literal

from roost.formats import holds
from roost.formats.classad import format_long
from roost.services.platform import tags
from roost.services.worker.plan import JOB_AD, MACHINE_AD, RunError
from roost.services.worker.process import programs
from roost.services.worker.process.programs import ProgramError
from roost.services.worker.runs.run import Run
from roost.services.worker.tools import Tools

logger = logging.getLogger(__name__)


def tag_for(run: Run) -> int:
    """Never a group, whatever the run's is."""
    return run.tag + tags.HOOKS


async def call(
    tools: Tools, run: Run, name: Literal["before_run", "after_run", "before_eviction"], **variables: str
) -> None:
    """Only a failure before the run does more than go to the worker's log."""
    settings = tools.settings
    if not (command := getattr(settings.hooks, name)) or not run.match.slot:
        return
    job, scratch = f"{run.match.cluster}.{run.match.proc}", tools.scratch_space.scratch_of(run.owner, run.id)
    variables |= {
        "ROOST_JOB": job,
        "ROOST_RUN": str(run.match.run),
        "_CONDOR_SCRATCH_DIR": scratch.path,
        "_CONDOR_JOB_AD": scratch / JOB_AD,
        "_CONDOR_MACHINE_AD": scratch / MACHINE_AD,
    }
    # A hook that is root must not start among files of the job's choosing.
    is_inside = not tools.deputies.are_processes and os.path.isdir(scratch.path)
    folder = scratch.path if is_inside else "/"
    printable = {key: value.replace("\0", "") for key, value in variables.items()}
    try:
        await programs.run(
            tools.system,
            command,
            tag_for(run),
            settings.hooks.timeout,
            folder,
            printable,
            format_long(run.plan.job),
        )
    except ProgramError as error:
        problem = f"The {name} hook of {settings.machine}, {command[0]}, {error}"
        if name == "before_run":
            raise RunError(problem, holds.HOOK_PREPARE_JOB_FAILURE, error.status) from None
        logger.warning("job %s: %r", job, problem)
