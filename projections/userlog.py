"""An HTCondor user log, translated to Roost's events so that every view works on it.

Whatever the log does not record is left out of the events, and is NULL in SQL. The folds know such jobs by
their having no owner, unless an ad names it. These events are never stored: they lack fields that
a pool's always have.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import count, groupby, islice
from pathlib import Path

from roost.events import models as ev
from roost.events.commits import Batch, Cursor
from roost.events.errors import RoostError
from roost.formats.classad.files import read_ads
from roost.formats.errors import FormatError
from roost.formats.userlog.kinds import JobEventType as Kind
from roost.formats.userlog.reading import LogFollower, LogRecord, UserLogError
from roost.projections.log_files import FileKind
from roost.projections.userlog_ads import JobAd
from roost.projections.userlog_jobs import USED_KINDS, Entry, LoggedJob, Translated, host_of, partial_event

WRITER = "userlog"
MAX_WARNINGS = 10
# A user log's times may be those of another zone.
_ZONES_APART_S = 86_400

logger = logging.getLogger("roost")

Jobs = dict[int, list[Entry]]
# By cluster and proc. Several pools, or one that was set up anew, use the same ids.
Ads = dict[tuple[int, int], list[JobAd]]


def batches(files: Mapping[Path, FileKind]) -> list[Batch]:
    """The events of user logs and files of ads in order of time, a batch for each moment."""
    warnings: list[str] = []
    record_numbers = count()
    names = ", ".join(map(str, islice(files, 3))) + (", ..." if len(files) > 3 else "")
    logs = [path for path, kind in files.items() if kind == "user log"]
    pieces = [_clusters(_records(path, warnings), record_numbers) for path in logs]
    ads = _job_ads([path for path, kind in files.items() if kind == "ads"], warnings)
    pieces += _of_ads_alone(ads, _merged(pieces) if ads else {}, record_numbers)
    clusters = _merged(pieces)
    if not clusters:
        raise RoostError(warnings[0] if warnings else f"{names} holds no whole record of a job")
    numbers = count(max(logged for logged, _ in clusters) + 1)
    translated: list[Translated] = []
    last_turns = dict(list(clusters))
    for (logged, turn), jobs in clusters.items():
        number = next(numbers) if turn else logged
        if turn:
            warnings.append(f"{names}: cluster {logged} is submitted again, and is shown as cluster {number}")
        translated += _cluster_events(number, logged, jobs, ads, is_superseded=turn < last_turns[logged])
    for warning in warnings[:MAX_WARNINGS]:
        logger.warning("warning: %s", warning)
    if len(warnings) > MAX_WARNINGS:
        logger.warning("warning: and %d more like these", len(warnings) - MAX_WARNINGS)

    translated.sort(key=lambda each: (each.entry.at, each.entry.number))
    found, cursor = [], Cursor()
    for at, together in groupby(translated, lambda each: each.entry.at):
        events = [each.event for each in together]
        cursor = Cursor(cursor.sequence + 1, cursor.position + len(events), at)
        found.append(Batch(WRITER, 0, events, cursor))
    return found


def _records(path: Path, warnings: list[str]) -> Iterator[LogRecord]:
    """Damage, as after a full disk, costs only the records that it touches."""
    follower = LogFollower(path)
    while True:
        try:
            yield from follower.records()
            return
        except UserLogError as fault:
            if fault.line is None:
                raise RoostError(str(fault)) from None
            warnings.append(f"{fault}. It is left out")


def _job_ads(paths: list[Path], warnings: list[str]) -> Ads:
    """Of two ads of one job, as from the queue and from the history, the later is kept."""
    latest: dict[tuple[int, int, float], JobAd] = {}
    for path in paths:
        try:
            jobs = list(map(JobAd, read_ads(path)))
        except FormatError as fault:
            raise RoostError(str(fault)) from None
        if lacking := sum(not job.is_whole for job in jobs):
            warnings.append(
                f"{path}: {lacking} ad(s) lack ClusterId, ProcId, JobStatus or QDate, and are left out"
            )
        for job in (job for job in jobs if job.is_whole):
            known = latest.setdefault((job.cluster, job.proc, job.submitted_at), job)
            if job.progress > known.progress:
                latest[job.cluster, job.proc, job.submitted_at] = job
    ads: Ads = {}
    for (cluster, proc, _), job in sorted(latest.items()):
        ads.setdefault((cluster, proc), []).append(job)
    return ads


def _ad_of(ads: Ads, cluster: int, proc: int, entries: list[Entry]) -> JobAd | None:
    """A log that was cut, or a job that entered the queue late, begins at any time in the job's life."""
    first = entries[0].at
    fitting = (
        job
        for job in ads.get((cluster, proc), ())
        if job.submitted_at - _ZONES_APART_S
        <= first
        <= max(job.submitted_at, job.changed_at) + _ZONES_APART_S
    )
    return min(fitting, key=lambda job: abs(job.submitted_at - first), default=None)


def _of_ads_alone(
    ads: Ads, logged: dict[tuple[int, int], Jobs], numbers: Iterator[int]
) -> list[dict[tuple[int, int], Jobs]]:
    """The jobs that are in no user log. A log has each run, so it is the better source."""
    told = {
        _ad_of(ads, cluster, proc, entries)
        for (cluster, _), jobs in logged.items()
        for proc, entries in jobs.items()
    }
    alone = [job for jobs in ads.values() for job in jobs if job not in told]
    alone.sort(key=lambda job: (job.cluster, job.submitted_at, job.proc))
    records = (record for job in alone for record in job.records())
    return [_clusters(records, numbers)] if ads else []


def _clusters(records: Iterator[LogRecord], numbers: Iterator[int]) -> dict[tuple[int, int], Jobs]:
    """Each job's records, by cluster and by how often that number had been used before."""
    clusters: dict[tuple[int, int], Jobs] = {}
    turns: dict[int, int] = {}
    for number, record in zip(numbers, records, strict=False):
        if record.code not in USED_KINDS or not (0 < record.cluster < 2**30 and 0 <= record.proc < 2**30):
            continue
        turn = turns.setdefault(record.cluster, 0)
        earlier = clusters.get((record.cluster, turn), {}).get(record.proc)
        if earlier and record == earlier[-1].record and record.code == Kind.SUBMIT:
            continue
        # HTCondor may log a job's start just before its submission, but never its end.
        if record.code == Kind.SUBMIT and earlier and not all(each.code == Kind.EXECUTE for each in earlier):
            turn = turns[record.cluster] = turn + 1
        entries = clusters.setdefault((record.cluster, turn), {}).setdefault(record.proc, [])
        # Clocks are set back, but a job's records are in the order that things happened.
        entries.append(Entry(max(record.time, entries[-1].at) if entries else record.time, number, record))
    return clusters


def _merged(logs: list[dict[tuple[int, int], Jobs]]) -> dict[tuple[int, int], Jobs]:
    """Logs may share a cluster or a job, as after a rotation, or use one number for different clusters."""
    if len(logs) == 1:
        return logs[0]
    merged: dict[tuple[int, int], Jobs] = {}
    turns: dict[int, int] = {}
    pieces = [(logged, jobs) for log in logs for (logged, _), jobs in log.items()]
    for logged, jobs in sorted(pieces, key=lambda piece: min(each[0] for each in piece[1].values())):
        known = merged.get((logged, turns.setdefault(logged, 0)), {})
        if any(len(_submissions([*known.get(proc, []), *own])) > 1 for proc, own in jobs.items()):
            turns[logged] += 1
        known = merged.setdefault((logged, turns[logged]), {})
        for proc, own in jobs.items():
            known[proc] = _union(known.get(proc, []), own)
    return merged


def _submissions(entries: list[Entry]) -> set[LogRecord]:
    return {each.record for each in entries if each.code == Kind.SUBMIT}


def _union(known: list[Entry], more: list[Entry]) -> list[Entry]:
    """One job's records from two logs, with those that both have taken once."""
    entries, shared = list(known), Counter(each.record for each in known)
    for entry in more:
        shared[entry.record] -= 1
        if shared[entry.record] < 0:
            entries.append(entry)
    # Records have whole seconds, and within one a job is still submitted first and ends last.
    rank = {Kind.SUBMIT.value: -1, Kind.JOB_TERMINATED.value: 1, Kind.JOB_ABORTED.value: 1}
    entries.sort(key=lambda each: (each.at, rank.get(each.code, 0)))
    numbers = sorted(each.number for each in entries)
    return [each._replace(number=number) for each, number in zip(entries, numbers, strict=True)]


def _cluster_events(
    number: int, logged: int, jobs: Jobs, job_ads: Ads, is_superseded: bool
) -> Iterator[Translated]:
    found = {proc: ad for proc in jobs if (ad := _ad_of(job_ads, logged, proc, jobs[proc]))}
    owner = next((job.owner for job in found.values()), None)
    logged_jobs = {proc: LoggedJob(number, proc, jobs[proc], owner is not None) for proc in sorted(jobs)}
    first = min(entries[0] for entries in jobs.values())
    hosts = (job.submission.get("SubmitHost") for job in logged_jobs.values() if job.submission)
    host = host_of(next(hosts, None))
    yield Translated(
        first, partial_event(ev.ClusterReserved, first, cluster=number, owner=owner, submit_host=host)
    )
    for part, (_, neighbours) in enumerate(groupby(enumerate(logged_jobs), lambda pair: pair[1] - pair[0])):
        procs = [proc for _, proc in neighbours]
        ads = [
            logged_jobs[proc].attributes() | (found[proc].attributes() if proc in found else {})
            for proc in procs
        ]
        names = dict.fromkeys(name for ad in ads for name in ad)
        described = partial_event(
            ev.JobsDescribed,
            first,
            cluster=number,
            part=part,
            first_proc=procs[0],
            count=len(procs),
            shared={} if number == logged else {"LoggedClusterId": logged},
            columns={name: [ad.get(name) for ad in ads] for name in names},
            held=None,
        )
        yield Translated(first, described)
    for job in logged_jobs.values():
        yield from job.events(is_superseded)
