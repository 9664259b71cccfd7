"""Revocations that the pool cannot see through at once."""

from roost.events import models as ev
from roost.services.scheduler.core import Roster
from tests.scheduler.simulation import Simulation


def test_the_run_of_a_revoked_machine_that_does_not_answer_waits_for_its_lease():
    pool = Simulation()
    pool.submit(1, {})
    pool.start("1.0")
    pool.record(pool.core.handle(Roster({("machine", "a"): "admin"}), pool.now))
    pool.record(pool.core.tick(lambda machine: 50 * (machine == "a"), pool.now))
    reason = pool.why(1).reason
    assert "it was revoked (by user admin)" in reason and "roost machine give-up a" in reason
    assert not pool.events(ev.RunClosed)
    pool.record(pool.core.tick(lambda machine: 200 * (machine == "a"), pool.now))
    [closed] = pool.events(ev.RunClosed)
    assert "revoked" in closed.reason and pool.core.pool.runs[1, 0].match.machine == "b"


def test_a_revoked_users_jobs_are_held_as_they_come_and_others_go_on():
    pool = Simulation()
    pool.submit(9, {}, max_materialize=2)
    pool.submit(1, {}, user="ben")
    pool.record(pool.core.handle(Roster({("user", "ada"): "admin", ("user", "ben"): None}), pool.now))
    pool.exit("1.0")
    pool.submit(1, {})
    found = {job.id: job.status for job in pool.views().queue()}
    assert found == {"1.1": "held", "1.2": "held", "2.0": "running", "3.0": "held"}
