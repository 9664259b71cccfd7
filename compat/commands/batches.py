"""`condor_q`'s default table, a row for each cluster, batch name or DAG, and its lines of totals."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from roost.compat.commands.terminal import date, number, one_line
from roost.protocol.rows import Summary

if TYPE_CHECKING:
    from roost.formats.classad import ClassAd

_EMPTY = "OWNER BATCH_NAME      SUBMITTED   DONE   RUN    IDLE   HOLD  TOTAL JOB_IDS"
_STATUSES = ("completed", "removed", "idle", "running", "held", "suspended")


def batch_table(
    chosen: list[Summary], queued: list[Summary], managers: Mapping[int, "ClassAd"]
) -> Iterator[str]:
    """`queued` is the whole queue, and `managers` are the jobs that run DAGs, by cluster."""
    batches: dict[tuple[str, str], list[Summary]] = {}
    for part in chosen:
        batches.setdefault((part.owner, one_line(part.batch_name or f"ID: {part.cluster}")), []).append(part)
    if not batches:
        yield _EMPTY
        return
    owner_width = max(8, *(len(owner) for owner, _ in batches))
    name_width = max(10, *(len(name) for _, name in batches)) + 1
    columns = ["DONE", "RUN ", "IDLE", *(["HOLD"] if any(part.held for part in chosen) else []), "TOTAL"]
    in_queue: Counter[int] = Counter()
    for part in queued:
        in_queue[part.cluster] += part.jobs

    def line(owner: str, name: str, submitted: str, cells: Iterable[object], ids: str) -> str:
        counts = "".join(f" {cell or '_':>6}" for cell in cells)
        return f"{owner:<{owner_width}} {name:<{name_width}} {submitted:>11}{counts} {ids}"

    yield line("OWNER", "BATCH_NAME", "SUBMITTED", columns, "JOB_IDS")
    for (owner, name), parts in batches.items():
        jobs = [part for part in parts if part.cluster not in managers]
        clusters = {part.cluster: part for part in jobs}.values()
        counts = {
            "DONE": sum(part.cluster_submitted - in_queue[part.cluster] for part in clusters)
            + sum(part.completed for part in jobs),
            "RUN ": sum(part.running + part.suspended for part in jobs),
            "IDLE": sum(part.idle for part in jobs),
            "HOLD": sum(part.held for part in jobs),
            "TOTAL": sum(part.cluster_size for part in clusters),
        }
        if own := [managers[part.cluster] for part in parts if part.cluster in managers]:
            counts["DONE"] = sum(int(number(manager, "DAG_NodesDone")) for manager in own)
            counts["TOTAL"] = sum(int(number(manager, "DAG_NodesTotal")) for manager in own)
        submitted = date(parts[0].submitted_at.timestamp())
        yield line(owner, name, submitted, [counts[column] for column in columns], _ids(jobs or parts))


def count_statuses(parts: Iterable[Summary]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update({status: getattr(part, status) for status in _STATUSES})
    return counts


def totals(whose: str, counts: Counter[str]) -> str:
    each = ", ".join(f"{counts[status]} {status}" for status in _STATUSES)
    return f"Total for {whose}: {counts.total()} jobs; {each}"


def _ids(parts: list[Summary]) -> str:
    first, last = parts[0], parts[-1]
    start = f"{first.cluster}.{first.first_proc}"
    if first.cluster != last.cluster:
        return f"{start} ... {last.cluster}.{last.last_proc}"
    return start if first.first_proc == last.last_proc else f"{start}-{last.last_proc}"
