"""Jobs' details, worked out from their events when a query reads an attribute that needs them."""

from collections.abc import Sequence
from functools import cached_property

from roost.events.details import Details, Hold, RunFacts
from roost.events.facts import JobFacts
from roost.events.lifecycle import RUN
from roost.projections.snapshot import Snapshot
from roost.projections.statements import statement

Job = tuple[int, int]

_FINAL_REPORTS = ", ".join(repr(name) for name, move in RUN.moves.items() if move.target == "ended")


class JobDetails:
    """Those of a batch of jobs, which are all fetched when the first is asked for."""

    def __init__(self, snapshot: Snapshot, facts: dict[Job, JobFacts]) -> None:
        self._snapshot, self._facts = snapshot, facts

    def of(self, job: Job) -> Details | None:
        facts, details = self._facts[job], Details()
        if facts.runs:
            for run in self._runs.get(job, ()):
                details = details.with_run(run)
        holds = [Hold(facts.hold_reason, facts.hold_code, facts.hold_subcode)] * facts.holds
        before = None
        for hold in self._holds[job] if facts.holds > 1 else holds:
            details, before = details.with_hold(hold.code or 0, before), hold
        return details if facts.runs or facts.holds else None

    @cached_property
    def _runs(self) -> dict[Job, list[RunFacts]]:
        chosen = self._chosen([job for job, facts in self._facts.items() if facts.runs])
        found: dict[Job, list[RunFacts]] = {}
        with self._snapshot.another_connection() as connection:
            rows = connection.execute(statement("run_details", chosen=chosen, final_reports=_FINAL_REPORTS))
            for cluster, proc, *fields in rows.fetchall():
                found.setdefault((cluster, proc), []).append(RunFacts(*fields))
        return found

    @cached_property
    def _holds(self) -> dict[Job, list[Hold]]:
        chosen = self._chosen([job for job, facts in self._facts.items() if facts.holds > 1])
        found: dict[Job, list[Hold]] = {}
        with self._snapshot.another_connection() as connection:
            rows = connection.execute(
                "SELECT cluster, proc, reason, code, subcode FROM store.bulk_events"
                f" WHERE type = 'jobs_held' AND {chosen} ORDER BY position"
            )
            for cluster, proc, *fields in rows.fetchall():
                found.setdefault((cluster, proc), []).append(Hold(*fields))
        return found

    def _chosen(self, jobs: Sequence[Job]) -> str:
        """The snapshot's connection is busy with the jobs, and another may see later events."""
        clusters, procs = zip(*jobs, strict=True)
        ids = ",".join(str((cluster << 32) + proc) for cluster, proc in jobs)
        # DuckDB skips whole segments by the bounds.
        return (
            f"position <= {self._snapshot.position} AND cluster BETWEEN {min(clusters)} AND {max(clusters)}"
            f" AND proc BETWEEN {min(procs)} AND {max(procs)}"
            f" AND (cluster::BIGINT << 32) + proc IN (SELECT unnest('[{ids}]'::JSON::BIGINT[]))"
        )
