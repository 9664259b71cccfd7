"""`roost advise`."""

from typing import Annotated

import typer

from roost.cli import options
from roost.cli.terminal import output, words
from roost.cli.terminal.output import Styled, Table
from roost.client.advising import Advice, ResourceAdvice
from roost.client.pool import Client


def advise(
    jobs: Annotated[
        list[str],
        typer.Argument(
            metavar="JOB...",
            help="A cluster, a workflow or some jobs.",
            autocompletion=options.offering("jobs"),
        ),
    ],
    as_json: options.Json = False,
) -> None:
    """Set jobs' requests beside what they used, and propose the next ones."""
    with Client() as client:
        found = client.advise(jobs)
    if as_json:
        output.json_array([found])
        return
    for number, each in enumerate(found):
        output.write("\n" if number else "")
        _show(each)


def _show(advice: Advice) -> None:
    name = words.program(advice.command)
    output.say(Styled(name, "bold"), f": {advice.jobs:,} job(s) in {advice.runs:,} run(s)")
    Table("", "REQUESTED", "MEDIAN USE", "MOST USE", "PROPOSED", right=(1, 2, 3, 4), indent="  ").show(
        [
            each.resource,
            *(_amount(each, amount) for amount in (each.requested, each.median, each.most, each.proposed)),
        ]
        for each in advice.resources
    )
    output.say()
    output.say("In the submit file, write:" if advice.lines else "The requests can stay as they are.")
    Table(indent="  ").show([line] for line in advice.lines)
    effects = [effect for each in advice.resources if (effect := _effect(each))]
    if advice.proposed_at_once != advice.at_once:
        then, now = advice.proposed_at_once, advice.at_once
        effects.append(f"The machines could hold {then:,} such jobs at once, against {now:,} now.")
    if any(each.resource == "memory" and each.median == 0 for each in advice.resources):
        effects.append("Memory is not measured in a run that is both small and very short.")
    for line in [*effects, *advice.notes]:
        output.say(line)


def _amount(advice: ResourceAdvice, amount: float | None) -> str:
    if amount is None:
        return words.UNKNOWN
    if advice.resource == "memory" and not amount:
        # A run that ends before its first sample shows its memory only if that is more than the keeper's.
        return "not measured"
    if advice.resource in ("memory", "disk"):
        return words.size(amount * 1024, "KB")
    return f"{amount:.2f}".removesuffix(".00")


def _effect(advice: ResourceAdvice) -> str | None:
    if advice.proposed > advice.requested and advice.kills:
        lost = words.duration(advice.lost_s)
        return (
            f"That could save the {lost} of {advice.kills:,} run(s) that were killed for {advice.resource}."
        )
    if advice.proposed > advice.requested:
        return f"That leaves room for the {advice.resource} that the jobs really use."
    if advice.saved_hours <= 0:
        return None
    is_size = advice.resource in ("memory", "disk")
    hours, unit = advice.saved_hours / (1024 if is_size else 1), "GB" if is_size else advice.resource[:-1]
    amount = f"{hours:,.1f} {unit}-hours" if hours >= 1 else f"{hours * 3600:,.1f} {unit}-seconds"
    return (
        f"That saves {advice.saved_hours / advice.held_hours:.0%} of the {advice.resource} held, or {amount}."
    )
