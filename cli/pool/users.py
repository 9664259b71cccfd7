"""`roost users`."""

from typing import Annotated

import typer

from roost.cli import options
from roost.cli.terminal import output
from roost.cli.terminal.output import Table
from roost.client.pool import Client
from roost.events.errors import RoostError

Name = Annotated[str, typer.Argument(metavar="ACCOUNT", help="A user, GROUP.USER, or a group.")]


def list_(as_json: options.Json = False) -> None:
    """List the accounts, the next to be served first."""
    with Client() as client:
        accounts = client.accounts()
    if not output.needs_table(accounts, as_json, "Nobody has used the pool yet."):
        return
    headings = ("ACCOUNT", "SCORE", "FACTOR", "USAGE", "CPUS NOW", "IDLE JOBS", "CPU HOURS", "GROUP QUOTA")
    Table(*headings, right=range(1, len(headings))).show(
        [
            each.account,
            f"{each.score:.2f}",
            f"{each.factor:g}",
            f"{each.usage:.2f}",
            str(each.running_cpus),
            str(each.idle_jobs),
            f"{each.cpu_hours:.2f}",
            "-" if each.quota is None else str(each.quota),
        ]
        for each in accounts
    )


def factor(
    account: Name,
    value: Annotated[str, typer.Argument(metavar="FACTOR", help="A number, or `default` for the settings'.")],
) -> None:
    """Set an account's priority factor. Twice the factor means half the share."""
    try:
        number = None if value == "default" else float(value)
    except ValueError:
        raise RoostError(f"{value!r} is not a factor: write a number, or default") from None
    with Client() as client:
        client.set_factor(account, number)
    output.confirm(f"The factor of {account} is now {'that of the settings' if number is None else value}.")


def reset(account: Annotated[str, typer.Argument(metavar="ACCOUNT", help="One that is listed.")]) -> None:
    """Forget an account's past usage."""
    with Client() as client:
        client.reset_usage(account)
    output.confirm(f"The usage of {account} is forgotten.")


def add(
    name: Annotated[str, typer.Argument(metavar="USER", help="The name of their Unix account.")],
    admin: Annotated[bool, typer.Option("--admin", help="Make them an administrator.")] = False,
) -> None:
    """Let a user into a shared pool, and print the token for their `roost login`."""
    with Client() as client:
        output.say_secret(client.credentials.add_user(name, administrator=admin))
