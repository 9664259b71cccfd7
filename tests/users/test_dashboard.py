"""A dashboard has the rights of whoever started it."""

from tests.pools import until
from tests.web import dashboards
from tests.web.dashboards import words


def test_only_its_owner_sees_a_jobs_output(alice, bob):
    ended = alice.run("echo $((6 * 7))nd").id
    running = f"{alice.start('echo $((6 * 7))nd')}.0"
    with dashboards.of_pool(alice.login) as hers, dashboards.of_pool(bob.login) as his:
        for job in (ended, running):
            until(lambda job=job: "42nd" in words(hers.get(f"/jobs/{job}")))
            text = words(his.get(f"/jobs/{job}"))
            assert f"Owner {alice.name}" in text and "42nd" not in text
