"""The workflow core and the scheduler core together, on seeded random graphs, steering and restarts."""

import contextlib
import random
from collections import Counter
from dataclasses import replace

import pytest

from roost import RefusedError
from roost.events import models as ev
from roost.events.commits import Batch, Cursor, decode_event, encode_event
from roost.formats import dag
from roost.protocol import commands, steering
from roost.protocol.calls import Caller
from roost.protocol.orders import Heartbeat
from roost.protocol.selection import Selection
from roost.services.model.world import State
from roost.services.runtime.core import Command, Due, News
from roost.services.scheduler import core as scheduler
from roost.services.workflow import core as workflow
from roost.services.workflow import explaining

REQUESTS = {"RequestCpus": 1, "RequestMemory": 1, "RequestDisk": 1}
MANAGER = {"JobUniverse": 7, "Cmd": "condor_dagman"}
SCRIPT = dag.Script(["judge"], defer_status=4, defer_seconds=3)


class Simulation:
    """Each service reads the one log at its own pace. The test plays access and the worker."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now, self.calls, self.log = 1_800_000_000.0, 0, []
        self.read_to = Counter()
        self.answered = set()
        # Some workflows also have weak edges, tolerate failures and are halted now and then.
        self.is_rich, self.has_halt_file = seed % 4 == 3, False
        self.scheduler = scheduler.Core(State(), 100)
        self.workflow = workflow.Core(workflow.State())
        self.access = workflow.State()
        offer = ev.Offer(cpus=3, memory_mb=9, disk_kb=9, attributes={})
        self.write(
            "scheduler", self.scheduler.heartbeat(Heartbeat(machine="m", offer=offer, runs=[]), 0).events
        )
        self.submit(MANAGER, 1)
        self.load()

    def write(self, writer, events):
        self.log += [(writer, decode_event(encode_event(event))) for event in events]

    def caller(self):
        self.calls += 1
        return Caller("ada", str(self.calls), is_service=True)

    def command(self, request):
        decision = self.scheduler.command(request, self.caller(), self.now)
        self.write("scheduler", decision.events)
        return decision.outcome

    def submit(self, attributes, count, for_node=None):
        if cluster := self.command(commands.Reserve("host", for_node=for_node))["cluster"]:
            self.command(commands.Describe(cluster, 0, count, REQUESTS | attributes, {}))
            self.command(commands.Submit(cluster, count))

    def load(self):
        chance, pick = self.random.random, self.random.choice
        nodes = [
            dag.Node(
                f"n{number}",
                "/",
                noop=chance() < 0.1,
                pre=pick([None, None, SCRIPT]),
                post=pick([None, SCRIPT]),
                pre_skip=pick([None, 2]),
                retries=pick([0, 2]),
                abort_on=3 if chance() < 0.05 else None,
                category=pick([None, "few"]),
            )
            for number in range(12)
        ]
        nodes += [dag.Node(kind, "/", kind) for kind in ("final", "service") if chance() < 0.4]
        cuts = [pick(range(2, 11)) for _ in range(5)]
        edges = [(self.random.sample(range(cut), 2), self.random.sample(range(cut, 12), 2)) for cut in cuts]
        about = {"occurred_at": self.now, "cluster": 1}
        settings = dag.Settings(max_jobs=pick([0, 3]), max_pre=2, max_post=2)
        limits = {"category_limits": {"few": 1}, "goal": pick([None, None, 8])}
        self.weak = edges[:2] if self.is_rich else []
        if self.is_rich:
            settings = replace(settings, tolerance=pick([0, 1]), fails_fast=pick([True, False]))
        graph = ev.GraphExtended(**about, first_node=0, nodes=nodes, edges=edges[len(self.weak) :])
        weak = ev.GraphExtended(**about, first_node=len(nodes), nodes=[], edges=self.weak, weak=True)
        self.write(
            "access", [graph, weak, ev.WorkflowLoaded(**about, dag_files=["a"], settings=settings, **limits)]
        )

    def unread(self, reader):
        news, self.read_to[reader] = self.log[self.read_to[reader] :], len(self.log)
        return [Batch(writer, 1, [event], Cursor(at=self.now)) for writer, event in news if writer != reader]

    def run_scheduler(self):
        self.write("scheduler", self.scheduler.observe(self.unread("scheduler"), self.now).events)

    def run_workflow(self):
        self.write("workflow", self.workflow.handle(News(self.unread("workflow")), self.now).events)
        self.write("workflow", self.workflow.handle(Due(), self.now).events)

    def restart_workflow(self):
        state = workflow.State()
        for _, event in self.log:
            state.apply(event, self.now)
        self.workflow, self.read_to["workflow"] = workflow.Core(state), len(self.log)

    def run_access(self):
        for batch in self.unread("reader"):
            self.access.apply(batch.events[0], self.now)
        if (flow := self.access.workflows.live.get(1)) is None:
            return
        about = {"occurred_at": self.now, "cluster": 1}
        if self.is_rich and self.random.random() < 0.15:
            self.has_halt_file = not self.has_halt_file
        if flow.halted_at and not self.has_halt_file:
            self.write("access", [ev.HaltLifted(**about)])
        for step, asked in list(flow.submissions.items()):
            if self.has_halt_file and flow.nodes[asked.node].is_ordinary:
                self.write("access", [ev.StepWithheld(**about, node=asked.node, step=step)])
                continue
            # Twice, as after a crash.
            for _ in range(2):
                self.submit({"Node": asked.name}, self.random.choice([1, 1, 3]), (1, asked.node, step))
        for step, asked in flow.scripts.items():
            if step not in self.answered and self.random.random() < 0.5:
                self.answered.add(step)
                returned = self.random.choice([0] * 12 + [1, 2, 3, 4])
                self.write("access", [ev.ScriptEnded(**about, node=asked.node, step=step, returned=returned)])
        if flow.ended:
            self.write("access", [ev.WorkflowFilesWritten(**about)])

    def run_worker(self):
        for run in self.scheduler.pool.runs.values():
            if run.match.run_id not in self.answered and self.random.random() < 0.5:
                self.answered.add(run.match.run_id)
                about = dict(zip(("cluster", "proc", "run"), run.match.run_id, strict=True))
                code = self.random.choice([0] * 12 + [1, 3])
                self.write(
                    "worker", [ev.RunExited(occurred_at=self.now, elapsed_s=1.0, exit_code=code, **about)]
                )

    def steer(self):
        pick, size = self.random.choice, len(self.workflow.live[1].nodes) if 1 in self.workflow.live else 0
        added = [{"name": f"added{self.calls}", "directory": "/"}]
        request = pick(
            [
                *(
                    steering.ActOnNodes(1, each, [f"n{pick(range(12))}"])
                    for each in ("cancel", "skip", "rerun")
                ),
                steering.ActOnNodes(1, "rerun", [f"n{pick(range(4))}"]),
                steering.AddToGraph(
                    1, size, added, [([pick(range(12))], [size]), ([size], [pick(range(12))])]
                ),
                steering.Pause(1, pick([True, False])),
                *(commands.Act(each, Selection.of(1)) for each in ("hold", "release", "release", "vacate")),
                commands.Act("remove", Selection.of(pick(range(1, 12)))),
            ]
        )
        self.try_command(request)

    def try_command(self, request):
        if isinstance(request, commands.Act):
            self.command(request)
            return
        applied = self.workflow.events_applied
        with contextlib.suppress(RefusedError):
            events = self.workflow.handle(Command(request, self.caller()), self.now).events
            self.write("workflow", events)
            applied += len(events)
        assert self.workflow.events_applied == applied

    def step(self, steering_weight):
        self.now += 1
        steps = [self.run_scheduler, self.run_workflow, self.run_access, self.run_worker]
        self.random.choices([*steps, self.restart_workflow, self.steer], [5, 5, 5, 5, 0.5, steering_weight])[
            0
        ]()
        if (flow := self.workflow.live.get(1)) and flow.loaded:
            check(flow, self.weak, self.now)


def check(flow, weak, now):
    ordinary = [node for node in flow.nodes if node.is_ordinary]
    assert +flow.statuses == Counter(node.status for node in ordinary)
    queued = [node for node in ordinary if node.status == "queued"]
    assert len(queued) <= (flow.limits["max_jobs"] or 99)
    assert sum(node.definition.category == "few" for node in queued) <= 1
    assert max(Counter(asked.script for asked in flow.scripts.values()).values(), default=0) <= 2
    for node in flow.nodes:
        parents = [flow.nodes[number].status for number in flow.graph.parents(node.number)]
        edges = [edge for edge in flow.graph.edges if node.number in edge[1]]
        strong = [edge for edge in edges if edges.count(edge) > weak.count(edge)]
        needed = {flow.nodes[number].status for above, _ in strong for number in above}
        assert flow.graph.is_free(node.number) == (needed <= {"done"} and set(parents) <= {"done", "failed"})
        assert node.status != "ready" or flow.graph.is_free(node.number)
        assert node.status != "futile" or "failed" in needed or "futile" in parents
        assert explaining.explain(flow, node, now).reason


@pytest.mark.parametrize("seed", range(60))
def test_workflow_keeps_its_rules_and_comes_to_an_end(seed):
    simulation = Simulation(seed)
    for _ in range(120):
        simulation.step(steering_weight=seed % 3)
    simulation.run_workflow()
    simulation.try_command(commands.Act("release", Selection.of(1)))
    simulation.try_command(steering.Pause(1, False))
    for _ in range(3000):
        if not simulation.scheduler.pool.clusters:
            break
        simulation.step(steering_weight=0)
    assert not simulation.scheduler.pool.clusters, "the workflow is stuck"
    events = [event for _, event in simulation.log]
    steps = Counter(event.for_node.step for event in events if getattr(event, "for_node", None))
    assert set(steps.values()) <= {1}
    [ended] = [event for event in events if isinstance(event, ev.WorkflowEnded)]
    counts = [event for event in events if isinstance(event, ev.WorkflowCounted)][-1].attributes
    assert counts["DAG_NodesQueued"] == counts["DAG_NodesReady"] == counts["DAG_JobsRunning"] == 0
    if not any(isinstance(event, ev.WorkflowStopping) for event in events):
        assert counts["DAG_NodesUnready"] == 0
    exits = [event.exit_code for event in events if isinstance(event, ev.JobCompleted) and event.cluster == 1]
    assert exits in ([ended.exit_code], [])


def test_a_suspended_job_still_counts_among_the_running():
    simulation = Simulation(0)
    while not simulation.scheduler.pool.runs:
        simulation.run_workflow()
        simulation.run_access()
    simulation.run_workflow()
    [flow], (cluster, _) = simulation.workflow.live.values(), min(simulation.scheduler.pool.runs)
    running = flow.counted["DAG_JobsRunning"]
    assert simulation.command(commands.Act("suspend", Selection.of(cluster)))["changed"]
    simulation.run_workflow()
    assert flow.counted["DAG_JobsRunning"] == running > 0
