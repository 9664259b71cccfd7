"""The jobs that `condor_watch_q` follows, in user logs or in the pool."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from roost.client.pool import Client
from roost.compat.commands import dags
from roost.compat.commands.ad_files import report_damage
from roost.compat.commands.batches import count_statuses
from roost.compat.commands.options import Options, whole_number
from roost.compat.commands.terminal import warn
from roost.formats.userlog.jobs import Job, LoggedJobs
from roost.formats.userlog.reading import UserLogError
from roost.protocol.rows import Summary
from roost.protocol.selection import MAX_NUMBER, JobRange, merge_ranges

# `unready` jobs are not in the queue yet. A `manager` stands for the nodes that its DAG has yet to submit.
ACTIVE = ("idle", "running", "suspended", "held", "unready", "manager")


class Batch(NamedTuple):
    """The jobs of one cluster that share a batch name and a log."""

    cluster: int
    name: str
    log: str
    counts: Counter[str]
    # The first and the last of those that have not ended.
    active_procs: list[int]


class InLogs:
    def __init__(self, paths: list[str]) -> None:
        self._logs = [LoggedJobs(path) for path in dict.fromkeys(paths)]
        self._batches: list[Batch] | None = None

    def look(self) -> list[Batch]:
        news = 0
        for log in list(self._logs):
            try:
                news += sum(1 for _ in log.changes())
            except UserLogError as fault:
                if len(self._logs) == 1:
                    raise
                warn(f"{fault}. It is left out")
                self._logs.remove(log)
                news += 1
            report_damage(log)
        if news or self._batches is None:
            self._batches = list(self._grouped())
        return self._batches

    def _grouped(self) -> Iterator[Batch]:
        # A node's job is in its own log and in its DAG's.
        jobs = {key: (log.path, job) for log in reversed(self._logs) for key, job in log.jobs.items()}
        groups: dict[tuple[int, str], list[Job]] = {}
        for path, job in jobs.values():
            groups.setdefault((job.cluster, path), []).append(job)
        for (cluster, path), own in groups.items():
            name = own[0].notes.get("JobBatchName") or f"ID: {cluster}"
            active = _ends(job.proc for job in own if not job.has_ended)
            yield Batch(cluster, str(name), path, Counter(job.status for job in own), active)


class InPool:
    """Follows the chosen clusters that are queued as it begins, and those that come later.

    One that had ended by then counts only if it is named by number, or is part of a DAG that is followed.
    """

    def __init__(self, client: Client, options: Options) -> None:
        self._client, self._needs_logs = client, options.last("groupby") == "log"
        self._clusters = {whole_number(text, "-clusters", 1) for text in options.all("clusters")}
        self._names, self._owners = set(options.all("batches")), set(options.all("users"))
        self._least = options.number("larger-than", least=0)
        if not options.has("clusters", "batches", "users", "larger-than"):
            self._owners = {client.user}
        # A DAG's nodes have its owner and its batch name.
        named = client.summary(self._clusters, scope="all")
        self._dags: set[tuple[str, str | None]] = set()
        chosen = [*named, *filter(self._is_chosen, client.summary())]
        self._dags = {(part.owner, part.batch_name) for part in chosen if dags.may_be_manager(part)}
        self._live = self._clusters | {part.cluster for part in chosen}
        self._unseen_from = min([*self._live, MAX_NUMBER if self._least is None else self._least])
        self._batches: dict[tuple[int, str | None], Batch] = {}
        self._logs: dict[int, str] = {}

    def look(self) -> list[Batch]:
        # The queue comes first, so a job that leaves between the two answers is in both.
        queued = {
            (part.cluster, part.batch_name): part for part in self._client.summary() if self._is_chosen(part)
        }
        live = self._live | {cluster for cluster, _ in queued}
        spans = merge_ranges([*((each, each) for each in live), (self._unseen_from, MAX_NUMBER)])
        parts = list(self._client.summary([JobRange(*span) for span in spans], scope="all"))
        self._unseen_from = max([self._unseen_from, *(part.cluster + 1 for part in parts)])
        parts = [part for part in parts if self._is_chosen(part)]
        if not self._batches:
            parts = [part for part in parts if part.cluster in live or self._counts_once_ended(part)]
        self._find_logs(parts)
        # An edit may have moved jobs to another batch name.
        self._batches = {key: batch for key, batch in self._batches.items() if key[0] not in live}
        self._live = set()
        for part in parts:
            counts, in_queue = count_statuses([part]), queued.get((part.cluster, part.batch_name))
            if in_queue and part.cluster not in self._live:
                counts["unready"] = part.cluster_size - part.cluster_submitted
            if in_queue or any(counts[status] for status in ACTIVE):
                self._live.add(part.cluster)
            active = _ends([in_queue.first_proc, in_queue.last_proc]) if in_queue else []
            if dags.may_be_manager(part):
                counts, active = _of_manager(counts), []
            name, log = part.batch_name or f"ID: {part.cluster}", self._logs.get(part.cluster, "")
            self._batches[part.cluster, part.batch_name] = Batch(part.cluster, name, log, +counts, active)
        return list(self._batches.values())

    def _is_chosen(self, part: Summary) -> bool:
        return (
            part.cluster in self._clusters
            or part.owner in self._owners
            or part.batch_name in self._names
            or self._counts_once_ended(part)
        )

    def _counts_once_ended(self, part: Summary) -> bool:
        is_late_enough = self._least is not None and part.cluster >= self._least
        return is_late_enough or (part.owner, part.batch_name) in self._dags

    def _find_logs(self, parts: list[Summary]) -> None:
        firsts = [f"{part.cluster}.{part.first_proc}" for part in parts if part.cluster not in self._logs]
        if self._needs_logs and firsts:
            names = ["ClusterId", "UserLog", "DAGManNodesLog"]
            for ad in self._client.ads(firsts, scope="all", attributes=names):
                log = ad.get("DAGManNodesLog") or ad.get("UserLog") or "(no log)"
                self._logs[int(str(ad["ClusterId"]))] = str(log)


def _of_manager(counts: Counter[str]) -> Counter[str]:
    """It is no job to show, unless it is held or was removed."""
    return Counter(manager=counts["idle"] + counts["running"], held=counts["held"], removed=counts["removed"])


def _ends(procs: Iterable[int]) -> list[int]:
    ordered = sorted(set(procs))
    return ordered if len(ordered) < 3 else [ordered[0], ordered[-1]]
