"""The referee's rules for taking a run's room. They share no code with the scheduler."""

import re
from collections import Counter

from roost.events import models as ev

PREEMPT_AFTER_S = 0.5
RANK = "ifThenElse(TARGET.Favoured =?= true, 1, 0)"
# With no fault about, an order has been obeyed after this long.
OBEYED_S = 0.5


class PreemptionRules:
    def __init__(self, referee, pool):
        self._referee, self._pool, self._kernel = referee, pool, referee.kernel
        self._require = referee.kernel.require
        self._holds = Counter()

    def judge(self, event):
        match event:
            case ev.EvictionAsked() if named := re.match(r"preempted for job (\d+)\.(\d+)", event.reason):
                self._require(event.checkpoint_first, "a preempted run is not let checkpoint")
                self._preempted(event, named, "eviction")
            case ev.JobSuspended() if named := re.fullmatch(r"job (\d+)\.(\d+)", event.by):
                is_brief = "AllowedJobDuration" in self._referee.ads[int(named[1])]
                self._require(is_brief, f"a run is suspended for {event.by}, which may last for ever")
                self._preempted(event, named, "suspension")
            case ev.JobsHeld():
                for first, last in event.procs:
                    self._holds.update((event.cluster, proc) for proc in range(first, last + 1))
            case ev.JobMatched():
                for lender in self._referee.runs[event.run_id].lenders:
                    is_fit = lender.suspended_at and lender.match.machine == event.machine
                    self._require(is_fit, "cpus are borrowed from a run that is not suspended there")
            case ev.RunExited():
                for lender in self._referee.runs[event.run_id].lenders:
                    self._check_frozen(lender)
        if isinstance(event, ev.JobSuspended | ev.JobContinued):
            is_suspension = isinstance(event, ev.JobSuspended)
            self._referee.runs[event.run_id].suspended_at = self._kernel.now if is_suspension else None

    def _preempted(self, event, named, how):
        referee, winner = self._referee, (int(named[1]), int(named[2]))
        waiting, victim = referee.queue.get(winner), referee.runs[event.run_id]
        if not waiting or waiting.live or waiting.removed:
            self._kernel.violated(f"a run is preempted for job {winner}, which does not wait")
            return
        # Or the room was not kept for the winner, as it must be unless it is held or its machine goes away.
        turn = waiting.runs, self._holds[winner], referee.counts["machine_absent"]
        referee.once("preemption of", (event.cluster, event.proc), "for", winner, "in its turn", turn)
        ground = self._ground(referee.ads[winner[0]], referee.ads[event.cluster], victim.match, event)
        self._require(ground, f"run {event.run_id} is preempted for job {winner} with no ground")
        referee.counts[f"{how} for {ground}"] += 1

    def _ground(self, winner, victim, match, event):
        if "Favoured" in winner.keys() ^ victim.keys():
            return "rank" if "Favoured" in winner else None
        if victim.get("Urgent"):
            return None
        if winner.get("Urgent"):
            return "urgency"
        if victim.get("NiceUser") and not winner.get("NiceUser"):
            return "niceness"
        is_other = winner.get("AccountingGroup") != victim.get("AccountingGroup")
        is_old = event.occurred_at - match.occurred_at >= PREEMPT_AFTER_S
        return "fair share" if is_other and is_old and self._pool.settings.scheduler.preempt else None

    def _check_frozen(self, lender):
        since = lender.suspended_at
        if since and self._pool.faults_so_far == 0 and self._kernel.now - since > OBEYED_S:
            for job in self._pool.workers[lender.match.machine].host.programs.values():
                is_running = job.run_id == lender.match.run_id and not job.is_frozen
                self._require(not is_running, f"run {job.name} goes on, with its cpus lent")


def cpus_held(runs):
    """A borrowed cpu counts once, for as long as its lender is among them."""

    def borrowed(run):
        lent = sum(each.match.cpus for each in run.lenders if each in runs)
        return min(run.match.borrowed_cpus or 0, lent)

    return sum(run.match.cpus - borrowed(run) for run in runs)
