"""Why a job waits, and what a machine holds."""

import os
import re
import signal
import socket
import subprocess
import sys

from tests.pools import until, write
from tests.sharing.jobs import shell, sleeper, started, statuses


def condor(pool, command, *arguments):
    program = f"from roost.compat.commands.main import main; main({command!r}, '')"
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)


def test_why_tells_never_from_not_now_and_names_the_holder(pool, roost):
    holder = started(pool, sleeper(pool, request_memory="1500MB"))
    job = f"{sleeper(pool, request_memory='1200MB')}.0"
    [why] = roost.json("why", job)
    assert why["can_run"] and why["holders"][0].startswith(f"{holder}.0 ")
    steps = [(step.turned_away, step.left, step.lasting) for step in pool.client.why(job).funnel]
    assert steps == [(2, 1, True), (1, 0, False)]
    for text in roost("why", job).stdout, condor(pool, "condor_q", "-better-analyze", job).stdout:
        assert re.search(r"2 +1  can never fit  request_memory\n +1 +0  full now +free memory\n", text)
        assert why["holders"][0] in text and "request_memory to 548MB, and it can start on b" in text
    until(lambda: "<- waits: free memory" in roost("q", job).stdout)
    assert "<-" not in roost("q", job, "--at", pool.client.position()).stdout


def test_submitting_warns_of_a_job_that_can_never_run(pool, roost):
    write("big.sub", "executable = /bin/true\nrequest_memory = 3GB\nqueue 2")
    warning = "no machine in the pool can run"
    assert re.search(f"{warning} .* has 2,048 in all", roost("submit", "big.sub").stderr)
    submitted = condor(pool, "condor_submit", "big.sub")
    assert submitted.returncode == 0 and warning in submitted.stderr and warning not in submitted.stdout
    until(lambda: roost("q").stdout.count("<- can never run: request_memory") == 4)
    assert roost("submit", "big.sub", "-a", "request_memory=2GB").stderr == ""


def test_the_queue_is_listed_while_the_scheduler_is_silent(make_pool, roost):
    pool = make_pool(split_services=True)
    cluster = sleeper(pool, request_cpus=3)
    scheduler = pool.pid("scheduler")
    os.kill(scheduler, signal.SIGSTOP)
    try:
        listing = roost("q").stdout
    finally:
        os.kill(scheduler, signal.SIGCONT)
    assert f"{cluster}.0" in listing and "<-" not in listing


def test_a_job_that_needs_a_taken_port_is_told_who_has_it(pool, roost):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    holder = started(pool, sleeper(pool, on="a", host_ports=port))
    waiter = shell(pool, "true", on="a", host_ports=port)
    assert f"{holder}.0 ({pool.client.user}) holds port {port} on a" in roost("why", waiter).stdout
    pool.client.remove(holder)
    assert pool.finish(waiter)[0].succeeded
    assert pool.client.runs(waiter)[0].ports == [port]


def test_a_concurrency_limit_holds_across_machines(pool):
    cluster = sleeper(pool, count=3, concurrency_limits="solver")
    assert statuses(pool, cluster) == ["running", "running", "idle"]
    why = pool.client.why(cluster)
    assert [step.test for step in why.funnel] == ["limit solver"] and len(why.holders) == 2
    pool.client.remove(f"{cluster}.0")
    until(lambda: statuses(pool, cluster) == ["removed", "running", "running"])


def test_status_of_a_machine_adds_up(pool, roost):
    cluster = shell(pool, "printf -v held %5000000s; sleep 600; true", request_gpus=1, request_memory=512)
    [detail] = until(lambda: [each for each in pool.client.inspect_machines("b") if each.used["memory_mb"]])
    assert detail.runs[0].gpus == pool.client.jobs(cluster)[0].gpus == ["0"]
    assert 0 < detail.used["memory_mb"] < detail.held["memory_mb"] == 512
    [row] = roost.json("status", "b")
    assert (row["free_gpus"], row["free_memory_mb"]) == (0, 1536)
    assert (row["detail"]["free"]["gpus"], row["detail"]["free"]["memory_mb"]) == (0, 1536)
    text = roost("status", "b").stdout
    assert re.search(rf"{cluster}\.0 holds +1 +512MB .* GPU 0\n", text) and re.search(
        r"free +1 +1\.5GB", text
    )


def test_factors_are_set_and_shown(pool, roost):
    pool.finish(shell(pool, "true", accounting_group="lab", accounting_group_user="eve"))

    def account():
        return next(row for row in roost.json("users") if row["account"] == "lab.eve")

    assert account()["cpu_hours"] > 0
    roost("users", "factor", "lab.eve", "4")
    assert re.search(r"lab\.eve@\S+ +[0-9.]+ +4\.00 +0 ", condor(pool, "condor_userprio").stdout)
    changed = condor(pool, "condor_userprio", "-setfactor", "lab.eve@anywhere", "2.5")
    assert changed.stdout == "The priority factor of lab.eve@anywhere was set to 2.500000\n"
    assert re.search(r"lab\.eve +[0-9.]+ +2\.5 ", roost("users").stdout)
    roost("users", "factor", "lab.eve", "default")
    roost("users", "reset", "lab.eve")
    assert (account()["factor"], account()["cpu_hours"]) == (1, 0)
    for factor in "0", "nan", "inf", "high":
        assert "factor" in roost.error("users", "factor", "lab.eve", factor)
    assert "no account lab.eva" in roost.error("users", "reset", "lab.eva")
