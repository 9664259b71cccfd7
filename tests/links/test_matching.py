"""Which jobs the scheduler gives to a link, and for how long it waits for one that is silent."""

import pytest

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.protocol.orders import Heartbeat
from roost.services.scheduler.queries.terms import MAX_MACHINES, terms
from roost.services.worker.link.pool.capacities import checked
from tests.scheduler.simulation import Simulation

SLURM_JOB = {"JobUniverse": 9, "GridResource": "batch slurm ada@login"}


def offer(cpus, link=None, **attributes):
    return ev.Offer(cpus=cpus, memory_mb=1000, disk_kb=1000, attributes=attributes, link=link)


def join(pool, machine, offered):
    pool.record(pool.core.heartbeat(Heartbeat(machine=machine, offer=offered, runs=[]), pool.now))


@pytest.fixture
def pool():
    made = Simulation(machines=[])
    far = {"small": offer(2, Camera=True), "large": offer(8)}
    join(made, "link.far", offer(64, ev.Link(name="far", machines=far, after_s=10, outlives_lease_s=50)))
    join(made, "link.slurm", offer(64, ev.Link(name="slurm")))
    made.join("own", 1)
    return made


def places(pool):
    return {run.id: run.match.pool or run.match.machine for run in pool.core.pool.runs.values()}


def test_a_job_flocks_once_it_has_waited_and_only_if_there_is_no_room_here(pool):
    pool.submit(3, {"Rank": {"expr": "TARGET.Cpus"}})
    pool.tick(9)
    assert places(pool) == {"1.0": "own"}
    assert "once it has waited 1 s more" in pool.why("1.1").machines["link.far"]
    pool.start("1.0")
    pool.now += 1
    pool.exit("1.0")
    assert places(pool) == {"1.1": "own", "1.2": "far"}


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ({"RequestCpus": 9}, "in pool far, on small: the job asks for 9 cpus"),
        ({"RequestCpus": 4, "Requirements": {"expr": "TARGET.Camera"}}, "in pool far, on"),
        ({"WantFlocking": False}, "forbids"),
        ({"InheritedVariables": "true"}, "inherits an environment"),
        ({"X509UserProxy": "/p", "FlockEnvironment": False}, "has a proxy"),
        ({"StreamOut": True}, "cannot stream"),
        ({"WantIOProxy": True}, "uses chirp"),
        ({"JobUniverse": 9, "GridResource": "condor other"}, "names another place"),
    ],
)
def test_these_stay_and_why_says_so(pool, job, reason):
    pool.submit(1, {})
    pool.submit(1, job)
    pool.tick(60)
    assert places(pool) == {"1.0": "own"}
    assert reason in pool.why("2.0").machines["link.far"]


def test_a_grid_job_goes_at_once_and_only_where_it_says(pool):
    pool.submit(1, SLURM_JOB | {"RequestGPUs": 4})
    pool.submit(1, {"JobUniverse": 9, "GridResource": "condor schedd far"})
    assert places(pool) == {"1.0": "slurm ada@login", "2.0": "far"}


@pytest.mark.parametrize(("scheme", "goes"), [("osdf", True), ("s3", False)])
def test_a_job_needs_its_url_schemes_on_the_head_and_not_at_the_far_end(scheme, goes):
    pool, of_head = Simulation(machines=[]), {"HasFileTransferPluginMethods": "http,osdf"}
    far = ev.Link(name="far", machines={"node": offer(2, HasFileTransferPluginMethods="http,s3")})
    join(pool, "link.far", offer(64, far, **of_head))
    join(pool, "link.slurm", offer(64, ev.Link(name="slurm"), **of_head))
    join(pool, "own", offer(1, HasFileTransferPluginMethods="s3", Requirements=False))
    clause = f'stringListIMember("{scheme}", TARGET.HasFileTransferPluginMethods)'
    job = {"WantTransferPluginMethods": scheme, "Requirements": {"expr": clause}}
    pool.submit(1, job)
    pool.submit(1, job | SLURM_JOB)
    assert len(places(pool)) == 2 * goes
    assert goes or "has nothing for s3://" in pool.why("2.0").machines["link.slurm"]


def test_a_head_with_no_slots_serves_the_urls_of_grid_jobs():
    pool, job = Simulation(machines=[]), {"WantTransferPluginMethods": "s3"}
    join(pool, "head", offer(0, HasFileTransferPluginMethods="s3"))
    with pytest.raises(RefusedError, match="no machine can transfer s3"):
        pool.submit(1, job)
    pool.submit(1, job | SLURM_JOB)
    assert pool.core.needs_slurm


def test_a_machine_that_only_claims_to_be_a_link_is_none():
    pool = Simulation(machines=[])
    join(pool, "joined", offer(4, ev.Link(name="slurm")))
    pool.submit(1, SLURM_JOB)
    assert places(pool) == {} and pool.core.needs_slurm and not pool.warnings


def test_runs_on_a_silent_link_are_given_up_only_once_they_must_be_gone(pool):
    pool.submit(2, {})
    pool.submit(1, SLURM_JOB)
    pool.tick(10)
    for silence_s, left in ((116, {"1.1", "2.0"}), (164, {"1.1", "2.0"}), (166, {"2.0"}), (1e9, {"2.0"})):
        pool.record(pool.core.tick(lambda _, silence_s=silence_s: silence_s, pool.now))
        assert places(pool).keys() == left


def test_a_pool_shows_its_own_machines_without_their_policy_and_a_large_one_their_kinds(pool):
    pool.join("picky", 2, Requirements={"expr": "KeyboardIdle > 60"})
    shown = terms(pool.core.world, 100, pool.now)
    assert (shown.machines.keys(), shown.free_cpus) == ({"own", "picky"}, 3)
    assert "Requirements" not in checked(shown.machines, "far")["picky"].attributes
    with pytest.raises(ValueError, match="unsound"):
        checked({"odd": shown.machines["own"] | {"cpus": -1}}, "far")
    for number in range(MAX_MACHINES):
        join(pool, f"node{number}", offer(4, Machine=f"node{number}", Cpus=4))
    assert [*terms(pool.core.world, 100, pool.now).machines] == ["node0", "picky", "own"]
