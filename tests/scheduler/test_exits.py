"""An exit that races with an order to stop still counts."""

import pytest

from roost.events import models as ev
from roost.protocol import commands, sharing
from roost.protocol.selection import Selection
from tests.scheduler.simulation import Simulation

STOPS = {
    "hold": commands.Act("hold", Selection.of(1)),
    "vacate": commands.Act("vacate", Selection.of(1)),
    "drain": sharing.ActOnMachine("drain", "a", evict=True),
}


@pytest.mark.parametrize("code", [0, 1])
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("stop", STOPS)
def test_a_job_that_exits_as_it_is_stopped_completes(stop, ranks, code):
    pool = Simulation()
    pool.submit(ranks, {"JobUniverse": 11} if ranks > 1 else {})
    matches = [pool.start(job) for job in pool.running()]
    pool.command(STOPS[stop], "admin")
    for match in matches:
        pool.report(match, ev.RunExited, exit_code=code, outbox="box")
    for match in matches:
        pool.report(match, ev.OutputsLanded, files=1, output_bytes=1)
    found = [(job.status, job.exit_code, job.runs) for job in pool.views().history()]
    assert found == [("completed", code, 1)] * ranks


def test_a_hold_stands_if_the_job_is_to_be_retried():
    pool = Simulation(quick_failure=0)
    pool.submit(1, {"OnExitRemove": {"expr": "ExitCode == 0"}})
    pool.start("1.0")
    pool.command(STOPS["hold"])
    pool.exit("1.0", 1)
    [job] = pool.views().queue()
    assert (job.status, job.exits, pool.running()) == ("held", 1, [])


def test_a_rank_that_fails_because_another_was_evicted_runs_again():
    pool = Simulation()
    pool.submit(2, {"JobUniverse": 11})
    first, second = map(pool.start, pool.running())
    pool.command(commands.Act("vacate", Selection.of("1.1")))
    pool.report(first, ev.RunExited, exit_code=1)
    pool.report(second, ev.RunEvicted, reason="asked")
    assert [run.match.run for run in pool.core.pool.runs.values()] == [2, 2]
