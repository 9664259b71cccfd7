"""An HTCondor user log, translated to Roost's events so that every view works on it.

Whatever the log does not record is left out of the events, and is NULL in SQL. The folds know such jobs by
their having no owner. These events are never stored: they lack fields that a pool's always have.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from itertools import count, groupby
from pathlib import Path

from roost.events import models as ev
from roost.events.commits import Batch, Cursor
from roost.events.errors import RoostError
from roost.formats.userlog.kinds import JobEventType as Kind
from roost.formats.userlog.reading import LogFollower, LogRecord, UserLogError
from roost.projections.userlog_jobs import USED_KINDS, Entry, LoggedJob, Translated, host_of, partial_event

WRITER = "userlog"
MAX_WARNINGS = 10
_SNIFFED_BYTES = 64 * 1024
_RECORD_START = re.compile(rb"^(?:\xef\xbb\xbf)?\d{3} \(\d+\.-?\d+\.-?\d+\) \d", re.MULTILINE)

logger = logging.getLogger("roost")

Jobs = dict[int, list[Entry]]


def is_user_log(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return _RECORD_START.search(file.read(_SNIFFED_BYTES)) is not None
    except OSError as error:
        raise RoostError(f"cannot read {path}: {error.strerror}") from None


def batches(*paths: Path) -> list[Batch]:
    """The events of one log or several in order of time, a batch for each moment."""
    warnings: list[str] = []
    record_numbers, names = count(), ", ".join(map(str, paths))
    clusters = _merged([_clusters(_records(path, warnings), record_numbers) for path in paths])
    if not clusters:
        raise RoostError(warnings[0] if warnings else f"{names} holds no whole record of a job")
    numbers = count(max(logged for logged, _ in clusters) + 1)
    translated: list[Translated] = []
    last_turns = dict(list(clusters))
    for (logged, turn), jobs in clusters.items():
        number = next(numbers) if turn else logged
        if turn:
            warnings.append(f"{names}: cluster {logged} is submitted again, and is shown as cluster {number}")
        translated += _cluster_events(number, logged, jobs, is_superseded=turn < last_turns[logged])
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


def _cluster_events(number: int, logged: int, jobs: Jobs, is_superseded: bool) -> Iterator[Translated]:
    logged_jobs = {proc: LoggedJob(number, proc, jobs[proc]) for proc in sorted(jobs)}
    first = min(entries[0] for entries in jobs.values())
    hosts = (job.submission.get("SubmitHost") for job in logged_jobs.values() if job.submission)
    yield Translated(
        first,
        partial_event(ev.ClusterReserved, first, cluster=number, submit_host=host_of(next(hosts, None))),
    )
    for part, (_, neighbours) in enumerate(groupby(enumerate(logged_jobs), lambda pair: pair[1] - pair[0])):
        procs = [proc for _, proc in neighbours]
        ads = [logged_jobs[proc].attributes() for proc in procs]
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
