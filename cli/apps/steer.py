"""`roost app apply`, `check`, `scale`, `restart`, `rollback`, `delete` and `wait`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.apps.views import Name
from roost.cli.terminal import output
from roost.client import app_explaining
from roost.client.apps import AppClient
from roost.client.pool import Client
from roost.protocol.apps import MAX_INSTANCES, AppChange

File = Annotated[Path, typer.Argument(metavar="FILE", help="The app's TOML file.")]
Wait = Annotated[bool, typer.Option("--wait", "-w", help="Return once it is done, and fail if it stalls.")]
Timeout = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Wait, and fail after this long, such as 90 or 10m.")
]


def apply(file: File, wait: Wait = False, timeout: Timeout = None, as_json: options.Json = False) -> None:
    """Create the app that a file describes, or update it to that, a few instances at a time."""
    _change(lambda apps: apps.apply(file), wait, timeout, as_json)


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
    _change(lambda apps: apps.scale(name, instances), wait, timeout, as_json)


def restart(name: Name, wait: Wait = False, timeout: Timeout = None, as_json: options.Json = False) -> None:
    """Replace every instance by a rolling update, as after a change to the program's files."""
    _change(lambda apps: apps.restart(name), wait, timeout, as_json)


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
    _change(lambda apps: apps.roll_back(name, version), wait, timeout, as_json)


def delete(name: Name, wait: Wait = False, timeout: Timeout = None) -> None:
    """Stop all of an app's instances, and free its name."""
    timeout_s = options.timeout_s(timeout)
    with Client() as client:
        client.app.delete(name)
        output.confirm(f"Deleting {name}.")
        if wait or timeout:
            _wait(client, name, timeout_s)


def wait(name: Name, timeout: Timeout = None) -> None:
    """Wait until an app is as it should be. It fails if the update stalls."""
    with Client() as client:
        _wait(client, name, options.timeout_s(timeout))


def _change(make: Callable[[AppClient], AppChange], wait: bool, timeout: str | None, as_json: bool) -> None:
    # It is read first, so that a faulty duration changes nothing.
    timeout_s = options.timeout_s(timeout)
    with Client() as client:
        change = make(client.app)
        output.warn(*change.warnings)
        verb = "is to have" if change.changed else "is unchanged, with"
        done = f"{change.name} {verb} {change.instances} instance(s) of version {change.version}."
        output.confirm(done, change if as_json else None)
        if wait or timeout:
            _wait(client, change.name, timeout_s, quiet=as_json)


def _wait(client: Client, name: str, timeout_s: float | None, quiet: bool = False) -> None:
    app = client.app.wait(name, timeout_s=timeout_s, progress=not quiet)
    if app.status == "stalled":
        first, *rest = app_explaining.summary(app)
        output.fail("\n".join([f"{name} is stalled. {first}", *rest]))
    if not quiet:
        output.confirm(f"{name} is {app.status}.")
