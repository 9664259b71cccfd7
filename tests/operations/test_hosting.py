"""Services that share a process."""

import psutil

from tests.pools import read, until

TOGETHER = ("scheduler", "access", "workflow", "apps", "projector")


def test_services_share_a_process_and_keep_their_names(make_pool):
    pool = make_pool()
    pids = {each.name: each.pid for each in pool.client.services()}
    assert {name for name in pids if pids[name] == pids["scheduler"]} == {*TOGETHER}
    assert {*TOGETHER} < {*psutil.Process(pids["scheduler"]).cmdline()} and pids["worker"]
    for name in TOGETHER:
        log = read(pool.home.logs / f"{name}.log")
        assert [each for each in TOGETHER if f"{each} is ready" in log] == [name]

    cluster = pool.submit("shell = touch made\nshould_transfer_files = YES\nqueue")
    pool.finish(cluster)
    trace = pool.roost("trace", cluster, "--no-follow").stdout
    assert all(f" {name} on " in trace for name in ("scheduler", "worker", "access"))

    pool.client.sql("SELECT 1")
    until(lambda: not psutil.Process(pids["projector"]).children(), patience_s=30)

    pool.kill("apps")
    assert {each.name for each in pool.client.services() if each.restarts} == {*TOGETHER}
    pool.home.settings_file.write_text("sql_timeout = 9\nsplit_services = true")
    said = pool.roost("reload")
    assert all(name in said.stdout for name in TOGETHER) and "split_services" in said.stdout + said.stderr
    assert pool.pid("worker") == pids["worker"] and pool.finish(cluster)[0].succeeded
