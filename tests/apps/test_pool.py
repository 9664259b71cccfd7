"""Apps on a real pool: health checks, the commands, and restarts."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.apps.web import EXAMPLE, PATIENCE, describe, get, port_ranges
from tests.cli.conftest import Command
from tests.pools import Pool, is_alive, read, script, until, write

# On a loaded machine, a worker may be slow enough to pass for lost.
QUICKLY = 'restart = { delay = 0.1, lost_after = "1h" }\nupdate = { healthy_for = 0, stop_delay = 0 }\n'
roost = Command()


@pytest.fixture(scope="module")
def file_pool(tmp_path_factory):
    with Pool(tmp_path_factory.mktemp("pool"), ports=port_ranges(1)[0], split_services=True) as pool:
        yield pool


@pytest.fixture
def pool(file_pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROOST_HOME", str(file_pool.home.path))
    yield file_pool
    for app in file_pool.client.apps():
        file_pool.client.app.delete(app.name)
        file_pool.client.app.wait(app.name, **PATIENCE)
    file_pool.client.remove(None, force=True)


def start(pool, text, wait=True):
    pool.client.app.apply(write("app.toml", f'name = "it"\n{QUICKLY}{text}'))
    assert not wait or pool.client.app.wait("it", **PATIENCE).status == "healthy"


def instance(pool, number, state):
    return until(
        lambda: [
            each
            for each in pool.client.instances("it", with_ended=True)
            if (each.instance, each.state) == (number, state)
        ]
    )[0]


def test_the_example_and_the_commands(pool):
    shutil.copytree(EXAMPLE, "example", ignore=shutil.ignore_patterns("*.logs"))
    write("example/web.toml", read("example/web.toml").replace('grace = "10s"', "grace = 120\ntimeout = 60"))
    assert roost("app", "check", "example/web.toml").stdout.startswith("web, 2 instance(s): python3 serve.py")
    assert roost("app", "apply", "example/web.toml", "--wait").stdout.endswith("web is healthy.\n")
    assert [get(each) for each in pool.client.endpoints()] == [
        f"hello from version 1, instance {number}\n" for number in (1, 2)
    ]
    assert '"GET / HTTP/1.1" 200' in read("example/web.logs/2.log")
    assert "is unchanged" in roost("app", "apply", "example/web.toml").stdout
    addresses = [f"{each['host']}:{each['port']}" for each in roost.json("app", "endpoints", "web")]
    assert roost("app", "endpoints", "web", "--plain").stdout.split() == addresses
    assert "2/2" in roost("app", "list").stdout
    assert f"http={addresses[1].partition(':')[2]}" in roost("app", "status", "web").stdout

    then = pool.client.position()
    assert roost.json("app", "scale", "web", 1, "--wait")[0]["instances"] == 1
    assert [len(roost.json("app", "instances", *more)) for more in ([], ["--at", then], ["--all"])] == [
        1,
        2,
        2,
    ]
    assert roost.json("sql", "SELECT count(*) AS n FROM app_endpoints", "--at", then) == [{"n": 2}]
    roost("app", "restart", "web", "--wait")
    assert [(each["version"], each["is_wanted"]) for each in roost.json("app", "versions", "web")] == [
        (1, False),
        (2, True),
    ]

    assert "Apps will replace 1 of them" in roost("rm", "--all").stderr
    until(lambda: [each.instance for each in pool.client.endpoints()] == [4])

    # Though some of its jobs were removed, and one runs for ever.
    assert roost("wait", "--check").stdout == "0 job(s) ended.\n"
    assert "no version 9" in roost.error("app", "rollback", "web", "--to", 9)
    assert "there is no app wbe" in roost.error("app", "scale", "wbe", 2)
    assert "not a duration" in roost.error("app", "scale", "web", 3, "--timeout", "soon")
    write("example/web.toml", read("example/web.toml").replace("instances = 2", "instances = 3\nmemmory = 1"))
    assert "`memmory`: there is no such key; did you mean `memory`?" in roost.error(
        "app", "apply", "example/web.toml"
    )
    assert [(each["version"], each["wanted"]) for each in roost.json("app", "list")] == [(2, 1)]
    assert roost("app", "delete", "web", "--wait").stdout.endswith("web is deleted.\n")
    assert roost.json("app", "list") == roost.json("q") == []


def test_why_names_what_each_machine_lacks_and_who_holds_it(pool):
    job = pool.submit("executable = /bin/sleep\narguments = 600\nrequest_memory = 7GB\nqueue")
    start(pool, 'command = "sleep 600"\nmemory = "2GB"', wait=False)
    waiting = until(lambda: pool.client.instances("it")[0].cluster)
    for subject in ("it", "it:1", waiting):
        said = roost("why", subject).stdout
        assert "asks for 2,048 MB of memory and 1,024 are free" in said
        assert f"{job}.0 ({pool.client.user}) holds 7,168 MB of memory" in said
    assert "0 of 1 healthy" in roost.error("app", "wait", "it", "--timeout", "0.1")
    pool.client.remove(job)
    assert roost("app", "wait", "it").stdout == "it is healthy.\n"


def test_a_command_check_withdraws_an_instance_and_then_has_it_replaced(pool):
    script(
        "check.sh", '[ "$1" = "$PORT_A" ] && [ ! -e "sick-$ROOST_APP_INSTANCE" ] || { echo so sick; exit 4; }'
    )
    text = 'command = "exec sleep 600"\nports = { a = "any" }\n'
    text += 'health = { command = ["./check.sh", "$PORT_A"], interval = 0.1, timeout = 60, failures = %d }'
    start(pool, text % 100_000)
    Path("sick-1").touch()
    assert instance(pool, 1, "unhealthy").reason == "the command exited with 4: so sick"
    assert pool.client.endpoints("it") == []
    Path("sick-1").unlink()
    instance(pool, 1, "healthy")
    start(pool, text % 2)
    Path("sick-2").touch()
    assert instance(pool, 2, "failed").reason.startswith("it failed its health check 2 time(s) in a row")
    assert instance(pool, 3, "healthy").replaces == 2


def test_a_check_that_hangs_is_killed(pool):
    check = 'command = "echo $$ > pid; exec sleep 600", interval = 0.1, timeout = 0.5, grace = 600'
    start(pool, f'command = "exec sleep 600"\nhealth = {{ {check} }}', wait=False)
    first = int(until(lambda: read("pid")))
    until(lambda: pool.client.instances("it")[0].reason == "the command did not end within 0.5 s")
    until(lambda: not is_alive(first))
    pool.client.app.delete("it")
    pool.client.app.wait("it", **PATIENCE)
    until(lambda: not is_alive(int(read("pid") or first)))


def test_a_tcp_check_on_a_port_asked_for_by_number(pool):
    [[port, _]] = port_ranges(1)
    write(
        "listen.py",
        """
        import os, socket, time
        while not os.path.exists("go"):
            time.sleep(0.05)
        server = socket.create_server(("127.0.0.1", int(os.environ["PORT_DATA"])))
        while server.accept():
            pass
        """,
    )
    command = json.dumps([sys.executable, "-S", "listen.py"])
    ports = f'ports = {{ spare = "any", data = {port} }}'
    start(
        pool,
        f'command = {command}\n{ports}\nhealth = {{ tcp = true, port = "data", interval = 0.1 }}',
        wait=False,
    )
    until(lambda: pool.client.instances("it")[0].reason == f"port {port}: Connection refused")
    Path("go").touch()
    assert instance(pool, 1, "healthy").ports["data"] == port


def test_words_and_files_reach_the_program_as_they_were_written(pool):
    words = ["two words", "it's", '"', "", "$HOME", "$$(Cpus)", "$(x)", "a\nb", "é\\", "$"]
    script("say.sh", 'printf "%s\\0" "$@" "$ODD" "$(cat data)" "$PWD" done; exec sleep 600')
    write("data", "sent")
    command = json.dumps(["./say.sh", *words, "at $${PORT_A}/$ROOST_APP"])
    start(
        pool, f'command = {command}\nfiles = ["data"]\nports = {{ a = "any" }}\nenvironment.ODD = "a \'$$(b)"'
    )
    until(lambda: read("it.logs/1.log").endswith("done\0"))
    *said, folder, _, _ = read("it.logs/1.log").split("\0")
    assert said == [*words, f"at ${pool.client.endpoints('it')[0].port}/it", "a '$$(b)", "sent"]
    assert folder != os.getcwd()


def test_a_program_that_keeps_exiting_is_backed_off(pool):
    write("app.toml", 'name = "it"\ncommand = "exit 0"\nrestart.delay = "5m"\nupdate.max_failures = 1')
    said = roost("app", "apply", "app.toml", "--wait", status=1).stderr
    assert "it exited with code 0" in said and "It is backing off until" in said
    assert (pool.client.app_status("it").failures, pool.client.queue()) == (1, [])


def test_a_suspended_instance_is_withdrawn_and_not_given_up(pool):
    pool.client.app.apply(describe())
    pool.client.app.wait("web", **PATIENCE)
    first = pool.client.instances("web")[0]
    pool.client.suspend(first.cluster)
    until(lambda: len(pool.client.endpoints("web")) == 2)
    pool.client.resume(first.cluster)
    assert pool.client.app.wait("web", **PATIENCE).failures == 0


def test_no_crash_loses_or_doubles_an_instance(pool):
    start(pool, 'command = "echo $$ > $ROOST_APP_INSTANCE.pid; exec sleep 600"\ninstances = 2')
    first = pool.client.instances("it")[0].cluster
    pool.kill("worker")
    for count, snapshot_is_lost in [(4, False), (3, True)]:
        pool.client.app.scale("it", count)
        if snapshot_is_lost:
            (pool.home.snapshots / "apps").unlink(missing_ok=True)
        pool.kill("workflow")
        assert pool.client.app.wait("it", **PATIENCE).healthy == count
    # One dies while the service is away.
    os.kill(pool.pid("workflow"), signal.SIGSTOP)
    os.kill(int(until(lambda: read("1.pid"))), signal.SIGKILL)
    until(lambda: pool.client.history(first))
    pool.kill("workflow")
    assert instance(pool, 1, "failed").reason == "it was killed by signal 9"
    assert pool.client.app.wait("it", **PATIENCE).healthy == 3
    assert [each.instance for each in pool.client.instances("it")] == [2, 3, 5]
    assert [job.cluster - first for job in pool.client.queue()] == [1, 2, 4]

    pool.down()
    pool.up()
    until(lambda: len(pool.client.runs(live=True)) == 3 and pool.client.app_status("it").healthy == 3)
    assert [each.instance for each in pool.client.instances("it")] == [2, 3, 5]

    # With no app left the service stops reading, and must find its place again.
    pool.client.app.delete("it")
    pool.client.app.wait("it", **PATIENCE)
    pool.finish(pool.submit("executable = /bin/true\nqueue"))
    pool.kill("workflow")
    start(pool, 'command = "exec sleep 600"')
    assert [each.instance for each in pool.client.instances("it", with_ended=True)] == [1]
