"""What the scheduler makes of a machine's own suspensions and evictions."""

from roost.events import models as ev
from roost.protocol import commands
from roost.protocol.orders import Heartbeat
from roost.protocol.selection import Selection
from tests.scheduler.simulation import Simulation


def seen(pool):
    """The status in SQL and in `why`, and whether the worker is told to keep the run frozen."""
    beat = Heartbeat(machine="a", offer=pool.core.pool.machines["a"].offer, runs=[(1, 0, 1)])
    [(_, contact)] = pool.core.heartbeat(beat, pool.now).effects
    [status] = {pool.views().queue()[0].status, pool.why(1).status}
    return status, bool(contact.suspended)


def test_a_job_is_suspended_while_its_machine_or_its_owner_wants_that():
    pool = Simulation()
    jobs, match = Selection.of(pool.submit(1, {})), pool.start("1.0")
    pool.report(match, ev.RunSuspended, by_machine=True)
    assert seen(pool) == ("suspended", False)
    assert pool.command(commands.Act("continue", jobs))["skipped"] == {"suspended by its machine": 1}
    pool.command(commands.Act("suspend", jobs))
    assert seen(pool) == ("suspended", True)
    pool.command(commands.Act("continue", jobs))
    assert seen(pool) == ("suspended", False)
    pool.report(match, ev.RunContinued)
    assert seen(pool) == ("running", False)


def test_a_job_evicted_for_memory_asks_for_what_it_used_and_why_says_if_no_machine_has_that():
    pool = Simulation()
    pool.submit(1, {"RequestMemory": 128})
    for used_mb in (700, 1100):
        pool.report(pool.start("1.0"), ev.RunEvicted, reason="memory is short", used_memory_mb=used_mb)
    assert [match.memory_mb for match in pool.events(ev.JobMatched)] == [128, 700]
    why = pool.why(1)
    assert not why.can_run and "the 1100 MB of memory that it used" in why.reason
    assert why.suggestion == "Make it use less memory, or add a machine that has more."
    assert pool.views().queue()[0].request_memory_mb == 1100
