"""The scheduler's core under seeded random commands and reports, with its invariants checked at each step."""

import random
from collections import Counter

import pytest

from roost import AsyncViews, Views
from roost.events import commands
from roost.events import models as ev
from roost.events.commits import Batch, Cursor, Message, encode_commit, encode_event
from roost.events.errors import RefusedError
from roost.events.orders import Heartbeat
from roost.events.selection import Selection
from roost.projections.offline import LogFile
from roost.services.answering import Caller
from roost.services.scheduler import fit
from roost.services.scheduler.core import Core, State

POLICIES = [
    {},
    {"OnExitRemove": {"expr": "ExitCode == 0 || NumJobCompletions > 2"}},
    {"OnExitHold": {"expr": "ExitCode != 0"}, "PeriodicRelease": {"expr": "NumHolds < 3"}},
    {"LeaveJobInQueue": {"expr": "JobStatus == 4"}},
    {"PeriodicRemove": {"expr": "time() - QDate > 60 && ProcId == 1"}, "AllowedJobDuration": 40},
    {"Requirements": {"expr": 'TARGET.Machine == "b" && NumJobStarts < 3'}},
]


class Simulation:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 1_800_000_000.0
        self.core = Core(State(), frozenset(["admin"]), lease_s=100)
        self.log = []
        self.calls = 0
        self.given_up = []
        for name, cpus in (("a", 2), ("b", 3)):
            self.join(name, cpus)

    def join(self, name, cpus):
        offer = ev.Offer(cpus=cpus, memory_mb=1000, disk_kb=1000, attributes={"Machine": name})
        self.record(self.core.heartbeat(Heartbeat(machine=name, offer=offer, runs=[]), self.now))

    def record(self, decision):
        if decision.events:
            self.log.append(("scheduler", self.now, decision.events))

    def command(self, request, user="ada"):
        self.calls += 1
        decision, outcome = self.core.command(request, Caller(user, str(self.calls)), self.now)
        self.record(decision)
        return outcome

    def submit(self, count, shared, columns=None, **limits):
        cluster = self.command(commands.Reserve("host"))["cluster"]
        requests = {"RequestCpus": 1, "RequestMemory": 1, "RequestDisk": 1} | shared
        requests = {name: value for name, value in requests.items() if name not in (columns or {})}
        self.command(commands.Describe(cluster, 0, count, requests, columns or {}))
        self.command(commands.Submit(cluster, count, **limits))
        return cluster

    def report(self, match, kind, **fields):
        if kind.written_by == "worker":
            fields["elapsed_s"] = self.now - match.occurred_at
        event = kind(occurred_at=self.now, cluster=match.cluster, proc=match.proc, run=match.run, **fields)
        writer = f"{kind.written_by}.{match.machine}"
        self.log.append((writer, self.now, [event]))
        self.record(self.core.observe([Batch(writer, 1, [event], Cursor(at=self.now))], self.now))

    def step(self):
        self.now += self.random.choice([0.25, 1, 5])
        steps = [self.submit_any, self.steer, self.progress, self.pass_time, self.report_late, self.restart]
        self.random.choices(steps, [2, 5, 14, 2, 1, 0.3])[0]()

    def submit_any(self):
        pick, count = self.random.choice, self.random.randint(1, 5)
        columns = {"RequestMemory": [pick([100, 600, 2000]) for _ in range(count)]}
        columns["JobPrio"] = [pick([0, 0, 5]) for _ in range(count)]
        limits = pick([{}, {}, {"max_idle": 1}, {"max_materialize": 2}])
        self.submit(count, {"RequestCpus": pick([1, 1, 2]), **pick(POLICIES)}, columns, **limits)

    def steer(self):
        pick = self.random.choice
        cluster = pick([1, *self.core.pool.clusters])
        jobs = Selection.of(pick([f"{cluster}", f"{cluster}.{pick([0, 1])}", f"{cluster}.1-3"]))
        action = pick(["hold", "release", "release", "remove", "vacate", "suspend", "continue", "edit"])
        if action == "edit":
            self.command(commands.Edit(jobs, pick([{"requestmemory": 300}, {"JobPrio": 9}])))
        else:
            self.command(commands.Act(action, jobs, force=self.random.random() < 0.2))

    def progress(self):
        if not self.core.pool.runs:
            return
        run = self.random.choice(list(self.core.pool.runs.values()))
        self.given_up.append(run.match)
        usage = ev.Usage(user_cpu_s=1.5, peak_memory_kb=self.random.randint(1, 9999))
        if run.final_report:
            choices = [(ev.OutputsLanded, {"files": 1, "output_bytes": 1})] * 4
            choices += [(ev.OutputsFailed, {"reason": "missing", "errno": 2})]
        elif not run.accepted:
            choices = [(ev.RunAccepted, {})] * 9 + [(ev.RunDeclined, {"reason": "full"})]
        elif run.started_at is None:
            choices = [(ev.RunStarted, {})] * 9 + [(ev.RunFailed, {"reason": "broken", "code": 6})]
        else:
            ending = {"exit_code": self.random.choice([0, 0, 1]), "outbox": self.random.choice([None, "box"])}
            choices = [(ev.RunExited, {**ending, "usage": usage})] * 4
            choices += [
                (ev.CheckpointSaved, {"checkpoint": ev.Checkpoint()}),
                (ev.RunMeasured, {"usage": usage}),
            ]
            choices += [(ev.RunEvicted, {"reason": "asked", "usage": usage})] * (9 if run.eviction else 1)
        kind, fields = self.random.choice(choices)
        self.report(run.match, kind, **fields)

    def report_late(self):
        """A machine back from the dead."""
        live = {run.match for run in self.core.pool.runs.values()}
        if closed := [match for match in self.given_up if match not in live]:
            before = len(self.log)
            self.report(self.random.choice(closed), ev.RunExited, exit_code=0)
            assert len(self.log) == before + 1

    def pass_time(self):
        silent = self.random.choice(["a", None, None, None])
        self.record(self.core.tick(lambda machine: 1000 if machine == silent else 0, self.now))
        self.check()
        self.join("a", 2)

    def restart(self):
        state = State()
        for _, at, events in self.log:
            for event in events:
                state.apply(event, at)
        assert snapshot(state.pool) == snapshot(self.core.pool)
        self.core = Core(state, frozenset(["admin"]), lease_s=100)
        self.record(self.core.take_over("host", self.now))

    def check(self):
        pool = self.core.pool
        for machine in pool.machines.values():
            matches = [run.match for run in pool.runs.values() if run.match.machine == machine.name]
            assert machine.held_cpus == sum(match.cpus for match in matches) <= machine.offer.cpus
            assert (
                machine.held_memory_mb == sum(match.memory_mb for match in matches) <= machine.offer.memory_mb
            )
            assert len({match.slot for match in matches}) == len(matches)
        for (number, proc), facts in snapshot(pool).items():
            has_run = (number, proc) in pool.runs
            assert has_run or facts.status not in ("running", "suspended")
            assert not has_run or facts.status != "completed"
            if facts.status == "idle" and not has_run:
                for machine in pool.machines.values():
                    verdict = fit.judge(pool.clusters[number].ad(proc), machine, self.now)
                    assert isinstance(verdict, fit.Obstacle) or fit.lack_of_room(verdict, machine), (
                        "left idle"
                    )

    def events(self, kind):
        return [event for _, _, events in self.log for event in events if isinstance(event, kind)]

    def views(self):
        messages = [
            Message(
                sequence, at, writer, encode_commit(str(sequence), writer, 1, [*map(encode_event, events)])
            )
            for sequence, (writer, at, events) in enumerate(self.log, 1)
        ]
        return Views(AsyncViews(LogFile(messages)))


def snapshot(pool):
    return {
        (cluster.number, proc): pool.facts_now(cluster, proc)
        for cluster in pool.clusters.values()
        for proc, record in enumerate(cluster.records)
        if record
    }


@pytest.mark.parametrize("seed", range(12))
def test_invariants_hold_and_sql_agrees_with_the_scheduler(seed):
    simulation = Simulation(seed)
    for _ in range(400):
        simulation.step()
        simulation.check()
    completions = Counter((event.cluster, event.proc) for event in simulation.events(ev.JobCompleted))
    closings = Counter(event.run_id for event in simulation.events(ev.RunClosed))
    assert set(completions.values()) == set(closings.values()) == {1}
    expected = snapshot(simulation.core.pool)
    queue = simulation.views().queue()
    assert [(job.cluster, job.proc) for job in queue] == sorted(expected)
    for job in queue:
        for name, value in expected[job.cluster, job.proc]._asdict().items():
            found = getattr(job, name)
            assert (found.timestamp() if hasattr(found, "timestamp") else found) == value, (job.id, name)


def test_jobs_start_by_priority_then_in_order_and_past_those_that_do_not_fit():
    simulation = Simulation(0)
    blocker = simulation.submit(5, {})
    columns = {"JobPrio": [0, 7, 9, 7], "RequestMemory": [1, 1, 5000, 1]}
    cluster = simulation.submit(4, {}, columns)
    simulation.command(commands.Act("remove", Selection.of(blocker), force=True))
    assert [match.proc for match in simulation.events(ev.JobMatched) if match.cluster == cluster] == [1, 3, 0]


def test_rank_chooses_among_the_machines_with_room():
    simulation = Simulation(0)
    simulation.submit(4, {"Rank": {"expr": 'Machine == "b"'}})
    assert [match.machine for match in simulation.events(ev.JobMatched)] == ["b", "b", "b", "a"]


def test_only_the_owner_or_an_administrator_changes_a_job():
    simulation = Simulation(0)
    hold = commands.Act("hold", Selection.of(simulation.submit(2, {})))
    assert simulation.command(hold, user="ben") == vars(commands.ActionResult(denied=2))
    assert simulation.command(hold, user="admin")["changed"] == 2
    cluster = simulation.command(commands.Reserve("host"))["cluster"]
    with pytest.raises(RefusedError, match="not a submission of yours"):
        simulation.command(commands.Describe(cluster, 0, 1, {}, {}), user="ben")
