"""`roost submit`."""

import json
import os
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.jobs.wait import wait_for
from roost.cli.terminal import output
from roost.cli.terminal.output import Styled
from roost.client.pool import Client
from roost.client.submitting import local_context
from roost.events.errors import RoostError
from roost.formats.classad import ClassAd, format_long
from roost.formats.errors import FormatError
from roost.formats.submit import Description, argv
from roost.formats.submit.quoting import literal
from roost.protocol.selection import JobRange

# A dry run shows the first three as argv. The rest are the pool's bookkeeping.
_NOT_SHOWN = {
    *("Cmd", "Args", "Arguments", "ProcId", "JobSubmitFile", "DefaultRequests"),
    *("DiskUsage", "ExecutableSize", "ImageSize", "TransferInputSizeMB"),
}


def submit(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE [NAME=VALUE]...",
            help="A submit file, or - for standard input. Each NAME=VALUE is read before the file.",
        ),
    ],
    append: Annotated[
        list[str] | None,
        typer.Option("--append", "-a", metavar="NAME=VALUE", help="A line that wins over the file's."),
    ] = None,
    queue: Annotated[
        str | None, typer.Option(metavar="ARGS", help="The queue statement, for a file that has none.")
    ] = None,
    batch_name: Annotated[str | None, typer.Option(metavar="NAME", help="A name for the jobs.")] = None,
    from_checkpoint: Annotated[
        str | None, typer.Option(metavar="FILE", help="Start from a file that `roost checkpoint` wrote.")
    ] = None,
    after: options.After = None,
    into: Annotated[
        int | None,
        typer.Option(
            metavar="CLUSTER", min=1, max=2**31 - 1, help="Add the jobs to one that is still in the queue."
        ),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", "-w", help="Wait for the jobs, and fail if any does.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show each job's argv and what the file sets. Needs no pool.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Queue the jobs of an HTCondor submit file: all of them or, on any fault, none."""
    if wait and dry_run:
        raise RoostError("--dry-run queues nothing to --wait for")
    if into and dry_run:
        raise RoostError("--dry-run asks no pool, so it cannot number jobs for --into")
    files = [word for word in words if "=" not in word] or [word for word in words if os.path.exists(word)]
    if len(files) != 1:
        raise RoostError(f"name one submit file, or - for standard input; found {len(files)}")
    given = {
        "batch_name": batch_name,
        "start_from_checkpoint": from_checkpoint and os.path.abspath(from_checkpoint),
    }
    named = [f"{name} = {literal(text)}" for name, text in given.items() if text]
    before = [word for word in words if word not in files]
    try:
        description = Description.from_file(
            files[0], before=before, append=[*(append or []), *named], queue=queue
        )
    except FormatError as error:
        if files[0].endswith(".dag") and os.path.exists(files[0]):
            raise RoostError(f"{error}\nIf it is a workflow, use `roost dag submit`.") from None
        raise
    if dry_run:
        _dry_run(description, as_json)
        return
    with Client() as client:
        submitted = client.submit(description, after=options.listed(after), into=into)
        output.warn(*submitted.warnings)
        last = submitted.first_proc + submitted.count - 1
        added = JobRange(submitted.cluster, submitted.cluster, submitted.first_proc, last)
        numbers = "" if into is None else f", as {added}"
        done = f"{submitted.count} job(s) submitted to cluster {submitted.cluster}{numbers}."
        output.confirm(done, submitted if as_json else None)
        if submitted.spooled and not (wait or as_json):
            output.note(submitted.spooled)
        if wait:
            wait_for(client, [str(submitted.cluster if into is None else added)], check=True, quiet=as_json)


def _dry_run(description: Description, as_json: bool) -> None:
    submission = description.expand(local_context(cluster=1))
    output.warn(*submission.warnings)
    if as_json:
        output.json_array(
            [{"cluster": 1, "proc": ad["ProcId"], "argv": _argv(ad), "attributes": ad.to_stored()}]
            for ad in submission.ads()
        )
        return
    plainest = Description.from_mapping({"executable": "/bin/sh"}).expand(local_context(cluster=1))
    defaults = set(_lines(next(plainest.ads())))
    for ad in submission.ads():
        output.say(Styled(f"Job {ad['ProcId']}", "bold"))
        output.say("  argv: ", json.dumps(_argv(ad), ensure_ascii=False))
        output.write(
            "".join(f"  {output.safe(line)}\n" for line in _lines(ad) if line not in defaults) + "\n"
        )
    output.say("$(Cluster) stands as 1 here. Defaults are left out, and `--json` has every attribute.")
    output.say(f"{submission.count} job(s) would be submitted. Nothing was queued.")


def _lines(ad: ClassAd) -> list[str]:
    lines = format_long(ad).rstrip("\n").split("\n")
    return sorted((line for line in lines if line.partition(" ")[0] not in _NOT_SHOWN), key=str.lower)


def _argv(ad: ClassAd) -> list[str]:
    return [str(ad.evaluate("Cmd")), *argv(ad)]
