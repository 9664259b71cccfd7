"""`condor_q -analyze`: HTCondor's report, then the scheduler's own reasons."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from itertools import chain

from roost.client.pool import Client
from roost.compat.commands.options import Options
from roost.compat.commands.restrictions import Wanted, expression, narrowed
from roost.compat.commands.terminal import one_line
from roost.events.errors import RoostError
from roost.events.facts import STATUS_CODES
from roost.formats.classad import ClassAd, Expr, Style, parse, unparse
from roost.protocol.diagnosis import Explanation

_UNITS = {"requestdisk": " (kb)", "requestmemory": " (mb)"}
_QUALIFIERS = ("summary", "reverse")
_REQUIREMENTS = parse("Requirements")


def analyze(client: Client, wanted: Wanted, limit: int | None, options: Options, kind: str) -> Iterator[str]:
    """`kind` is the option that asked for it."""
    given = (option.letters for option in options.given if option.name == kind)
    qualifiers = {word for letters in given for word in letters.split(",") if word}
    if unknown := [word for word in qualifiers if not any(each.startswith(word) for each in _QUALIFIERS)]:
        raise RoostError(f"-{kind}:{unknown[0]} is an option that Roost does not honour")
    machines = _machines(client, options)
    if kind == "reverse-analyze" or any("reverse".startswith(word) for word in qualifiers):
        return _by_machine(client, wanted, machines)
    jobs = list(_samples(client, wanted))[:limit]
    if qualifiers:
        return _by_job(jobs, machines, _owners_of_full_machines(client))
    return _reports(client, jobs, machines, in_detail=kind.startswith("better"))


def _machines(client: Client, options: Options) -> list[ClassAd]:
    conditions, names = list(map(expression, options.all("mconstraint"))), options.all("machine")
    named = {name.rpartition("@")[2].lower() for name in names}
    present = [machine for machine in client.machines() if machine.present]
    if unknown := named - {machine.machine.lower() for machine in present}:
        raise RoostError(f"unknown host {min(unknown)}")
    ads = (
        ClassAd.from_stored(each.attributes) for each in present if not named or each.machine.lower() in named
    )
    return [ad for ad in ads if all(condition.holds(ad) for condition in conditions)]


def _by_job(
    jobs: list[tuple[ClassAd, str]], machines: list[ClassAd], owners: dict[str, set[str]]
) -> Iterator[str]:
    yield f"Analyzing matches for {len(machines)} machines"
    yield "JobId         Status    Matches Rejects Job Running Yours Serving Others Available Owner"
    for job, status in jobs:
        unfit, unwilling, own, others, free = _verdicts(job, machines, owners)
        name = f"{job['ClusterId']}.{job['ProcId']}"
        counts = f"{len(machines) - unfit:7} {unwilling:11} {own:13} {others:14} {free:9}"
        yield f"{name:13} {status:9} {counts} {job['Owner']}"


def _by_machine(client: Client, wanted: Wanted, machines: list[ClassAd]) -> Iterator[str]:
    counts: list[Counter[str]] = [Counter() for _ in machines]
    jobs = 0
    for job in chain.from_iterable(client.stream_ads(**wanted)):
        jobs += 1
        for machine, own in zip(machines, counts, strict=True):
            is_willing, is_fit = _REQUIREMENTS.holds(machine, job), _REQUIREMENTS.holds(job, machine)
            own.update(willing=is_willing, fit=is_fit, both=is_willing and is_fit)
    yield f"Analyzing matches for {jobs} jobs"
    yield f"{'Machine':24} Takes Job Job Takes It  Both"
    for machine, own in zip(machines, counts, strict=True):
        yield f"{machine['Machine']!s:24} {own['willing']:9d} {own['fit']:12d} {own['both']:5d}"


def _reports(
    client: Client, jobs: list[tuple[ClassAd, str]], machines: list[ClassAd], *, in_detail: bool
) -> Iterator[str]:
    owners = _owners_of_full_machines(client)
    for job, status in jobs:
        label = f"{job['ClusterId']}.{job['ProcId']:03}"
        requirements = parse(unparse(job.get("Requirements", True)))
        yield f"The Requirements expression for job {label} is\n"
        yield textwrap.fill(
            unparse(requirements, Style.OLD), 80, initial_indent="    ", subsequent_indent="    "
        )
        if in_detail:
            yield from _details(job, label, requirements, machines)
        label = label.zfill(7)
        if status != "idle":
            yield f"\n\n{label}:  Job is {status}."
        if status == "held":
            yield f"\nHold reason: {one_line(job['HoldReason'])}"
        yield from _summary(job, label, machines, owners)
        yield from map(one_line, _reasons(client.why(f"{job['ClusterId']}.{job['ProcId']}")))
        yield ""


def _reasons(why: Explanation) -> Iterator[str]:
    yield why.reason
    if why.funnel:
        yield from (
            "",
            "Rejected  Remaining  Verdict        Test",
            "--------  ---------  -------------  ----",
        )
        for step in why.funnel:
            yield f"{step.turned_away:8}  {step.left:9}  {step.verdict:13}  {step.test}"
        yield ""
    yield from (f"   {machine}: {reason}" for machine, reason in why.machines.items())
    if why.holders:
        yield from ("", "Who holds what it needs:", *(f"   {line}" for line in why.holders))
    if why.suggestion:
        yield from ("", f"Suggestion: {why.suggestion}")


def _samples(client: Client, wanted: Wanted) -> Iterator[tuple[ClassAd, str]]:
    """Every job that is named by id, and of the others the first of each cluster in each status."""
    by_id = all(not jobs.whole_clusters for jobs in wanted["jobs"]) if wanted["jobs"] else False
    for part in client.summary(**wanted):
        for status, code in STATUS_CODES.items():
            if getattr(part, status):
                alike = narrowed(wanted, f"ClusterId == {part.cluster} && JobStatus == {code}")
                yield from ((job, status) for job in client.ads(**alike, limit=None if by_id else 1))


def _details(job: ClassAd, label: str, requirements: Expr, machines: list[ClassAd]) -> Iterator[str]:
    yield f"\nJob {label} defines the following attributes:\n"
    used = {name for scope, name in requirements.references() if scope != "target"}
    for name in sorted(name for name in job if name.lower() in used):
        yield one_line(f"    {name} = {unparse(job.evaluate(name), Style.OLD)}{_UNITS.get(name.lower(), '')}")
    yield f"\nThe Requirements expression for job {label} reduces to these conditions:\n"
    yield "         Slots\nStep    Matched  Condition\n-----  --------  ---------"
    for step, clause in enumerate(requirements.clauses()):
        matched = sum(clause.holds(job, machine) for machine in machines)
        yield one_line(f"{f'[{step}]':<5}  {matched:8}  {unparse(clause, Style.OLD)}")


def _owners_of_full_machines(client: Client) -> dict[str, set[str]]:
    full = {machine.machine for machine in client.machines() if not machine.free_cpus}
    owners: dict[str, set[str]] = {}
    for run in client.runs(live=True):
        if run.machine in full:
            owners.setdefault(run.machine, set()).add(run.owner)
    return owners


def _verdicts(job: ClassAd, machines: list[ClassAd], owners: dict[str, set[str]]) -> tuple[int, ...]:
    """How many are unfit, unwilling, full of its owner's jobs, full of others', and free."""
    wanted = [machine for machine in machines if _REQUIREMENTS.holds(job, machine)]
    willing = [str(machine["Machine"]) for machine in wanted if _REQUIREMENTS.holds(machine, job)]
    full = [name for name in willing if name in owners]
    own = sum(job["Owner"] in owners[name] for name in full)
    return (
        len(machines) - len(wanted),
        len(wanted) - len(willing),
        own,
        len(full) - own,
        len(willing) - len(full),
    )


def _summary(job: ClassAd, label: str, machines: list[ClassAd], owners: dict[str, set[str]]) -> Iterator[str]:
    unfit, unwilling, own, others, free = _verdicts(job, machines, owners)
    yield f"\n\n{label}:  Run analysis summary ignoring user priority.  Of {len(machines)} machines,"
    yield f"{unfit:7} are rejected by your job's requirements"
    yield f"{unwilling:7} reject your job because of their own requirements"
    yield f"{own:7} match and are already running your jobs"
    yield f"{others:7} match but are serving other users"
    yield f"{free:7} are able to run your job\n"
    if unfit == len(machines):
        yield "WARNING:  Be advised:\n   No machines matched the jobs's constraints\n"
