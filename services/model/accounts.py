"""Each account's usage: the cpus that its runs hold, averaged over time so that the past decays."""

from dataclasses import dataclass

from roost.events import models as ev
from roost.services.model.pool import Pool

NICE_GROUP = "nice-user"


@dataclass
class Ledger:
    running_cpus: int = 0
    # These two were right at the time `since`.
    usage: float = 0.0
    cpu_s: float = 0.0
    since: float = 0.0


class Accounts:
    """Call `before` each event is applied to the pool."""

    def __init__(self) -> None:
        self.half_life_s = 86400.0
        self.ledgers: dict[str, Ledger] = {}
        # The cpus of those that hold any.
        self.running: dict[str, int] = {}
        self.factors: dict[str, float] = {}
        self.licences_held: dict[str, float] = {}

    def at(self, account: str, now: float) -> Ledger:
        ledger = self.ledgers.get(account) or Ledger(since=now)
        passed_s, cpus = max(0.0, now - ledger.since), ledger.running_cpus
        usage = cpus + (ledger.usage - cpus) * 0.5 ** (passed_s / self.half_life_s)
        return Ledger(cpus, usage, ledger.cpu_s + cpus * passed_s, ledger.since + passed_s)

    def before(self, pool: Pool, event: ev.Event, at: float) -> None:
        match event:
            case ev.JobMatched() if not event.early:
                self._charge(event, event.account or pool.clusters[event.cluster].owner, 1, at)
            case ev.SlotTaken():
                run = pool.runs[event.cluster, event.proc]
                self._charge(run.match, run.account, 1, at)
            case ev.RunClosed() if not (run := pool.runs[event.cluster, event.proc]).is_early:
                self._charge(run.match, run.account, -1, at)
                if event.lasted_s is not None:
                    self._refund(run.account, run.match.cpus, at - run.matched_at - event.lasted_s)
            case ev.ClockChecked():
                for ledger in self.ledgers.values():
                    ledger.since += event.step_s
            case ev.SchedulerTookOver() if event.half_life_s != self.half_life_s:
                self.ledgers = {account: self.at(account, at) for account in self.ledgers}
                self.half_life_s = event.half_life_s
            case ev.UsageReset():
                self.ledgers[event.account] = Ledger(self.at(event.account, at).running_cpus, since=at)
            case ev.FactorSet(factor=None):
                self.factors.pop(event.account, None)
            case ev.FactorSet(factor=float(factor)):
                self.factors[event.account] = factor

    def _refund(self, account: str, cpus: int, last_s: float) -> None:
        """Take back the charge for the last seconds, in which a run turns out to have been gone."""
        ledger, last_s = self.ledgers[account], max(0.0, last_s)
        ledger.cpu_s = max(0.0, ledger.cpu_s - cpus * last_s)
        ledger.usage = max(0.0, ledger.usage - cpus * (1 - 0.5 ** (last_s / self.half_life_s)))

    def _charge(self, match: ev.JobMatched, account: str, sign: int, at: float) -> None:
        ledger = self.ledgers[account] = self.at(account, at)
        ledger.running_cpus += sign * match.cpus
        self.running[account] = ledger.running_cpus
        if not ledger.running_cpus:
            del self.running[account]
        for name, amount in (match.licences or {}).items():
            self.licences_held[name] = round(self.licences_held.get(name, 0) + sign * amount, 6)
