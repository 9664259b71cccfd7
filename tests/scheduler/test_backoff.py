"""Jobs whose runs come to nothing at once, again and again."""

import pytest

from roost.events import models as ev
from roost.protocol import commands
from roost.protocol.selection import Selection
from tests.scheduler.simulation import Simulation

ONE = [("a", 1)]
UNTIL_SUCCESS = {"OnExitRemove": {"expr": "ExitCode == 0"}}
LOOPS = {
    "retried": (UNTIL_SUCCESS, ev.RunExited, {"exit_code": 1}),
    "released": ({"PeriodicRelease": True}, ev.RunFailed, {"reason": "broken", "code": 6}),
    "declined": ({}, ev.RunDeclined, {"reason": "full"}),
    "lost": ({}, ev.RunLost, {"reason": "gone"}),
    "evicted": ({}, ev.RunEvicted, {"reason": "PREEMPT is true"}),
}


def fail_for(pool, seconds, kind=ev.RunExited, fields=LOOPS["retried"][2]):
    for _ in range(seconds):
        pool.tick()
        while pool.running():
            pool.report(pool.start("1.0"), kind, **fields)


@pytest.mark.parametrize("loop", LOOPS)
def test_quick_failures_in_a_row_back_off_and_why_says_so(loop):
    pool, (job, kind, fields) = Simulation(machines=ONE), LOOPS[loop]
    pool.submit(1, job)
    fail_for(pool, 1000, kind, fields)
    waits = [event.backoff_s for event in pool.events(ev.RunClosed)]
    assert waits == [0] * 5 + [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    pool.restart()
    pool.tick()
    assert pool.why(1).reason.startswith("It is backing off after 16 quick failures in a row.")
    assert not pool.running()
    pool.tick(300)
    assert pool.running() == ["1.0"]


def test_a_job_that_backs_off_keeps_no_other_waiting_and_an_edit_or_a_long_run_ends_it():
    pool = Simulation(machines=ONE)
    pool.submit(1, UNTIL_SUCCESS)
    fail_for(pool, 20)
    pool.exit(f"{pool.submit(1, UNTIL_SUCCESS)}.0")
    pool.command(commands.Edit(Selection.of(1), {"Args": "mended"}))
    assert pool.running() == ["1.0"]
    fail_for(pool, 1)
    pool.tick()
    pool.start("1.0")
    pool.tick(60)
    pool.exit("1.0", 1)
    pool.exit("1.0", 1)
    assert [event.backoff_s for event in pool.events(ev.RunClosed)][-3:] == [1, None, 0]
