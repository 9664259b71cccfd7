"""`roost status`."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.jobs.views import announce
from roost.cli.terminal import output, tables, words
from roost.cli.terminal.output import Table
from roost.client.pool import Client
from roost.client.views import Views
from roost.events.errors import NoPoolError, RoostError
from roost.formats.classad import from_stored, unparse
from roost.protocol.rows import Machine
from roost.protocol.sharing import MachineDetail, RunDetail

SCHEDULER_PATIENCE_S = 10
_SIZES = {"memory_mb": "MB", "disk_kb": "KB"}
_FIRST = ("cpus", *_SIZES)


def status(
    machine: Annotated[
        str | None,
        typer.Argument(
            metavar="[MACHINE]",
            help="Show this one, and what each run holds and uses.",
            autocompletion=options.offering("machines"),
        ),
    ] = None,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """List the machines, and what each has free."""
    moment = options.moment(at)
    with options.views(file) as source:
        machines = [each for each in source.machines(at=moment) if machine in (None, each.machine)]
        if machine is not None and not machines:
            raise RoostError(f"there is no machine {machine!r}; `roost status` lists them")
        detail = _detail(source, machine) if machine is not None and moment is None else None
        if as_json:
            output.json_array([machines if machine is None else [vars(machines[0]) | {"detail": detail}]])
            return
        if moment is not None:
            announce(source, moment)
        tables.show_machines(machines)
        if not machines:
            output.say("There are no machines.")
        elif machine is not None:
            _show_details(source, machines[0], detail, moment)


def _detail(source: Views, machine: str) -> MachineDetail | None:
    """Real use is not in the log, so only a live scheduler knows it."""
    try:
        if isinstance(source, Client):
            return source.inspect_machines(machine, timeout_s=SCHEDULER_PATIENCE_S)[0]
    except NoPoolError as error:
        output.warn(f"real use is not shown: {error}")
    return None


def _show_details(
    source: Views, machine: Machine, detail: MachineDetail | None, moment: int | datetime | None
) -> None:
    if detail:
        output.say()
        _show_amounts(detail, is_link=bool(machine.pool))
        if detail.notes:
            output.say()
            Table().show([note] for note in detail.notes)
    if runs := source.runs(machine=machine.machine, live=True, at=moment):
        output.say()
        tables.show_runs(runs)
    output.say()
    attributes = (machine.attributes or {}) | (detail.live_attributes if detail else {})
    for name, value in sorted(attributes.items()):
        output.say(f"{name} = {unparse(from_stored(value))}")


def _show_amounts(detail: MachineDetail, is_link: bool) -> None:
    names = [*_FIRST, *sorted(detail.total.keys() - set(_FIRST))]

    def row(label: str, amounts: Mapping[str, float], note: str = "") -> list[str]:
        return [label, *(_amount(name, amounts[name]) if name in amounts else "-" for name in names), note]

    rows = [row("total", {} if is_link else detail.total)]
    for run in detail.runs:
        rows += [row(f"  {run.job} holds", run.held, _about(run)), row(f"  {run.job} uses", run.used)]
    rows += [
        row("held", detail.held),
        row("really used", detail.used),
        row("free", {} if is_link else detail.free),
    ]
    headings = [(name.rpartition("_")[0] if name in _SIZES else name).upper() for name in names]
    Table("", *headings, "", right=range(1, len(names) + 1)).show(rows)


def _amount(name: str, amount: float) -> str:
    return words.size(amount, _SIZES[name]) if name in _SIZES else f"{amount:.2f}".removesuffix(".00")


def _about(run: RunDetail) -> str:
    devices = [*(f"GPU {gpu}" for gpu in run.gpus), *(f"port {port}" for port in run.ports)]
    return ", ".join([run.owner, run.status, *devices])
