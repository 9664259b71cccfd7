"""Jobs' ads from a file in place of the pool: saved ads, or what a user log tells."""

import getpass
import time
from collections.abc import Iterator

from roost.compat.commands.terminal import warn
from roost.events.errors import RoostError
from roost.events.facts import STATUS_CODES
from roost.formats.classad import ClassAd, Expr, Value
from roost.formats.classad.files import read_ads
from roost.formats.userlog.jobs import Job, LoggedJobs

_MOST_WARNINGS = 10
_FROM_LAST_CHANGE = {
    "completed": {"ReturnValue": "ExitCode", "TerminatedBySignal": "ExitSignal"},
    "held": {name: name for name in ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")},
    "removed": {"Reason": "RemoveReason"},
}
_FROM_LAST_SIZE = {"Size": "ImageSize", "ResidentSetSize": "ResidentSetSize", "MemoryUsage": "MemoryUsage"}


def read_log(path: str) -> LoggedJobs:
    log = LoggedJobs(path)
    log.read()
    report_damage(log)
    return log


def report_damage(log: LoggedJobs) -> None:
    """Refuses a file that has nothing else."""
    if log.damage and not log.jobs:
        raise RoostError(log.damage[0])
    warn(*(f"{fault}. It is left out" for fault in log.damage[:_MOST_WARNINGS]))
    log.damage.clear()


def saved_ads(path: str) -> list[ClassAd]:
    return list(read_ads(path))


def logged_ads(path: str) -> Iterator[ClassAd]:
    """By id. A log names no owner, so they are the caller's, as in HTCondor."""
    jobs, user = read_log(path).jobs, getpass.getuser()
    return (_ad(jobs[key], user, path) for key in sorted(jobs))


def _ad(job: Job, user: str, path: str) -> ClassAd:
    ended = [run for run in job.runs if run.end]
    found: dict[str, Value | Expr] = {
        "MyType": "Job",
        "ClusterId": job.cluster,
        "ProcId": job.proc,
        "Owner": user,
        "Cmd": "???",
        "UserLog": path,
        "JobPrio": 0,
        "QDate": int(job.first.time),
        "ServerTime": int(time.time()),
        "JobStatus": STATUS_CODES[job.status],
        "EnteredCurrentStatus": int(job.last_change.time),
        "NumJobStarts": len(job.runs),
        "RemoteWallClockTime": float(sum(run.wall_s for run in ended)),
        "RemoteUserCpu": float(sum(run.cpu_s[0] for run in ended)),
        "RemoteSysCpu": float(sum(run.cpu_s[-1] for run in ended)),
        **job.notes,
    }
    if job.last_status:
        found["LastJobStatus"] = STATUS_CODES[job.last_status]
    if job.runs:
        found["JobCurrentStartDate"] = int(job.runs[-1].start.time)
        found["LastRemoteHost" if job.runs[-1].end else "RemoteHost"] = job.runs[-1].slot
    if job.status == "completed":
        found["CompletionDate"] = int(job.last_change.time)
        found["ExitBySignal"] = "TerminatedBySignal" in job.last_change.attributes
    for record, names in (
        (job.last_change, _FROM_LAST_CHANGE.get(job.status, {})),
        (job.last_size, _FROM_LAST_SIZE),
    ):
        said = record.attributes if record else {}
        found |= {name: said[logged] for logged, name in names.items() if logged in said}
    return ClassAd(found)
