"""`kill -9` of each process loses nothing acknowledged and does nothing twice."""

import os
import re
import shutil
import signal
from collections import Counter
from pathlib import Path

import psutil

from tests.pools import is_alive, read, script, until, write

WAITING_JOB = 'echo $$ >"pid.$1"; until [ -e "stop.$1" ]; do sleep 0.05; done; echo "done $1"; exit 5'


def submit_many(pool, count):
    """Jobs that note each start, and of which each hundredth waits at a gate, so that a kill is mid-way."""
    script(
        "job.sh",
        """
        echo "$2" >>"$1/starts"
        (($2 % 100 == 99)) && until [ -e "$1/gate.$2" ]; do sleep 0.05; done
        echo "result $2" >"result.$2"
        """,
    )
    return pool.submit(f"""
        executable = job.sh
        arguments = {Path.cwd()} $(Process)
        should_transfer_files = YES
        log = jobs.log
        queue {count}""")


def assert_each_ran_once(pool, cluster, count):
    for proc in range(99, count, 100):
        write(f"gate.{proc}", "")
    assert [job.succeeded for job in pool.finish(cluster)] == [True] * count
    completions = pool.client.sql(
        "SELECT count(*), count(DISTINCT proc) FROM events WHERE type = 'job_completed'"
    )
    assert completions.rows == [(count, count)]
    assert sorted(map(int, read("starts").split())) == list(range(count))
    assert all(read(f"result.{proc}") == f"result {proc}\n" for proc in range(count))
    records = Counter(re.findall(r"^(00[015]) \(\d+\.(\d+)", read("jobs.log"), re.MULTILINE))
    assert (len(records), set(records.values())) == (3 * count, {1})
    reports = pool.client.sql("SELECT count(*) FROM events WHERE type IN ('run_started', 'run_exited')")
    assert reports.rows == [(2 * count,)]


def kill_midway(pool, name, started):
    until(lambda: len((read("starts") or "").split()) >= started)
    pool.kill(name)


def test_scheduler_then_broker_killed_in_the_middle_of_500_jobs(make_pool):
    pool = make_pool()
    cluster = submit_many(pool, 500)
    kill_midway(pool, "scheduler", 110)
    kill_midway(pool, "broker", 250)
    assert_each_ran_once(pool, cluster, 500)


def test_worker_access_and_projector_killed_in_the_middle(make_pool):
    pool = make_pool()
    cluster = submit_many(pool, 400)
    for name, started in [
        ("access", 30),
        ("worker", 110),
        ("projector", 120),
        ("worker", 220),
        ("access", 300),
    ]:
        kill_midway(pool, name, started)
    assert_each_ran_once(pool, cluster, 400)


def start_waiting_jobs(pool, count=1):
    script("job.sh", WAITING_JOB)
    cluster = pool.submit(f"executable=job.sh\narguments=$(Process)\noutput=out.$(Process)\nqueue {count}")
    return cluster, [int(until(lambda proc=proc: read(f"pid.{proc}"))) for proc in range(count)]


def test_exit_while_the_worker_is_away_is_not_lost(make_pool):
    pool = make_pool()
    cluster, pids = start_waiting_jobs(pool, 2)
    worker = pool.pid("worker")
    os.kill(worker, signal.SIGSTOP)
    write("stop.0", "")
    until(lambda: not is_alive(pids[0]))
    os.kill(worker, signal.SIGKILL)
    assert [(job.exit_code, job.runs) for job in pool.finish(f"{cluster}.0")] == [(5, 1)]
    write("stop.1", "")
    assert [(job.exit_code, job.runs) for job in pool.finish(f"{cluster}.1")] == [(5, 1)]


def test_runs_of_a_dead_keeper_are_killed_and_reported_lost(make_pool):
    pool = make_pool()
    cluster, [pid] = start_waiting_jobs(pool)
    psutil.Process(pid).parent().kill()
    assert until(lambda: pool.client.runs(cluster)[0].outcome) == "lost"
    assert not is_alive(pid)
    write("stop.0", "")
    assert [(job.exit_code, job.runs) for job in pool.finish(cluster)] == [(5, 2)]
    assert read("out.0") == "done 0\n"


def test_runs_are_killed_when_their_lease_passes(make_pool):
    pool = make_pool(lease="4s")
    cluster, [pid] = start_waiting_jobs(pool)
    scheduler = pool.pid("scheduler")
    os.kill(scheduler, signal.SIGSTOP)
    until(lambda: not is_alive(pid))
    write("stop.0", "")
    os.kill(scheduler, signal.SIGCONT)
    assert pool.finish(cluster)[0].exit_code == 5
    runs = pool.client.runs(cluster)
    assert (runs[0].outcome, runs[-1].outcome) == ("lost", "completed") and "lease" in runs[0].reason


def test_job_outlives_the_supervisor_and_the_next_up_adopts_it(make_pool):
    pool = make_pool()
    cluster, [pid] = start_waiting_jobs(pool)
    services = [service.pid for service in pool.client.services()]
    psutil.Process(services[0]).parent().kill()
    until(lambda: not any(map(is_alive, services)) and not pool.home.is_running())
    assert is_alive(pid)
    pool.up()
    write("stop.0", "")
    assert [(job.exit_code, job.runs) for job in pool.finish(cluster)] == [(5, 1)]


def test_restart_gives_the_same_answers_with_or_without_snapshots_and_projections(make_pool):
    pool = make_pool()
    pool.finish(pool.submit("executable=/bin/true\nlog=done.log\nqueue 3"))
    waiting = pool.submit("executable=/bin/true\nrequirements=MY.Go =?= true\nlog=waiting.log\nqueue 3")
    pool.client.hold(f"{waiting}.1", reason="not yet")
    pool.client.remove(f"{waiting}.2")
    before = pool.client.jobs(), pool.client.runs(), read("waiting.log")
    os.unlink("done.log")
    for deleted in ([], [pool.home.snapshots, pool.home.projections]):
        pool.down()
        for folder in deleted:
            shutil.rmtree(folder)
        pool.up()
        assert (pool.client.jobs(), pool.client.runs(), read("waiting.log")) == before
        assert not Path("done.log").exists()
    pool.client.edit(waiting, {"Go": True})
    pool.client.release(waiting)
    assert [job.status for job in pool.finish(waiting)] == ["completed", "completed", "removed"]
    assert pool.submit("executable=/bin/true\nqueue") == waiting + 1
