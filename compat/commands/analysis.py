"""`condor_q -analyze`: HTCondor's report, then the scheduler's own reasons."""

import textwrap
from collections.abc import Iterator

from roost.client.pool import Client
from roost.compat.commands.restrictions import Wanted, narrowed
from roost.compat.commands.terminal import one_line
from roost.events.facts import STATUS_CODES
from roost.formats.classad import ClassAd, Expr, Style, parse, unparse
from roost.protocol.commands import Explanation

_UNITS = {"requestdisk": " (kb)", "requestmemory": " (mb)"}
_REQUIREMENTS = parse("Requirements")


def analyze(client: Client, wanted: Wanted, limit: int | None, *, in_detail: bool) -> Iterator[str]:
    """Every job that is named by id, and of the others the first of each cluster in each status."""
    machines = [ClassAd.from_stored(machine.attributes) for machine in client.machines() if machine.present]
    owners = _owners_of_full_machines(client)
    for job, status in list(_samples(client, wanted))[:limit]:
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
        yield from ("", "Turned away   Left  Verdict        Test", "-----------  -----  -------------  ----")
        for step in why.funnel:
            yield f"{step.turned_away:11}  {step.left:5}  {step.verdict:13}  {step.test}"
        yield ""
    yield from (f"   {machine}: {reason}" for machine, reason in why.machines.items())
    if why.holders:
        yield from ("", "Who holds what it needs:", *(f"   {line}" for line in why.holders))
    if why.suggestion:
        yield from ("", f"Suggestion: {why.suggestion}")


def _samples(client: Client, wanted: Wanted) -> Iterator[tuple[ClassAd, str]]:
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


def _summary(job: ClassAd, label: str, machines: list[ClassAd], owners: dict[str, set[str]]) -> Iterator[str]:
    wanted = [machine for machine in machines if _REQUIREMENTS.holds(job, machine)]
    willing = [str(machine["Machine"]) for machine in wanted if _REQUIREMENTS.holds(machine, job)]
    full = [name for name in willing if name in owners]
    own = sum(job["Owner"] in owners[name] for name in full)
    yield f"\n\n{label}:  Run analysis summary ignoring user priority.  Of {len(machines)} machines,"
    yield f"{len(machines) - len(wanted):7} are rejected by your job's requirements"
    yield f"{len(wanted) - len(willing):7} reject your job because of their own requirements"
    yield f"{own:7} match and are already running your jobs"
    yield f"{len(full) - own:7} match but are serving other users"
    yield f"{len(willing) - len(full):7} are able to run your job\n"
    if not wanted:
        yield "WARNING:  Be advised:\n   No machines matched the jobs's constraints\n"
