"""`roost app list`, `status`, `instances`, `endpoints` and `versions`."""

from typing import Annotated

import typer

from roost.cli import options
from roost.cli.terminal import output, words
from roost.cli.terminal.output import Styled, Table
from roost.client import app_explaining
from roost.protocol.apps import Instance

Name = Annotated[str, typer.Argument(metavar="NAME", help="The app's name.")]
AnyName = Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only this app.")]


def list_(
    every: Annotated[bool, typer.Option("--all", help="Deleted ones too.")] = False,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """List the apps."""
    with options.views(file) as source:
        apps = source.apps(with_deleted=every, at=options.moment(at))
    if output.needs_table(apps, as_json, "There are no apps. `roost app apply FILE` starts one."):
        Table("APP", "OWNER", "STATUS", "HEALTHY", "VERSION", "FAILURES", "COMMAND", right=(3, 4, 5)).show(
            [
                app.name,
                app.owner,
                words.status(app.status),
                f"{app.healthy}/{app.wanted}",
                str(app.version),
                str(app.failures),
                app.command,
            ]
            for app in apps
        )


def status(
    name: Name, at: options.At = None, file: options.From = None, as_json: options.Json = False
) -> None:
    """Show how an app is, and its live instances."""
    with options.views(file) as source:
        moment = options.moment(at)
        app = source.app_status(name, at=moment)
        if as_json:
            output.json_array([[app]])
            return
        live = source.instances(name, at=moment)
    output.say(
        Styled(app.name, "bold"), " ", words.status(app.status), f", version {app.version}: {app.command}"
    )
    for line in app_explaining.summary(app):
        output.say(line)
    if live:
        output.say()
        _show_instances(live)


def instances(
    name: AnyName = None,
    every: Annotated[bool, typer.Option("--all", help="Those that have ended too.")] = False,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """List the instances, each with its job."""
    with options.views(file) as source:
        found = source.instances(name, with_ended=every, at=options.moment(at))
    if output.needs_table(found, as_json, f"There are no {'' if every else 'live '}instances."):
        _show_instances(found)


def endpoints(
    name: AnyName = None,
    port: Annotated[str | None, typer.Option(metavar="NAME", help="Only the ports of this name.")] = None,
    plain: Annotated[bool, typer.Option("--plain", help="Print only HOST:PORT, one a line.")] = False,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """List the addresses at which healthy instances answer."""
    with options.views(file) as source:
        found = [each for each in source.endpoints(name, at=options.moment(at)) if port in (None, each.name)]
    if as_json:
        output.json_array([found])
    elif not found:
        output.note(f"No healthy instance has a port{f' called {port}' if port else ''}.")
    elif plain:
        Table().show([each.address] for each in found)
    else:
        Table("INSTANCE", "PORT", "ADDRESS", "VERSION", "MACHINE", right=[3]).show(
            [f"{each.app}:{each.instance}", each.name, each.address, str(each.version), each.machine]
            for each in found
        )


def versions(
    name: Name, at: options.At = None, file: options.From = None, as_json: options.Json = False
) -> None:
    """List an app's versions. A star marks the one that is wanted."""
    with options.views(file) as source:
        found = source.app_versions(name, at=options.moment(at))
    if as_json:
        output.json_array([found])
        return
    Table("VERSION", "UPDATE", "ADDED", "BY", "COMMAND", right=[0]).show(
        [
            f"{'* ' * each.is_wanted}{each.version}",
            words.status(each.outcome) if each.outcome else "",
            words.clock(each.added_at),
            each.added_by,
            each.command,
        ]
        for each in found
    )


def _show_instances(found: list[Instance]) -> None:
    Table("INSTANCE", "VERSION", "STATE", "SINCE", "JOB", "MACHINE", "PORTS", "REASON", right=[1]).show(
        [
            f"{each.app}:{each.instance}",
            str(each.version),
            words.status(each.state),
            words.clock(each.since),
            "" if each.cluster is None else f"{each.cluster}.0",
            each.machine or "",
            ",".join(f"{name}={port}" for name, port in each.ports.items()),
            each.reason or "",
        ]
        for each in found
    )
