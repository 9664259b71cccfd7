"""HTCondor's epoch history: a job's ad for each of its runs that has ended."""

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from roost.events.facts import JobFacts, pool_attributes
from roost.formats.classad import ClassAd, Expr
from roost.protocol.attributes import KEPT_BY_POOL
from roost.protocol.rows import Run

if TYPE_CHECKING:
    from roost.client.views import Views

_SAME_IN_EVERY_RUN = {
    *("clusterid", "procid", "owner", "user", "globaljobid", "qdate"),
    *("totalsubmitprocs", "initialwaitduration", "condorversion"),
}
_OF_THE_RUN = KEPT_BY_POOL - _SAME_IN_EVERY_RUN | {"servertime", "epochwritedate", "runinstanceid"}


def epoch_ads(views: "Views", narrowed_by: Expr | None = None) -> list[ClassAd]:
    """Newest first. It may leave out those of which `narrowed_by` is false, to spare the pool."""
    clauses = [clause for clause in narrowed_by.clauses() if _is_of_the_job(clause)] if narrowed_by else []
    constraint = " && ".join(f"({clause})" for clause in clauses) or None
    runs = [run for run in views.runs(constraint=constraint) if run.closed_at and run.outcome != "declined"]
    jobs = {(ad["ClusterId"], ad["ProcId"]): ad for ad in views.ads(constraint=constraint, scope="all")}
    dated: list[tuple[float, ClassAd]] = []
    for job_id, own in groupby(runs, lambda run: (run.cluster, run.proc)):
        dated += _of_job(jobs[job_id], list(own))
    return [ad for _, ad in sorted(dated, key=lambda each: each[0], reverse=True)]


def _is_of_the_job(clause: Expr) -> bool:
    return all(name in _SAME_IN_EVERY_RUN or name == "dagmanjobid" for _, name in clause.references())


def _of_job(job: ClassAd, runs: list[Run]) -> Iterator[tuple[float, ClassAd]]:
    lasting = ClassAd({name: value for name, value in job.items() if name.lower() not in _OF_THE_RUN})
    starts = exits = 0
    earlier_s = 0.0
    for number, run in enumerate(runs):
        assert run.closed_at is not None
        began, ended = run.matched_at.timestamp(), run.closed_at.timestamp()
        starts += run.started
        exits += run.exit_code is not None or run.exit_signal is not None
        # HTCondor writes the ad as the run ends, so the job is still running in it.
        facts = JobFacts(
            "running",
            began,
            began,
            runs=number + 1,
            starts=starts,
            exits=exits,
            machine=run.machine,
            slot=run.slot,
            matched_at=began,
            started_at=run.started_at.timestamp() if run.started_at else None,
            first_matched_at=runs[0].matched_at.timestamp(),
            exit_code=run.exit_code,
            exit_signal=run.exit_signal,
            run_time_s=earlier_s,
            user_cpu_s=run.user_cpu_s,
            system_cpu_s=run.system_cpu_s,
            peak_memory_kb=run.peak_memory_kb,
            peak_disk_kb=run.peak_disk_kb,
        )
        kept = pool_attributes(run.cluster, run.proc, run.owner, "", facts)
        ad = ClassAd.from_stored({name: kept[name] for name in kept if name.lower() in _OF_THE_RUN}, lasting)
        ad.update(EpochWriteDate=int(ended), RunInstanceID=number, EpochAdType="EPOCH")
        ad.update(CpusProvisioned=run.cpus, MemoryProvisioned=run.memory_mb, DiskProvisioned=run.disk_kb)
        if run.outcome == "evicted" and run.reason:
            ad["VacateReason"] = run.reason
        earlier_s += ended - began
        yield ended, ad
