"""Starting, stopping and inspecting the pool's processes. Services load late: `roost --help` needs none."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roost.cli import options, output, words
from roost.cli.output import Styled, Table
from roost.client.pool import Client
from roost.events.home import Home

if TYPE_CHECKING:
    from roost.services.settings import Settings


def up(
    cpus: Annotated[int | None, typer.Option(metavar="N", help="Cpus to offer. Default: all.")] = None,
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Memory to offer, such as 8GB. Default: all.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings. Default: roost.toml in the pool's folder.")
    ] = None,
) -> None:
    """Start the pool in the background, and return when it is ready."""
    from roost.services import settings
    from roost.services.supervisor import control

    home, flags = Home(), {"cpus": cpus, "memory": memory}
    used, file, broker = control.up(home, config, flags, output.note)
    offer = f"{used.cpus} cpu(s) and {words.size(used.memory, 'MB')}"
    if broker is None:
        output.say(f"The pool in {home.path} is already running, with {offer}.")
        _note_differences(settings.load(config, flags), used)
        return
    output.say(Styled("The pool is up", "green"), f", with {offer} on {used.machine}.")
    Table(indent="  ").show(
        [
            ["folder", str(home.path)],
            ["configuration", str(file.absolute()) if file else f"defaults (no {home.settings_file})"],
            ["broker", f"{broker.path}, version {broker.version_text}"],
        ]
    )
    if not broker.syncs_each_write:
        output.note(
            Styled("note: ", "yellow"),
            "with a broker older than 2.10, acknowledged writes can be lost in a power cut.",
        )


def down() -> None:
    """Stop the pool. Running jobs are evicted; the queue and the history are kept."""
    from roost.services.supervisor import control

    home = Home()
    output.say(f"The pool in {home.path} is down." if control.down(home) else f"No pool runs in {home.path}.")


def services(as_json: options.Json = False) -> None:
    """List the pool's processes."""
    with Client() as client:
        found = client.services()
    if as_json:
        output.json_array([found])
        return
    Table("NAME", "PID", "HEARTBEAT", "RESTARTS", right=(1, 2, 3)).show(
        [
            each.name,
            str(each.pid) if each.pid else Styled("down", "red"),
            "none yet" if each.heartbeat_age_s is None else f"{words.duration(each.heartbeat_age_s)} ago",
            str(each.restarts),
        ]
        for each in found
    )


def serve(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="scheduler, worker, access, workflow or projector.")
    ],
) -> None:
    """Run one service in the foreground, against the pool's broker."""
    from roost.services import launch

    launch.serve(name, Home())


def env() -> None:
    """Print shell lines that provide HTCondor's commands and modules: `eval "$(roost env)"`."""
    from roost.compat.environment import shell_lines

    output.write_bytes("".join(f"{line}\n" for line in shell_lines(Home())).encode(errors="surrogateescape"))


def version() -> None:
    """Show Roost's version."""
    from importlib import metadata

    output.say(f"roost {metadata.version('roost')}")


def _note_differences(wanted: "Settings", used: "Settings") -> None:
    differences = [
        f"{name} is {_setting(used, name)}, not {_setting(wanted, name)}"
        for name in sorted(wanted.model_fields_set)
        if getattr(wanted, name) != getattr(used, name)
    ]
    if differences:
        output.note(
            Styled("note: ", "yellow"),
            f"the settings in use differ from those given: {'; '.join(differences)}. "
            "To change them, run `roost down` first.",
        )


def _setting(settings: "Settings", name: str) -> str:
    value = getattr(settings, name)
    return f"{value}MB" if name == "memory" else str(value)
