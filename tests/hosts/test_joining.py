"""A shared pool of one head: TLS, join tokens, and users who come and go with no restart."""

import asyncio
import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import nats
import psutil
import pytest

from roost import Client, NoPoolError, RefusedError, RoostError
from roost.client.credentials import log_in
from roost.protocol.addresses import address_in_token, make_token, read_token
from roost.protocol.home import Home
from roost.services.runtime.heads import parse_places
from roost.services.supervisor import control
from roost.services.supervisor.broker import certificates
from tests.hosts.shared_pools import free_place, heads
from tests.pools import PATIENCE_S, until, write

NEAR = "shared_files = true\ntrust_users = true"


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    with heads(tmp_path_factory.mktemp("shared"), cpus=0) as [head]:
        yield head


def held_job(client):
    return client.submit({"executable": "/bin/true", "hold": "true"}, cwd="/tmp").cluster


def absent(head, name):
    """A worker does not wait for its last heartbeat to reach the log."""
    until(lambda: not head.is_present(name))
    return next(each for each in head.client.machines() if each.machine == name)


def test_machine_joins_runs_a_job_comes_back_with_no_token_and_is_revoked(head, tmp_path):
    token = head.roost("token").stdout
    worker = head.start_worker(tmp_path, "--join", token, "--cpus", 1)
    name = socket.gethostname()
    until(lambda: head.is_present(name))
    assert token.strip() not in " ".join(psutil.Process(worker.pid).cmdline())
    job = {"executable": "/bin/true", "transfer_executable": "false"}
    [done] = head.finish(head.client.submit(job, cwd="/tmp").cluster)
    assert (done.exit_code, done.machine) == (0, name)

    twin = head.start_worker(tmp_path / "twin", "--join", token, "--name", name)
    assert f"a machine named {name} is in the pool now" in twin.communicate(timeout=PATIENCE_S)[0]
    worker.terminate()
    assert worker.wait(PATIENCE_S) == 0
    assert absent(head, name).absent_reason == "its worker was stopped"
    again = head.start_worker(tmp_path)
    until(lambda: head.is_present(name))
    head.roost("revoke", "machine", name)
    assert "the pool has revoked" in again.communicate(timeout=PATIENCE_S)[0] and again.returncode == 1


@pytest.mark.parametrize("command", [["token"], ["users", "add", "games"]])
def test_token_that_goes_to_a_file_is_its_owners_alone(head, tmp_path, command):
    (file := tmp_path / "token").touch(0o644)
    with file.open("w") as stdout:
        environ = os.environ | {"ROOST_HOME": str(head.home.path)}
        subprocess.run([sys.executable, "-m", "roost.cli", *command], stdout=stdout, env=environ, check=True)
    assert file.read_text().startswith("roost") and file.stat().st_mode & 0o777 == 0o600
    if command != ["token"]:
        head.client.credentials.revoke("user", "games")


def test_expired_token_lets_no_machine_in(head, tmp_path):
    token = head.client.credentials.join_token(name="brief", lifetime_s=5)
    until(lambda: "brief" not in [each.name for each in head.client.credentials.list()])
    refused = head.start_worker(tmp_path, "--join", token, "--name", "late")
    assert "expired" in refused.communicate(timeout=PATIENCE_S)[0] and refused.returncode == 1


def test_users_are_added_and_revoked_with_no_restart_and_change_only_their_own_jobs(head, tmp_path):
    broker = head.pid("broker")
    with head.log_in("daemon", tmp_path / "a") as owner, head.log_in("bin", tmp_path / "b") as other:
        cluster = held_job(owner)
        assert other.jobs(cluster)[0].owner == "daemon"
        assert (other.remove(cluster).denied, other.edit(cluster, {"Color": 1}).denied) == (1, 1)
        with pytest.raises(RefusedError, match="Owner"):
            owner.edit(cluster, {"Owner": "bin"})
        for forbidden in (other.credentials.list, other.credentials.join_token, lambda: other.drain("head1")):
            with pytest.raises(RefusedError, match="only an administrator"):
                forbidden()
        head.roost("revoke", "user", "daemon")

        def is_cut_off():
            try:
                owner.accounts()
            except NoPoolError as error:
                return "revoked" in str(error)

        until(is_cut_off)
        with head.log_in("bin", tmp_path / "promoted", administrator=True) as promoted:
            assert (promoted.user, promoted.remove(cluster).changed) == ("bin", 1)
    assert head.pid("broker") == broker


def test_broker_wants_tls_and_credentials_and_a_client_wants_its_own_pool(head, tmp_path):
    address = address_in_token("user", head.client.credentials.add_user("sys"))
    with socket.create_connection(("127.0.0.1", urlsplit(address.url).port)) as plain:
        assert b'"tls_required":true' in plain.recv(4096)
    anonymous = address.options() | {"user": None, "password": None, "allow_reconnect": False}
    with pytest.raises(nats.errors.Error, match="Authorization"):
        asyncio.run(nats.connect(**anonymous))
    other_pool = address._replace(authority=certificates.make_authority()[0])
    with pytest.raises(NoPoolError, match="not the pool that made the token"):
        log_in(Home(tmp_path), make_token("user", other_pool._asdict()))
    assert not Home(tmp_path).login_file.exists()


def test_personal_pool_becomes_shared_and_moves_with_its_queue_and_machines(make_pool, tmp_path):
    personal = make_pool(cpus=0)
    cluster = held_job(personal.client)
    with pytest.raises(RefusedError, match="roost up --shared"):
        personal.client.credentials.join_token()
    personal.down()
    with pytest.raises(RoostError, match="cannot change in place"):
        control.up(personal.home, None, {}, print, ",".join(free_place() for _ in range(3)))
    assert "shared at" in personal.roost("up", "--cpus", 0, "--shared", free_place()).stdout
    log_in(Home(tmp_path / "user"), personal.client.credentials.add_user("sys"))
    with Client(tmp_path / "user") as user:
        assert user.jobs(cluster)[0].status == "held"


def test_token_survives_wrapping_and_files_and_names_its_faults(tmp_path):
    token = make_token("user", {"a": "b" * 40})
    (tmp_path / "saved").write_bytes(f"\ufeff{token[:20]}\r\n{token[20:]}\r\n".encode())
    assert read_token("user", f" {token[:20]}\n  {token[20:]}") == read_token("user", str(tmp_path / "saved"))
    for given, fault in [(token[:-3], "cut short"), ("nonsense", "neither a token"), (__file__, "damaged")]:
        with pytest.raises(RoostError, match=fault):
            read_token("user", given)
    with pytest.raises(RoostError, match="goes with `roost login`"):
        read_token("worker", token)


@pytest.mark.parametrize("text", ["", "a,b", "a:1,a:2,b", "a:0", "a:x", "a/b", "u@a", "a b"])
def test_faulty_addresses_are_refused(text):
    with pytest.raises(RoostError):
        parse_places(text)


def test_stopped_machine_finishes_its_run_ends_and_works_when_started_again(head, tmp_path):
    worker = head.join(tmp_path, "leaving", "--cpus", 1)
    job = {"executable": "/bin/sleep", "arguments": "600", "transfer_executable": "false"}
    cluster = head.client.submit(job, cwd="/tmp").cluster
    until(lambda: head.client.jobs(cluster)[0].started_at)
    head.roost("machine", "stop", "leaving", "--reason", "new disks")
    assert worker.poll() is None and head.client.jobs(cluster)[0].status == "running"
    head.client.remove(cluster)
    assert "as an administrator asked" in worker.communicate(timeout=PATIENCE_S)[0] and worker.returncode == 0
    machine = absent(head, "leaving")
    assert (machine.present, machine.drain_reason) == (False, None) and "new disks" in machine.absent_reason


def test_head_token_is_not_left_in_the_process_list(head):
    refused = head.roost("up", "--foreground", "--join", make_token("head", {}), check=False)
    assert refused.returncode == 1 and "name a file that holds it" in refused.stderr


def test_run_uses_a_joined_worker_that_sees_the_callers_folder(head, tmp_path):
    head.join(tmp_path, "near", "--cpus", 1, "--config", write(tmp_path / "near.toml", NEAR))
    assert head.roost("run", "--", "echo", "hi", cwd=tmp_path).stdout == "hi\n"
    assert head.roost("run", "--", "pwd", cwd=tmp_path).stdout == f"{tmp_path}\n"
    head.stop_workers()
