"""Arguments and options that several commands share."""

import contextlib
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

import roost
from roost.cli.terminal import output
from roost.client.pool import Client
from roost.client.times import position_or_time as position_or_time
from roost.client.times import seconds as seconds
from roost.client.times import since_when
from roost.client.views import Views
from roost.events.errors import RoostError
from roost.protocol.selection import JobRange


def _check_constraint(text: str | None) -> str | None:
    if text is None:
        return None
    # Imported late, since most commands need no ClassAds.
    from roost.formats.classad import ClassAdError, parse

    try:
        parse(text)
    except ClassAdError as error:
        raise typer.BadParameter(output.safe(str(error))) from None
    return text


def offering(kind: str) -> Callable[[str], list[tuple[str, str]]]:
    """For shell completion, by the name of a function in `completion`, which is loaded only then."""

    def offers(incomplete: str) -> list[tuple[str, str]]:
        from roost.cli import completion

        return completion.offers(getattr(completion, kind), incomplete)

    return offers


Jobs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[JOB]...",
        help="12 is a cluster and 12.3 a job; 12.3-7 and 12-15 are ranges.",
        autocompletion=offering("jobs"),
    ),
]
Owner = Annotated[str | None, typer.Option("--owner", metavar="USER", help="Only this user's jobs.")]
Constraint = Annotated[
    str | None,
    typer.Option(
        "--constraint",
        "-c",
        metavar="EXPR",
        callback=_check_constraint,
        help="Only jobs that meet this ClassAd expression.",
    ),
]
All = Annotated[bool, typer.Option("--all", help="All of your jobs in the queue.")]
Limit = Annotated[
    int | None, typer.Option("--limit", "-n", min=0, max=2**31, metavar="N", help="At most this many rows.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON array of objects.")]
At = Annotated[
    str | None,
    typer.Option(
        "--at", metavar="WHEN", help="As of a position in the log, an ISO time, 14:05 or '10m ago'."
    ),
]
Timeout = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Fail after this long, such as 90 or 10m.")
]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why; it is kept in the log.")]
From = Annotated[
    list[Path] | None,
    typer.Option(
        "--from",
        metavar="FILE",
        help="Read an exported log, or HTCondor's user logs, history or a folder of them, not a pool.",
    ),
]
WorkflowId = Annotated[
    int,
    typer.Argument(
        metavar="ID",
        min=1,
        max=2**31 - 1,
        help="A workflow: its manager job's cluster.",
        autocompletion=offering("workflows"),
    ),
]
After = Annotated[
    list[str] | None,
    typer.Option("--after", metavar="JOBS", help="Start once these have succeeded; repeat it or use commas."),
]


@contextlib.contextmanager
def views(files: list[Path] | None) -> Iterator[Views]:
    if files:
        yield roost.open_log(*files)
    else:
        with Client() as client:
            yield client


def listed(values: list[str] | None) -> list[str]:
    """The values of an option that may be repeated or have commas."""
    return [word.strip() for value in values or [] for word in value.split(",")]


def moment(text: str | None) -> int | datetime | None:
    return None if text is None else position_or_time(text)


def since(text: str | None) -> int | datetime | None:
    return None if text is None else since_when(text)


def timeout_s(text: str | None) -> float | None:
    return None if text is None else seconds(text)


def names_one_job(jobs: list[str] | None) -> bool:
    if not jobs or len(jobs) > 1:
        return False
    named = JobRange.parse(jobs[0])
    return named.first_proc == named.last_proc


def require_known(source: Views, jobs: list[str] | None, at: int | datetime | None = None) -> None:
    """Refuse ids that name no job at all, where an empty answer would pass for a real one."""
    if jobs and not source.summary(jobs, scope="all", at=at):
        raise RoostError(f"there {'is' if at is None else 'was'} no job {', '.join(jobs)}")


def chosen_owner(
    client: Client, jobs: list[str] | None, owner: str | None, constraint: str | None, every: bool
) -> str | None:
    """Whose jobs a command is confined to. It must name some: naming none never means all."""
    if every and (jobs or owner is not None):
        raise RoostError(f"{'name jobs' if jobs else 'give --owner'} or give --all, not both")
    if owner == "":
        raise RoostError("--owner needs a user's name")
    if not (jobs or every or owner or constraint is not None):
        raise RoostError("name the jobs, as in 12 or 12.3, or give --owner, --constraint or --all")
    return client.user if every else owner
