"""`roost run`."""

import math
import os
import shutil
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.terminal import output
from roost.client import attaching, python_values, running
from roost.client.attaching import AttachingClient
from roost.client.console import Console
from roost.client.submitting import local_context
from roost.protocol.home import Home

NOT_FOUND, NOT_RUNNABLE = 127, 126
DETACHED_STREAMS = {"output": "run-$(Cluster).out", "error": "run-$(Cluster).err"}


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND [ARG]...", help="No shell reads it.")],
    cpus: Annotated[int | None, typer.Option(min=1, metavar="N", help="Cpus to request.")] = None,
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Memory to request, such as 2GB.")
    ] = None,
    gpus: Annotated[
        float | None,
        typer.Option(min=0, metavar="N", help="GPUs to request, or a share of one, such as 0.25."),
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Kill it after this long, such as 30m.")
    ] = None,
    machine: Annotated[str | None, typer.Option(metavar="NAME", help="Run it on this machine.")] = None,
    anywhere: Annotated[
        bool, typer.Option("--anywhere", help="Also use machines that do not see your folder.")
    ] = False,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input", metavar="PATH", help="Send this file or folder to such a machine. It can be repeated."
        ),
    ] = None,
    pty: Annotated[
        bool, typer.Option("--pty", help="Give it a terminal, as a shell or an editor needs.")
    ] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the job's id and return. Its output goes to files.")
    ] = False,
) -> None:
    """Run one command as a job, with your environment and input, and return its output and status."""
    if pty and detach:
        raise typer.BadParameter(
            "a detached job has no terminal; `roost shell` enters it", param_hint="--pty"
        )
    if (seconds := None if time is None else math.ceil(options.seconds(time))) == 0:
        raise typer.BadParameter("give a time above 0, or none for no limit", param_hint="--time")
    if gpus is not None and not math.isfinite(gpus):
        raise typer.BadParameter("give a number, such as 2 or 0.25", param_hint="--gpus")
    requests = {
        "request_cpus": cpus,
        "request_memory": memory,
        "request_gpus": None if gpus is None else f"{gpus:g}",
        "max_wall_time": seconds,
    }
    wishes: dict[str, object] = {name: value for name, value in requests.items() if value is not None}
    wishes |= running.on_machine(machine) if machine else {}
    wishes |= DETACHED_STREAMS if detach else attaching.attachment(pty)

    async def work(client: AttachingClient) -> int:
        in_place = not anywhere and await _stays_in_place(client, wishes)
        if in_place:
            description = running.in_place(_find(command[0]), command[1:])
        else:
            description = running.anywhere(command, inputs or [])
        if not detach and _is_shared() and running.is_shut_out(client.user, await client.machines()):
            description |= running.IN_SCRATCH
            output.note("roost: root's jobs cannot enter this folder, so this one runs in a scratch folder")
        # From here on a signal must not leave a job behind.
        terminal = None if detach else Console(pty)
        submitted = await client.submit(description | wishes)
        output.warn(*submitted.warnings)
        if not (in_place or anywhere or machine):
            sent = description["transfer_input_files"] or "none of your files"
            output.note(f"roost: no machine that sees this folder takes it; any other will get {sent}")
        if terminal is None:
            output.confirm(f"{submitted.cluster}.0")
            return 0
        status = await client.see_through(f"{submitted.cluster}.0", terminal, by="`roost run`")
        if submitted.spooled:
            await client.fetch(submitted.cluster)
        return status

    raise typer.Exit(attaching.attach(work, output.note))


async def _stays_in_place(client: AttachingClient, wishes: dict[str, object]) -> bool:
    """A command may read any file, so only the lack of a machine sends it away, and never a wait for one."""
    if not _is_shared():
        return True
    if not await client.sees_folder():
        return False
    trial = python_values.describe(running.in_place("/bin/sh", []) | wishes, 1, None).rehearse(
        local_context(1)
    )
    machines = await client.machines()
    return not machines or running.can_run_in_place(trial, machines)


def _is_shared() -> bool:
    return Home().head_file.exists() or Home().login_file.exists()


def _find(program: str) -> str:
    found = shutil.which(program)
    if found is None and os.sep in program and os.path.exists(program):
        output.fail(f"{program} is not an executable file", NOT_RUNNABLE)
    if found is None:
        output.fail(f"{program}: command not found", NOT_FOUND)
    return os.path.join(os.getcwd(), found)
