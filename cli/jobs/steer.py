"""Commands that change queued jobs."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.jobs.assignments import assignments
from roost.cli.options import Reason
from roost.cli.terminal import output, words
from roost.client.pool import Client
from roost.events.errors import NoPoolError, RoostError
from roost.protocol.commands import ActionResult
from roost.protocol.selection import JobRange, merge_ranges

MAX_MISSING_EXPLAINED = 10


def hold(
    jobs: options.Jobs = None,
    owner: options.Owner = None,
    constraint: options.Constraint = None,
    every: options.All = False,
    reason: Reason = None,
    checkpoint: Annotated[
        bool, typer.Option("--checkpoint", help="Have running jobs checkpoint first.")
    ] = False,
) -> None:
    """Keep jobs from running until they are released. Running ones are stopped."""
    change = partial(Client.hold, reason=reason, checkpoint=checkpoint)
    _steer(change, jobs, owner, constraint, every, "held", "idle, running or suspended")


def release(
    jobs: options.Jobs = None,
    owner: options.Owner = None,
    constraint: options.Constraint = None,
    every: options.All = False,
    reason: Reason = None,
) -> None:
    """Let held jobs run."""
    _steer(partial(Client.release, reason=reason), jobs, owner, constraint, every, "released", "held")


def rm(
    jobs: options.Jobs = None,
    owner: options.Owner = None,
    constraint: options.Constraint = None,
    every: options.All = False,
    reason: Reason = None,
    force: Annotated[bool, typer.Option("--force", help="Kill at once, and ignore leave_in_queue.")] = False,
) -> None:
    """Remove jobs from the queue. Running ones get their soft signal, then are killed."""
    _steer(partial(Client.remove, reason=reason, force=force), jobs, owner, constraint, every, "removed")


def vacate(
    jobs: options.Jobs = None,
    owner: options.Owner = None,
    constraint: options.Constraint = None,
    every: options.All = False,
    reason: Reason = None,
    fast: Annotated[bool, typer.Option("--fast", help="Kill at once, with no soft signal.")] = False,
) -> None:
    """Evict running jobs, to run again from their last checkpoint."""
    change = partial(Client.vacate, reason=reason, fast=fast)
    _steer(change, jobs, owner, constraint, every, "vacated", "running or suspended")


def suspend(
    jobs: options.Jobs = None,
    owner: options.Owner = None,
    constraint: options.Constraint = None,
    every: options.All = False,
) -> None:
    """Freeze running jobs. They keep their share of the machine."""
    _steer(Client.suspend, jobs, owner, constraint, every, "suspended", "running")


def continue_(
    jobs: options.Jobs = None,
    owner: options.Owner = None,
    constraint: options.Constraint = None,
    every: options.All = False,
) -> None:
    """Let suspended jobs go on."""
    _steer(Client.resume, jobs, owner, constraint, every, "continued", "suspended")


def signal(
    name: Annotated[str, typer.Argument(metavar="SIGNAL", help="Such as USR1, SIGUSR1 or 10.")],
    jobs: options.Jobs = None,
    owner: options.Owner = None,
    constraint: options.Constraint = None,
    every: options.All = False,
) -> None:
    """Send a signal to the main process of running jobs."""
    from roost.formats.submit import signal_number

    number = signal_number(name)
    done = f"sent {words.signal_name(number)}"
    _steer(partial(Client.signal, number=number), jobs, owner, constraint, every, done, "running")


def edit(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[JOB]... NAME=EXPR...",
            help="Each value is a ClassAd expression or a size: request_memory=4GB or 'Note=\"some text\"'.",
        ),
    ],
    owner: options.Owner = None,
    constraint: options.Constraint = None,
    every: options.All = False,
) -> None:
    """Set attributes of queued jobs."""
    attributes = assignments([each for each in arguments if "=" in each])
    if not attributes:
        raise RoostError("say what to set, as in `roost edit 12.3 request_memory=4GB`")
    jobs = [each for each in arguments if "=" not in each]
    _steer(partial(Client.edit, attributes=attributes), jobs or None, owner, constraint, every, "edited")


def prio(
    jobs: options.Jobs = None,
    to: Annotated[int | None, typer.Option(metavar="N", help="The new priority.")] = None,
    by: Annotated[int | None, typer.Option(metavar="N", help="Add this to each job's priority.")] = None,
    owner: options.Owner = None,
    constraint: options.Constraint = None,
    every: options.All = False,
) -> None:
    """Change the priority of jobs. Among your own jobs, higher ones start first."""
    if (to is None) == (by is None):
        raise RoostError("give one of --to N and --by N, as in `roost prio 12.3 --to 10`")
    change = (
        partial(_shift, by=by) if by is not None else partial(Client.edit, attributes={"JobPrio": to or 0})
    )
    _steer(change, jobs, owner, constraint, every, "given a new priority")


def swap(
    running: Annotated[str, typer.Argument(metavar="RUNNING", help="The job that gives way.")],
    queued: Annotated[str, typer.Argument(metavar="QUEUED", help="The idle job that gets its room.")],
) -> None:
    """Have a running job checkpoint and go back to the queue, and run an idle one in its place."""
    with Client() as client:
        client.swap(running, queued)
    output.confirm(f"Job {running} is making way for job {queued}.")


def checkpoint(
    job: Annotated[str, typer.Argument(metavar="JOB", help="One job in the queue.")],
    target: Annotated[Path, typer.Argument(metavar="FILE", help="It is a tar file.")],
) -> None:
    """Save a job's last checkpoint to a file, for `roost submit --from-checkpoint`."""
    with Client() as client:
        size = client.save_checkpoint(job, target)
    output.confirm(f"Wrote the checkpoint of job {job}, {words.size(size / 1024, 'KB')}, to {target}.")


def _steer(
    change: Callable[..., ActionResult],
    jobs: list[str] | None,
    owner: str | None,
    constraint: str | None,
    every: bool,
    done: str,
    needed: str | None = None,
) -> None:
    """Make the change and report it. It fails if an id names nothing, or if no job that was named changed."""
    with Client() as client:
        owner = options.chosen_owner(client, jobs, owner, constraint, every)
        result = change(client, jobs, owner=owner, constraint=constraint)
        faults = [_explain_missing(client, job) for job in result.missing[:MAX_MISSING_EXPLAINED]]
    if unexplained := result.missing[MAX_MISSING_EXPLAINED:]:
        faults.append(f"not in the queue either: {', '.join(unexplained)}")
    if result.denied:
        faults.append(f"{result.denied} job(s) belong to other users")
    if result.skipped:
        found = words.counts(result.skipped)
        if result.changed:
            output.note(f"Left as they were: {found}.")
        else:
            subject = (
                f"job {jobs[0]} is {found[2:]}" if jobs and options.names_one_job(jobs) else f"found {found}"
            )
            faults.append(f"no job was {done}: {subject}" + (f"; it must be {needed}" if needed else ""))
    if not (result.changed or faults) and (jobs or constraint is not None):
        faults.append(f"no job was {done}: none in the queue meets the constraint")
    if result.changed or not faults:
        output.confirm(f"{result.changed} job(s) {done}.")
    if result.of_apps and done == "removed":
        output.note(
            f"Apps will replace {result.of_apps} of them. `roost app scale` and `delete` stop instances."
        )
    for fault in faults:
        output.complain(fault)
    if faults:
        raise typer.Exit(1)


def _explain_missing(client: Client, job: str) -> str:
    try:
        history = client.summary(job, scope="history")
    except NoPoolError:
        return f"job {job} is not in the queue"
    if ended := words.counts(words.totals(history, "completed", "removed")):
        return f"job {job} has already left the queue ({ended})"
    return f"there is no job {job}"


def _shift(
    client: Client, jobs: list[str] | None, *, owner: str | None, constraint: str | None, by: int
) -> ActionResult:
    """One edit for each priority that the jobs have now."""
    procs: dict[int, dict[int, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    for batch in client.stream_jobs(jobs, owner=owner, constraint=constraint):
        for job in batch:
            procs[job.priority or 0][job.cluster].append((job.proc, job.proc))
    # Asked first, so that nothing can fail once the change is made.
    missing = [job for job in jobs or [] if not client.queue(job, limit=1)]
    total = Counter[str]()
    for priority, clusters in procs.items():
        ranges = [JobRange(each, each, *span) for each in clusters for span in merge_ranges(clusters[each])]
        result = client.edit(ranges, {"JobPrio": priority + by})
        total.update(changed=result.changed, denied=result.denied)
    return ActionResult(total["changed"], {}, total["denied"], missing)
