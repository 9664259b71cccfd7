"""`htcondor eventlog`. It reads user logs, and needs no pool."""

import csv
import json
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from typing import Any

from roost.compat.commands.ad_files import read_log, report_damage
from roost.compat.commands.nouns.shared import HISTOGRAM, Arguments, Verbs, table
from roost.compat.commands.terminal import duration, say
from roost.events.errors import RoostError
from roost.formats.classad import ClassAd
from roost.formats.userlog.jobs import Job, LoggedJobs
from roost.formats.userlog.kinds import JobEventType

SUBJECT = "sum up the jobs of user logs"

Row = dict[str, Any]

_TIMES = ("Wall Time", "Good Time", "CPU Usage")
_COLUMNS = ("Job ID", "Host", "Start Time", "Evict Time", "Evictions", *_TIMES)
_MARKS = {"completed": "#", "running": "=", "idle": "-", "held": "!", "suspended": "~", "removed": "x"}
_INTERVALS, _BAR_WIDTH = 20, 60
_PAUSE_S = 0.5


def read(chosen: Namespace) -> None:
    """Print a row for each job of some logs."""
    jobs = [job for path in chosen.log_files for job in read_log(path).jobs.values()]
    _print(jobs, chosen)


def follow(chosen: Namespace) -> None:
    """Print a job's row each time that its status changes, until Ctrl-C."""
    log = read_log(chosen.log_file)
    _print(log.jobs.values(), chosen)
    while True:
        sys.stdout.flush()
        time.sleep(_PAUSE_S)
        changed = {job.id: job for job, record in log.changes() if job.last_change is record}
        report_damage(log)
        if changed:
            _print(
                (log.jobs if chosen.groupby else changed).values(), chosen, with_heading=bool(chosen.groupby)
            )


def histogram(chosen: Namespace) -> None:
    """Draw the statuses of a log's jobs over time."""
    draw(chosen.log_file, chosen.instant)


def draw(path: str, is_instant: bool) -> None:
    log = LoggedJobs(path)
    changes, statuses = [], dict[Job, str]()
    for job, record in log.changes():
        if statuses.get(job) != job.status:
            changes.append((record.time, statuses.get(job), job.status))
            statuses[job] = job.status
    report_damage(log)
    if not changes:
        raise RoostError(f"{path} holds no job")
    first = min(at for at, _, _ in changes)
    step_s = (max(at for at, _, _ in changes) - first) // _INTERVALS + 1
    intervals: dict[int, Counter[str]] = {}
    for at, old, new in changes:
        counts = intervals.setdefault(int((at - first) // step_s), Counter())
        counts[new] += 1
        if old and not is_instant:
            counts[old] -= 1
    rows: list[Counter[str]] = []
    for number in range(max(intervals) + 1):
        rows.append(Counter() if is_instant or not rows else rows[-1].copy())
        rows[-1].update(intervals.get(number))
    scale = min(1, _BAR_WIDTH / max(row.total() for row in rows))
    for number, row in enumerate(rows):
        bar = "".join(mark * round(row[status] * scale) for status, mark in _MARKS.items())
        began = time.strftime("%m/%d %H:%M:%S", time.localtime(first + number * step_s))
        say(f"{began} {row.total():6} {bar}")
    say("", "   ".join(f"{mark} {status}" for status, mark in _MARKS.items()))


def _print(jobs: Iterable[Job], chosen: Namespace, with_heading: bool = True) -> None:
    rows = _groups(jobs, chosen.groupby) if chosen.groupby else list(map(_row, jobs))
    columns = (
        [chosen.groupby, "Jobs", *map(str.title, _MARKS), "Evictions", *_TIMES]
        if chosen.groupby
        else _COLUMNS
    )
    if chosen.json:
        say(json.dumps(rows, indent=4))
    elif chosen.csv:
        cells = [[_as_text(row.get(column, "")) for column in columns] for row in rows]
        csv.writer(sys.stdout, lineterminator="\n").writerows([columns, *cells] if with_heading else cells)
    else:
        timed = [row | {name: duration(row[name]) for name in _TIMES if name in row} for row in rows]
        heading, *lines = table(
            [
                [name.removesuffix(" ID") for name in columns],
                *([row.get(name, "") for name in columns] for row in timed),
            ]
        )
        say(*([heading, *lines] if with_heading else lines))


def _row(job: Job) -> Row:
    ended = [run for run in job.runs if run.end]
    row: Row = {"Job ID": job.id, "Submitted": True, "Executed": bool(job.runs), "starts": len(job.runs)}
    row["Evictions"] = sum(
        run.end is not None and run.end.code != JobEventType.JOB_TERMINATED for run in ended
    )
    if job.runs:
        row |= {"Host": job.runs[-1].slot, "Start Time": _date(job.runs[0].start.time)}
    if ended:
        row["Evict Time"] = _date(ended[-1].start.time + ended[-1].wall_s)
        row["Wall Time"] = round(sum(run.wall_s for run in ended))
        row["Good Time"] = round(sum(run.wall_s for run in ended if run.is_good))
        row["CPU Usage"] = sum(sum(run.cpu_s) for run in ended)
    if job.status == "completed" and "ReturnValue" in job.last_change.attributes:
        row["Return Value"] = job.last_change.attributes["ReturnValue"]
    return row


def _groups(jobs: Iterable[Job], name: str) -> list[Row]:
    """By an attribute that the log has of the job, or of the slot of its last run."""
    sums: dict[str, Counter[str]] = {}
    for job in jobs:
        start = ClassAd(job.runs[-1].start.attributes if job.runs else {})
        sources = (
            source for source in (start.get("ExecuteProps"), start, job.notes) if isinstance(source, ClassAd)
        )
        value = next((str(source[name]) for source in sources if name in source), "Unknown")
        row = _row(job)
        counts = sums.setdefault(value, Counter(dict.fromkeys(map(str.title, _MARKS), 0)))
        counts.update(
            {"Jobs": 1, job.status.title(): 1, **{key: row.get(key, 0) for key in ("Evictions", *_TIMES)}}
        )
    return [{name: value, **counts} for value, counts in sorted(sums.items())]


def _date(seconds: float) -> str:
    return time.strftime("%m/%d/%y %H:%M", time.localtime(seconds))


def _as_text(value: object) -> object:
    """A spreadsheet would run text that looks like a formula, but not after an apostrophe."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


_FORMS: Arguments = {
    "-json --json": {"action": "store_true", "help": "as JSON"},
    "-csv --csv": {"action": "store_true", "help": "as CSV"},
    "-groupby --groupby --group-by": {"metavar": "ATTRIBUTE", "help": "a row for each value, as of SlotName"},
}
VERBS: Verbs = {
    "read": (read, {"log_files": {"nargs": "+"}, **_FORMS}),
    "follow": (follow, {"log_file": {}, **_FORMS}),
    "histogram": (histogram, {"log_file": {}, **HISTOGRAM}),
}
