"""The rarer tables of `condor_q`, and the ads that they list."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from roost.client.pool import Client
from roost.compat.commands.print_format import PrintFormat
from roost.compat.commands.terminal import number
from roost.events.facts import STATUS_CODES
from roost.formats.classad import ClassAd, parse
from roost.protocol.rows import Summary

_JOB = """
    ClusterId AS ' ID' WIDTH 4 FIT NOSUFFIX
    ProcId AS ' ' NOPREFIX PRINTF .%-3d
    Owner AS OWNER WIDTH -14 FIT"""
_SUBMITTED = "QDate AS '  SUBMITTED' WIDTH 11 PRINTAS QDATE"
_WALL = "RemoteWallClockTime"
_RATE = f"({_WALL} > 0 ? (BytesRecvd + BytesSent) / {_WALL} : undefined)"

FORMATS = {
    "io": f"""SELECT {_JOB}
        NumJobStarts AS RUNS WIDTH 4 FIT
        JobStatus AS ST PRINTAS JOB_STATUS
        BytesRecvd AS ' INPUT' WIDTH 8 FIT PRINTAS READABLE_BYTES
        BytesSent AS ' OUTPUT' WIDTH 8 FIT PRINTAS READABLE_BYTES
        {_RATE} AS ' RATE' WIDTH 8 FIT PRINTAS READABLE_BYTES
        JobStatus AS ' MISC' PRINTAS BUFFER_IO_MISC
        WHERE NumJobStarts > 0""",
    "goodput": f"""SELECT NOSUMMARY {_JOB}
        {_SUBMITTED}
        {_WALL} AS '    RUN_TIME' WIDTH 12 PRINTAS CPU_TIME
        ({_WALL} > 0) ? 100.0 * CommittedTime / {_WALL} : undefined AS GOODPUT WIDTH 8 PRINTF %.1f%% OR ??
        RemoteUserCpu AS CPU_UTIL WIDTH 9 PRINTAS CPU_UTIL OR ??
        {_RATE} / 131072.0 AS Mb/s WIDTH 7 PRINTF %.2f OR ??""",
    "grid": f"""SELECT NOSUMMARY {_JOB}
        JobStatus AS STATUS WIDTH -10
        GridResource AS 'GRID->MANAGER    HOST' WIDTH -27
        GridJobId AS GRID_JOB_ID
        WHERE JobUniverse == 9""",
    "autocluster": """SELECT FROM AUTOCLUSTER NOSUMMARY
        AutoClusterId AS '   ID' WIDTH 5 FIT
        JobCount AS COUNT WIDTH 5 FIT
        JobUniverse AS UNIVERSE PRINTAS JOB_UNIVERSE
        RequestCpus AS CPUS WIDTH 4 FIT
        RequestMemory AS MEMORY WIDTH 6 FIT
        RequestDisk AS '    DISK' WIDTH 8 FIT
        Requirements AS REQUIREMENTS WIDTH -12 PRINTF %r""",
    "hold-codes": """SELECT NOSUMMARY
        Owner AS OWNER WIDTH -14 FIT
        HoldReasonSubCode ? strcat(HoldReasonCode, "/", HoldReasonSubCode) : HoldReasonCode AS CODE/SUB
        JobCount AS '   COUNT' WIDTH 8 FIT
        ProcId AS OLDEST_JOB_ID PRINTAS JOB_ID
        EnteredCurrentStatus AS HELD_SINCE PRINTAS DATE
        HoldReason AS HOLD_REASON
        WHERE JobStatus == 5""",
    "factory": f"""SELECT NOSUMMARY
        ClusterId AS ' ID' WIDTH 8 PRINTF '%4d.   '
        Owner AS OWNER WIDTH -14 FIT
        {_SUBMITTED}
        JobMaterializeLimit AS ' LIMIT' WIDTH 6 FIT PRINTF %d OR _
        JobsPresent AS PRESNT WIDTH 6 FIT
        JobsRunning AS '  RUN' WIDTH 6 FIT
        JobsIdle AS '  IDLE' WIDTH 6 FIT
        JobsHeld AS '  HOLD' WIDTH 6 FIT
        JobMaterializeNextProcId AS NEXTID WIDTH 6 FIT
        JobMaterializePaused AS MODE PRINTAS JOB_FACTORY_MODE""",
}
_REQUIREMENTS = parse("Requirements")


def view(name: str) -> PrintFormat:
    return PrintFormat(FORMATS[name])


def first_of_each_hold(jobs: Iterable[ClassAd]) -> list[ClassAd]:
    kinds: dict[tuple[object, ...], ClassAd] = {}
    for job in jobs:
        key = str(job.get("Owner")), number(job, "HoldReasonCode"), number(job, "HoldReasonSubCode")
        first = kinds.setdefault(key, ClassAd({"JobCount": 0}, job))
        first["JobCount"] = int(number(first, "JobCount")) + 1
    return list(kinds.values())


def factories(jobs: Iterable[ClassAd], queued: list[Summary]) -> Iterator[ClassAd]:
    """An ad for each cluster that lets its jobs into the queue a few at a time."""
    firsts: dict[float, ClassAd] = {}
    for job in jobs:
        if "JobMaterializeLimit" in job or "JobMaterializeMaxIdle" in job:
            firsts.setdefault(number(job, "ClusterId"), job)
    for cluster, job in firsts.items():
        if parts := [part for part in queued if part.cluster == cluster]:
            ad = ClassAd({name: value for name, value in job.items() if name != "ProcId"})
            for name, field in (
                ("Present", "jobs"),
                ("Running", "running"),
                ("Idle", "idle"),
                ("Held", "held"),
            ):
                ad[f"Jobs{name}"] = sum(getattr(part, field) for part in parts)
            ad.update(
                JobMaterializeNextProcId=parts[0].cluster_submitted, TotalSubmitProcs=parts[0].cluster_size
            )
            yield ad


def unmatchable(jobs: Iterable[ClassAd], client: Client) -> Iterator[ClassAd]:
    machines = [ClassAd.from_stored(machine.attributes) for machine in client.machines() if machine.present]
    for job in jobs:
        if not any(_REQUIREMENTS.holds(job, each) and _REQUIREMENTS.holds(each, job) for each in machines):
            yield job


def summaries(jobs: Iterable[ClassAd]) -> list[Summary]:
    """What the pool would say of these jobs. The ads do not tell of others that have left."""
    groups: dict[tuple[int, str], list[ClassAd]] = {}
    for job in jobs:
        groups.setdefault((int(number(job, "ClusterId")), str(job.get("JobBatchName", ""))), []).append(job)
    sizes: Counter[int] = Counter()
    for (cluster, _), own in groups.items():
        sizes[cluster] += len(own)
    parts = []
    for (cluster, batch_name), own in sorted(groups.items(), key=lambda group: group[0]):
        procs = [int(number(job, "ProcId")) for job in own]
        codes = Counter(number(job, "JobStatus") for job in own)
        submitted_at = datetime.fromtimestamp(min(max(0, number(own[0], "QDate")), time.time()), UTC)
        size = max(int(number(own[0], "TotalSubmitProcs")), sizes[cluster])
        part = Summary(
            cluster=cluster,
            owner=str(own[0].get("Owner", "")),
            batch_name=batch_name or None,
            command=None,
            submitted_at=submitted_at,
            first_proc=min(procs),
            last_proc=max(procs),
            jobs=len(own),
            **{status: codes[code] for status, code in STATUS_CODES.items()},
            succeeded=0,
            failed=0,
            cluster_size=size,
            cluster_submitted=sizes[cluster],
        )
        parts.append(part)
    return parts
