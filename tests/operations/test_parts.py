"""The parts that need no broker."""

import asyncio
import json
import logging
import os
import signal
from dataclasses import replace

import pytest

from roost import RoostError, ServiceInfo
from roost.protocol.home import Home
from roost.protocol.operations import Examination, Vitals, clock_ahead_s
from roost.services.model import settings
from roost.services.model.settings.operations import AlertSettings, LogSettings
from roost.services.runtime import launch, problems
from roost.services.runtime.diagnostics import VERSION
from roost.services.supervisor import reloading
from roost.services.supervisor.child import Child
from roost.services.supervisor.health import doctor, rotation
from roost.services.supervisor.health.alerts import Alerts
from roost.services.supervisor.settings_sources import Sources
from tests.operations.receivers import webhook
from tests.pools import read, until

HEAD = Vitals("supervisor", "head", VERSION, 0, 9000, 256, "2.10.27")
SERVICES = [ServiceInfo("broker", 1, 0.0, 0), ServiceInfo("scheduler", 2, 1.0, 0)]


def troubles(*vitals, services=SERVICES, log_answers=True, own_clock_ahead_s=0):
    findings = doctor.judge(Examination(0, log_answers, services, [HEAD, *vitals], []), own_clock_ahead_s)
    return [(each.check, each.text) for each in findings if each.status != "ok" and each.fix]


def test_doctor_judges_clocks_versions_disks_and_services():
    far = replace(HEAD, machine="far", broker_version=None)
    assert troubles(far) == []
    assert troubles(replace(far, ahead_s=-90)) == [("clocks", "the clock of far is 90 s behind the head's")]
    assert troubles(own_clock_ahead_s=5) == [("clocks", "the clock here is 5 s ahead of the head's")]
    for check, found in (
        ("versions", troubles(replace(far, version="0.0.1"))),
        ("versions", troubles(replace(far, broker_version="2.11.0"))),
        ("disk", troubles(replace(far, free_mb=10))),
        ("broker", troubles(log_answers=False)),
        ("services", troubles(services=[SERVICES[0], replace(SERVICES[1], heartbeat_age_s=None)])),
    ):
        assert [each[0] for each in found] == [check]


def test_slow_answer_is_not_taken_for_a_wrong_clock():
    assert [clock_ahead_s(its, 100, 130) for its in (90, 100, 129, 135)] == [-10, 0, 0, 5]


def test_doctor_speaks_of_a_pool_that_is_down_and_changes_nothing(tmp_path):
    (tmp_path / "roost.toml").write_text("cpsu = 1")
    found = {each.check: each for each in asyncio.run(doctor.examine(Home(tmp_path)))}
    assert "`cpus`" in found["settings"].text and "roost up" in found["services"].fix
    assert os.listdir(tmp_path) == ["roost.toml"]


@pytest.mark.parametrize(
    ("change", "restarted", "need_restart"),
    [
        ({}, [], []),
        ({"alerts": {"after": 9}}, [], []),
        ({"scheduler": {"preempt": True}}, ["scheduler"], []),
        ({"lease": 9}, ["scheduler", "worker", "worker.b"], []),
        ({"machines": {"b": {"cpus": 9}}}, ["worker.b"], []),
        ({"machines": {"c": {}}}, [], ["machines.b", "machines.c"]),
        (
            {"machine": "other", "trust_users": True, "sql_timeout": 9},
            ["projector"],
            ["machine", "trust_users"],
        ),
    ],
)
def test_reload_restarts_only_who_is_concerned(change, restarted, need_restart):
    old = settings.load(None, {"machines": {"b": {}}})
    new, outcome = reloading.plan(old, settings.load(None, {"machines": {"b": {}}} | change))
    assert (outcome.restarted, sorted(outcome.need_restart)) == (restarted, need_restart)
    assert (new.machine, new.trust_users, [*new.machines]) == (old.machine, False, ["b"])


async def test_settings_with_which_a_service_does_not_start_are_taken_back(tmp_path):
    home = Home(tmp_path)
    home.run.mkdir()
    (sources := Sources.of(home, None, {})).save(home)
    home.settings_in_use_file.write_text((good := sources.load()).model_dump_json())
    fussy = f"cd {tmp_path}; grep -q sql_timeout.:4321 run/settings.json && exit 1; echo >up; exec sleep 60"
    child = Child(["projector"], ["sh", "-c", fussy], tmp_path)
    reloader = reloading.Reloader(home, [child], heard=True)
    child.start()
    running = asyncio.create_task(reloader.run())
    try:
        await asyncio.to_thread(until, lambda: read(tmp_path / "up"))
        (tmp_path / "up").unlink()
        home.settings_file.write_text("sql_timeout = 4321")
        os.kill(os.getpid(), signal.SIGHUP)
        await asyncio.to_thread(until, lambda: read(tmp_path / "up"))
        child.heard("projector")
        await asyncio.to_thread(until, home.reloaded_file.exists)
    finally:
        running.cancel()
        await child.stop(1)
    assert "the projector does not start" in reloading.outcome(home).error
    assert launch.settings_in_use(home) == reloader.settings == good


def test_bad_webhook_is_refused_without_repeating_it():
    with pytest.raises(RoostError, match=r"`alerts\.webhook`") as refusal:
        settings.load(None, {"alerts": {"webhook": "file:///s3cret"}})
    assert "s3cret" not in str(refusal.value)


async def test_alert_reaches_the_webhook_and_the_command_as_text(tmp_path):
    text = f'"; $(touch {tmp_path}/ran) `id`\n\x1b[2J é'
    with webhook() as (url, posted):
        command = ["sh", "-c", f'printf %s "$ROOST_ALERT" > {tmp_path}/text; cat > {tmp_path}/json']
        alerts = Alerts(
            lambda: AlertSettings(command=command, webhook=url), problems.Reporter(["s"], "m"), "m"
        )
        alerts.tell("machine", "far", True, text)
        delivering = asyncio.create_task(alerts.deliver())
        await asyncio.to_thread(until, lambda: posted and read(tmp_path / "json"))
        delivering.cancel()
    assert posted == [json.loads(read(tmp_path / "json"))]
    assert posted[0]["text"] == read(tmp_path / "text") == text and not (tmp_path / "ran").exists()


async def test_warning_that_repeats_does_not_crowd_out_others():
    reporter = problems.Reporter(["worker"], "far")
    for line in [1] * 1000 + [2]:
        reporter.handle(logging.LogRecord("", logging.WARNING, "file", line, "line %d", (line,), None))
    assert [line.text[:6] for _, line in reporter._unsent] == ["line 1"] * problems.MAX_ALIKE + ["line 2"]


def test_rotation_keeps_so_many_files_and_an_open_one_goes_on(tmp_path):
    with (tmp_path / "worker.log").open("ab", buffering=0) as log:
        for letter in b"abc":
            log.write(bytes([letter]) * 2**20)
            rotation.rotate(tmp_path, LogSettings(max_size=1, keep=2))
        log.write(b"d")
    assert [(file.name, file.read_text()[:2]) for file in sorted(tmp_path.iterdir())] == [
        ("worker.log", "d"),
        ("worker.log.1", "cc"),
        ("worker.log.2", "bb"),
    ]


def test_doctor_is_not_content_with_runs_on_a_machine_that_does_not_answer():
    machines = [
        {"machine": "dead", "notes": ["absent: its worker fell silent"], "runs": [{}, {}]},
        {"machine": "empty", "notes": ["absent: its worker fell silent"], "runs": []},
        {"machine": "full", "notes": ["absent: its disk is full"], "runs": [{}]},
        {"machine": "busy", "notes": [], "runs": [{}]},
    ]
    [found] = doctor.stranded_runs(machines, {"full"})
    assert found.status == "fault" and "2 run(s)" in found.text and "give-up dead" in found.fix
