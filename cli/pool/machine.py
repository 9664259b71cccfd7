"""`roost machine`: an administrator's commands."""

import re
from datetime import datetime, timedelta
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.terminal import output, words
from roost.cli.terminal.output import Table
from roost.client.pool import Client
from roost.client.sharing import Reservation
from roost.client.times import time_of_day
from roost.events.errors import RoostError

_machines = options.offering("machines")
_AS_LISTED = "As `roost status` lists it."
Name = Annotated[str, typer.Argument(metavar="MACHINE", help=_AS_LISTED, autocompletion=_machines)]
Cluster = Annotated[int | None, typer.Option(min=1, max=2**31 - 1, metavar="N", help="Only this cluster.")]
NameOrAll = Annotated[
    str | None, typer.Argument(metavar="[MACHINE]", help=_AS_LISTED, autocompletion=_machines)
]
All = Annotated[bool, typer.Option("--all", help="Every machine.")]
Evict = Annotated[bool, typer.Option("--evict", help="Have its runs checkpoint and leave.")]


def drain(
    machine: NameOrAll = None, every: All = False, evict: Evict = False, reason: options.Reason = None
) -> None:
    """Give a machine no new runs. Those that it has may finish."""
    which = _one_or_all(machine, every)
    with Client() as client:
        client.drain(machine, evict=evict, reason=reason)
    output.confirm(f"{which} takes no new runs" + (", and is evicting those it has." if evict else "."))


def undrain(machine: NameOrAll = None, every: All = False) -> None:
    """Let a drained machine take runs again."""
    which = _one_or_all(machine, every)
    with Client() as client:
        client.undrain(machine)
    output.confirm(f"{which} is no longer drained.")


def stop(
    machine: NameOrAll = None, every: All = False, evict: Evict = False, reason: options.Reason = None
) -> None:
    """Drain a machine, and end its worker once it has no runs."""
    which = _one_or_all(machine, every)
    with Client() as client:
        client.stop_machine(machine, evict=evict, reason=reason)
    output.confirm(
        f"{which} takes no new runs, and stops when those it has {'are evicted' if evict else 'end'}."
    )


def give_up(machine: Name) -> None:
    """Requeue the runs of an absent machine that you know is gone, without waiting for their lease."""
    with Client() as client:
        client.give_up_machine(machine)
    output.confirm(f"The runs of {machine} are given up, and their jobs will run again.")


def _one_or_all(machine: str | None, every: bool) -> str:
    if every == (machine is not None):
        raise RoostError("name one machine, or give --all")
    return machine or "Each machine"


def quarantine(
    machine: Name, owner: options.Owner = None, cluster: Cluster = None, reason: options.Reason = None
) -> None:
    """Keep jobs off a machine until you lift that. It is not probed."""
    with Client() as client:
        client.quarantine(machine, owner=owner, cluster=cluster, reason=reason)
    output.confirm(f"{machine} is quarantined for {words.scope(owner, cluster)}.")


def lift(
    machine: Name, owner: options.Owner = None, cluster: Cluster = None, reason: options.Reason = None
) -> None:
    """End a machine's quarantines, or the one for an owner or a cluster."""
    with Client() as client:
        client.lift_quarantine(machine, owner=owner, cluster=cluster, reason=reason)
    output.confirm(f"{machine} is no longer quarantined for {words.scope(owner or 'anyone', cluster)}.")


def trust(
    machine: Name,
    revoke: Annotated[bool, typer.Option("--revoke", help="Let the pool quarantine it again.")] = False,
) -> None:
    """Lift a machine's quarantines, and forbid the pool to impose more."""
    with Client() as client:
        client.trust(machine, not revoke)
    output.confirm(f"The pool {'may' if revoke else 'will not'} quarantine {machine}.")


def reserve(
    machines: Annotated[
        list[str],
        typer.Argument(metavar="MACHINE...", help="As `roost status` lists them.", autocompletion=_machines),
    ],
    holder: Annotated[str, typer.Option("--for", metavar="NAME", help="An owner, an account or a group.")],
    until: Annotated[
        str, typer.Option(metavar="WHEN", help="An ISO time, the next 14:05, or 2h after the start.")
    ],
    start: Annotated[
        str | None, typer.Option(metavar="WHEN", help="An ISO time, the next 14:05, or 2h from now.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Keep machines for someone's jobs, from now or from `--start`. Others' runs are evicted then."""
    now = datetime.now().astimezone()
    begins = now if start is None else _later(start, now)
    with Client() as client:
        made = client.reserve_machines(machines, holder, start=begins, end=_later(until, begins))
    with output.confirming(f"Reservation {made.reservation} is made."):
        _show([made], as_json)


def reservations(as_json: options.Json = False) -> None:
    """List the reservations that have not ended."""
    with Client() as client:
        _show(client.reservations(), as_json)


def unreserve(
    reservation: Annotated[int, typer.Argument(metavar="ID", min=1, max=2**31 - 1, help="A reservation.")],
) -> None:
    """Cancel a reservation."""
    with Client() as client:
        client.cancel_reservation(reservation)
    output.confirm(f"Reservation {reservation} is cancelled.")


def _show(rows: list[Reservation], as_json: bool) -> None:
    if output.needs_table(rows, as_json, "There are no reservations."):
        Table("ID", "FOR", "START", "END", "MACHINES").show(
            [
                str(row.reservation),
                row.holder,
                *map(words.clock, (row.start, row.end)),
                ", ".join(row.machines),
            ]
            for row in rows
        )


def _later(text: str, since: datetime) -> datetime:
    """A time with no offset is local. A time of day and a duration count from `since`."""
    text = text.strip()
    try:
        if re.match(r"[0-9]{1,2}:", text):
            same_day = datetime.combine(since.astimezone(), time_of_day(text))
            return (same_day if same_day.astimezone() > since else same_day + timedelta(days=1)).astimezone()
        if "-" in text:
            return datetime.fromisoformat(text).astimezone()
        return since + timedelta(seconds=options.seconds(text))
    except (ValueError, OverflowError, RoostError):
        raise RoostError(f"{text!r} is not a time: write 2026-03-01T14:05:00, 14:05 or 2h") from None
