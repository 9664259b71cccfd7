"""`noop_job`: an idle job for which it is true completes, and is never offered to a machine."""

from collections import deque
from collections.abc import Iterator

from roost.events import models as ev
from roost.formats.classad import ClassAd
from roost.services.model.job_spans import JobSpan, spans, split
from roost.services.model.pool import Pool
from roost.services.scheduler.jobs import changes

ATTRIBUTE = "IsNoopJob"
_ROOTS = frozenset([ATTRIBUTE.lower()])
# More would keep the scheduler from its heartbeats. The ranks of a parallel job fit.
MAX_AT_ONCE = 1000


class Noops:
    """Nothing may be matched while any job `awaits_a_look`."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._waiting: deque[tuple[int, int, int]] = deque()
        self._looks_left = 0
        for number, cluster in pool.clusters.items():
            self.note(number, [(0, len(cluster.records) - 1)])

    @property
    def awaits_a_look(self) -> bool:
        return bool(self._waiting)

    def note(self, number: int, procs: ev.ProcRanges) -> None:
        """These jobs have entered the queue, or have been released or edited."""
        if (cluster := self._pool.clusters.get(number)) and cluster.may_have(ATTRIBUTE):
            last_proc = len(cluster.records) - 1
            self._waiting += [(number, first, min(last, last_proc)) for first, last in procs]

    def begin_round(self) -> None:
        self._looks_left = MAX_AT_ONCE

    def complete(self, now: float) -> Iterator[ev.Event]:
        """Each event must be applied before the next is asked for."""
        while self._waiting and self._looks_left > 0:
            number, first, last = self._waiting.popleft()
            done = min(last, first + self._looks_left - 1)
            self._looks_left -= done - first + 1
            if done < last:
                self._waiting.appendleft((number, done + 1, last))
            if (cluster := self._pool.clusters.get(number)) and not cluster.after:
                for span in spans(cluster, first, done):
                    if span.status == "idle" and span.has(ATTRIBUTE):
                        for alike, sample in list(split(self._pool, span, _ROOTS)):
                            if is_noop(sample.ad, now):
                                yield from self._complete_all(alike, now)

    def _complete_all(self, span: JobSpan, now: float) -> Iterator[ev.Event]:
        pool, cluster = self._pool, span.cluster
        for proc in range(span.first, span.last + 1):
            job, ad = span._replace(first=proc, last=proc), cluster.ad(proc)
            if changes.is_at_work(pool, job) or not pool.may_run(cluster.number, proc):
                continue
            code, signal = _number(ad, "NoopJobExitCode", now), _number(ad, "NoopJobExitSignal", now)
            is_killed = code is None and bool(signal)
            [(_, stays)] = changes.left_in_queue(pool, job, "completed", now)
            yield ev.JobCompleted(
                occurred_at=now,
                cluster=cluster.number,
                proc=proc,
                exit_code=None if is_killed else (code or 0) % 256,
                exit_signal=(signal or 0) % 128 if is_killed else None,
                stays=stays,
                noop=True,
            )


def is_noop(ad: ClassAd, now: float) -> bool:
    return bool(_number(ad, ATTRIBUTE, now))


def _number(ad: ClassAd, name: str, now: float) -> int | None:
    value = ad.evaluate(name, now=now)
    return int(value) if isinstance(value, int | float) and abs(value) < 2**63 else None
