"""Which notifications the log calls for, and what they say."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from roost.events import models as ev
from roost.formats import holds
from roost.protocol.selection import from_ranges
from roost.services.model.cluster import Cluster
from roost.services.model.pool import Pool

# The values of JobNotification.
ALWAYS, COMPLETE, ERROR, START = 1, 2, 3, 4
MAX_FAILURES_NAMED = 20


class Notice(NamedTuple):
    cluster: int
    proc: int | None
    cause: int
    """The position of the event that it tells of."""
    recipient: str
    subject: str
    body: str


class _Tally:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.failures: list[str] = []
        self.last_proc = 0


class Notices:
    """Call `before` each event is applied to the pool. What is `owed` stays until the log calls it sent."""

    def __init__(self) -> None:
        self.owed: dict[tuple[int, int, int | None], Notice] = {}
        self._tallies: dict[int, _Tally] = {}

    def before(self, pool: Pool, event: ev.Event, position: int, at: float) -> None:
        if isinstance(event, ev.NotificationSent):
            self.owed.pop((event.cause, event.cluster, event.proc), None)
            return
        if not isinstance(event, _TOLD_OF) or (cluster := pool.clusters.get(event.cluster)) is None:
            return
        if not cluster.may_have("JobNotification", other_than=0):
            return
        if isinstance(event, ev.JobsEvent | ev.JobEvent):
            for proc in from_ranges(event.procs) if isinstance(event, ev.JobsEvent) else [event.proc]:
                self._about_job(pool, cluster, proc, event, position, at)
        tally = self._tallies.get(cluster.number)
        to_come = 0 if isinstance(event, ev.SubmissionAbandoned) else cluster.withheld
        if tally and tally.outcomes.total() == len(cluster.records) + to_come:
            self._about_cluster(cluster, self._tallies.pop(cluster.number), position, at)

    def _about_job(
        self, pool: Pool, cluster: Cluster, proc: int, event: ev.Event, position: int, at: float
    ) -> None:
        if cluster.record(proc) is None or (news := _news(pool, cluster, proc, event)) is None:
            return
        outcome, headline, levels = news
        if outcome and any(cluster.value(each, "NotifyScope") == "cluster" for each in (proc, 0)):
            tally = self._tallies.setdefault(cluster.number, _Tally())
            tally.outcomes[outcome] += 1
            tally.last_proc = proc
            if outcome != "succeeded" and len(tally.failures) < MAX_FAILURES_NAMED:
                tally.failures.append(f"{cluster.number}.{proc} {headline}")
        elif (
            cluster.value(proc, "NotifyScope") != "cluster"
            and cluster.value(proc, "JobNotification") in levels
        ):
            facts = pool.facts_now(cluster, proc)
            details = {
                **_description(cluster, proc, at),
                "Runs": facts.runs,
                "Run time": f"{facts.run_time_s:.1f} s",
                "CPU time": f"{facts.user_cpu_s + facts.system_cpu_s:.1f} s",
                "Peak memory": f"{(facts.peak_memory_kb + 1023) // 1024} MB",
            }
            subject = f"Job {cluster.number}.{proc} {headline}"
            body = _body(subject, details)
            self._owe(Notice(cluster.number, proc, position, _recipient(cluster, proc), subject, body))

    def _about_cluster(self, cluster: Cluster, tally: _Tally, position: int, at: float) -> None:
        proc = tally.last_proc
        level = cluster.value(proc, "JobNotification")
        if level in (ALWAYS, COMPLETE) or (level == ERROR and tally.failures):
            counts = [
                f"{count} {name}"
                for name in ("succeeded", "failed", "removed")
                if (count := tally.outcomes[name])
            ]
            subject = f"Cluster {cluster.number} ended: {', '.join(counts)}"
            body = "\n".join([_body(subject, _description(cluster, proc, at)), *tally.failures]) + "\n"
            self._owe(Notice(cluster.number, None, position, _recipient(cluster, proc), subject, body))

    def _owe(self, notice: Notice) -> None:
        self.owed[notice.cause, notice.cluster, notice.proc] = notice


_TOLD_OF = (ev.JobCompleted, ev.JobsRemoved, ev.JobsHeld, ev.RunStarted, ev.SubmissionAbandoned)


def _news(
    pool: Pool, cluster: Cluster, proc: int, event: ev.Event
) -> tuple[str | None, str, tuple[int, ...]] | None:
    """The job's outcome if this ends it, a headline, and the levels of notification that want to hear."""
    match event:
        case ev.JobCompleted(exit_signal=int(number)):
            return "failed", f"failed: killed by signal {number}", (ALWAYS, COMPLETE, ERROR)
        case ev.JobCompleted() if not cluster.is_success(proc, event.exit_code):
            return "failed", f"failed with exit code {event.exit_code}", (ALWAYS, COMPLETE, ERROR)
        case ev.JobCompleted():
            return "succeeded", "succeeded", (ALWAYS, COMPLETE)
        case ev.JobsRemoved() if cluster.facts(proc).status != "completed":
            levels = (ALWAYS, COMPLETE, ERROR) if event.by == "policy" else (ALWAYS, COMPLETE)
            return "removed", f"was removed: {event.reason}", levels
        case ev.JobsHeld() if event.code not in (holds.USER_REQUEST, holds.SUBMITTED_ON_HOLD):
            return None, f"is held: {event.reason}", (ALWAYS, ERROR)
        case ev.RunStarted() if pool.live_run(event) and cluster.facts(proc).starts == 0:
            return None, "started", (START,)
    return None


def _recipient(cluster: Cluster, proc: int) -> str:
    return str(cluster.value(proc, "NotifyUser") or cluster.owner)


def _description(cluster: Cluster, proc: int, at: float) -> dict[str, object]:
    return {
        "Time": datetime.fromtimestamp(at).astimezone().isoformat(" ", "seconds"),
        "Batch": cluster.value(proc, "JobBatchName"),
        "Command": cluster.value(proc, "Cmd"),
        "Arguments": cluster.value(proc, "Arguments") or cluster.value(proc, "Args"),
        "Folder": cluster.value(proc, "Iwd"),
    }


def _body(subject: str, details: dict[str, object]) -> str:
    lines = [
        f"{name + ':':<13}{str(value)[:500]}" for name, value in details.items() if value not in (None, "")
    ]
    return "\n".join([subject, "", *lines, ""])


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
