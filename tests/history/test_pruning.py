"""A prune deletes what had ended, and nothing that is live or is counted."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import roost
from roost import RoostError
from roost.services.model.settings import Settings
from roost.services.supervisor.backups import restoring
from tests.history.looking import catalog_of
from tests.pools import script, until, write


def live_rows(views, clusters, at):
    listed = ", ".join(map(str, clusters))
    queries = [f"FROM {table} WHERE cluster IN ({listed}) ORDER BY ALL" for table in ("events", "jobs")]
    return [views.sql(query, at=at).rows for query in (*queries, "FROM machines", "FROM nodes ORDER BY ALL")]


def usage(pool):
    return list(pool.client.usage(by="machine"))


def shares(pool):
    return [(each.account, round(each.cpu_hours, 6)) for each in pool.client.accounts()]


def test_what_had_ended_goes_and_the_rest_carries_on(make_pool):
    pool = make_pool()
    pool.finish(old := pool.submit("executable = /bin/sleep\narguments = 0.2\nqueue 5"))
    held = pool.submit("executable = /bin/true\nhold = true\nqueue 2")
    pool.client.release(f"{held}.0")
    write("first.sub", "executable = /bin/true\nqueue")
    write("second.sub", "executable = /bin/true\nhold = true\nqueue")
    dag = write("two.dag", "JOB A first.sub\nJOB B second.sub\nPARENT A CHILD B")
    workflow = pool.client.dag.submit(dag).workflow
    [second] = until(lambda: [job.cluster for job in pool.client.queue() if job.node == "B"])
    pool.finish(f"{held}.0")
    pool.finish(last := pool.submit("executable = /bin/true\nqueue"))
    live = [held, workflow, second - 1, second]
    counted = usage(pool), shares(pool)

    assert "nothing to prune" in pool.roost("prune", "--before", "1d ago").stdout
    refused = pool.roost("prune", "--before", "now", check=False, input="")
    assert "6 job(s)" in refused.stdout and "--yes" in refused.stderr and pool.client.jobs(old)
    with pytest.raises(RoostError, match="has not come yet"):
        pool.client.operations.prune(datetime.now(UTC) + timedelta(days=1))
    before = live_rows(pool.client, live, at := pool.client.position())
    pool.roost("prune", "--before", "now", "--yes")

    def check(views):
        assert views.jobs([old, last]) == []
        events, *tables = live_rows(views, live, begins)
        assert [events[: len(before[0])], *tables] == before
        with pytest.raises(RoostError, match=f"history now begins at position {begins}"):
            views.jobs(at=begins - 1)

    begins = catalog_of(pool).pruned.position
    assert begins >= at
    check(pool.client)
    pool.client.export("log.jsonl")
    check(roost.open_log("log.jsonl"))
    assert (usage(pool), shares(pool)) == counted
    pool.roost("backup", "backup")
    pool.down()

    pool = make_pool(start=False)
    restoring.prepare(pool.home, Path("backup"))
    pool.up()
    check(pool.client)
    assert (usage(pool), shares(pool)) == counted
    pool.client.release([held, second])
    assert all(job.succeeded for job in pool.finish([held, workflow]))
    counted = usage(pool), shares(pool)
    assert pool.client.operations.prune(None).jobs == 5
    assert pool.client.jobs() == [] and (usage(pool), shares(pool)) == counted
    assert pool.submit("executable = /bin/true\nqueue") == last + 1


def test_retention_prunes_by_itself_while_a_job_runs(make_pool):
    pool = make_pool(retention="2s")
    script("wait.sh", "until [ -e go ]; do sleep 0.05; done")
    running = pool.submit("executable = wait.sh\nqueue")
    ended = pool.submit("executable = /bin/true\nqueue")
    until(lambda: pool.client.jobs(ended) == [], 180)
    assert "`retention` prunes 1 job(s)" in (pool.home.logs / "supervisor.log").read_text()
    assert [(job.status, job.runs) for job in pool.client.jobs(running)] == [("running", 1)]


@pytest.mark.parametrize("given", [365, "365", "6m", "0d", "a year"])
def test_retention_that_could_mean_something_else_is_refused(given):
    with pytest.raises(ValueError, match="90d"):
        Settings(retention=given)
