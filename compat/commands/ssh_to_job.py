"""`condor_ssh_to_job`."""

import os
import re

from roost.client import attaching, console
from roost.client.attaching import AttachingClient
from roost.compat.commands.options import ANY_POOL, IGNORED, REFUSED, Options, command
from roost.compat.commands.restrictions import job_id
from roost.compat.commands.terminal import complain
from roost.events.errors import RoostError

_OPTIONS = {
    "a|uto-retry": "wait for an idle job to start",
    "r|emove-on-interrupt": "remove the job if this command is interrupted",
    "sh|ells LIST": "the shells to try, with commas between; by default $SHELL",
    "x|": "accepted; X11 is never forwarded",
    **ANY_POOL,
    "k|eygen-options OPTIONS": IGNORED,
    **dict.fromkeys(["ss|h", "X|"], REFUSED),
}


def condor_ssh_to_job(arguments: list[str]) -> int:
    """All that follows the job is the command, options too, so that `rsync -e` can use this as ssh."""
    end = next(
        (at + 1 for at, word in enumerate(arguments) if re.fullmatch(r"[0-9]+(\.[0-9]*)?", word)), None
    )
    remote = " ".join(arguments[end:]) if end else ""
    usage = "condor_ssh_to_job [options] CLUSTER[.PROC] [COMMAND]..."
    return command(usage, _OPTIONS, changes_jobs=True)(lambda options: _enter(options, remote))(
        arguments[:end]
    )


def _enter(options: Options, remote: str) -> int:
    named = job_id(options.words[0]) if options.words else None
    if named is None:
        raise RoostError("name a running job, as 12.3")
    job = f"{named.first_cluster}.{named.first_proc}"
    shells = [name for listed in options.all("shells") for name in listed.split(",")]
    # As with ssh, a shell on the machine reads the command, and a command gets no terminal.
    program = attaching.shell_command(["bash"], ["-c", remote]) if remote else attaching.shell_command(shells)

    async def work(client: AttachingClient) -> int:
        terminal = console.Console(not remote and os.isatty(0), forwards_signals=True)
        try:
            return await client.enter(job, program, terminal, options.has("auto-retry"))
        finally:
            if terminal.signals and options.has("remove-on-interrupt"):
                await client.remove(job, reason="condor_ssh_to_job was interrupted")

    return attaching.attach(work, complain)
