"""A link's core: it takes a keeper's orders, and gives a keeper's notices. It reads no clock and does no I/O.

Two rules keep a job from being alive twice, although any call may be lost, repeated or late.

- A far job is sent on hold, and released only once its id is in the journal. So a `send` in doubt is simply
  repeated: what an earlier one made never starts.
- A far job ends when the far end says that it is gone. Where that cannot be reached, it ends when it must
  be gone: another pool removes a job whose lease is not renewed. Slurm does not, so there it never ends.
"""

import math
import signal
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from roost.services.worker.link import notices
from roost.services.worker.link.far_jobs import (
    Action,
    Answer,
    Call,
    Delay,
    FarJob,
    Pace,
    Record,
    Route,
    State,
    Unreachable,
)
from roost.services.worker.runs.run import Notice

MAX_JOBS_PER_CALL = 1000
FIRST_RETRY_S, LAST_RETRY_S = 0.5, 30.0
DELAY_S = 5.0
# A lease is renewed once it could be made longer by this part of its length.
RENEWAL_SHARE = 0.25
# The pause between looks is this part of the time since anything happened.
LOOK_SHARE = 0.25
# It is also at least this many times what the last look took, which is work for the far end.
LOOK_REST = 6
REASON_EVERY_S = 30.0
RECENT_S = 8.0


class Signal(NamedTuple):
    tag: int
    number: int
    is_stop: bool


class Abandon(NamedTuple):
    tag: int


class Renew(NamedTuple):
    """The link's own lease ends then."""

    until: float


class Outlives(NamedTuple):
    """The far end has just answered, and said that its jobs are gone this long after their lease."""

    length_s: float


class Forget(NamedTuple):
    key: str


# A `Record` asks for a start of a program. Calls are made only when they are "due", so that jobs share them.
Input = Record | Signal | Abandon | Renew | Outlives | Answer | Literal["due"]
# A `Record` and a `Forget` go to the journal.
Effect = Record | Forget | Call | Notice


@dataclass
class _Way:
    """How things stand on one route."""

    calls: Counter[Action] = field(default_factory=Counter)
    problem: str | None = None
    failures: int = 0
    retry_at: float = -math.inf
    look_began_at: float = 0.0
    looked_at: float = -math.inf
    changed_at: float = -math.inf


class Core:
    def __init__(
        self, records: Iterable[Record], pace: Pace, lease_s: float, recall_s: float, now: float
    ) -> None:
        # The last link may have promised a whole lease just now.
        self.jobs = {each.key: FarJob(each, now, promised_until=now + lease_s) for each in records}
        self._by_tag = {job.record.tag: job for job in self.jobs.values() if not job.record.is_abandoned}
        self._pace, self._recall_s, self._now = pace, recall_s, now
        self._ways: dict[Route, _Way] = defaultdict(lambda: _Way(changed_at=self._now))
        self._lease_ends, self._lease_s, self._outlives_s = -math.inf, lease_s, math.inf
        self._recent_starts: deque[float] = deque()
        self._effects: list[Effect] = []

    def earlier_notices(self) -> list[Notice]:
        return [each for job in self._by_tag.values() for each in notices.so_far(job.record, self._now)]

    def may_be_alive(self, tags: set[int]) -> bool:
        return any(job.record.tag in tags and _may_be_alive(job) for job in self.jobs.values())

    def starts_of_late(self, now: float) -> int:
        while self._recent_starts and self._recent_starts[0] < now - RECENT_S:
            self._recent_starts.popleft()
        return len(self._recent_starts)

    def handle(self, given: Input, now: float) -> list[Effect]:
        self._now, self._effects = now, []
        match given:
            case Record():
                self._add(given)
            case Signal(tag, number, is_stop) if job := self._by_tag.get(tag):
                self._signal(job, number, is_stop)
            case Abandon(tag) if job := self._by_tag.pop(tag, None):
                self._change(job, is_abandoned=True)
            case Renew(until):
                self._lease_ends, self._lease_s = until, until - now
            case Outlives(length_s):
                self._outlives_s = length_s
                for way in self._ways.values():
                    way.retry_at = now
            case Answer():
                self._take(given)
            case "due":
                self._give_up_overdue()
                self._effects += self._calls()
        return self._effects

    # Orders

    def _add(self, record: Record) -> None:
        if earlier := self._by_tag.get(record.tag):
            if earlier.record.attempt >= record.attempt:
                return
            self._change(earlier, is_abandoned=True)
        self.jobs[record.key] = self._by_tag[record.tag] = FarJob(record, self._now)
        self._effects.append(record)

    def _signal(self, job: FarJob, number: int, is_stop: bool) -> None:
        has_started = job.record.started_at is not None
        if job.record.end or job.outcome:
            return
        if number == signal.SIGKILL or (is_stop and not has_started and number != signal.SIGCONT):
            killed = State(kind="exited", status=-signal.SIGKILL)
            job.doom = (
                killed if has_started and not is_stop else State(kind="evicted", reason="it was killed")
            )
            if job.record.id is None:
                self._end(job, job.doom, self._now)
        elif (has_started or number in (signal.SIGSTOP, signal.SIGCONT)) and job.signals[-1:] != [number]:
            job.signals.append(number)

    # What is due

    def _give_up_overdue(self) -> None:
        for job in [job for job in self.jobs.values() if not job.record.end]:
            problem = self._ways[job.record.route].problem
            if job.record.id is None:
                if job.record.may_be_recalled and (problem or (self._has_waited(job) and not job.is_busy)):
                    self._end(
                        job, notices.recalled(problem or job.reason, self._now - job.queued_at), self._now
                    )
            elif problem and self._now > job.promised_until + self._outlives_s and not _is_fetching(job):
                self._end(job, notices.lost(f"{problem}, for longer than the lease"), self._now)

    def _has_waited(self, job: FarJob) -> bool:
        return self._now >= job.queued_at + self._recall_s

    def _calls(self) -> Iterator[Call]:
        wanted: dict[tuple[Route, Action, float], list[FarJob]] = defaultdict(list)
        for job in self.jobs.values():
            route = job.record.route
            if self._now >= self._ways[route].retry_at:
                for action, number in self._wishes(job, self._ways[route]):
                    wanted[route, action, number].append(job)
        for (route, action, number), jobs in wanted.items():
            way, is_transfer = self._ways[route], action in ("send", "fetch")
            size = self._pace.jobs_per_transfer if is_transfer else MAX_JOBS_PER_CALL
            if action == "look":
                size = len(jobs)
            while jobs and way.calls[action] < (self._pace.transfers_at_once if is_transfer else 1):
                way.calls[action] += 1
                if action == "look":
                    way.look_began_at = self._now
                for job in jobs[:size]:
                    job.is_busy |= action not in ("look", "renew")
                    if action in ("send", "renew"):
                        job.promised_until = max(job.promised_until, number)
                yield Call(action, route, [job.record for job in jobs[:size]], number)
                jobs = jobs[size:]

    def _wishes(self, job: FarJob, way: _Way) -> Iterator[tuple[Action, float]]:
        if _may_be_alive(job):
            quiet_s, took_s = way.looked_at - way.changed_at, way.looked_at - way.look_began_at
            pause_s = max(quiet_s * LOOK_SHARE, took_s * LOOK_REST)
            if self._now >= way.looked_at + min(
                max(pause_s, self._pace.least_look_s), self._pace.most_look_s
            ):
                yield "look", 0
            # A renewal that cannot arrive would only put off the time at which the job must be gone.
            is_worth_it = self._lease_ends - job.leased_until > self._lease_s * RENEWAL_SHARE
            if is_worth_it and self._has_lease and self._outlives_s < math.inf and not way.problem:
                yield "renew", self._lease_ends
        if not job.is_busy and self._now >= job.retry_at and (step := self._next_step(job)):
            yield step

    def _next_step(self, job: FarJob) -> tuple[Action, float] | None:
        record = job.record
        if record.is_abandoned and not _may_be_alive(job):
            return "discard", 0
        if record.end:
            return None
        if job.outcome:
            return "fetch", 0
        if record.id is None:
            return ("send", self._lease_ends) if self._has_lease else None
        if job.doom or record.is_abandoned:
            return None if job.is_told_to_go else ("cancel", 0)
        if job.is_held:
            return ("release", 0) if self._has_lease else None
        if record.started_at is not None:
            return ("signal", job.signals[0]) if job.signals else None
        return (
            ("withdraw", 0)
            if record.may_be_recalled and self._has_waited(job) and not job.is_told_to_go
            else None
        )

    @property
    def _has_lease(self) -> bool:
        return self._now < self._lease_ends

    # Answers

    def _take(self, answer: Answer) -> None:
        call, results = answer
        way = self._ways[call.route]
        jobs = [self.jobs[each.key] for each in call.jobs if each.key in self.jobs]
        way.calls[call.action] -= 1
        if call.action not in ("look", "renew"):
            for job in jobs:
                job.is_busy = False
        if isinstance(results, Unreachable):
            way.retry_at = self._now + min(FIRST_RETRY_S * 2 ** min(way.failures, 16), LAST_RETRY_S)
            way.problem, way.failures = results.reason, way.failures + 1
            for job in jobs:
                self._note_reason(job, results.reason)
            return
        way.problem, way.failures = None, 0
        if call.action == "look":
            way.looked_at = self._now
        for job in jobs:
            if isinstance(result := results.get(job.record.key), Delay):
                job.retry_at = self._now + DELAY_S
                self._note_reason(job, result.reason)
            elif call.action == "look":
                assert isinstance(result, State)
                self._seen(job, result)
            else:
                self._done(job, call, result)

    def _done(self, job: FarJob, call: Call, result: str | State | None) -> None:
        if call.action != "renew" and (call.action != "release" or job.record.started_at is None):
            self._ways[call.route].changed_at = self._now
        match call.action:
            case "send" if isinstance(result, str):
                self._change(job, id=result)
                job.is_held, job.leased_until, job.reason = True, call.number, None
                self._tell(job, notices.forwarded(job.record, None))
            case "send" | "fetch" if not job.record.end:
                end = result if isinstance(result, State) else job.outcome
                assert end
                self._end(job, end, job.outcome_at or self._now)
            case "release":
                job.is_held = False
            case "signal":
                del job.signals[0]
            case "cancel" | "withdraw":
                job.is_told_to_go, job.is_withdrawn = True, call.action == "withdraw"
            case "renew":
                job.leased_until = call.number
            case "discard":
                del self.jobs[job.record.key]
                self._effects.append(Forget(job.record.key))

    def _seen(self, job: FarJob, state: State) -> None:
        if not _may_be_alive(job):
            return
        ended_at, way = max(job.queued_at, self._now - state.ended_ago_s), self._ways[job.record.route]
        job.is_held, job.is_told_to_go = state.kind == "held", False
        if state.ran_s is not None and job.record.started_at is None:
            self._change(job, started_at=max(job.queued_at, ended_at - state.ran_s))
            self._tell(job, notices.started(job.record))
            self._recent_starts.append(way.looked_at)
            way.changed_at = self._now
        if not state.is_over:
            self._note_reason(job, state.reason)
            return
        way.changed_at = self._now
        if state.kind != "exited" and job.doom:
            state = job.doom
        elif state.kind == "evicted" and job.is_withdrawn and job.record.started_at is None:
            state = notices.recalled(job.reason, self._now - job.queued_at)
        if job.record.started_at is None or job.record.is_abandoned:
            self._end(job, state, ended_at)
        else:
            job.outcome, job.outcome_at = state, max(ended_at, job.record.started_at)

    def _note_reason(self, job: FarJob, reason: str | None) -> None:
        """Each is an event, so one that keeps changing is told only now and then."""
        is_news = reason and reason != job.reason and job.record.started_at is None
        if is_news and (job.reason is None or self._now >= job.reason_told_at + REASON_EVERY_S):
            job.reason, job.reason_told_at = reason, self._now
            self._tell(job, notices.forwarded(job.record, reason))

    def _end(self, job: FarJob, end: State, ended_at: float) -> None:
        job.outcome = None
        job.record = job.record.model_copy(update={"end": end, "ended_at": ended_at})
        self._effects.append(job.record)
        if not job.record.is_abandoned:
            self._effects.append(notices.ended(job.record, self._now))

    def _tell(self, job: FarJob, notice: Notice) -> None:
        if not (job.record.is_abandoned or job.record.end):
            self._effects.append(notice)

    def _change(self, job: FarJob, **fields: Any) -> None:
        job.record = job.record.model_copy(update=fields)
        self._effects.append(job.record)


def _may_be_alive(job: FarJob) -> bool:
    return job.record.id is not None and not (job.record.end or job.outcome)


def _is_fetching(job: FarJob) -> bool:
    """If so, it may be writing in its run's scratch folder."""
    return job.outcome is not None and job.is_busy
