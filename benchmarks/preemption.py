"""Goodput under preemption: evicting the run with the least work at risk, against evicting the oldest.

The scheduler's real core decides; the clock and the jobs are simulated, from a seed. One user keeps 32 cpus
busy with jobs of 1 to 8 hours, half of which checkpoint by themselves every 10 to 60 minutes. Another comes
every hour or so with up to 16 short jobs, and is given cpus by fair share. No job checkpoints on request, so
an eviction loses all since the last checkpoint. Goodput is the share of the cpu time used that was kept.
"""

import random
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from benchmarks.measuring import Bench, Row
from roost.events import models as ev
from roost.events.commits import Batch, Cursor
from roost.protocol import commands
from roost.protocol.calls import Caller, Request
from roost.protocol.orders import Heartbeat
from roost.services.model.run import Run
from roost.services.model.settings.scheduler import SchedulerSettings
from roost.services.model.world import State
from roost.services.scheduler.core import Core
from roost.services.scheduler.runs.preemption import Cost

STEP_S = 60
HOUR_S = 3600
MACHINES, CPUS = 4, 8
SEEDS, HOURS = 5, 72
POLICIES: dict[str, Cost] = {
    "the least work at risk, as Roost does": Run.at_risk_s,
    "the oldest run": lambda run, now: run.matched_at - now,
}


@dataclass
class Work:
    left_s: float
    checkpoint_every_s: float
    at_risk_s: float = 0.0


class SimulatedPool:
    def __init__(self, seed: int, victim_cost: Cost) -> None:
        self.random = random.Random(seed)
        self.now = self.kept_s = self.lost_s = 0.0
        self.evictions = self.calls = 0
        self.work: dict[tuple[int, int], Work] = {}
        self.core = Core(State(), 2400, SchedulerSettings(preempt=True))
        self.core.victim_cost = victim_cost
        offer = ev.Offer(cpus=CPUS, memory_mb=10_000, disk_kb=10_000, attributes={})
        for number in range(MACHINES):
            self.core.heartbeat(Heartbeat(machine=f"m{number}", offer=offer, runs=[]), self.now)

    def run(self, hours: int) -> None:
        draw = self.random.uniform
        intervals = (self.random.choice([draw(600, HOUR_S), float("inf")]) for _ in range(16 * hours))
        self.submit("steady", [Work(draw(1, 8) * HOUR_S, interval) for interval in intervals])
        while self.now < hours * HOUR_S:
            self.now += STEP_S
            if self.random.random() < STEP_S / HOUR_S:
                count = self.random.randint(1, 16)
                self.submit("bursty", [Work(draw(300, 1800), float("inf")) for _ in range(count)])
            for run in list(self.core.pool.runs.values()):
                self.advance(run, self.work[run.job])
            self.core.tick(lambda machine: 0, self.now)

    def submit(self, user: str, jobs: list[Work]) -> None:
        cluster = self.command(user, commands.Reserve("host"))["cluster"]
        requests = {"RequestCpus": 1, "RequestMemory": 1, "RequestDisk": 1}
        self.command(user, commands.Describe(cluster, 0, len(jobs), requests, {}))
        self.command(user, commands.Submit(cluster, len(jobs)))
        self.work |= {(cluster, proc): work for proc, work in enumerate(jobs)}

    def command(self, user: str, request: Request) -> dict[str, Any]:
        self.calls += 1
        return self.core.command(request, Caller(user, str(self.calls)), self.now).outcome

    def advance(self, run: Run, work: Work) -> None:
        if run.eviction:
            self.evictions += 1
            self.lost_s, work.at_risk_s = self.lost_s + work.at_risk_s, 0.0
            self.report(run, ev.RunEvicted, reason="asked")
        elif run.started_at is None:
            self.report(run, ev.RunStarted)
        else:
            work.at_risk_s += STEP_S
            if work.at_risk_s >= min(work.left_s, work.checkpoint_every_s):
                self.kept_s += work.at_risk_s
                work.left_s, work.at_risk_s = work.left_s - work.at_risk_s, 0.0
                if work.left_s > 0:
                    self.report(run, ev.CheckpointSaved, checkpoint=ev.Checkpoint())
                else:
                    self.report(run, ev.RunExited, exit_code=0)

    def report(self, run: Run, kind: type[ev.Report], **fields: Any) -> None:
        cluster, proc, number = run.match.run_id
        elapsed_s = self.now - run.matched_at
        event = kind(
            occurred_at=self.now, cluster=cluster, proc=proc, run=number, elapsed_s=elapsed_s, **fields
        )
        self.core.observe([Batch("worker", 1, [event], Cursor(at=self.now))], self.now)


def simulate(cost: Cost, hours: int) -> tuple[float, str]:
    """The goodput in per cent, and more about it."""
    pools = [SimulatedPool(seed, cost) for seed in range(SEEDS)]
    for pool in pools:
        pool.run(hours)
    shares = [100 * pool.kept_s / (pool.kept_s + pool.lost_s) for pool in pools]
    evictions = statistics.mean(pool.evictions for pool in pools)
    lost_hours = statistics.mean(pool.lost_s for pool in pools) / HOUR_S
    more = f"{min(shares):.1f} to {max(shares):.1f}% over {SEEDS} seeds; "
    more += f"{evictions:.0f} evictions, {lost_hours:,.0f} cpu-hours lost"
    return statistics.mean(shares), more


def measure(bench: Bench) -> Iterator[Row]:
    hours = bench.size(HOURS, least=2)
    for victim, cost in POLICIES.items():
        goodput, more = simulate(cost, hours)
        yield Row(f"Goodput over {hours} simulated hours, evicting {victim}", goodput, "%", note=more)
