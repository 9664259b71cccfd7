"""A folder that the first release wrote is upgraded, archived, reported on, rid of a secret and pruned."""

import csv
from pathlib import Path

import pytest

from tests.history.looking import files_with
from tests.pools import Pool, read, script, until, write
from tests.upgrade.pools.jobs import assert_ends_in_one_run, started, waiting_job

SECRET = "pasted-password-7391"
FINISHED, WITH_SECRET, QUEUED, HELD, CHECKPOINTED, RUNNING = range(1, 7)
CHECKPOINTING = """
    if [ ! -e state ]; then echo saved >state; exit 85; fi
    if [ ! -e {here}/checkpointed ]; then touch {here}/checkpointed; exec sleep 600; fi
    echo "resumed from $(cat state)"
"""


def fill(release, pool):
    """It is left running, with a job at work."""

    def run(*arguments):
        return release.roost(pool.home.path, *arguments)

    script("steps.sh", CHECKPOINTING.format(here=Path.cwd()))
    run("up", "--cpus", 4)
    for text in (
        "executable = /bin/true\nqueue 20",
        f"executable = /bin/true\narguments = --password {SECRET}\nenvironment = WORD={SECRET}\nqueue",
        "executable = /bin/true\nrequirements = MY.Go =?= true\nqueue 3",
        "executable = /bin/true\nhold = true\nqueue",
        "executable = steps.sh\nshould_transfer_files = YES\ncheckpoint_exit_code = 85\n"
        "transfer_checkpoint_files = state\noutput = steps.out\nqueue",
        waiting_job("long"),
    ):
        run("submit", write("job.sub", text))
    run("wait", FINISHED, WITH_SECRET)
    until(Path("checkpointed").exists)
    until(lambda: '"checkpoint_accepted"' in run("log", CHECKPOINTED, "--json"))
    run("hold", CHECKPOINTED)
    until(lambda: '"run_closed"' in run("log", CHECKPOINTED, "--json"))
    started("long")


def runs_by_month(pool):
    report = pool.roost("usage", "--since", "7d", "--by", "month", "--format", "csv").stdout
    return sum(int(row["runs"]) for row in csv.DictReader(report.splitlines()))


@pytest.mark.timeout(1200)
def test_through_an_upgrade_archiving_reports_forgetting_and_pruning(first_release, make_pool, tmp_path):
    pool = make_pool(start=False)
    fill(first_release, pool)

    pool.roost("restart", timeout=600)
    jobs, position = pool.client.jobs(), pool.client.position()
    queue = [(job.cluster, job.status) for job in pool.client.queue()]
    assert queue == [*[(QUEUED, "idle")] * 3, (HELD, "held"), (CHECKPOINTED, "held"), (RUNNING, "running")]
    past = pool.client.jobs(at=position // 2)

    pool.roost("archive", "--before", "now")
    pool.roost("rebuild")
    assert pool.client.history() and pool.client.jobs(FINISHED) == jobs[:20]
    assert pool.client.jobs(at=position // 2) == past

    assert runs_by_month(pool) == 23 == pool.client.goodput(since=0)[0].runs
    assert "archived history" in pool.roost("doctor", check=False).stdout
    pool.roost("backup", "--incremental", "backups")

    assert files_with(pool.home.path, SECRET)
    pool.roost("forget", WITH_SECRET, "--yes")
    [forgotten] = pool.client.jobs(WITH_SECRET)
    assert SECRET not in repr(forgotten) and forgotten.completed_at == jobs[20].completed_at

    pool.roost("prune", "--before", "now", "--yes")
    assert pool.client.history() == [] and runs_by_month(pool) == 23

    # The state with which history now begins is all that the services have of the old jobs.
    for snapshot in pool.home.snapshots.iterdir():
        snapshot.unlink()
    pool.kill("scheduler")
    pool.roost("restart", timeout=600)
    assert [(job.cluster, job.status) for job in pool.client.queue()] == queue
    assert_ends_in_one_run(pool, RUNNING, "long")
    pool.client.edit(QUEUED, {"Go": True})
    pool.client.release([HELD, CHECKPOINTED])
    assert [job.succeeded for job in pool.finish([QUEUED, HELD, CHECKPOINTED])] == [True] * 5
    assert read("steps.out") == "resumed from saved\n" and runs_by_month(pool) == 28
    pool.down()
    assert files_with(pool.home.path, SECRET) == []
    with pytest.raises(AssertionError, match=r"cannot use .* for a pool"):
        first_release.roost(pool.home.path, "up")

    restored = Pool(tmp_path / "restored")
    restored.roost("restore", "backups")
    with restored:
        assert restored.client.jobs(FINISHED) == jobs[:20]
        assert restored.client.queue([QUEUED, HELD, CHECKPOINTED]) == jobs[21:26]
