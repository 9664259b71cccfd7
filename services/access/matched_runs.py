"""Which runs are a machine's own, and what it was told of each."""

from collections import OrderedDict
from typing import NamedTuple

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.events.facts import pool_attributes
from roost.formats.classad import ClassAd
from roost.protocol.orders import RunId
from roost.services.model.cluster import Record
from roost.services.model.pool import Pool
from roost.services.model.run import Run

# The tails and samples of a run that has ended may come a moment late. A machine that was away reports on the
# runs that were given up whenever it is back.
MAX_ENDED, MAX_GIVEN_UP = 1000, 20_000


class NotItsRunError(RefusedError):
    def __init__(self, run_id: RunId) -> None:
        super().__init__("run {}.{}.{} is not this machine's".format(*run_id))


class AtMatch(NamedTuple):
    """A later edit of the job does not reach the run."""

    run: Run
    record: Record
    offer: ev.Offer


class MatchedRuns:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._live: dict[RunId, AtMatch] = {}
        self._undelivered: dict[RunId, AtMatch] = {}
        # The machine and the owner of each.
        self._ended: OrderedDict[RunId, tuple[str, str]] = OrderedDict()
        self._given_up: OrderedDict[RunId, tuple[str, str]] = OrderedDict()

    def after(self, event: ev.Event) -> None:
        """Call once the pool has applied it."""
        if type(event) is ev.JobMatched:
            run = self.pool.runs[event.cluster, event.proc]
            record = self.pool.clusters[event.cluster].queued_record(event.proc)
            self._live[event.run_id] = AtMatch(run, record, self.pool.machines[event.machine].offer)
        elif type(event) is ev.RunClosed:
            self._close(self._live.pop(event.run_id))

    def live(self, machine: str, run_id: RunId) -> Run:
        found = self._live.get(run_id)
        if found is None or found.run.match.machine != machine:
            raise NotItsRunError(run_id)
        return found.run

    def all_live(self, machine: str) -> list[Run]:
        return self.pool.machines[machine].all_runs() if machine in self.pool.machines else []

    def owner(self, machine: str, run_id: RunId) -> str:
        """Of a run that the machine has, or lately had."""
        closed = self._ended.get(run_id) or self._given_up.get(run_id)
        return closed[1] if closed and closed[0] == machine else self.live(machine, run_id).owner

    def ad_at_match(self, run: Run) -> ClassAd:
        cluster, proc = self.pool.clusters[run.match.cluster], run.match.proc
        record, part = self._at_match(run).record, cluster.part(proc)
        kept = pool_attributes(
            cluster.number, proc, cluster.owner, cluster.submit_host, record.facts, cluster.described
        )
        return ClassAd.from_stored({**part.own_attributes(proc), **record.edits, **kept}, part.shared_ad)

    def offer_at_match(self, run: Run) -> ev.Offer:
        return self._at_match(run).offer

    def drop_delivered(self) -> None:
        """Let go of the closed runs whose outputs no longer wait."""
        waiting = self.pool.undelivered
        self._undelivered = {key: each for key, each in self._undelivered.items() if key[:2] in waiting}

    def _at_match(self, run: Run) -> AtMatch:
        return self._live.get(run.match.run_id) or self._undelivered[run.match.run_id]

    def _close(self, matched: AtMatch) -> None:
        run, undelivered = matched.run, self.pool.undelivered
        closed, most = (self._ended, MAX_ENDED) if run.final_report else (self._given_up, MAX_GIVEN_UP)
        closed[run.match.run_id] = run.match.machine, run.owner
        if len(closed) > most:
            closed.popitem(last=False)
        if run.job in undelivered:
            self._undelivered[run.match.run_id] = matched
        if len(self._undelivered) > 2 * len(undelivered):
            self.drop_delivered()
