"""`Pool.apply`: the one place where an event changes the live state."""

from roost.events import models as ev
from roost.events.facts import JobFacts
from roost.services.model.cluster import Cluster
from roost.services.model.folds import jobs, machines, managers, runs
from roost.services.model.folds.changes import with_run
from roost.services.model.pool_state import PoolState

_HANDLERS = jobs.applies | machines.applies | managers.applies | runs.applies


class Pool(PoolState):
    wants = frozenset(_HANDLERS) | runs.REPORTS

    def apply(self, event: ev.Event, at: float) -> None:
        if handler := _HANDLERS.get(type(event)):
            handler(self, event, at)
        elif type(event) in runs.REPORTS:
            runs.take_report(self, event, at)  # type: ignore[arg-type]

    def facts_now(self, cluster: Cluster, proc: int) -> JobFacts:
        """A job's facts with what its live run has reported."""
        facts = cluster.facts(proc)
        run = self.runs.get((cluster.number, proc))
        return facts if run is None else with_run(facts, run.facts(), run.started_at, run.usage)
