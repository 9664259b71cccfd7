"""The scheduler's core with no I/O. The test plays users, workers and access, at random or step by step."""

import contextlib
import random

from roost import AsyncViews, Views
from roost.events import models as ev
from roost.events.commits import Batch, Cursor, Message, encode_commit, encode_event
from roost.events.errors import RefusedError
from roost.projections.offline import LogFile
from roost.protocol import commands, sharing
from roost.protocol.calls import Caller
from roost.protocol.orders import Heartbeat
from roost.protocol.selection import JobRange, Selection
from roost.services.model.settings.scheduler import SchedulerSettings
from roost.services.model.world import State
from roost.services.scheduler.core import Core
from roost.services.scheduler.queries import explaining

POLICIES = [
    {},
    {"OnExitRemove": {"expr": "ExitCode == 0 || NumJobCompletions > 2"}},
    {"OnExitHold": {"expr": "ExitCode != 0"}, "PeriodicRelease": {"expr": "NumHolds < 3"}},
    {"LeaveJobInQueue": {"expr": "JobStatus == 4"}},
    {"PeriodicRemove": {"expr": "time() - QDate > 60 && ProcId == 1"}, "AllowedJobDuration": 40},
    {"Requirements": {"expr": 'TARGET.Machine == "b" && NumJobStarts < 3'}},
    {"RequestGPUs": 1, "RequireGPUs": {"expr": "Capability > 7"}, "ConcurrencyLimits": "solver"},
    {"RequestPorts": 2, "Requesttape": 1, "AcctGroup": "lab"},
    {"HostPorts": "80", "NiceUser": True},
    {"Urgent": True, "AllowedJobDuration": 30},
    {"Urgent": True, "RetryRequestMemory": {"expr": "RequestMemory < 500 ? 700 : undefined"}},
    {"JobUniverse": 11},
]

SETTINGS = {
    "concurrency_limits": {"solver": 1},
    "groups": {"lab": {"quota": 2}},
    "hold_room_after": 10,
    "preempt": True,
    "preempt_after": 5,
    "probe_every": 20,
    "quarantine_after": 1,
}


class Simulation:
    def __init__(self, seed=0, machines=(("a", 2), ("b", 3)), **settings):
        self.random = random.Random(seed)
        self.now = 1_800_000_000.0
        self.settings = SchedulerSettings(**{"short_run": 0, **settings})
        self.core = Core(State(), 100, self.settings)
        self.log = []
        self.calls = 0
        self.given_up = []
        self.record(self.core.take_over("host", self.now))
        for name, cpus in machines:
            self.join(name, cpus)

    def join(self, name, cpus, live=None, **attributes):
        gpus = [{"Id": f"GPU-{name}{number}", "Capability": 7.0 + number} for number in range(2)]
        extras = {"gpus": gpus, "ports": (9000, 9002), "resources": {"tape": 1}}
        offer = ev.Offer(
            cpus=cpus, memory_mb=1000, disk_kb=1000, attributes={"Machine": name, **attributes}, **extras
        )
        heartbeat = Heartbeat(machine=name, offer=offer, runs=[], live_attributes=live or {})
        self.record(self.core.heartbeat(heartbeat, self.now))

    def record(self, decision):
        if decision.events:
            self.log.append(("scheduler", self.now, decision.events))

    def command(self, request, user="ada"):
        self.calls += 1
        decision = self.core.command(
            request, Caller(user, str(self.calls), is_administrator=user == "admin"), self.now
        )
        self.record(decision)
        return decision.outcome

    def submit(self, count, shared, columns=None, user="ada", **limits):
        cluster = self.command(commands.Reserve("host"), user)["cluster"]
        requests = {"RequestCpus": 1, "RequestMemory": 1, "RequestDisk": 1} | shared
        requests = {name: value for name, value in requests.items() if name not in (columns or {})}
        self.command(commands.Describe(cluster, 0, count, requests, columns or {}), user)
        self.warnings = self.command(commands.Submit(cluster, count, **limits), user).get("warnings")
        return cluster

    def report(self, match, kind, **fields):
        if kind.written_by == "worker":
            fields.setdefault("elapsed_s", self.now - match.occurred_at)
        event = kind(occurred_at=self.now, cluster=match.cluster, proc=match.proc, run=match.run, **fields)
        writer = f"{kind.written_by}.{match.machine}"
        self.log.append((writer, self.now, [event]))
        self.record(self.core.observe([Batch(writer, 1, [event], Cursor(at=self.now))], self.now))

    def running(self):
        return [run.id for run in self.core.pool.runs.values()]

    def start(self, job):
        run = self.core.pool.runs[tuple(map(int, job.split(".")))]
        for kind in (ev.RunAccepted, ev.RunStaged, ev.RunStarted) if run.status == "matched" else ():
            self.report(run.match, kind)
        return run.match

    def exit(self, job, code=0):
        self.report(self.start(job), ev.RunExited, exit_code=code)

    def tick(self, seconds=1):
        self.now += seconds
        self.record(self.core.tick(lambda machine: 0, self.now))

    def why(self, job):
        return explaining.explain(self.core.world, JobRange.parse(str(job)), self.now)

    def administer(self):
        pick, machine = self.random.choice, self.random.choice("ab")
        actions = ["drain", "undrain", "undrain", "undrain", "quarantine", "lift", "lift", "lift"]
        jobs = [JobRange(number, number, proc, proc) for number, proc in snapshot(self.core.pool)] or [
            JobRange(1, 1)
        ]
        requests = [
            *(sharing.ActOnMachine(pick(actions), machine, evict=True) for _ in range(3)),
            sharing.ReserveMachines([machine], "ben", self.now + 10, self.now + 25),
            sharing.SetAccount("ada", pick(["factor", "reset"]), 2.0),
            *(sharing.Swap(pick(jobs), pick(jobs)) for _ in range(4)),
        ]
        with contextlib.suppress(RefusedError):
            self.command(pick(requests), "admin")

    def step(self):
        self.now += self.random.choice([0.25, 1, 5])
        steps = [self.submit_any, self.steer, self.progress, self.pass_time, self.report_late, self.restart]
        self.random.choices([*steps, self.administer], [2, 5, 18, 3, 1, 0.3, 1])[0]()

    def submit_any(self):
        pick, count = self.random.choice, self.random.randint(1, 5)
        columns = {"RequestMemory": [pick([100, 600, 2000]) for _ in range(count)]}
        columns["JobPrio"] = [pick([0, 0, 5]) for _ in range(count)]
        limits = pick([{}, {}, {"max_idle": 1}, {"max_materialize": 2}])
        shared = {"RequestCpus": pick([1, 1, 2]), **pick(POLICIES)}
        if "JobUniverse" in shared:
            columns, limits = {}, {}
        if self.settings.short_run and self.random.random() < 0.3:
            count, shared, columns = 12, {}, {}
        self.submit(count, shared, columns, pick(["ada", "ben"]), **limits)

    def steer(self):
        pick = self.random.choice
        cluster = pick([1, *self.core.pool.clusters])
        jobs = Selection.of(pick([f"{cluster}", f"{cluster}.{pick([0, 1])}", f"{cluster}.1-3"]))
        action = pick(["hold", "release", "release", "remove", "vacate", "suspend", "continue", "edit"])
        if action == "edit":
            self.command(commands.Edit(jobs, pick([{"requestmemory": 300}, {"JobPrio": 9}])), "admin")
        else:
            self.command(commands.Act(action, jobs, force=self.random.random() < 0.2), "admin")

    def progress(self):
        if not self.core.pool.runs:
            return
        run = self.random.choice(list(self.core.pool.runs.values()))
        self.given_up.append(run.match)
        usage = ev.Usage(user_cpu_s=1.5, peak_memory_kb=self.random.randint(1, 9999))
        if run.final_report and not run.exit:
            return
        if run.final_report:
            choices = [(ev.OutputsLanded, {"files": 1, "output_bytes": 1})] * 4
            choices += [(ev.OutputsFailed, {"reason": "missing", "errno": 2})]
        elif run.status == "matched":
            choices = [(ev.RunAccepted, {})] * 9 + [(ev.RunDeclined, {"reason": "full"})]
        elif run.match.hosts and not run.cleared:
            choices = [(ev.RunEvicted, {"reason": "asked"}) if run.eviction else (ev.RunStaged, {})]
        elif run.started_at is None:
            choices = [(ev.RunStarted, {})] * 9 + [(ev.RunFailed, {"reason": "broken", "code": 6})]
        else:
            ending = {"exit_code": self.random.choice([0, 0, 1]), "outbox": self.random.choice([None, "box"])}
            choices = [(ev.RunExited, {**ending, "usage": usage})] * 4
            choices += [
                (ev.CheckpointSaved, {"checkpoint": ev.Checkpoint()}),
                (ev.RunMeasured, {"usage": usage}),
            ]
            choices += [(ev.RunFailed, {"reason": "too large", "code": 34, "exceeded": "memory"})]
            choices += [(ev.RunEvicted, {"reason": "asked", "usage": usage})] * (9 if run.eviction else 1)
        kind, fields = self.random.choice(choices)
        self.report(run.match, kind, **fields)

    def report_late(self):
        """A machine back from the dead."""
        live = [run.match for run in self.core.pool.runs.values()]
        if closed := [match for match in self.given_up if match not in live]:
            before = len(self.log)
            self.report(self.random.choice(closed), ev.RunExited, exit_code=0)
            later = [event for _, _, events in self.log[before + 1 :] for event in events]
            assert not any(isinstance(event, ev.ExitAccepted | ev.RunClosed) for event in later)

    def pass_time(self):
        silent = self.random.choice(["a", None, None, None])
        self.record(self.core.tick(lambda machine: 1000 if machine == silent else 0, self.now))
        self.check()
        self.join("a", 2)

    def restart(self, is_heard=True):
        state = State()
        for _, at, events in self.log:
            for event in events:
                state.apply(event, at)
        assert snapshot(state.pool) == snapshot(self.core.pool)
        self.core = Core(state, 100, self.settings)
        self.record(self.core.take_over("host", self.now))
        for machine in state.pool.machines.values():
            machine.is_heard = is_heard
        self.record(self.core.carry_on(self.now))

    def check(self):
        pool, facts = self.core.pool, snapshot(self.core.pool)
        for owner, count in pool.jobs_by_owner.items():
            assert count == sum(
                each.queued + each.withheld for each in pool.clusters.values() if each.owner == owner
            )
        for machine in pool.machines.values():
            runs = [
                run for run in pool.runs.values() if run.match.machine == machine.name and not run.is_early
            ]
            assert machine.lines.keys() <= {run.match.slot for run in runs}
            awake = [run.match for run in runs if not any(run in other.lenders for other in runs)]
            assert sum(match.cpus for match in awake) <= machine.held["cpus"] <= machine.offer.cpus
            assert machine.held["memory_mb"] == sum(run.match.memory_mb for run in runs) <= 1000
            assert sum((run.match.resources or {}).get("tape", 0) for run in runs) <= 1
            given = [
                each
                for run in runs
                for each in (run.match.slot, *(run.match.gpus or ()), *(run.match.ports or ()))
            ]
            assert len(set(given)) == len(given)
        assert sum(bool(run.match.licences) for run in pool.runs.values()) <= 1
        assert (
            sum(
                run.match.cpus
                for run in pool.runs.values()
                if not run.is_early and run.account.startswith("lab.")
            )
            <= 2
        )
        for (number, proc), job in facts.items():
            has_run = (number, proc) in pool.runs
            assert has_run or job.status not in ("running", "suspended")
            assert not has_run or job.status != "completed"

    def check_why(self):
        """Straight after a round of matching: what is left idle has a reason on every machine."""
        for (number, proc), job in snapshot(self.core.pool).items():
            if job.status == "idle" and not self.core.pool.clusters[number].is_parallel:
                explanation = self.why(f"{number}.{proc}")
                assert "it has room" not in explanation.machines.values(), explanation
                assert not explanation.funnel or explanation.funnel[-1].left == 0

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
