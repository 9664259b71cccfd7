"""Small submissions that are taken in one call."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.formats import dag
from roost.formats.submit import Context, Description
from roost.protocol import commands, parts
from roost.services.access.effects import Expand
from roost.services.access.workflows import loading, submitting
from roost.services.model.workflow import Node
from roost.services.runtime.answering import Caller
from roost.services.scheduler.runs import early_matching
from tests.access.driving import Driver, Part, outcome_of
from tests.scheduler.simulation import Simulation

REQUESTS = {"RequestCpus": 1, "RequestMemory": 1, "RequestDisk": 1}


def whole(node=None, count=1, **shared):
    reserve = commands.Reserve("host", for_node=None if node is None else (1, node, node + 1))
    return commands.SmallSubmission(
        reserve, commands.Describe(0, 0, count, REQUESTS | shared, {}), commands.Submit(0, count)
    )


def send(pool, call_id, *bulk, is_service=False):
    caller = Caller("ada", call_id, is_service=is_service)
    decision = pool.core.command(commands.BulkSubmit(list(bulk)), caller, pool.now)
    pool.record(decision)
    return decision.outcome["clusters"]


@pytest.fixture
def pool():
    """Cluster 1 is a workflow."""
    pool = Simulation(machines=[("a", 1)], short_run=0.1, max_jobs_per_user=50)
    pool.submit(1, {"JobUniverse": 7, "Cmd": "condor_dagman"})
    return pool


def test_sent_again_it_is_queued_once_and_its_answer_is_stored_before_its_matches(pool):
    assert send(pool, "x", whole(count=3)) == send(pool, "x", whole(count=3)) == [2]
    assert [event.type for event in pool.log[-1][2]] == [
        *("cluster_reserved", "jobs_described", "jobs_submitted", "command_answered", "job_matched")
    ]


def test_nodes_sent_again_under_another_id_are_queued_once(pool):
    assert send(pool, "x", whole(0), whole(1), is_service=True) == [2, 3]
    assert send(pool, "y", whole(0), whole(1), whole(2), is_service=True) == [None, None, 4]


@pytest.mark.parametrize(
    ("bulk", "is_service", "cause"),
    [
        ([whole(Owner="ben")], False, "Owner is kept by the pool"),
        ([whole(count=1001)], False, "at most 1,000 jobs"),
        ([whole(), whole()], False, "only a workflow's nodes"),
        ([whole(0)], False, "not the caller's to submit for"),
        ([whole(0), whole(1, Owner="ben")], True, "Owner is kept by the pool"),
        ([whole(0, 30), whole(1, 30)], True, "max_jobs_per_user"),
    ],
)
def test_refusal_changes_nothing(pool, bulk, is_service, cause):
    applied = pool.core.events_applied
    with pytest.raises(RefusedError, match=cause):
        send(pool, "x", *bulk, is_service=is_service)
    assert pool.core.events_applied == applied


@pytest.mark.parametrize(
    ("lines", "is_whole"),
    [
        ("arguments = $(Process)\nqueue 3", True),
        ("arguments = $(Cluster)\nqueue", False),
        ("number = $(ClusterId)\narguments = $INT(number,%04d)\nqueue", False),
        ("arguments = $(JobId)\nqueue", False),
        ("getenv = true\nqueue", False),
        ("queue 1001", False),
        ("queue 0", False),
    ],
)
def test_only_what_needs_no_number_is_sent_whole(tmp_path, lines, is_whole):
    context = Context(1, str(tmp_path), {"A": "b"}, 0o022, "host")
    description = Description.from_text(f"executable = /bin/true\n{lines}")
    small = description.expand_unnumbered(context, commands.MAX_SMALL_JOBS)
    assert bool(small and parts.small_submission(commands.Reserve("host"), small)) == is_whole


async def test_nodes_keep_their_order_and_a_refused_one_fails_alone(pool, monkeypatch):
    lines = ["", "", "queue 60", "", "arguments = $(Cluster)", "", ""]
    texts = [f"executable = /bin/true\n{line}\n{'' if 'queue' in line else 'queue'}" for line in lines]
    requests = []

    async def do(effect):
        if isinstance(effect, Expand):
            return loading.expand(effect)
        requests.append(request := effect.request)
        for _ in range(3 * len(lines)):
            await asyncio.sleep(0)
        decision = pool.core.command(request, Caller("ada", f"n{id(request)}", is_service=True), 0.0)
        pool.record(decision)
        return json.dumps(decision.outcome)

    monkeypatch.setattr(submitting, "_facts", lambda *_: dag.NodeFacts())
    monkeypatch.setattr(dag, "node_description", lambda node, _: Description.from_text(texts[int(node.name)]))
    nodes = [Node(number, dag.Node(str(number), "/")) for number in range(len(lines))]
    workflow = SimpleNamespace(number=1, owner="ada", nodes=nodes)
    manager = SimpleNamespace(submit_host="host", environ={}, umask=0o022)
    driver = Driver(Part(), do)
    submitter = submitting.Submitter(driver.core, workflow, manager, print)
    asked = [SimpleNamespace(node=number, step=number + 1) for number in range(len(lines))]
    results = await asyncio.gather(
        *(outcome_of(submitter.submit(each), driver) for each in asked), return_exceptions=True
    )
    assert [isinstance(result, RefusedError) for result in results] == ["queue" in line for line in lines]
    node_of = {event.cluster: event.for_node.node for event in pool.events(ev.ClusterReserved)[1:]}
    assert [node_of[event.cluster] for event in pool.events(ev.JobsSubmitted)[1:]] == [0, 1, 3, 4, 5, 6]
    assert any(len(getattr(request, "submissions", ())) > 1 for request in requests)


def test_short_nodes_are_matched_early_as_far_as_they_have_one_executable(pool):
    programs = ["short"] * (early_matching.SHORT_RUNS + 3) + ["other", "short"]
    clusters = send(
        pool, "x", *(whole(node, Cmd=name) for node, name in enumerate(programs)), is_service=True
    )
    for cluster in clusters[: early_matching.SHORT_RUNS]:
        pool.exit(f"{cluster}.0")
    assert pool.running() == [f"{cluster}.0" for cluster in clusters[early_matching.SHORT_RUNS : -2]]
