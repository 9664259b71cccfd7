"""Access's work for a workflow, with real scripts and files, and the test in place of the log."""

import asyncio
import math
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from roost.events import models as ev
from roost.protocol.addresses import Address
from roost.services.access.effects import RunScript
from roost.services.access.matched_runs import MatchedRuns
from roost.services.access.state import ManagerJob
from roost.services.access.work import Work
from roost.services.access.workflows import watchdog
from roost.services.access.workflows.steps import WorkflowSteps
from roost.services.model import settings
from roost.services.model.pool import Pool
from roost.services.platform import tags
from roost.services.platform.system import System
from roost.services.workflow import advancing
from roost.services.workflow.core import Core, State
from tests.access.driving import Driver, Part
from tests.pools import PATIENCE_S, is_alive, read, script, until, write


class Host:
    def __init__(self, folder):
        self.home, self.address = SimpleNamespace(path=folder), Address("", "", "")
        self.settings, self.system = settings.load(None, {}), System()
        self.host = SimpleNamespace(make_objects=lambda address: self)
        self.core = Core(State())
        self.state = self.core.state
        self.story, self.steps = [], None
        self.driver = Driver(Part(), Work(self, MatchedRuns(Pool())).do, lambda events: self.report(events))
        self.lease_s, self.is_leading = math.inf, asyncio.Event()
        self.is_leading.set()

    async def environment(self, name):
        return {}

    async def still_leading(self):
        await self.is_leading.wait()
        return time.monotonic() + self.lease_s

    def apply(self, events):
        for event in events:
            self.story.append(event.type)
            self.state.apply(event, 0)
        self.core.go_on(time.time())

    def report(self, events):
        self.apply(events)
        asyncio.get_running_loop().call_soon(self.driver.handle, self.steps.attend)

    def start(self, text):
        write("flow.dag", text)
        self.apply([ev.ManagerStarted(**self.about, proc=0, owner="ada")])
        self.workflow = self.state.workflows.live[1]
        job = ManagerJob(
            {"Iwd": os.getcwd(), "Arguments": "-Dag flow.dag", "Out": "o", "Err": "e"}, None, "h"
        )
        state = SimpleNamespace(workflows=self.state.workflows, managers={1: job})
        self.steps = WorkflowSteps(self.driver.core, state, 1)
        self.driver.handle(self.steps.attend)

    about = {"occurred_at": 0.0, "cluster": 1}  # noqa: RUF012


async def soon(condition):
    await asyncio.to_thread(until, condition)


@pytest.fixture
async def host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield (host := Host(tmp_path))
    await host.driver.stop()


async def test_files_are_on_disk_before_the_events_that_vouch_for_them(host, tmp_path, monkeypatch):
    def fsync(fd):
        host.story.append(os.path.basename(os.readlink(f"/proc/self/fd/{fd}")).split(f".{os.getpid()}")[0])

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(System, "sync_file_systems", lambda _, folders: host.story.append(read("made")))
    script("pre.sh", "printf whole >made; exit 1")
    host.start("JOB a none NOOP\nSCRIPT PRE a pre.sh\nSAVE_POINT_FILE a point\nNODE_STATUS_FILE status\n")
    await soon(lambda: "workflow_files_written" in host.story)
    for event, synced in {
        "script_ended": {"whole"},
        "save_point_written": {"point", "save_files", tmp_path.name},
        "workflow_files_written": {"flow.dag.rescue001", "flow.dag.metrics", "status", "flow.dag.dagman.out"},
    }.items():
        assert synced <= set(host.story[: host.story.index(event)])


async def test_held_workflow_starts_no_script_even_one_that_was_asked_for(host):
    def hold_once_asked(events):
        Host.report(host, events)
        if host.workflow.scripts and "jobs_held" not in host.story:
            host.apply([ev.JobsHeld(**host.about, procs=[(0, 0)], reason="revoked", code=1, by="root")])

    host.report = hold_once_asked
    host.start("JOB a none NOOP\nSCRIPT PRE a /bin/touch ran\nSAVE_POINT_FILE a\n")
    await soon(lambda: "save_point_written" in host.story)
    assert not any(isinstance(effect, RunScript) for effect in host.driver.effects)
    host.report([ev.ManagerStarted(**host.about, proc=0, owner="ada", resumed=True)])
    await soon(lambda: "workflow_files_written" in host.story)
    assert read("ran") == ""


async def test_script_is_killed_when_the_lease_ends_and_run_again_once_it_is_renewed(host):
    host.lease_s = 2
    script("slow.sh", "echo $$ >>pids; [ -e go ] || sleep 600")
    host.start("JOB a none NOOP\nSCRIPT PRE a slow.sh\n")
    await soon(lambda: read("pids"))
    host.is_leading.clear()
    await soon(lambda: not any(is_alive(int(pid)) for pid in read("pids").split()))
    write("go", "")
    host.is_leading.set()
    await soon(lambda: "workflow_files_written" in host.story)
    assert len(read("pids").split()) >= 2
    assert (host.workflow.ended.outcome, host.story.count("script_ended")) == ("succeeded", 1)


async def test_removal_kills_a_script_and_all_that_it_started_before_its_end_is_recorded(host):
    script("slow.sh", "sleep 600 & echo $$ $! >pids; wait")
    host.start("JOB a none NOOP\nSCRIPT PRE a slow.sh\n")
    await soon(lambda: read("pids"))
    host.report([ev.JobsRemoved(**host.about, procs=[(0, 0)], reason="enough", by="ada")])
    await soon(lambda: "script_ended" in host.story)
    assert not any(is_alive(int(pid)) for pid in read("pids").split())


def test_watchdog_kills_the_script_when_access_dies():
    with tags.inherited_by_children(tag := tags.new_tag()):
        process = subprocess.Popen(["sleep", "600"])
    command = [sys.executable, "-m", watchdog.__name__, str(tag), str(time.monotonic() + 600)]
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE_S, check=True)
    assert process.wait(PATIENCE_S) == -signal.SIGKILL


async def test_error_in_deciding_fails_that_workflow_with_a_rescue_file(host, monkeypatch):
    monkeypatch.setattr(advancing, "_wind_up", lambda workflow, now: 1 / 0)
    host.start("JOB a none NOOP\n")
    await soon(lambda: "workflow_files_written" in host.story)
    assert "internal error" in host.workflow.ended.reason
    assert "DONE a" in read("flow.dag.rescue001")
