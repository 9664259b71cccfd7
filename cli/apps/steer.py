"""`roost app apply`, `check`, `scale`, `restart`, `rollback`, `delete` and `wait`."""

from pathlib import Path
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.apps.views import Name
from roost.cli.terminal import output
from roost.client import app_explaining
from roost.client.pool import Client
from roost.protocol.apps import MAX_INSTANCES, AppChange

File = Annotated[Path, typer.Argument(metavar="FILE", help="The app's TOML file.")]
Wait = Annotated[bool, typer.Option("--wait", "-w", help="Return once it is done, and fail if it stalls.")]
Timeout = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Wait, and fail after this long, such as 90 or 10m.")
]


def apply(file: File, wait: Wait = False, timeout: Timeout = None, as_json: options.Json = False) -> None:
    """Create the app that a file describes, or update it to that, a few instances at a time."""
    with Client() as client:
        _then(client, _patience(wait, timeout), client.app.apply(file), as_json)


def check(file: File) -> None:
    """Check an app's file. It needs no pool, and changes nothing."""
    from roost.client.submitting import local_context
    from roost.formats import app

    found = app.load(file, local_context(1))
    output.warn(*found.warnings)
    count = "" if found.instances is None else f", {found.instances} instance(s)"
    output.say(f"{found.name}{count}: {found.spec['command']}")


def scale(
    name: Name,
    instances: Annotated[
        int,
        typer.Argument(metavar="N", min=0, max=MAX_INSTANCES, help="0 stops them all, and keeps the app."),
    ],
    wait: Wait = False,
    timeout: Timeout = None,
    as_json: options.Json = False,
) -> None:
    """Set how many instances an app has."""
    with Client() as client:
        _then(client, _patience(wait, timeout), client.app.scale(name, instances), as_json)


def restart(name: Name, wait: Wait = False, timeout: Timeout = None, as_json: options.Json = False) -> None:
    """Replace every instance by a rolling update, as after a change to the program's files."""
    with Client() as client:
        _then(client, _patience(wait, timeout), client.app.restart(name), as_json)


def rollback(
    name: Name,
    version: Annotated[
        int | None,
        typer.Option(
            "--to", metavar="VERSION", min=1, max=2**31, help="By default the last that was healthy."
        ),
    ] = None,
    wait: Wait = False,
    timeout: Timeout = None,
    as_json: options.Json = False,
) -> None:
    """Go back to an earlier version, by a rolling update."""
    with Client() as client:
        _then(client, _patience(wait, timeout), client.app.roll_back(name, version), as_json)


def delete(name: Name, wait: Wait = False, timeout: Timeout = None) -> None:
    """Stop all of an app's instances, and free its name."""
    patience = _patience(wait, timeout)
    with Client() as client:
        client.app.delete(name)
        output.confirm(f"Deleting {name}.")
        if patience:
            _wait(client, name, patience[0])


def wait(name: Name, timeout: Timeout = None) -> None:
    """Wait until an app is as it should be. It fails if the update stalls."""
    with Client() as client:
        _wait(client, name, None if timeout is None else options.seconds(timeout))


def _patience(wait: bool, timeout: str | None) -> tuple[float | None] | None:
    """None for no waiting. It is read first, so that a faulty duration changes nothing."""
    return (options.seconds(timeout),) if timeout is not None else (None,) if wait else None


def _then(client: Client, patience: tuple[float | None] | None, change: AppChange, as_json: bool) -> None:
    output.warn(*change.warnings)
    verb = "is to have" if change.changed else "is unchanged, with"
    done = f"{change.name} {verb} {change.instances} instance(s) of version {change.version}."
    output.confirm(done, change if as_json else None)
    if patience:
        _wait(client, change.name, patience[0], quiet=as_json)


def _wait(client: Client, name: str, timeout_s: float | None, quiet: bool = False) -> None:
    app = client.app.wait(name, timeout_s=timeout_s)
    if app.status == "stalled":
        first, *rest = app_explaining.summary(app)
        output.fail("\n".join([f"{name} is stalled. {first}", *rest]))
    if not quiet:
        output.confirm(f"{name} is {app.status}.")
