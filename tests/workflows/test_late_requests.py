"""Requests of an access that has died or was paused can reach the scheduler after those of the next."""

import json
from types import SimpleNamespace

from roost.events import models as ev
from roost.formats import dag
from roost.formats.submit import Description
from roost.protocol import commands
from roost.services.access.effects import AskScheduler
from roost.services.access.workflows import submitting
from roost.services.model.workflow import Node
from roost.services.model.world import State
from roost.services.runtime.answering import Caller
from roost.services.scheduler.core import Core
from tests.access.driving import Driver, Part, outcome_of

WORKFLOW, NODE = 1, 0


class Scheduler:
    def __init__(self):
        self.core, self.events, self.calls = Core(State(), 100), [], 0
        self.command(commands.Reserve("host"))
        self.command(commands.Describe(WORKFLOW, 0, 1, {"JobUniverse": 7, "Cmd": "condor_dagman"}, {}))
        self.command(commands.Submit(WORKFLOW, 1))

    def command(self, request):
        self.calls += 1
        decision = self.core.command(request, Caller("ada", str(self.calls), is_service=True), 1.8e9)
        self.events += decision.events
        return decision.outcome

    def reserve(self, step):
        return self.command(commands.Reserve("host", for_node=(WORKFLOW, NODE, step)))["cluster"]


def test_a_step_that_the_node_has_left_behind_gets_no_cluster():
    scheduler = Scheduler()
    assert [scheduler.reserve(step) for step in (1, 2, 1)] == [2, 3, None]


async def test_a_late_reservation_does_not_fail_the_node(monkeypatch):
    scheduler, late = Scheduler(), [1]

    async def do(effect):
        if isinstance(effect, AskScheduler):
            return json.dumps(scheduler.command(effect.request))
        if not effect.is_numbered:
            return None
        if late:
            scheduler.reserve(late.pop())
        return Description.from_text("executable = /bin/true\nqueue").expand(effect.context)

    monkeypatch.setattr(submitting, "_facts", lambda *_: None)
    nodes = [Node(0, dag.Node("a", "/"))]
    workflow = SimpleNamespace(number=WORKFLOW, owner="ada", nodes=nodes)
    manager = SimpleNamespace(submit_host="host", environ={}, umask=0o022)
    asked = SimpleNamespace(node=NODE, step=1)
    driver = Driver(Part(), do)
    await outcome_of(
        submitting.Submitter(driver.core, workflow, manager, lambda *_: None).submit(asked), driver
    )
    assert [each.cluster for each in scheduler.events if isinstance(each, ev.JobsSubmitted)] == [WORKFLOW, 4]
