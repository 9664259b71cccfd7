"""`roost goodput`: where the time of runs went."""

from typing import Annotated

import typer

from roost.cli import options
from roost.cli.terminal import output, tables, words
from roost.cli.terminal.output import Styled, Table, Text
from roost.events.errors import RoostError
from roost.protocol.queries import Grouping, Weight
from roost.protocol.rows import Goodput, Run

BAR_WIDTH = 30
SHORT_BAR_WIDTH = 16
UNITS = {"cpus": "cpu", "gpus": "GPU"}
# Each column of a run's time, in the order that it passes, with its name and colour.
PARTS = {
    "dispatch_s": ("dispatch", "blue"),
    "transfer_in_s": ("transfer in", "blue"),
    "restart_s": ("restart", "blue"),
    "goodput_s": ("goodput", "green"),
    "badput_s": ("badput", "red"),
    "at_risk_s": ("at risk", "yellow"),
    "checkpoint_s": ("checkpoint", "blue"),
    "transfer_out_s": ("transfer out", "blue"),
    "suspended_s": ("suspended", "magenta"),
}


def goodput(
    jobs: options.Jobs = None,
    owner: options.Owner = None,
    machine: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs on this machine.")] = None,
    workflow: Annotated[
        int | None, typer.Option(min=1, metavar="ID", help="This workflow's runs, sub-DAGs included.")
    ] = None,
    constraint: options.Constraint = None,
    by: Annotated[Grouping, typer.Option(help="Give a row for each of these.")] = "pool",
    weight: Annotated[Weight, typer.Option(help="Count a run's time once, or for each cpu or GPU.")] = "time",
    runs: Annotated[bool, typer.Option("--runs", help="List the runs, as is done for one job.")] = False,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Only runs that had not ended by then, such as 7d.")
    ] = None,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """Show how much of the runs' time was work that was kept, and where the rest went."""
    moment, earliest = options.moment(at), options.since(since)
    if runs and by != "pool":
        raise RoostError("give --runs or --by, not both")
    if runs and weight != "time":
        raise RoostError("give --runs or --weight, not both")
    if jobs and workflow:
        raise RoostError("name jobs or give --workflow, not both")
    named = [f"workflow {workflow}"] if workflow else jobs or []
    with options.views(file) as source:
        if workflow:
            jobs = [str(source.workflow(workflow, at=moment).id)]
        rows = source.goodput(
            jobs,
            owner=owner,
            constraint=constraint,
            machine=machine,
            by=by,
            weight=weight,
            since=earliest,
            at=moment,
        )
        is_empty = not any(row.runs for row in rows)
        if is_empty:
            options.require_known(source, jobs, moment)
        listed: list[Run] = []
        if runs or (by == "pool" and not as_json and options.names_one_job(jobs)):
            listed = source.runs(
                jobs, owner=owner, constraint=constraint, machine=machine, since=earliest, at=moment
            )
    if as_json:
        output.json_array([listed if runs else rows])
    elif is_empty:
        output.say(f"Nothing has run{' on a GPU' * (weight == 'gpus')}{' since then' * bool(since)}.")
    elif by != "pool":
        _compare(rows, by, weight)
    else:
        names = [*named, owner and f"owner {owner}", machine and f"machine {machine}", constraint]
        _break_down(rows[0], ", ".join(filter(None, names)) or "the pool", weight)
        if listed:
            output.say()
            tables.show_runs(listed)


def _break_down(row: Goodput, subject: str, weight: Weight) -> None:
    unit = "" if weight == "time" else f" of {UNITS[weight]} time"
    live = f", {row.live_runs} live" if row.live_runs else ""
    output.say(
        Styled(f"Goodput of {subject}: {_percent(row.goodput_s, row.wall_s)}", "bold"),
        f" of {words.duration(row.wall_s)}{unit} in {row.runs} run(s){live}",
    )
    lines: list[list[Text]] = []
    for column, (name, colour) in PARTS.items():
        seconds = getattr(row, column)
        if seconds or column not in ("at_risk_s", "suspended_s"):
            lines.append(_part(name, seconds, row.wall_s, colour))
        if column == "badput_s":
            causes = sorted((row.badput_by_cause or {}).items(), key=lambda cause: -(cause[1] or 0))
            lines += [_part(f"  {cause}", lost_s, row.wall_s, colour) for cause, lost_s in causes]
    Table(right=(1, 2), indent="  ").show(lines)
    if row.failed_runs:
        time = f"{words.duration(row.failed_s)}, {_percent(row.failed_s, row.wall_s)} of the time"
        output.say(Styled(f"{row.failed_runs} run(s) ended in failure, and took {time}.", "red"))
    if row.failed_goodput_s:
        kept = words.duration(row.failed_goodput_s)
        output.say(f"Of that, {kept} counts as goodput, since those programs ran to their own exit.")
    if row.never_started:
        output.say(Styled(f"{row.never_started} run(s) were matched but never reached user code.", "red"))


def _part(name: str, seconds: float | None, wall_s: float, colour: str) -> list[Text]:
    if seconds is None:
        return [name, Styled("unknown", "dim")]
    bar = _bar(_share(seconds, wall_s), BAR_WIDTH)
    return [name, words.duration(seconds), _percent(seconds, wall_s), Styled(bar, colour)]


def _compare(rows: list[Goodput], by: Grouping, weight: Weight) -> None:
    whole = "WALL" if weight == "time" else f"{UNITS[weight].upper()} TIME"
    Table(
        by.upper(), "RUNS", whole, "GOODPUT", "SHARE", "", "FAILED", "BADPUT", "", right=(1, 2, 3, 4, 6, 7)
    ).show(
        [
            _group(row, by),
            str(row.runs),
            words.duration(row.wall_s),
            words.duration(row.goodput_s),
            _percent(row.goodput_s, row.wall_s),
            Styled(words.gauge(_share(row.goodput_s, row.wall_s), SHORT_BAR_WIDTH), "green"),
            words.duration(row.failed_s),
            words.duration(row.badput_s),
            Styled(_troubles(row), "red"),
        ]
        for row in rows
    )


def _group(row: Goodput, by: Grouping) -> str:
    pairs = {"job": f"{row.cluster}.{row.proc}", "node": f"{row.workflow}:{row.node}"}
    return pairs.get(by) or words.known(getattr(row, by))


def _troubles(row: Goodput) -> str:
    never = [f"{row.never_started} never reached user code"] if row.never_started else []
    return ", ".join([*(row.badput_by_cause or {}), *never])


def _share(seconds: float | None, wall_s: float | None) -> float:
    return seconds / wall_s if seconds and wall_s else 0.0


def _percent(seconds: float | None, wall_s: float | None) -> str:
    return words.UNKNOWN if seconds is None or wall_s is None else f"{_share(seconds, wall_s):.1%}"


def _bar(share: float, width: int) -> str:
    whole, eighths = divmod(round(share * width * 8), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()
