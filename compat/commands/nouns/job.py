"""`htcondor job`."""

import os
import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Iterator

from roost.compat.commands.nouns.shared import Arguments, Verbs, counted, span, tell
from roost.compat.commands.renderers import readable
from roost.compat.commands.restrictions import job_id
from roost.compat.commands.terminal import number, one_line, warn
from roost.compat.in_step import Client
from roost.events.errors import RoostError
from roost.events.facts import how_it_ended
from roost.formats.classad import ClassAd
from roost.protocol.rows import Job

SUBJECT = "submit a job, and see its status and its files"


def submit(chosen: Namespace) -> None:
    """Queue the jobs of a submit file."""
    from roost.formats.submit import Description

    with Client() as client:
        submitted = client.submit(
            Description.from_file(chosen.submit_file, before=["MY.JobSubmitMethod = 3"])
        )
    if submitted.count == 1:
        tell(chosen, f"Job {submitted.cluster} was submitted.")
    else:
        tell(chosen, f"{submitted.count} jobs were submitted to cluster {submitted.cluster}.")
    warn(*submitted.warnings)


def status(chosen: Namespace) -> None:
    """Say how a job is doing."""
    with Client() as client:
        ad = _find(client, chosen)
        [job], [sums] = client.jobs(_id(ad)), client.goodput(_id(ad))
    tell(chosen, *_story(chosen.job_id, job), *_use(ad, job))
    if sums.wall_s:
        verb, share = "has" if job.in_queue else "had", sums.goodput_s / sums.wall_s
        tell(chosen, f"Job {verb} {share:.1%} goodput for {span(sums.wall_s)} of wall clock time.")


def resources(chosen: Namespace) -> None:
    """Name the slot that a job runs in."""
    with Client() as client:
        ad = _find(client, chosen)
    if "RemoteHost" not in ad:
        raise RoostError(f"Job {chosen.job_id} is not running in a slot.")
    tell(chosen, f"Job is using resource {ad['RemoteHost']}")


def out(chosen: Namespace) -> None:
    """Print a job's output file."""
    _print_file(chosen, "Out", "output")


def err(chosen: Namespace) -> None:
    """Print a job's error file."""
    _print_file(chosen, "Err", "error")


def log(chosen: Namespace) -> None:
    """Print a job's user log, which other jobs may share."""
    _print_file(chosen, "UserLog", "log")


def _print_file(chosen: Namespace, attribute: str, command: str) -> None:
    with Client() as client:
        ad = _find(client, chosen)
    if not isinstance(name := ad.evaluate(attribute), str):
        raise RoostError(f"Job {chosen.job_id} has no {command} file.")
    with open(os.path.join(str(ad.evaluate("Iwd")), name), "rb") as file:
        shutil.copyfileobj(file, sys.stdout.buffer)


def _find(client: Client, chosen: Namespace) -> ClassAd:
    """A cluster stands for its first job."""
    if (named := job_id(chosen.job_id)) is None:
        raise RoostError(f"{chosen.job_id!r} is not a job: write 12 or 12.3")
    for ad in client.ads([named], scope="queue" if chosen.skip_history else "all", limit=1):
        return ad
    raise RoostError(f"No job found for ID {chosen.job_id}.")


def _id(ad: ClassAd) -> str:
    return f"{ad['ClusterId']}.{ad['ProcId']}"


def _story(name: str, job: Job) -> Iterator[str]:
    lasted = span(time.time() - job.status_since.timestamp())
    if job.status == "completed":
        yield f"Job {name} has completed."
        yield f"It completed {lasted} ago."
        yield f"It {how_it_ended(job.exit_code, job.exit_signal)}."
    elif job.status == "removed":
        yield f"Job {name} was removed."
        yield f'It was removed {lasted} ago, because "{one_line(job.remove_reason)}".'
    else:
        yield f"Job {name} is currently {job.status}."
    if job.status == "running":
        yield f"It started running {lasted} ago."
    elif job.status == "held":
        yield f"It has been held for {lasted}."
        yield f'It was held because "{one_line(job.hold_reason)}".'
        yield f"It has been held {counted(job.holds, 'time')}."
    if job.submitted_at:
        yield f"It was submitted {span(time.time() - job.submitted_at.timestamp())} ago."
    if job.starts > 1:
        yield f"It has started {job.starts} times."


def _use(ad: ClassAd, job: Job) -> Iterator[str]:
    for what, name, unit in (("memory", "Memory", 2**20), ("disk", "Disk", 2**10)):
        used, asked = (
            readable(number(ad, each) * unit).strip() for each in (f"{name}Usage", f"Request{name}")
        )
        if not (job.starts and f"{name}Usage" in ad):
            yield f"It requested {asked} of {what}."
        elif job.status == "running":
            yield f"Its current {what} usage is {used} out of {asked} requested."
        else:
            yield f"Its last {what} usage was {used} out of {asked} requested."


_ONE_JOB: Arguments = {
    "job_id": {"help": "12.3, or 12 for the cluster's first job"},
    "--skip-history": {"action": "store_true", "help": "look only in the queue"},
}
VERBS: Verbs = {
    "submit": (submit, {"submit_file": {}}),
    "status": (status, _ONE_JOB),
    "resources": (resources, _ONE_JOB),
    "out": (out, _ONE_JOB),
    "err": (err, _ONE_JOB),
    "error": (err, _ONE_JOB),
    "log": (log, _ONE_JOB),
}
