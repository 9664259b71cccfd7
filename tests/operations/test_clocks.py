"""A real scheduler whose clock is wrong, and then steps."""

from tests.pools import Pool, read, script, until, write

# Python loads this into each of the pool's processes, or into the supervisor of which they are forks.
WRONG_CLOCK = """
    import sys, time
    if "scheduler" in sys.orig_argv or "roost.services.supervisor.process" in sys.orig_argv:
        right = time.time
        is_scheduler = lambda: "scheduler" in open("/proc/self/cmdline").read().split(chr(0))
        time.time = lambda: right() + 3600 * int(open({file!r}).read()) * is_scheduler()
"""


def test_the_schedulers_own_clock_holds_no_job_and_charges_nobody(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hours = write(tmp_path / "hours", "5")
    write("site/sitecustomize.py", WRONG_CLOCK.format(file=str(hours)))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    script("job.sh", "echo > started; until [ -e go ]; do sleep 0.05; done")
    with Pool(tmp_path / "pool", split_services=True) as pool:
        limits = "allowed_execute_duration = 600\nperiodic_remove = time() - QDate > 600"
        cluster = pool.submit(f"executable = job.sh\n{limits}\nqueue")
        until(lambda: read("started"))
        write("later", "9").replace(hours)
        until(lambda: list(pool.client.events(types=["clock_checked"])))
        pool.kill("scheduler")
        assert pool.client.accounts()[0].cpu_hours < 0.1
        write("go", "")
        [job] = pool.finish(cluster)
        assert job.succeeded and job.holds == 0 and pool.client.accounts()[0].cpu_hours < 0.1
