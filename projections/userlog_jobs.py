"""One job's records in an HTCondor user log, as events.

A record's meaning often depends on the next. An eviction followed at once by a hold was caused by that hold,
and files sent back were the outputs if the job then ends, but a checkpoint if it goes on or is evicted.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from roost.events import models as ev
from roost.events.lifecycle import JOB
from roost.events.models.base import Checkpoint, Stored, Usage
from roost.formats import holds
from roost.formats.classad import ClassAd
from roost.formats.userlog.jobs import cpu_seconds
from roost.formats.userlog.kinds import FileTransferEventType as Transfer
from roost.formats.userlog.kinds import JobEventType as Kind
from roost.formats.userlog.reading import LogRecord

# Records that HTCondor writes for one cause, one after the other, are at most this far apart.
TOGETHER_S = 10

_LOSSES = (Kind.SHADOW_EXCEPTION, Kind.JOB_RECONNECT_FAILED)
_ENDS = (Kind.JOB_EVICTED, Kind.JOB_TERMINATED, *_LOSSES)
_STOPS = {Kind.JOB_HELD: "held", Kind.JOB_ABORTED: "removed"}
_WITHIN_RUN = (
    Kind.EXECUTE,
    Kind.FILE_TRANSFER,
    Kind.IMAGE_SIZE,
    Kind.CHECKPOINTED,
    Kind.JOB_SUSPENDED,
    Kind.JOB_UNSUSPENDED,
)
USED_KINDS = frozenset({Kind.SUBMIT, Kind.JOB_RELEASED, *_ENDS, *_STOPS, *_WITHIN_RUN})


class Entry(NamedTuple):
    at: float
    number: int
    """Orders the records of one moment."""
    record: LogRecord

    @property
    def code(self) -> int:
        return self.record.code

    def get(self, name: str) -> Any:
        return self.record.attributes.get(name)

    def is_transfer(self, *kinds: Transfer) -> bool:
        return self.code == Kind.FILE_TRANSFER and self.get("Type") in kinds

    @property
    def begins_run(self) -> bool:
        inputs = Transfer.IN_QUEUED, Transfer.IN_STARTED, Transfer.IN_FINISHED
        return self.code == Kind.EXECUTE or self.is_transfer(*inputs)

    @property
    def is_exit(self) -> bool:
        return self.code == Kind.JOB_TERMINATED or bool(self.get("TerminatedAndRequeued"))


class Translated(NamedTuple):
    entry: Entry
    event: ev.Event


def partial_event(kind: type[ev.Event], entry: Entry, **fields: Any) -> ev.Event:
    """An event in which any field may be unknown, also one that a pool must give."""
    unknown = {name: None for name, field in kind.model_fields.items() if field.is_required()}
    return kind.model_construct(**{**unknown, "occurred_at": entry.record.time, **fields})


def host_of(address: str | None) -> str | None:
    """The name in an address like `<10.0.0.1:9618?alias=node1>`, or else its number."""
    found = re.search(r"alias=([^&>]+)", address or "") or re.match(r"<(\[.*?\]|[^:>]+)", address or "")
    return found[1] if found else address


class LoggedJob:
    def __init__(self, cluster: int, proc: int, entries: list[Entry], has_owner: bool) -> None:
        self._cluster, self._proc, self._has_owner = cluster, proc, has_owner
        self._first = entries[0]
        self._entries = [entry for entry in entries if entry.code != Kind.SUBMIT]
        self.submission = next((entry for entry in entries if entry.code == Kind.SUBMIT), None)

    def attributes(self) -> dict[str, Stored]:
        found: dict[str, Stored] = {}
        if self.submission:
            found["QDate"] = int(self.submission.record.time)
            notes = self.submission.get("StructuredNotes") or ClassAd()
            found |= {name: value for name, value in notes.items() if isinstance(value, str)}
        for entry in self._entries:
            if entry.code in _ENDS:
                for name in ("RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs"):
                    if (amount := _amount(entry.get(name))) is not None:
                        found[name] = amount
        return found

    def events(self, is_superseded: bool) -> Iterator[Translated]:
        """`is_superseded` says that a later job has the same id, so no more of this one will come."""
        status = JOB.first
        for each in self._all_events(is_superseded):
            if move := JOB.move(each.event):
                # A log may repeat a record or lack one. A run is believed, whatever came before it.
                if move.sources and status not in move.sources and not isinstance(each.event, ev.JobMatched):
                    continue
                status = move.target
            yield each

    def _all_events(self, is_superseded: bool) -> Iterator[Translated]:
        entries, runs, has_checkpoint = self._entries, 0, False
        last_beginning = max((n for n, entry in enumerate(entries) if entry.begins_run), default=-1)
        yield self._about_jobs(ev.JobsSubmitted, self._first)
        if entries and entries[0].code == Kind.JOB_RELEASED:
            # A job submitted on hold has no record of that.
            yield self._about_jobs(ev.JobsHeld, self._first, subcode=None)
        index = 0
        while index < len(entries):
            entry = entries[index]
            # A run whose beginning is not in the log can be the first, or one that ends the job.
            is_midway = (
                index == 0 and entry.code in (*_WITHIN_RUN, *_ENDS)
            ) or entry.code == Kind.JOB_TERMINATED
            if not (entry.begins_run or is_midway):
                index += 1
                if entry.code == Kind.JOB_ABORTED:
                    yield self._about_jobs(ev.JobsRemoved, entry, reason=entry.get("Reason"))
                    return
                if entry.code == Kind.JOB_HELD:
                    codes = {"code": entry.get("HoldReasonCode"), "subcode": entry.get("HoldReasonSubCode")}
                    yield self._about_jobs(ev.JobsHeld, entry, reason=entry.get("HoldReason"), **codes)
                elif entry.code == Kind.JOB_RELEASED:
                    yield self._about_jobs(ev.JobsReleased, entry, reason=entry.get("Reason"))
                continue

            runs += 1
            end = _end_of_run(entries, index)
            run = _Run((self._cluster, self._proc, runs), entries[index:end], entries[end : end + 2])
            index = end
            for each in run.events(has_checkpoint, is_last=last_beginning < end, is_cut=is_superseded):
                # With an owner, the folds take a run for failed if it is held or removed unasked.
                if self._has_owner and isinstance(each.event, ev.RunClosed):
                    yield from run.asked_to_stop(each.entry)
                yield each
            has_checkpoint = has_checkpoint or run.saved_checkpoint
            if run.outcome == "completed":
                return

    def _about_jobs(self, kind: type[ev.Event], entry: Entry, **fields: Any) -> Translated:
        procs = [(self._proc, self._proc)]
        return Translated(entry, partial_event(kind, entry, cluster=self._cluster, procs=procs, **fields))


def _end_of_run(entries: list[Entry], first: int) -> int:
    """The index after the last record of the run that begins at `first`."""
    start = None
    for index in range(first, len(entries)):
        entry = entries[index]
        if entry.code in _ENDS:
            return index + 1
        if entry.code not in _WITHIN_RUN:
            return index
        if index > first and entry.begins_run and (start or not entries[first].begins_run):
            # Some versions log a start each time that a job is restarted after its checkpoint.
            is_restart = entry.code == Kind.EXECUTE and entries[index - 1].is_transfer(Transfer.OUT_FINISHED)
            if not (is_restart and start and entry.get("ExecuteHost") == start.get("ExecuteHost")):
                return index
        if entry.code == Kind.EXECUTE:
            start = entry
    return len(entries)


class _Run:
    def __init__(self, run_id: tuple[int, int, int], entries: list[Entry], following: list[Entry]) -> None:
        self._id = dict(zip(("cluster", "proc", "run"), run_id, strict=True))
        self._entries = entries
        self._start = next((entry for entry in entries if entry.code == Kind.EXECUTE), None)
        self._end = entries[-1] if entries[-1].code in _ENDS else None
        self._has_more = bool(following)
        # A shadow's exception and an eviction may both be logged before the hold that explains them.
        stop = next((entry for entry in following if entry.code not in _ENDS), None)
        is_soon = stop is not None and (self._end is None or stop.at - self._end.at <= TOGETHER_S)
        self._stop = stop if stop and is_soon and stop.code in _STOPS else None
        self._usage: dict[str, Any] = dict.fromkeys(Usage.model_fields)
        self.outcome: str | None = None
        self.saved_checkpoint = False

    def events(self, resumed: bool, is_last: bool, is_cut: bool) -> Iterator[Translated]:
        first, closing = self._entries[0], self._end or self._stop or self._entries[-1]
        self.outcome = self._outcome(is_last, is_cut)
        checkpoint = _unknown_checkpoint() if resumed else None
        yield self._event(ev.JobMatched, first, checkpoint=checkpoint, **self._share())
        if first.begins_run:
            yield self._report(ev.RunAccepted, first)
        exit_index = self._exit_index(closing)
        yield from self._progress(self._entries[:exit_index])
        if self.outcome is None:
            return

        for entry in self._entries[exit_index:]:
            self._measure(entry)
        ending = {"exit_code": closing.get("ReturnValue"), "exit_signal": closing.get("TerminatedBySignal")}
        if exit_index < len(self._entries):
            exited_at = self._entries[exit_index].at
            times = {"elapsed_s": exited_at - first.at, "packing_s": closing.at - exited_at}
            yield self._report(ev.RunExited, closing, usage=self._used(), **ending, **times)
            yield self._event(ev.ExitAccepted, closing, **ending)
        cause = self._stop or closing
        reason = cause.get("HoldReason") or cause.get("Reason") or cause.get("Message")
        started = self._start is not None or not first.begins_run or closing.is_exit
        yield self._event(
            ev.RunClosed, closing, outcome=self.outcome, reason=reason, started=started, usage=self._used()
        )
        job = {"cluster": self._id["cluster"], "proc": self._id["proc"]}
        if self.outcome == "completed":
            yield Translated(closing, partial_event(ev.JobCompleted, closing, **job, **ending))
        elif self._stop is None:
            yield Translated(closing, partial_event(ev.JobRequeued, closing, **job, reason=reason))

    def asked_to_stop(self, at: Entry) -> Iterator[Translated]:
        if (
            self._stop
            and self.outcome != "completed"
            and self._stop.get("HoldReasonCode") in (None, holds.USER_REQUEST)
        ):
            yield self._event(ev.EvictionAsked, at, cause=self.outcome, by="user")

    def _outcome(self, is_last: bool, is_cut: bool) -> str | None:
        end = self._end
        if end and end.code == Kind.JOB_TERMINATED and is_last:
            # Only a hold undoes a termination. A removal just takes the finished job out of the queue.
            return "held" if self._stop and self._stop.code == Kind.JOB_HELD else "completed"
        if self._stop:
            return _STOPS[Kind(self._stop.code)]
        if end:
            return "retried" if end.is_exit else "lost" if end.code in _LOSSES else "evicted"
        return "lost" if self._has_more or is_cut else None

    def _exit_index(self, closing: Entry) -> int:
        """Where the job exited: at the transfer of its outputs, or at its end. Past the end if it did not."""
        entries, index = self._entries, len(self._entries)
        failed_to_land = self._stop and self._stop.get("HoldReasonCode") == holds.TRANSFER_OUTPUT_ERROR
        if not (closing.is_exit or failed_to_land):
            return index
        outputs = [n for n, entry in enumerate(entries) if entry.code == Kind.FILE_TRANSFER]
        outputs = [n for n in outputs if not entries[n].begins_run]
        if outputs and entries[outputs[-1]].is_transfer(Transfer.OUT_FINISHED):
            if closing.at - entries[outputs[-1]].at > TOGETHER_S:
                return index - closing.is_exit
            index = outputs.pop()
        while outputs and not entries[outputs[-1]].is_transfer(Transfer.OUT_FINISHED):
            index = outputs.pop()
        return min(index, len(entries) - closing.is_exit)

    def _progress(self, entries: list[Entry]) -> Iterator[Translated]:
        is_saving = False
        for entry in entries:
            if entry.is_transfer(Transfer.IN_FINISHED):
                yield self._report(ev.RunStaged, entry, input_bytes=None)
            elif entry is self._start:
                yield self._report(ev.RunStarted, entry)
            elif entry.code == Kind.IMAGE_SIZE:
                self._measure(entry)
                yield self._report(ev.RunMeasured, entry, usage=self._used())
            elif entry.code == Kind.JOB_SUSPENDED:
                yield self._event(ev.JobSuspended, entry)
                yield self._report(ev.RunSuspended, entry)
            elif entry.code == Kind.JOB_UNSUSPENDED:
                yield self._event(ev.JobContinued, entry)
                yield self._report(ev.RunContinued, entry)
            elif entry.is_transfer(Transfer.OUT_QUEUED, Transfer.OUT_STARTED):
                if not is_saving:
                    yield self._report(ev.CheckpointBegun, entry)
                is_saving = True
            elif (
                entry.is_transfer(Transfer.OUT_FINISHED)
                or entry.code == Kind.CHECKPOINTED
                or (entry.code == Kind.JOB_EVICTED and entry.get("Checkpointed"))
            ):
                is_saving, self.saved_checkpoint = False, True
                yield self._report(ev.CheckpointSaved, entry, checkpoint=_unknown_checkpoint())
                yield self._report(ev.CheckpointAccepted, entry, checkpoint=_unknown_checkpoint())
                yield self._report(ev.RunRestarted, entry)
        if self._end and entries and entries[-1] is self._end:
            self._measure(self._end)
            if is_saving:
                yield self._report(ev.CheckpointFailed, self._end)

    def _share(self) -> dict[str, Any]:
        """The machine, and how much of it the run had."""
        host = next((entry.get("Host") for entry in self._entries if entry.is_transfer(*Transfer)), None)
        slot, given = "", ClassAd()
        if self._start:
            host, slot = self._start.get("ExecuteHost"), self._start.get("SlotName") or ""
            given = self._start.get("ExecuteProps") or given
        amounts = {
            field: _amount(given.get(name, self._end and self._end.get(name)))
            for field, name in (("cpus", "Cpus"), ("memory_mb", "Memory"), ("disk_kb", "Disk"))
        }
        return {"machine": slot.partition("@")[2] or host_of(host), **amounts}

    def _measure(self, entry: Entry) -> None:
        if len(times := cpu_seconds(entry.get("RunRemoteUsage"))) == 2:
            self._usage["user_cpu_s"], self._usage["system_cpu_s"] = map(float, times)
        for name, attribute in (("user_cpu_s", "RemoteUserCpu"), ("system_cpu_s", "RemoteSysCpu")):
            if _amount(entry.get(attribute)) is not None:
                self._usage[name] = float(entry.get(attribute))
        memory_kb, memory_mb = _amount(entry.get("ResidentSetSize")), _amount(entry.get("MemoryUsage"))
        peak_kb = self._usage["peak_memory_kb"] or 0
        if memory_kb:
            self._usage["peak_memory_kb"] = max(memory_kb, peak_kb)
        elif memory_mb and memory_mb > (peak_kb + 1023) // 1024:
            self._usage["peak_memory_kb"] = memory_mb * 1024
        if (disk_kb := _amount(entry.get("DiskUsage"))) is not None:
            self._usage["disk_kb"] = disk_kb

    def _used(self) -> Usage:
        return Usage.model_construct(**self._usage)

    def _event(self, kind: type[ev.Event], entry: Entry, **fields: Any) -> Translated:
        return Translated(entry, partial_event(kind, entry, **self._id, **fields))

    def _report(self, kind: type[ev.Event], entry: Entry, **fields: Any) -> Translated:
        return self._event(kind, entry, **{"elapsed_s": entry.at - self._entries[0].at, **fields})


def _unknown_checkpoint() -> Checkpoint:
    unknown: dict[str, Any] = dict.fromkeys(Checkpoint.model_fields)
    return Checkpoint.model_construct(**unknown)


def _amount(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**50 else None
