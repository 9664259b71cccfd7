"""`condor_submit -interactive`: a job whose program is a shell, attached to the caller's terminal."""

import os
import shlex

from roost.client import attaching
from roost.client.attaching import AttachingClient
from roost.client.console import Console
from roost.client.submitting import local_context
from roost.compat.commands.terminal import complain, confirm, warn
from roost.events.errors import RoostError
from roost.formats.submit import Description, quote_arguments

# HTCondor's. Bash leaves after this long at its prompt, so that a forgotten shell gives its slot back.
IDLE_LOGOUT_S = 7200


def overrides() -> list[str]:
    """The lines that make any description's job a shell. The rest of it stands."""
    terminal_type = shlex.quote(os.environ.get("TERM", "dumb"))
    variables = f'export TERM={terminal_type} TMOUT="${{TMOUT-{IDLE_LOGOUT_S}}}"; '
    program, *arguments = attaching.shell_command(first=variables)
    commands = {
        **dict.fromkeys(("shell", "input", "output", "error", "checkpoint_exit_code"), ""),
        **dict.fromkeys(("checkpoint_signal", "checkpoint_interval", "max_retries", "retry_until"), ""),
        "universe": "vanilla",
        "executable": program,
        "transfer_executable": "false",
        "arguments": quote_arguments(arguments),
        "+InteractiveJob": "true",
        **attaching.attachment(os.isatty(0)),
    }
    return [f"{name} = {value}" for name, value in commands.items()]


def run(description: Description) -> int:
    for name in ("interactive_executable", "interactive_args"):
        if description.expanded(name, local_context(1)):
            raise RoostError(
                f"{name} cannot be carried out, as an interactive job's program is your shell. "
                "Remove that line, and start the program from the shell"
            )

    async def work(client: AttachingClient) -> int:
        terminal = Console(os.isatty(0))
        submitted = await client.submit(description)
        confirm("Submitting job(s).", f"1 job(s) submitted to cluster {submitted.cluster}.")
        warn(*submitted.warnings)
        complain("Waiting for job to start...")
        status = await client.see_through(f"{submitted.cluster}.0", terminal, by="condor_submit -interactive")
        # For its user log.
        await client.wait(submitted.cluster, progress=False)
        return status

    return attaching.attach(work, complain)
