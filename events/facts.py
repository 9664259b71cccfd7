"""What the log says about a job, and the ClassAd attributes that follow from it.

The scheduler folds these facts in Python and the projections in SQL. Both turn them into attributes here,
so a policy expression and `condor_q` see the same ad.
"""

from typing import Literal, NamedTuple

from roost.events.details import Details, date
from roost.formats.classad import Stored
from roost.formats.version import version

JobStatus = Literal["idle", "running", "suspended", "held", "completed", "removed"]

STATUS_CODES: dict[str, int] = {
    "idle": 1,
    "running": 2,
    "removed": 3,
    "completed": 4,
    "held": 5,
    "suspended": 7,
}

# What every job has until its description or the pool says otherwise. They are kept once for many jobs.
INITIAL_ATTRIBUTES: dict[str, Stored] = {
    "CondorVersion": version(),
    "ImageSize": 1,
    "DiskUsage": 1,
    **{f"{name}_RAW": {"expr": name} for name in ("ExecutableSize", "ImageSize", "DiskUsage")},
    "CommittedTime": 0,
    "CommittedSlotTime": 0.0,
    "CommittedSuspensionTime": 0,
    "CumulativeSlotTime": 0.0,
    "TotalSuspensions": 0,
    "LastSuspensionTime": 0,
    "NumSystemHolds": 0,
}


class JobFacts(NamedTuple):
    """Times are seconds since 1970. "Last" values outlive the run or the hold that set them."""

    status: JobStatus
    submitted_at: float
    status_since: float
    last_status: JobStatus | None = None
    completed_at: float | None = None
    # Counts of job_matched, of runs that reached user code, of exit_accepted, jobs_held, checkpoint_accepted.
    runs: int = 0
    starts: int = 0
    exits: int = 0
    holds: int = 0
    checkpoints: int = 0
    # Of the last run.
    machine: str | None = None
    slot: int | None = None
    matched_at: float | None = None
    started_at: float | None = None
    first_matched_at: float | None = None
    # Of the last accepted exit.
    exit_code: int | None = None
    exit_signal: int | None = None
    # Of the last hold, release and removal.
    hold_code: int | None = None
    hold_subcode: int | None = None
    hold_reason: str | None = None
    release_reason: str | None = None
    remove_reason: str | None = None
    # Sums over closed runs: from match to end, and from job_suspended until the status changed again.
    run_time_s: float = 0.0
    suspended_s: float = 0.0
    # Sums and peaks over all runs, a live one included.
    user_cpu_s: float = 0.0
    system_cpu_s: float = 0.0
    peak_memory_kb: int = 0
    peak_disk_kb: int = 0
    # All but this are columns of `jobs`. A job has them from its first run or hold.
    details: Details | None = None


COLUMNS: tuple[str, ...] = JobFacts._fields[:-1]


def slot_name(machine: str, slot: int) -> str:
    return f"slot1_{slot}@{machine}"


def how_it_ended(code: int | None, signal: int | None = None) -> str:
    """A negative code stands for a signal too."""
    signal = -code if code and code < 0 else signal
    return f"exited with code {code}" if signal is None else f"was killed by signal {signal}"


def identity(cluster: int, proc: int, submit_host: str, facts: JobFacts) -> dict[str, Stored]:
    """Those of the pool's attributes that differ between jobs of one cluster with the same facts."""
    return {"ProcId": proc, "GlobalJobId": f"{submit_host}#{cluster}.{proc}#{int(facts.submitted_at)}"}


def pool_attributes(
    cluster: int, proc: int, owner: str, submit_host: str, facts: JobFacts, cluster_size: int | None = None
) -> dict[str, Stored]:
    """The attributes that the pool keeps for a job. They win over any of the same name in its description."""
    active = facts.status in ("running", "suspended")
    last_hold = "" if facts.status == "held" else "Last"
    own = identity(cluster, proc, submit_host, facts)
    attributes: dict[str, Stored | None] = {
        "MyType": "Job",
        "TargetType": "Machine",
        "ClusterId": cluster,
        "ProcId": own["ProcId"],
        "Owner": owner,
        "User": f"{owner}@{submit_host}",
        "GlobalJobId": own["GlobalJobId"],
        "TotalSubmitProcs": cluster_size,
        "QDate": int(facts.submitted_at),
        "JobStatus": STATUS_CODES[facts.status],
        "LastJobStatus": STATUS_CODES[facts.last_status] if facts.last_status else None,
        "EnteredCurrentStatus": int(facts.status_since),
        "CompletionDate": date(facts.completed_at),
        "CurrentHosts": int(active),
        "JobRunCount": facts.runs or None,
        "NumJobMatches": facts.runs or None,
        "NumShadowStarts": facts.runs or None,
        "NumJobStarts": facts.starts,
        "NumJobCompletions": facts.exits,
        "NumHolds": facts.holds or None,
        "NumCkpts": facts.checkpoints,
        "NumRestarts": 0,
        "JobStartDate": date(facts.first_matched_at),
        "JobCurrentStartDate": date(facts.matched_at),
        "JobCurrentStartExecutingDate": date(facts.started_at),
        "LastMatchTime": date(facts.matched_at),
        "ShadowBday": date(facts.matched_at) if active else None,
        "ExitBySignal": facts.exit_signal is not None,
        "ExitCode": facts.exit_code,
        "ExitSignal": facts.exit_signal,
        "ExitStatus": 0,
        f"{last_hold}HoldReason": facts.hold_reason,
        f"{last_hold}HoldReasonCode": facts.hold_code,
        f"{last_hold}HoldReasonSubCode": facts.hold_subcode,
        "ReleaseReason": facts.release_reason,
        "RemoveReason": facts.remove_reason,
        "RemoteWallClockTime": float(round(facts.run_time_s)),
        "CumulativeSuspensionTime": round(facts.suspended_s),
        "RemoteUserCpu": facts.user_cpu_s,
        "RemoteSysCpu": facts.system_cpu_s,
        "CumulativeRemoteUserCpu": facts.user_cpu_s,
        "CumulativeRemoteSysCpu": facts.system_cpu_s,
    }
    if memory_kb := facts.peak_memory_kb:
        attributes["ImageSize"] = attributes["ImageSize_RAW"] = memory_kb
    # A run may be too short and small to be measured.
    if memory_kb or (facts.exits and memory_kb is not None):
        attributes["ResidentSetSize"] = attributes["ResidentSetSize_RAW"] = memory_kb
        attributes["MemoryUsage"] = (memory_kb + 1023) // 1024
    if facts.peak_disk_kb:
        attributes["DiskUsage"] = attributes["DiskUsage_RAW"] = facts.peak_disk_kb
    if facts.first_matched_at:
        attributes["InitialWaitDuration"] = max(0, int(facts.first_matched_at) - int(facts.submitted_at))
    if facts.status == "suspended":
        attributes["LastSuspensionTime"] = int(facts.status_since)
    if facts.machine and facts.slot:
        attributes["RemoteHost" if active else "LastRemoteHost"] = slot_name(facts.machine, facts.slot)
    if facts.details:
        attributes |= facts.details.attributes(facts.status == "held")
    return {name: value for name, value in attributes.items() if value is not None}
