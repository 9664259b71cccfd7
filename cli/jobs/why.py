"""`roost why`."""

import re
from collections import defaultdict

from roost.cli import options
from roost.cli.terminal import output, usage, words
from roost.cli.terminal.output import Styled, Table, Text
from roost.client.failures import cause
from roost.client.pool import Client
from roost.client.words import after_status
from roost.events.errors import RoostError
from roost.protocol.diagnosis import Explanation, Failure, FunnelStep
from roost.protocol.selection import JobRange

MAX_NAMED = 3
MAX_REASONS = 20
MAX_STDERR_LINES = 15


def why(
    jobs: options.Jobs = None,
    owner: options.Owner = None,
    constraint: options.Constraint = None,
    every: options.All = False,
    as_json: options.Json = False,
) -> None:
    """Say why jobs are idle, held or ended, and what running ones use.

    For a cluster, it explains the first job that waits or else one that failed, and groups failures by cause.

    A workflow's id explains the workflow, and `12:NAME` or `12 NAME` one of its nodes.
    An app's name explains the app, and `web:3` one of its instances.
    So does an executor's, and `fits:3` one of its calls.
    """
    with Client() as client:
        owner = options.chosen_owner(client, jobs, owner, constraint, every)
        if jobs and constraint is None and owner is None:
            ids = [each for named in _with_workflows(jobs) for each in _spell_out(client, named)]
        else:
            ids = [job.id for job in client.queue(jobs, owner=owner, constraint=constraint)]
        if not ids:
            raise RoostError("no job in the queue matches")
        explanations = [client.why(each) for each in ids]
    if as_json:
        output.json_array([explanations])
        return
    for each in explanations:
        _show(each)


def _show(why: Explanation) -> None:
    first, *rest = why.reason.split("\n")
    output.say(f"{why.job} ", words.status(why.status), after_status(why.status, first))
    Table(indent="  ").show([line] for line in rest)
    if why.funnel:
        output.say()
        Table("REJECTED", "REMAINING", "VERDICT", "TEST", right=(0, 1), indent="  ").show(
            [["", str(len(why.machines)), "", "all machines"], *map(_funnel_row, why.funnel)]
        )
    _section("Machines", _alike_together(why.machines))
    _section("Who holds what it needs", [[line] for line in why.holders])
    if why.stderr is not None:
        lines = why.stderr.expandtabs().rstrip().split("\n")[-MAX_STDERR_LINES:]
        _section(
            f"The end of stderr, from {why.stderr_from}",
            [[line] for line in lines] if any(lines) else [["(empty)"]],
        )
    _section("Now", [[words.use(why.use)]] if why.use else [])
    if why.samples:
        _section(f"Use over {words.duration(why.samples[-1].running_s)}", usage.charts(why.samples))
    if why.suggestion:
        is_held = why.can_run is None
        _section(
            "What to do" if is_held else "Smallest change", [[line] for line in why.suggestion.split("\n")]
        )
    if why.failures:
        _show_failures(why.failures)


def _show_failures(failures: list[Failure]) -> None:
    output.say()
    output.say(Styled(f"  {sum(each.jobs for each in failures):,} job(s) failed:", "bold"))
    rest = sum(each.jobs for each in failures[MAX_REASONS:])
    Table("JOBS", "SUCH AS", "CAUSE", right=[0], indent="    ").show(
        [
            *map(_failure_row, failures[:MAX_REASONS]),
            *[[f"{rest:,}", "", "others; `--json` has them"]] * bool(rest),
        ]
    )


def _failure_row(failure: Failure) -> list[str]:
    return [f"{failure.jobs:,}", " ".join(failure.examples[:MAX_NAMED]), cause(failure)]


def _funnel_row(step: FunnelStep) -> list[Text]:
    verdict = Styled(step.verdict, "red" if step.lasting else "yellow")
    return [str(step.turned_away), str(step.left), verdict, step.test]


def _alike_together(machines: dict[str, str]) -> list[list[str]]:
    by_reason = defaultdict(list)
    for machine, reason in machines.items():
        by_reason[reason].append(machine)
    rows = [
        [", ".join(names) if len(names) <= MAX_NAMED else f"{names[0]} and {len(names) - 1} more", reason]
        for reason, names in sorted(by_reason.items(), key=lambda item: -len(item[1]))
    ]
    more = [["...", "`--json` has every machine"]] if len(rows) > MAX_REASONS else []
    return rows[:MAX_REASONS] + more


def _section(title: str, rows: list[list[str]]) -> None:
    if rows:
        output.say()
        output.say(Styled(f"  {title}:", "bold"))
        Table(indent="    ").show(rows)


def _with_workflows(names: list[str]) -> list[str]:
    """After a plain number, a word that cannot be a job is a node of that workflow."""
    is_node = [re.fullmatch(r"[0-9.-]+|[0-9]+:.*", name) is None for name in names]
    if len(names) > 1 and names[0].isdigit() and all(is_node[1:]):
        return [f"{names[0]}:{name}" for name in names[1:]]
    return names


def _spell_out(client: Client, named: str) -> list[str]:
    if ":" in named or named[:1].isalpha():
        return [named]
    span = JobRange.parse(named)
    if span.first_cluster != span.last_cluster:
        clusters = {row.cluster: None for row in client.summary(span, scope="all")}
        return list(map(str, clusters)) or [named]
    if span.whole_clusters or span.first_proc == span.last_proc:
        return [named]
    return [job.id for job in client.jobs(span)] or [named]
