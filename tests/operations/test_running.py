"""One shared pool, with a joined worker and a user, as its administrator looks after it."""

import asyncio
import gzip
import io
import json
import os
import signal
import tarfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from roost import LogLine, RefusedError
from roost.protocol.addresses import read_address
from roost.protocol.home import Home
from roost.services.runtime import launch
from roost.services.runtime.heads import read_head
from roost.services.runtime.objects import Objects
from roost.services.supervisor import control
from roost.services.supervisor.backups import backup
from roost.services.supervisor.health import doctor, report
from tests.hosts.shared_pools import free_place, heads
from tests.operations.receivers import has_recovered, states, webhook
from tests.pools import PATIENCE_S, read, script, until

SECRETS = ("hook-s3cret", "smtp-s3cret", 'env "s3cret"\\', "argument-s3cret", "inherited-s3cret")
SETTINGS = """
[alerts]
after = 5
webhook = "{url}"
command = ["sh", "-c", "cat >> {folder}/alerts", "argument-s3cret"]
[logs]
max_size = 1
[notify]
smtp_password = "smtp-s3cret"
[environment]
LICENCE = 'env "s3cret"\\'
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with webhook("/hook-s3cret") as (url, posted):
        settings = SETTINGS.format(url=url, folder=folder)
        (folder / "head1").mkdir()
        (folder / "head1/roost.toml").write_text(settings)
        with heads(folder, cpus=1) as [head], head.log_in("daemon", folder / "user") as user:
            worker = head.join(folder / "far", "far", "--cpus", 1)
            yield SimpleNamespace(**locals(), far=Home(folder / "far"))


@pytest.fixture
def head(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield site.head
    site.head.client.remove(None, force=True)
    for home, text in ((site.head.home, site.settings), (site.far, "")):
        if (read(home.settings_file) or "") != text:
            assert reload(home, text).error is None


def reload(home, text):
    home.settings_file.write_text(text)
    [outcome] = control.reload(home).values()
    return outcome


def gated_job(client, machine):
    """It runs until a file `go` appears."""
    program = script("gate.sh", f"until [ -e {Path.cwd()}/go ]; do sleep 0.1; done").absolute()
    job = {"executable": program, "transfer_executable": "false", "requirements": f'Machine == "{machine}"'}
    cluster = client.submit(job).cluster
    until(lambda: client.jobs(cluster)[0].started_at)
    return cluster


def faults(home):
    return {each.check: each for each in asyncio.run(doctor.examine(home)) if each.status == "fault"}


def test_doctor_finds_nothing_on_a_head_a_worker_or_for_a_user(head, site):
    found = json.loads(head.roost("doctor", "--json").stdout)
    assert {each["check"] for each in found} >= {"broker", "disk", "clocks", "credentials", "versions"}
    assert faults(site.far) == faults(Home(site.folder / "user")) == {}


def test_doctor_names_the_fix_for_open_and_for_revoked_credentials(head, tmp_path):
    head.log_in("bin", tmp_path).close()
    (tmp_path / "login.json").chmod(0o644)
    assert faults(Home(tmp_path))["credentials"].fix == f"chmod go= {tmp_path}/login.json"
    (tmp_path / "login.json").chmod(0o600)
    head.client.credentials.revoke("user", "bin")
    refused = until(lambda: faults(Home(tmp_path)).get("credentials"))
    assert "revoked" in refused.text and "roost login" in refused.fix


def test_missing_machine_and_service_are_told_once_and_so_is_their_return(head, site):
    silent = [head.pid("workflow"), psutil.Process(site.worker.pid).children()[0].pid]
    subjects = [("service", "workflow"), ("machine", "far")]
    with ThreadPoolExecutor() as threads:
        lines = head.client.operations.problems(follow=True)
        followed = threads.submit(next, (each for each in lines if each.text == "machine far is back"))
        for pid in silent:
            os.kill(pid, signal.SIGSTOP)
        try:
            until(lambda: all(states(site.posted, *each)[-1:] == ["alert"] for each in subjects))
            assert "machine far is missing" in head.roost("problems").stdout
        finally:
            for pid in silent:
                os.kill(pid, signal.SIGCONT)
        assert followed.result(PATIENCE_S).level == "recovered"

    def by_command():
        return [json.loads(line) for line in (read(site.folder / "alerts") or "").splitlines()]

    for told in (lambda: site.posted, by_command):
        until(lambda told=told: all(has_recovered(told(), *each) for each in subjects))
    with pytest.raises(RefusedError, match="administrator"):
        list(site.user.operations.problems())


def test_trace_follows_a_job_on_a_joined_worker_for_its_owner_alone(head, site):
    cluster = gated_job(site.user, "far")
    trace, seen = site.user.operations.trace(f"{cluster}.0"), []
    while not any(isinstance(each, LogLine) and each.text.startswith("runs ") for each in seen):
        seen.append(next(trace))
    Path("go").touch()
    seen += trace
    lines = [(each.service, each.machine, each.text) for each in seen if isinstance(each, LogLine)]
    assert len(lines) == len(set(lines)) and ("scheduler", "head1", "sends start to far") in lines
    assert any(line[:2] == ("worker", "far") and line[2].endswith("status 0") for line in lines)
    assert [each for each in seen if not isinstance(each, LogLine)] == list(
        head.client.events(f"{cluster}.0")
    )
    assert "worker on far" in head.roost("trace", cluster).stdout

    other = head.client.submit({"executable": "/bin/true", "hold": "true"}).cluster
    for job, refusal in ((other, "belongs to"), (999, "no job 999"), ("1-2", "one job")):
        with pytest.raises(RefusedError, match=refusal):
            list(site.user.operations.trace(job))


def test_reload_stops_no_job_and_keeps_the_last_good_settings(head, site):
    clusters = [gated_job(head.client, machine) for machine in ("head1", "far")]
    scheduler, port = head.pid("scheduler"), int(free_place().partition(":")[2])
    more = f'[attributes]\nSite = "new"\n[metrics]\nport = {port}\n'
    outcome = reload(head.home, f"object_store = 500\n{site.settings}{more}")
    assert (outcome.restarted, outcome.need_restart) == (["worker"], ["object_store"])
    assert reload(site.far, more).restarted == ["worker"]
    until(lambda: [each.attributes.get("Site") for each in head.client.machines()] == ["new", "new"])

    good = launch.settings_in_use(head.home)
    head.home.settings_file.write_text("kill_grace = 'soon'")
    refused = head.roost("reload", check=False)
    assert refused.returncode == 1 and "bad setting `kill_grace`" in refused.stderr
    taken = read_head(head.home).places[0][1]
    assert "bad setting `metrics`" in reload(head.home, f"[metrics]\nport = {taken}").error
    assert launch.settings_in_use(head.home) == good and head.pid("scheduler") == scheduler
    until(lambda: any("`kill_grace`" in each.text for each in head.client.operations.problems()))

    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{port}/metrics"
    ) as page:
        families = {each.name: each.samples for each in text_string_to_metric_families(page.read().decode())}
    assert sum(each.value for each in families["roost_jobs"] if each.labels["status"] == "running") == 2
    assert 'roost_machine_held_cpus{machine="far"} 1.0' in site.user.operations.metrics()
    Path("go").touch()
    assert [(job.exit_code, job.runs) for job in head.finish(clusters)] == [(0, 1), (0, 1)]


def test_disk_under_its_reserve_refuses_new_jobs_and_lets_running_ones_finish(head, site):
    cluster = gated_job(head.client, "head1")
    reload(head.home, f'disk_reserve = "100000TB"\n{site.settings}')
    with pytest.raises(RefusedError, match=r"disk is full.*disk_reserve"):
        site.user.submit({"executable": "/bin/true"})
    until(lambda: head.client.machines()[1].absent_reason == "its disk is full")
    assert "head1" in faults(site.far)["disk"].text
    Path("go").touch()
    assert head.finish(cluster)[0].exit_code == 0
    until(lambda: states(site.posted, "disk", "head1"))
    reload(head.home, site.settings)
    assert head.finish(gated_job(head.client, "head1"))[0].exit_code == 0


def test_nothing_is_deleted_from_the_object_store_during_a_backup(head):
    async def use(work):
        objects = Objects(read_address(head.home.service_address_file))
        try:
            return await work(objects)
        finally:
            await objects.close()

    class Meddling(io.BytesIO):
        def write(self, data):
            if not deleting:
                deleting.append(threads.submit(asyncio.run, use(lambda objects: objects.delete("spare"))))
                wait(deleting, timeout=1)
            return super().write(data)

    deleting, file = [], Meddling()
    asyncio.run(use(lambda objects: objects.put("spare", io.BytesIO(b"needed a moment ago"))))
    with ThreadPoolExecutor() as threads:
        asyncio.run(backup.write(head.home, file))
    assert b"needed a moment ago" in gzip.decompress(file.getvalue())
    assert not asyncio.run(use(lambda objects: objects.has("spare")))


def test_logs_rotate_under_the_processes_that_write_them(head):
    for name in ("broker", "worker"):
        with (head.home.logs / f"{name}.log").open("a") as log:
            log.write("filler\n" * 200_000)
    until(lambda: all((head.home.logs / f"{name}.log.1").exists() for name in ("broker", "worker")))
    head.client.credentials.join_token()
    until(lambda: "Reloaded" in read(head.home.logs / "broker.log"))
    assert "filler" not in read(head.home.logs / "broker.log") + read(head.home.logs / "worker.log")


def test_report_holds_no_secret_even_one_that_was_logged(head, site):
    job = {"executable": "/bin/true", "getenv": "true", "hold": "true"}
    head.client.submit(job, environ={"PLAIN": "inherited-s3cret"})
    own, token = read_head(head.home), head.client.credentials.join_token()
    passwords = [
        read_address(file).password for file in (head.home.user_address_file, site.folder / "user/login.json")
    ]
    logged = [*SECRETS[:-1], own.secret, own.authority_key, token, *passwords, site.url]
    with (head.home.logs / "access.log").open("a") as log:
        log.writelines(f"{each} {each!r} {json.dumps(each)}\n" for each in logged if each != "hook-s3cret")
    asyncio.run(report.write(head.home, file := io.BytesIO()))
    file.seek(0)
    with tarfile.open(fileobj=file) as archive:
        texts = {Path(each.name).name: archive.extractfile(each).read().decode() for each in archive}
    assert {"versions.json", "doctor.json", "problems.json", "broker.log"} <= texts.keys()
    assert json.loads(texts["settings-in-use.json"])["environment"] == {"LICENCE": "[hidden]"}
    assert "access is ready" in texts["access.log"] and json.loads(texts["pool.json"])["log_answers"]
    for secret in ("s3cret", own.secret, own.authority_key.splitlines()[1], token[20:60], *passwords):
        assert [name for name, text in texts.items() if secret in text] == [], secret
