"""`roost top`: the pool on one screen, kept current."""

import contextlib
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Annotated, NamedTuple

import typer
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from roost.cli import options
from roost.cli.terminal import output, tables, words
from roost.client.pool import Client
from roost.events.errors import RoostError
from roost.protocol.diagnosis import CurrentUse
from roost.protocol.rows import Machine, Summary

SCHEDULER_PATIENCE_S = 2
LEAST_PAUSE_S = 0.2
LINES_BESIDE_ROWS = 12
ROWS_WITH_NO_SCREEN = 40
MAX_STALLS_NAMED = 3
_STATUSES = ("running", "suspended", "idle", "held")


class PoolSummary(NamedTuple):
    batches: list[Summary]
    machines: list[Machine]
    reasons: dict[int, str]
    use: dict[int, list[CurrentUse]]


class Pace:
    """How fast each cluster has been ending since it was first seen."""

    def __init__(self) -> None:
        self._first_seen: dict[int, tuple[float, int]] = {}

    def seconds_left(self, cluster: int, done: int, total: int, now: float) -> float | None:
        since, done_then = self._first_seen.setdefault(cluster, (now, done))
        return (total - done) * (now - since) / (done - done_then) if done > done_then else None


def top(
    owner: options.Owner = None,
    every: Annotated[str, typer.Option(metavar="DURATION", help="The time between two looks.")] = "2s",
    once: Annotated[bool, typer.Option("--once", help="Print one screen and end, as in a pipe.")] = False,
) -> None:
    """Watch the queue and the machines. Press q to leave."""
    pause_s, console, pace = max(LEAST_PAUSE_S, options.seconds(every)), Console(), Pace()
    with Client() as client:
        if once or not (sys.stdout.isatty() and sys.stdin.isatty()):
            console.print(_screen(_look(client, owner, ROWS_WITH_NO_SCREEN), pace, ROWS_WITH_NO_SCREEN))
            return
        with _single_keys(), Live(console=console, screen=True, auto_refresh=False) as live:
            while True:
                rows = max(2, console.height - LINES_BESIDE_ROWS)
                try:
                    screen = _screen(_look(client, owner, rows), pace, rows)
                except RoostError as error:
                    screen = Text(f"{output.safe(str(error))}\nTrying again; q leaves.", "red")
                live.update(screen, refresh=True)
                if select.select([sys.stdin], [], [], pause_s)[0] and os.read(sys.stdin.fileno(), 1) in b"qQ":
                    return


@contextlib.contextmanager
def _single_keys() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


def _look(client: Client, owner: str | None, rows: int) -> PoolSummary:
    batches = sorted(client.summary(owner=owner), key=lambda batch: (not batch.running, batch.cluster))
    reasons: dict[int, str] = {}
    use: dict[int, list[CurrentUse]] = {}
    with contextlib.suppress(RoostError):
        if waiting := [str(batch.cluster) for batch in batches[:rows] if batch.idle]:
            found = client.reasons(waiting, timeout_s=SCHEDULER_PATIENCE_S)
            reasons = {each.cluster: each.reason for each in reversed(found)}
        if running := [batch.cluster for batch in batches[:rows] if batch.running]:
            for run in client.current_use(running, timeout_s=SCHEDULER_PATIENCE_S):
                use.setdefault(run.cluster, []).append(run)
    return PoolSummary(batches, client.machines(), reasons, use)


def _screen(pool: PoolSummary, pace: Pace, rows: int) -> RenderableType:
    batches, machines = pool.batches, pool.machines
    # The machines get a third of the rows, and any that the queue does not need.
    machine_rows = min(len(machines), max(rows // 3, rows - len(batches), 1))
    # The use gets a third of the rest, and has a heading and a gap.
    use_rows = min(len(pool.use), max(1, (rows - machine_rows) // 3))
    batch_rows = max(1, rows - machine_rows - (use_rows and use_rows + 2))
    counted = words.counts(words.totals(batches, *_STATUSES))
    heading = Text.assemble(
        (f"{datetime.now():%H:%M:%S}  ", "dim"), (counted or "The queue is empty", "bold")
    )
    return Group(
        heading,
        _gauges([machine for machine in machines if machine.present]),
        "",
        *_batches(pool, pace, batch_rows),
        *_use(pool.use, use_rows),
        *_machines(machines, machine_rows),
    )


def _gauges(machines: Sequence[Machine]) -> Table:
    grid = Table.grid(padding=(0, 2))
    for label, name in (("cpus", "cpus"), ("memory", "memory_mb"), ("GPUs", "gpus")):
        held, total = words.totals(machines, f"held_{name}", name).values()
        if total or name == "cpus":
            amounts = (
                words.size(each, "MB") if name == "memory_mb" else f"{each:,.12g}" for each in (held, total)
            )
            grid.add_row(label, _gauge(held, total, 30), " of ".join(amounts) + " held")
    return grid


def _batches(pool: PoolSummary, pace: Pace, rows: int) -> list[RenderableType]:
    batches, reasons = pool.batches, pool.reasons
    table = _table(
        "CLUSTER", "OWNER", "NAME", "", ">DONE", ">RUN", ">IDLE", ">HELD", ">LEFT", "WAITS BECAUSE"
    )
    for batch in batches[:rows]:
        done = batch.cluster_submitted - sum(
            words.totals((each for each in batches if each.cluster == batch.cluster), *_STATUSES).values()
        )
        left_s = pace.seconds_left(batch.cluster, done, batch.cluster_size, time.monotonic())
        table.add_row(
            str(batch.cluster),
            _plain(batch.owner),
            _plain(batch.batch_name or words.program(batch.command)),
            _gauge(done, batch.cluster_size, 10),
            f"{done:,}/{batch.cluster_size:,}",
            *(f"{count:,}" if count else "" for count in (batch.running + batch.suspended, batch.idle)),
            Text(f"{batch.held:,}" if batch.held else "", "red"),
            "" if left_s is None else words.duration(left_s),
            _plain(reasons.get(batch.cluster, "") if batch.idle else ""),
        )
    return [table, _more(len(batches) - rows, "roost q")] if batches else []


def _use(use: dict[int, list[CurrentUse]], rows: int) -> list[RenderableType]:
    """A table of its own, since the queue's is as wide as a screen. Clusters with stalled runs come first."""
    table = _table("CLUSTER", ">CPUS USED", ">MEMORY USED", ">GPUS USED", "STALLED")
    for cluster, runs in sorted(use.items(), key=lambda item: not any(run.stalled_s for run in item[1]))[
        :rows
    ]:
        cpus, memory_mb, gpus = words.totals(runs, "cpus", "memory_mb", "gpus").values()
        stalled = sorted((run for run in runs if run.stalled_s), key=lambda run: -(run.stalled_s or 0))
        named = (
            f"{cluster}.{run.proc} for {words.duration(run.stalled_s)}" for run in stalled[:MAX_STALLS_NAMED]
        )
        table.add_row(
            str(cluster),
            f"{cpus:,.2f}",
            words.size(memory_mb, "MB"),
            f"{gpus:,.2f}" if any(run.gpus is not None for run in runs) else "",
            Text(f"{len(stalled):,}: {', '.join(named)}" if stalled else "", "red"),
        )
    return [table, ""] if use else []


def _machines(machines: list[Machine], rows: int) -> list[RenderableType]:
    table = _table("MACHINE", ">RUNS", "", ">CPUS", ">MEMORY", "STATE")
    # Those in trouble first, then the busiest.
    for machine in sorted(
        machines, key=lambda each: (each.present and not each.quarantines, -each.live_runs)
    )[:rows]:
        state = tables.machine_state(machine)
        cpus, memory = str(machine.held_cpus), words.size(machine.held_memory_mb, "MB")
        # Only a link's far end knows how much there is.
        table.add_row(
            _plain(machine.machine),
            str(machine.live_runs),
            "" if machine.pool else _gauge(machine.held_cpus, machine.cpus, 10),
            cpus if machine.pool else f"{cpus}/{machine.cpus}",
            memory if machine.pool else f"{memory}/{words.size(machine.memory_mb, 'MB')}",
            _plain(state.text, state.style),
        )
    return [table, _more(len(machines) - rows, "roost status")] if machines else ["There are no machines."]


def _table(*headings: str) -> Table:
    """A heading that begins with > is aligned right. The last column alone gives way on a narrow screen."""
    table = Table(box=None, pad_edge=False, expand=True)
    for heading in headings[:-1]:
        table.add_column(
            heading.removeprefix(">"),
            justify="right" if heading.startswith(">") else "left",
            no_wrap=True,
            max_width=24,
        )
    table.add_column(headings[-1], no_wrap=True, ratio=1)
    return table


def _more(count: int, command: str) -> Text:
    return Text(f"and {count:,} more; see `{command}`" if count > 0 else "", "dim")


def _gauge(part: int, whole: int, width: int) -> Text:
    return Text(words.gauge(part / whole if whole else 0, width), "cyan")


def _plain(text: str, style: str = "") -> Text:
    return Text(output.safe(text), style)
