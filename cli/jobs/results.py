"""`roost results` and `roost rerun`."""

from functools import partial
from typing import Annotated, Any

import typer

from roost.cli import options
from roost.cli.jobs.assignments import assignments
from roost.cli.jobs.wait import MAX_NAMED, wait_for
from roost.cli.terminal import output, query_results
from roost.client import withheld
from roost.client.pool import Client
from roost.protocol.selection import JobRange

NamedJobs = Annotated[
    list[str],
    typer.Argument(
        metavar="JOB...",
        help="12 is a cluster and 12.3 a job; 12.3-7 and 12-15 are ranges.",
        autocompletion=options.offering("jobs"),
    ),
]


def results(
    jobs: NamedJobs,
    owner: options.Owner = None,
    constraint: options.Constraint = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Only rows that meet this, as in 'score > 0.9'.")
    ] = None,
    sort: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMNS", help="Order by these; -score puts the highest first."),
    ] = None,
    limit: options.Limit = None,
    format: query_results.FormatOption = None,
    target: query_results.Target = None,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """List the latest attempt at each job, with its parameters, last metrics and outcome as columns."""
    moment, chosen = options.moment(at), query_results.chosen_format(format, as_json)
    with options.views(file) as source:
        options.require_known(source, jobs, moment)
        output.warn(*withheld.warnings(source.sql(withheld.query(map(JobRange.parse, jobs)), at=moment)))
        asked: dict[str, Any] = {
            "owner": owner,
            "constraint": constraint,
            "where": where,
            "sort": options.listed(sort),
            "limit": limit,
            "at": moment,
        }
        rows, pages = partial(source.results, jobs, **asked), partial(source.stream_results, jobs, **asked)
        query_results.deliver(rows, pages, chosen, target, null="-")


def rerun(
    jobs: NamedJobs,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only those that failed, or that the pool held or removed.")
    ] = False,
    constraint: options.Constraint = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="A new request, such as 2GB.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=EXPR", help="Change an attribute, as `roost edit` would."),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", "-w", help="Wait for the new jobs, and fail if any does.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Run jobs again as new ones, with the same parameters and outputs. Those that are held are removed."""
    attributes = assignments([*(changes or []), *([] if memory is None else [f"RequestMemory={memory}"])])
    with Client() as client:
        options.require_known(client, jobs)
        result = client.rerun(jobs, failed=failed, constraint=constraint, attributes=attributes)
        output.warn(*result.warnings)
        done = f"{result.count} job(s) submitted to cluster {result.cluster}, to rerun {_named(result.jobs)}."
        if result.removed:
            done += f" Removed the held job(s) {_named(result.removed)}."
        output.confirm(done, result if as_json else None)
        if wait:
            wait_for(client, [str(result.cluster)], check=True, quiet=as_json)


def _named(jobs: tuple[str, ...]) -> str:
    return ", ".join(jobs[:MAX_NAMED]) + (", ..." if len(jobs) > MAX_NAMED else "")
