"""Letting machines and users into a shared pool."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.pool.processes import Config, Cpus, Forget, Memory
from roost.cli.terminal import output, words
from roost.cli.terminal.output import Table
from roost.client.credentials import log_in
from roost.client.pool import Client
from roost.events.errors import RoostError
from roost.protocol.home import Home


class Kind(StrEnum):
    user = "user"
    machine = "machine"
    token = "token"


def token(
    expires: Annotated[
        str, typer.Option(metavar="DURATION", help="How long machines can join with it.")
    ] = "1d",
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="To list and revoke it by.")
    ] = None,
    head: Annotated[
        int | None, typer.Option(metavar="N", help="Print instead the token with which head N joins.")
    ] = None,
) -> None:
    """Print a token with which machines join the pool: `roost worker --join TOKEN`."""
    if head is not None:
        from roost.services.supervisor import sharing

        output.say_secret(sharing.head_token(Home(), head))
        return
    with Client() as client:
        output.say_secret(client.credentials.join_token(name=name, lifetime_s=options.seconds(expires)))


def worker(
    join: Annotated[
        str | None,
        typer.Option(metavar="TOKEN", help="From `roost token`, or a file that holds it. Needed only once."),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The machine's name. Default: the host's.")
    ] = None,
    cpus: Cpus = None,
    memory: Memory = None,
    config: Config = None,
    forget: Forget = False,
) -> None:
    """Offer this machine to a shared pool, in the foreground, until it is stopped."""
    from roost.services.supervisor import joining
    from roost.services.worker import journal

    flags = {"machine": name, "cpus": cpus, "memory": memory}
    joining.work(Home(), join, config, flags, forget, journal.holds_runs)


def login(
    token: Annotated[
        str, typer.Argument(metavar="TOKEN", help="From `roost users add`, or a file that holds it, or `-`.")
    ],
) -> None:
    """Use a shared pool from now on."""
    address = log_in(Home(), "/dev/stdin" if token == "-" else token)
    output.confirm(f"You are {address.name} in the pool at {address.url}.")


def logout() -> None:
    """Forget the shared pool that you logged in to."""
    file: Path = Home().login_file
    if not file.exists():
        raise RoostError(f"{file.parent} is not logged in to any pool")
    file.unlink()
    output.confirm("You are logged out.")


def credentials(as_json: options.Json = False) -> None:
    """List the users, machines and join tokens that may connect."""
    with Client() as client:
        found = client.credentials.list()
    if as_json:
        output.json_array([found])
        return
    Table("ROLE", "NAME", "ADDED BY", "ADDED", "EXPIRES").show(
        [
            each.role,
            each.name,
            each.added_by,
            words.clock(each.added_at),
            words.clock(each.expires_at) if each.expires_at else "never",
        ]
        for each in found
    )


def revoke(
    kind: Annotated[Kind, typer.Argument(metavar="KIND", help="user, machine or token.")],
    name: Annotated[str, typer.Argument(metavar="NAME", help="As `roost credentials` lists it.")],
) -> None:
    """Cut a user, a machine or a join token off at once."""
    with Client() as client:
        client.credentials.revoke(kind.value, name)
    jobs = f" Their jobs are held; `roost rm --owner {name}` removes them." if kind == Kind.user else ""
    output.confirm(f"The {kind.value} {name} can no longer connect.{jobs}")
