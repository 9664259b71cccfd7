"""examples/clouds/local.toml on a personal pool, as its user would run it."""

import json
import os
import signal
from pathlib import Path

import psutil

from tests.clouds.providers.guests import endings, finish_gated, submit_gated, until_running
from tests.pools import until, write

EXAMPLE = Path(__file__).parents[3] / "examples/clouds/local.toml"


def listed(pool, *command):
    return json.loads(pool.roost("cloud", *command, "--json").stdout)


def processes_of(pool):
    """Those of its VMs, and its jobs, which name the test's folder."""
    folders = str(pool.home.local_vms), f"{os.getcwd()}/"
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if any(word.startswith(folders) for word in each.info["cmdline"] or ())]


def has_cloud_service(pool):
    return any(service.name == "cloud" for service in pool.client.services())


def test_a_burst_with_the_cloud_service_killed_midway(make_pool):
    pool = make_pool(start=False)
    pool.roost("up", "--cpus", 0, "--config", EXAMPLE)
    assert listed(pool, "vms") == []
    cluster = submit_gated(pool, 12)
    until(lambda: list(pool.client.events(types=["vm_requested"])))
    pool.kill("cloud")
    until_running(pool, 6)
    pool.kill("cloud")
    until(lambda: [(vm["cloud"], vm["state"]) for vm in listed(pool, "vms")] == [("here", "running")] * 3)
    [status] = listed(pool, "status")
    assert [status[key] for key in ("enabled", "vms", "max_vms", "cpus", "memory_mb")] == [
        True,
        3,
        3,
        6,
        6144,
    ]
    assert "3/3" in pool.roost("cloud", "status").stdout
    until(lambda: "Cloud here: it is at its quota of 3 VM(s)." in pool.roost("why", cluster).stdout)
    assert {each.reason for each in pool.client.reasons()} == {"waits for a cloud's quota"}
    assert len(processes_of(pool)) >= 12
    busiest = pool.client.position()

    finish_gated(pool, cluster)
    assert endings(pool) == ["retired"] * 3
    assert [run.outcome for run in pool.client.runs()] == ["completed"] * 12
    assert len(listed(pool, "vms", "--at", busiest)) == 3
    [(hours, goodput_s)] = pool.client.sql("SELECT vm_hours, goodput_s FROM clouds").rows
    assert 0 < goodput_s <= 2 * hours * 3600
    until(lambda: len(pool.client.machines()) == 1 and not processes_of(pool))


def test_down_and_a_dead_supervisor_leak_nothing(make_pool):
    pool = make_pool(cpus=0, clouds={"here": {"driver": "local", "max_vms": 1, "cpus": 2, "memory": "1GB"}})

    def kill_supervisor():
        os.kill(int(pool.home.lock_file.read_text()), signal.SIGKILL)
        until(lambda: not pool.home.is_running())

    submit_gated(pool, 2)
    until_running(pool, 2)
    pool.down()
    assert processes_of(pool) == list(pool.home.local_vms.iterdir()) == []

    pool.up()
    until_running(pool, 2)
    assert endings(pool) == ["retired", None]
    [vm] = pool.client.clouds.vms()
    worker_pid = (pool.home.local_vms / vm.id / "run/supervisor.lock").read_text()
    kill_supervisor()
    pool.up()
    Path("go").touch()
    assert [job.runs for job in pool.finish(1)] == [2, 2]
    assert (pool.home.local_vms / vm.id / "run/supervisor.lock").read_text() != worker_pid

    Path("go").unlink()
    submit_gated(pool, 2)
    until_running(pool, 2)
    kill_supervisor()
    pool.down()
    assert processes_of(pool) == list(pool.home.local_vms.iterdir()) == []


def test_clouds_come_and_go_with_reloads_and_are_steered(make_pool):
    pool = make_pool(cpus=0)
    clouds, scheduler = pool.client.clouds, pool.pid("scheduler")
    table = '[clouds.{}]\ndriver = "local"\ncpus = 1\nmemory = "1GB"\nidle_timeout = "1h"\nmax_vms = {}\n'
    assert not has_cloud_service(pool)
    assert "the pool has no clouds" in pool.roost("cloud", "enable", "a", check=False).stderr

    write(
        pool.home.settings_file,
        table.format("a", 2) + table.format("b", 2) + 'aliases = ["far"]\npriority = 1',
    )
    pool.roost("reload")
    assert listed(pool, "aliases") == [{"alias": "far", "clouds": ["b"]}]
    assert listed(pool, "images") == listed(pool, "prices") == []
    pool.roost("cloud", "disable", "a", "--reason", "repairs")
    assert pool.client.submit({"executable": "/bin/true", "request_cpus": 2}).warnings
    assert pool.client.submit({"executable": "/bin/true", "+TargetClouds": '"a"'}).warnings == ()
    until(lambda: "Cloud a: it is disabled: repairs" in pool.client.why(2).reason)

    cloud_service, good = pool.pid("cloud"), pool.home.settings_file.read_text()
    for faulty, key in [
        (table.format("a", '"many"'), "clouds.a.max_vms"),
        (table.format("a", 1).replace('"local"', '"command"') + 'command = ["x"]', "clouds.a.driver"),
    ]:
        write(pool.home.settings_file, faulty)
        assert f"`{key}`" in pool.roost("reload", check=False).stderr
    assert (pool.pid("cloud"), [each.cloud for each in clouds.status()]) == (cloud_service, ["a", "b"])
    write(pool.home.settings_file, good.replace("max_vms = 2", "max_vms = 3", 1))
    pool.roost("reload")
    assert [(each.enabled, each.max_vms) for each in clouds.status()] == [(False, 3), (True, 2)]

    cluster = submit_gated(pool, 2, '+TargetClouds = "far"')
    until_running(pool, 2)
    until(lambda: [vm.state for vm in clouds.vms()] == ["running"] * 2)
    first, second = (vm.id for vm in clouds.vms("b"))
    assert second in pool.roost("cloud", "quota", "b", 1).stdout
    pool.roost("cloud", "kill", first)
    until(lambda: [run.outcome for run in pool.client.runs(cluster)].count("evicted") == 1)
    assert [vm.state for vm in clouds.vms()] == ["retiring"]
    pool.roost("cloud", "quota", "b", "--reset")
    until_running(pool, 2)

    write(pool.home.settings_file, "")
    pool.roost("reload")
    finish_gated(pool, cluster)
    assert endings(pool) == ["killed", "retired", "retired"]
    until(lambda: not has_cloud_service(pool))
    assert (clouds.status(), pool.pid("scheduler"), pool.home.clouds_file.exists()) == ([], scheduler, False)

    write(pool.home.settings_file, good)
    pool.roost("reload")
    assert [each.enabled for each in clouds.status()] == [False, True]
    pool.roost("cloud", "enable", "a")
    assert pool.finish(2)[0].machine.startswith("a-1-")
