"""Starting, stopping and inspecting the pool's processes. Services load late: `roost --help` needs none."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roost.cli import options
from roost.cli.terminal import output, words
from roost.cli.terminal.output import Styled, Table
from roost.client.pool import Client
from roost.events.errors import RoostError
from roost.protocol.addresses import TOKEN_PREFIX
from roost.protocol.home import Home

if TYPE_CHECKING:
    from roost.services.model.settings import Settings
    from roost.services.supervisor.control import Started

Cpus = Annotated[int | None, typer.Option(metavar="N", help="Cpus to offer. It is remembered. Default: all.")]
Memory = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="Memory to offer, such as 8GB. It is remembered. Default: all."),
]
Config = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Settings. It is remembered. Default: roost.toml in the pool's folder."
    ),
]
Forget = Annotated[
    bool, typer.Option("--forget", help="Forget the --cpus, --memory and --config of earlier starts.")
]


def up(
    cpus: Cpus = None,
    memory: Memory = None,
    config: Config = None,
    shared: Annotated[
        str | None,
        typer.Option(
            metavar="HOST[:PORT]",
            help="Let other machines and users in, at this address. Three, with commas, make three heads, "
            "of which this is the first. It is remembered.",
        ),
    ] = None,
    join: Annotated[
        str | None,
        typer.Option(metavar="TOKEN", help="Be a further head, with its token from `roost token --head`."),
    ] = None,
    foreground: Annotated[
        bool, typer.Option("--foreground", help="Stay until stopped, as systemd and containers want.")
    ] = False,
    forget: Forget = False,
) -> None:
    """Start the pool in the background, and return when it is ready."""
    from roost.services.model import settings
    from roost.services.supervisor import control

    if foreground and join and join.strip().startswith(TOKEN_PREFIX):
        raise RoostError(
            "with --foreground, every job could read the token in `ps`; name a file that holds it"
        )
    home, flags = Home(), {"cpus": cpus, "memory": memory}
    started = control.up(home, config, flags, output.note, shared, join, forget)
    with output.confirming(f"The pool in {home.path} is up."):
        _show_started(home, started)
    if started.broker is None:
        _note_differences(settings.load(config, flags), started.settings)
        if forget:
            output.warn("--forget applies only to a start; run `roost down` first")
    if foreground and not control.stay_with(home):
        has_failed = home.failure_file.exists()
        raise RoostError(home.why_not_running() if has_failed else f"the pool has ended; see {home.logs}")


def _show_started(home: Home, started: "Started") -> None:
    used, file, broker, head, is_ready, remembered = started
    offer = f"{used.cpus} cpu(s) and {words.size(used.memory, 'MB')}"
    if broker is None:
        output.say(f"The pool in {home.path} is already running, with {offer}.")
        return
    what = "The pool" if head.replicas == 1 else f"Head {head.number} of {head.replicas}"
    output.say(Styled(f"{what} is up", "green"), f", with {offer} on {used.machine}.")
    kept = [f"--{key} {each.value}" for key, each in remembered.limits.items()] if remembered else []
    kept += [f"--config {remembered.config}"] if remembered and remembered.config else []
    Table(indent="  ").show(
        [
            ["folder", str(home.path)],
            ["configuration", str(file.absolute()) if file else f"defaults (no {home.settings_file})"],
            *([["remembered", f"{' '.join(kept)} (until changed, or `roost up --forget`)"]] if kept else []),
            ["broker", f"{broker.path}, version {broker.version_text}"],
            *([["shared at", ", ".join(head.urls)]] if head.places else []),
        ]
    )
    if not is_ready:
        output.say(
            "It waits for the other heads. A new head N runs `roost up --join` with `roost token --head N`."
        )
        if head.number == 1:
            output.say(
                "If this head has lost its disk and the pool exists, run `roost down`, empty the folder, "
                "and join with `roost token --head 1` from another head."
            )
    elif head.places:
        output.say("`roost token` lets machines in, and `roost users add NAME` a user.")


def down() -> None:
    """Stop the pool. Running jobs are evicted; the queue and the history are kept."""
    from roost.services.supervisor import control

    home = Home()
    if runs := control.runs_at_work(home):
        output.note(f"Evicting {runs} run(s). To upgrade, `roost restart` lets jobs run on.")
    output.confirm(
        f"The pool in {home.path} is down." if control.down(home) else f"No pool runs in {home.path}."
    )


def restart() -> None:
    """Move this folder's services and workers to the installed version. Jobs run on."""
    from roost.services.supervisor import restarting

    for each in restarting.restart(Home(), output.note):
        what = f"The worker of {each.machine}" if each.machine else f"The pool in {each.folder}"
        output.confirm(f"{what} has restarted{'' if each.is_ready else ', and waits for the other heads'}.")


def services(as_json: options.Json = False) -> None:
    """List the pool's processes."""
    with Client() as client:
        found = client.services()
    if as_json:
        output.json_array([found])
        return
    has_heads = any(each.head > 1 for each in found)
    Table("NAME", "PID", "HEARTBEAT", "RESTARTS", right=(1, 2, 3)).show(
        [
            f"head {each.head}: " * has_heads + each.name + " (standby)" * each.standby,
            str(each.pid) if each.pid else Styled("down", "red"),
            "none yet" if each.heartbeat_age_s is None else f"{words.duration(each.heartbeat_age_s)} ago",
            str(each.restarts),
        ]
        for each in found
    )


def serve(
    names: Annotated[
        list[str],
        typer.Argument(metavar="NAME...", help="scheduler, worker, access, workflow, apps or projector."),
    ],
) -> None:
    """Run services in one process in the foreground, against the pool's broker."""
    from roost.services.runtime import launch

    launch.serve(names, Home())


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
            "To change them, run `roost down` first, or put them in the file and run `roost reload`.",
        )


def _setting(settings: "Settings", name: str) -> str:
    value = getattr(settings, name)
    return f"{value}MB" if name == "memory" else str(value)
