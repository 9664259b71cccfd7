"""Starting and stopping a pool, its settings, and finding a broker."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest

from roost import Client, NoPoolError, RoostError
from roost.protocol.addresses import read_address
from roost.protocol.home import Home
from roost.services.model import settings
from roost.services.supervisor import control
from roost.services.supervisor.broker import find_broker
from tests.pools import Pool, is_alive, read, script, until, write


def test_simultaneous_ups_start_one_pool_and_down_ends_every_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pool = Pool(tmp_path / ("a long näme with $paces and 'quotes' " * 3) / "pool")
    try:
        with ThreadPoolExecutor() as threads:
            ups = list(threads.map(lambda _: control.up(pool.home, None, {"cpus": 1}, print), range(3)))
        assert sum(started.broker is not None for started in ups) == 1
        script("job.sh", "echo $$ >pid; exec sleep 300")
        pool.submit("executable = job.sh\nqueue")
        until(lambda: read("pid"))
        pool.client.sql("SELECT 1")
        services = {service.name: service for service in pool.client.services()}
        assert {"broker", "scheduler", "worker"} <= services.keys()
        assert all(service.heartbeat_age_s < 15 for service in services.values())
        supervisor = psutil.Process(services["broker"].pid).parent()
        everything = [supervisor.pid, *(process.pid for process in supervisor.children(recursive=True))]
        assert int(read("pid")) in everything
    finally:
        pool.down()
    until(lambda: not any(map(is_alive, everything)), patience_s=5)
    assert not control.down(pool.home)


def test_broker_moves_if_its_port_is_taken_while_it_is_down(make_pool):
    pool = make_pool()
    port = urlsplit(read_address(pool.home.user_address_file).url).port
    broker = psutil.Process(pool.pid("broker"))
    supervisor = broker.parent()
    supervisor.suspend()
    try:
        broker.kill()
        until(lambda: not is_alive(broker.pid))
        squatter = until(lambda: listen_on(port))
    finally:
        supervisor.resume()
    with squatter:
        assert pool.finish(pool.submit("executable = /bin/true\nqueue"))[0].succeeded


def listen_on(port):
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError:
        return None


def test_with_no_pool_a_call_says_how_to_start_one(tmp_path):
    began = time.process_time()
    with Client(tmp_path / "nothing") as client, pytest.raises(NoPoolError, match="roost up"):
        client.queue()
    assert time.process_time() - began < 1 and not (tmp_path / "nothing").exists()


def test_flags_win_over_variables_which_win_over_the_file(tmp_path, monkeypatch):
    file = tmp_path / "roost.toml"
    file.write_bytes(
        b'\xef\xbb\xbfcpus = 1\r\nmemory = "1.5 GB"\r\nlease = "2m"\r\n[attributes]\r\nSite = "lab"'
    )
    monkeypatch.setenv("ROOST_CPUS", "2")
    monkeypatch.setenv("ROOST_LEASE", "30s")
    found = settings.load(file, {"cpus": 3, "memory": None})
    assert (found.cpus, found.memory, found.lease, found.attributes) == (3, 1536, 30, {"Site": "lab"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cpu = 1", "unknown setting `cpu` in .*roost.toml; did you mean `cpus`?"),
        ('memory = "lots"', "bad setting `memory` in .*roost.toml: 'lots' is not a size"),
        ("cpus = -1", "bad setting `cpus`"),
        ('start = "1 +"', "bad setting `start`"),
        ("cpus = ", "is not valid TOML: .*"),
    ],
)
def test_faulty_settings_name_the_key_and_start_nothing(tmp_path, text, message):
    home = Home(tmp_path / "pool")
    with pytest.raises(RoostError, match=message):
        control.up(home, write(tmp_path / "roost.toml", text), {}, print)
    assert not home.path.exists()


def test_broker_that_is_not_durable_is_refused(tmp_path):
    with pytest.raises(RoostError, match=r"version 2\.9\.25, and Roost needs 2\.10 .* power cut"):
        find_broker.find(script(tmp_path / "old", "echo nats-server: v2.9.25"), print)


def test_old_or_broken_brokers_on_the_path_are_passed_over(tmp_path, monkeypatch):
    for folder, version in {"old": "2.9.10", "broken": "", "new": "2.10.27"}.items():
        script(tmp_path / folder / "nats-server", f"echo nats-server: v{version}")
    monkeypatch.setenv("PATH", f"{tmp_path}/old:{tmp_path}/broken:{tmp_path}/new")
    assert find_broker.find(None, print) == (f"{tmp_path}/new/nats-server", (2, 10, 27))


@pytest.mark.parametrize("packaged", ["2.10.27", "2.9.10"])
def test_old_broker_in_the_cache_is_replaced_but_only_by_a_durable_one(tmp_path, monkeypatch, packaged):
    cached = script(tmp_path / "cache/roost/nats-server", "echo nats-server: v2.9.11")
    script(tmp_path / "package/usr/sbin/nats-server", f"echo nats-server: v{packaged}")
    script(tmp_path / "bin/apt-get", ": >nats-server.deb")
    script(tmp_path / "bin/dpkg", f"/bin/cp -r {tmp_path}/package root")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(find_broker, "OTHER_FOLDERS", ())
    if packaged == "2.9.10":
        with pytest.raises(RoostError, match=r"(?s)version 2\.9\.10.*Install it with"):
            find_broker.find(None, print)
    else:
        assert find_broker.find(None, print) == (str(cached), (2, 10, 27))


def test_broker_that_does_not_start_is_reported_with_its_signal_and_its_own_words(tmp_path):
    broken = script(
        tmp_path / "b", '[ "$1" = --version ] && exec echo nats-server: v2.10.27; echo no luck; kill -ALRM $$'
    )
    home = Home(tmp_path / "pool")
    with pytest.raises(RoostError, match=r"(?s)the broker does not start: .*Alarm clock.*no luck"):
        control.up(home, None, {"broker": broken}, print)
    assert not home.is_running()


def test_with_no_broker_and_no_apt_the_install_command_is_printed(tmp_path, monkeypatch):
    script(tmp_path / "bin/dnf", "true")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(find_broker, "OTHER_FOLDERS", ())
    with pytest.raises(RoostError, match="sudo dnf install nats-server"):
        find_broker.find(None, print)
    assert not os.path.exists(tmp_path / "cache")
