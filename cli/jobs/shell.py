"""`roost shell`."""

from typing import Annotated

import typer

from roost.cli.terminal import output
from roost.client import attaching, console
from roost.client.attaching import AttachingClient


def shell(
    job: Annotated[str, typer.Argument(metavar="JOB", help="A running job, as 12.3. 12 means 12.0.")],
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- COMMAND [ARG]...", help="By default, your shell.", show_default=False),
    ] = None,
    pty: Annotated[
        bool | None,
        typer.Option(
            "--pty/--no-pty", help="Give it a terminal. By default it has one if nothing is redirected."
        ),
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for an idle job to start.")] = False,
) -> None:
    """Open a shell, or run a command, inside a running job: in its folder, environment and container."""

    async def work(client: AttachingClient) -> int:
        terminal = console.Console(console.is_terminal() if pty is None else pty, forwards_signals=True)
        return await client.enter(job, command or attaching.shell_command(), terminal, wait)

    raise typer.Exit(attaching.attach(work, output.note))
