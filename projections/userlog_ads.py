"""A job's ad from HTCondor, as the user log records that it implies.

An ad has the times of the job's last run. Of earlier runs it has only their number and the sum of their
times, so they get equal shares of that.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from roost.events.facts import STATUS_CODES
from roost.formats.classad import ClassAd, Stored
from roost.formats.userlog.kinds import FileTransferEventType as Transfer
from roost.formats.userlog.kinds import JobEventType as Kind
from roost.formats.userlog.reading import LogRecord

_MOST_RUNS = 10_000
_LAST_DATE = 2**34
_STATUSES = {code: name for name, code in STATUS_CODES.items()} | {6: "running"}
_REQUESTS = ("RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs")
_TRANSFER_DATES = {
    Transfer.IN_FINISHED: "JobCurrentFinishTransferInputDate",
    Transfer.OUT_STARTED: "JobCurrentStartTransferOutputDate",
    Transfer.OUT_FINISHED: "JobCurrentFinishTransferOutputDate",
}


@dataclass(frozen=True)
class _Implied(LogRecord):
    said: dict[str, Any] = field(compare=False)

    @property
    def attributes(self) -> dict[str, Any]:
        return self.said


class JobAd:
    def __init__(self, ad: ClassAd) -> None:
        self.ad = ad
        self.cluster, self.proc = int(self._number("ClusterId", -1)), int(self._number("ProcId", -1))
        self.submitted_at = self._number("QDate")
        self.owner = self._text("Owner")
        self._status = _STATUSES.get(int(self._number("JobStatus")))
        has_id = 0 < self.cluster < 2**30 and 0 <= self.proc < 2**30
        self.is_whole = has_id and bool(self.submitted_at and self._status)
        self.changed_at = self._number("EnteredCurrentStatus", self.submitted_at)
        # Orders the ads of one job.
        self.progress = self.changed_at, self._status in ("completed", "removed")

    def attributes(self) -> dict[str, Stored]:
        """Columns are made of literals, so the requests are worked out."""
        requests = {name: self._number(name, -1) for name in _REQUESTS}
        return self.ad.to_stored() | {name: int(amount) for name, amount in requests.items() if amount >= 0}

    def records(self) -> Iterator[LogRecord]:
        host = (self._text("GlobalJobId") or "").partition("#")[0]
        yield self._record(Kind.SUBMIT, self.submitted_at, SubmitHost=host or None)
        changed_at = self.changed_at
        began_at = self._number("JobCurrentStartDate", self._number("JobStartDate"))
        is_live = self._status in ("running", "suspended")
        if began_at:
            total_s = self._number("RemoteWallClockTime")
            is_complete = self._status == "completed"
            ended_at = (is_complete and self._number("CompletionDate")) or changed_at
            last_s = (
                0 if is_live else self._number("LastRemoteWallClockTime", min(total_s, ended_at - began_at))
            )
            yield from self._earlier_runs(began_at, total_s - last_s, last_s if is_complete else 0)
            yield from self._last_run(
                began_at, None if is_live else ended_at if is_complete else began_at + last_s
            )
        elif self._status == "completed":
            yield self._ending(self._number("CompletionDate") or changed_at)
        if self._status == "suspended":
            yield self._record(Kind.JOB_SUSPENDED, changed_at)
        elif self._status == "removed":
            yield self._record(Kind.JOB_ABORTED, changed_at, Reason=self._text("RemoveReason"))
        elif self._status == "held":
            codes = {name: int(self._number(name)) for name in ("HoldReasonCode", "HoldReasonSubCode")}
            yield self._record(Kind.JOB_HELD, changed_at, HoldReason=self._text("HoldReason"), **codes)

    def _earlier_runs(self, before: float, spent_s: float, last_kept_s: float) -> Iterator[LogRecord]:
        starts = self._number("NumJobStarts")
        # A last run that never reached its program is not among the starts.
        count = int(min(starts - (self._executing_at(before) is not None), _MOST_RUNS))
        first = self._number("JobStartDate", self.submitted_at)
        if count < 1:
            return
        step_s = max(0, before - first) / count
        each_s = min(max(0, spent_s) / count, step_s)
        retries = max(0, self._number("NumJobCompletions") - (self._status == "completed"))
        # HTCondor also counts as committed the time of a run that exited and was retried.
        saved = round((self._number("CommittedTime") - last_kept_s) / each_s) - retries if each_s else 0
        for number in range(count):
            is_retried = number >= count - retries
            yield self._record(Kind.EXECUTE, first + number * step_s)
            yield self._record(
                Kind.JOB_EVICTED,
                first + number * step_s + each_s,
                TerminatedAndRequeued=is_retried,
                Checkpointed=number < saved and not is_retried,
            )

    def _last_run(self, began_at: float, ended_at: float | None) -> Iterator[LogRecord]:
        slot = self._text("RemoteHost") or self._text("LastRemoteHost") or ""
        machine = slot.partition("@")[2] or slot or None
        yield self._record(Kind.FILE_TRANSFER, began_at, Type=Transfer.IN_STARTED, Host=machine)
        yield from self._transfer(Transfer.IN_FINISHED, began_at)
        if (executing_at := self._executing_at(began_at)) is not None:
            share = {name: self._number(f"{name}Provisioned", -1) for name in ("Cpus", "Memory", "Disk")}
            yield self._record(Kind.EXECUTE, executing_at, ExecuteHost=machine, ExecuteProps=ClassAd(share))
        if ended_at is not None and self._status == "completed":
            yield from self._transfer(Transfer.OUT_STARTED, began_at)
            yield from self._transfer(Transfer.OUT_FINISHED, began_at)
            yield self._ending(ended_at)
        elif ended_at is not None:
            yield self._record(Kind.JOB_EVICTED, ended_at, **self._usage())

    def _executing_at(self, began_at: float) -> float | None:
        """Dates that are older than the last run were left by the one before it."""
        if (date := self._number("JobCurrentStartExecutingDate")) >= began_at:
            return date
        return began_at if not date and self._number("NumJobStarts") else None

    def _transfer(self, kind: Transfer, began_at: float) -> Iterator[LogRecord]:
        if (date := self._number(_TRANSFER_DATES[kind])) >= began_at:
            yield self._record(Kind.FILE_TRANSFER, date, Type=kind)

    def _ending(self, at: float) -> LogRecord:
        is_signal = self.ad.evaluate("ExitBySignal") is True
        name, source = ("TerminatedBySignal", "ExitSignal") if is_signal else ("ReturnValue", "ExitCode")
        value = self.ad.evaluate(source)
        ending = {name: value} if type(value) is int and abs(value) < 2**31 else {}
        return self._record(Kind.JOB_TERMINATED, at, **ending, **self._usage())

    def _usage(self) -> dict[str, Any]:
        names = ("RemoteUserCpu", "RemoteSysCpu", "ResidentSetSize", "MemoryUsage", "DiskUsage")
        return {name: self.ad.evaluate(name) for name in names}

    def _record(self, kind: Kind, at: float, **said: Any) -> LogRecord:
        return _Implied(kind, self.cluster, self.proc, 0, at, "", said)

    def _number(self, name: str, default: float = 0) -> float:
        value = self.ad.evaluate(name)
        return value if isinstance(value, int | float) and 0 <= value < _LAST_DATE else default

    def _text(self, name: str) -> str | None:
        value = self.ad.evaluate(name)
        return value if isinstance(value, str) else None
