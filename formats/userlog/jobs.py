"""Where each job of a user log stands, for the commands that read a log and ask no pool."""

import re
from collections.abc import Iterator
from typing import Any

from roost.formats.userlog.kinds import FileTransferEventType as Transfer
from roost.formats.userlog.kinds import JobEventType as Kind
from roost.formats.userlog.reading import LogFollower, LogRecord, UserLogError

_STATUS_AFTER: dict[int, str] = {
    Kind.SUBMIT: "idle",
    Kind.EXECUTE: "running",
    Kind.JOB_EVICTED: "idle",
    Kind.JOB_TERMINATED: "completed",
    Kind.SHADOW_EXCEPTION: "idle",
    Kind.JOB_ABORTED: "removed",
    Kind.JOB_SUSPENDED: "suspended",
    Kind.JOB_UNSUSPENDED: "running",
    Kind.JOB_HELD: "held",
    Kind.JOB_RELEASED: "idle",
    Kind.NODE_EXECUTE: "running",
    Kind.JOB_RECONNECT_FAILED: "idle",
    Kind.DATAFLOW_JOB_SKIPPED: "completed",
}
_CPU_TIME = re.compile(r"(\d{1,6}) (\d\d):(\d\d):(\d\d)")
_ADDRESS = re.compile(r"<(\[.*?\]|[^:>]+)")
_ALIAS = re.compile(r"alias=([^&>]+)")


class Run:
    def __init__(self, start: LogRecord) -> None:
        self.start = start
        self.end: LogRecord | None = None

    @property
    def address(self) -> str:
        host = str(self.start.attributes.get("ExecuteHost", ""))
        return found[1] if (found := _ADDRESS.match(host)) else host

    @property
    def host(self) -> str:
        found = _ALIAS.search(str(self.start.attributes.get("ExecuteHost", "")))
        return found[1] if found else self.address

    @property
    def slot(self) -> str:
        return str(self.start.attributes.get("SlotName") or self.host)

    @property
    def wall_s(self) -> float:
        return max(0, self.end.time - self.start.time) if self.end else 0

    @property
    def is_good(self) -> bool:
        """Whether its work was kept."""
        end = self.end
        return end is not None and (
            end.code == Kind.JOB_TERMINATED or bool(end.attributes.get("Checkpointed"))
        )

    @property
    def cpu_s(self) -> list[int]:
        """The user's and the system's."""
        times = cpu_seconds(self.end.attributes.get("RunRemoteUsage")) if self.end else []
        return times[:2] or [0, 0]


class Job:
    def __init__(self, first: LogRecord) -> None:
        self.cluster, self.proc = first.cluster, first.proc
        self.first = first
        self.status = "idle"
        self.last_status: str | None = None
        self.is_transferring = False
        self.runs: list[Run] = []
        # The record that gave it its status, and the last that gave its size.
        self.last_change = first
        self.last_size: LogRecord | None = None

    @property
    def id(self) -> str:
        return f"{self.cluster}.{self.proc}"

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "removed")

    @property
    def notes(self) -> Any:
        """Such attributes as `DAGNodeName`, which come with a submission."""
        return self.first.attributes.get("StructuredNotes") or {}

    def take(self, record: LogRecord) -> None:
        if record.code == Kind.IMAGE_SIZE:
            self.last_size = record
        elif record.code == Kind.FILE_TRANSFER:
            kind = record.attributes.get("Type")
            self.is_transferring = kind not in (Transfer.IN_FINISHED, Transfer.OUT_FINISHED)
        elif record.code != Kind.SUBMIT and (status := _STATUS_AFTER.get(record.code)):
            self._change(status, record)

    def _change(self, status: str, record: LogRecord) -> None:
        # Removing a job that has completed only takes it out of the queue.
        if self.status == "completed" and status == "removed":
            return
        live = self.runs[-1] if self.runs and self.runs[-1].end is None else None
        begins = record.code == Kind.EXECUTE or (record.code == Kind.NODE_EXECUTE and live is None)
        if live and (begins or status not in ("running", "suspended")):
            live.end = record
        if begins:
            self.runs.append(Run(record))
        self.last_status, self.status, self.last_change = self.status, status, record
        self.is_transferring = False


class LoggedJobs:
    """The jobs of one log, by cluster and proc. An id that is submitted again stands for the later job."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.jobs: dict[tuple[int, int], Job] = {}
        self.damage: list[str] = []
        self._follower = LogFollower(path)

    def read(self) -> None:
        for _ in self.changes():
            pass

    def changes(self) -> Iterator[tuple[Job, LogRecord]]:
        """Take in what is new. What cannot be read is left out, and noted in `damage`."""
        while True:
            try:
                for record in self._follower.records():
                    if job := self._job_of(record):
                        job.take(record)
                        yield job, record
                return
            except UserLogError as fault:
                if fault.line is None:
                    raise
                self.damage.append(str(fault))

    def _job_of(self, record: LogRecord) -> Job | None:
        if record.cluster < 1 or record.proc < 0:
            return None
        job = self.jobs.get((record.cluster, record.proc))
        is_new = record.code in _STATUS_AFTER if job is None else record.code == Kind.SUBMIT and job.has_ended
        if is_new:
            job = self.jobs[record.cluster, record.proc] = Job(record)
        return job


def cpu_seconds(usage: object) -> list[int]:
    """The times in a text such as `Usr 0 00:01:02, Sys 0 00:00:03`."""
    return [
        ((int(d) * 24 + int(h)) * 60 + int(m)) * 60 + int(s) for d, h, m, s in _CPU_TIME.findall(str(usage))
    ]
