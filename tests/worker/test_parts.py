"""Parts of the worker that need no pool, and those for which stand-ins play the kernel and the driver."""

import asyncio
import getpass
import os
import time

import pytest

from roost.events.models import JobMatched, Offer
from roost.protocol.addresses import Address
from roost.protocol.home import Home
from roost.services.model import settings
from roost.services.platform import cgroups, tags
from roost.services.platform.system import System
from roost.services.runtime.host import Host
from roost.services.worker.core import Done, Resumed
from roost.services.worker.files.kept_files import KeptFiles
from roost.services.worker.machine import admission
from roost.services.worker.machine.attribute_script import AttributeScript
from roost.services.worker.machine.local import LocalMachine
from roost.services.worker.machine.sensors import Sensors
from roost.services.worker.process import programs
from roost.services.worker.process.keeper_link import KeeperLink
from roost.services.worker.run_work import WORK, RunWork
from roost.services.worker.runs.run import Do, ToKeeper
from roost.services.worker.tools import Tools
from tests.pools import is_alive, read, script, write
from tests.worker.harness import Bench, order

OFFER = Offer(
    cpus=4, memory_mb=1000, disk_kb=1000, attributes={}, gpus=[{"Id": "0"}], resources={"cameras": 1}
)


def match(proc, **share):
    share = {"cpus": 1, "memory_mb": 1, "disk_kb": 1, **share}
    return JobMatched(occurred_at=0, cluster=1, proc=proc, run=1, machine="a", slot=proc + 1, **share)


@pytest.mark.parametrize(
    ("held", "asked", "refusal"),
    [
        ({"cpus": 3}, {}, None),
        ({"cpus": 4}, {}, "the worker has too little free of its cpus"),
        ({"cpus": 4}, {"cpus": 2, "borrowed_cpus": 2, "lenders": [(1, 0)]}, None),
        (
            {"cpus": 4},
            {"borrowed_cpus": 1, "lenders": [(9, 9)]},
            "the worker has too little free of its cpus",
        ),
        ({"memory_mb": 1000}, {}, "the worker has too little free of its memory"),
        ({"gpus": ["0"]}, {"gpus": ["0"]}, "GPU 0 is not free"),
        ({}, {"gpus": ["1"]}, "GPU 1 is not free"),
        ({"ports": [20001]}, {"ports": [20001]}, "job 1.0 has port 20001"),
        (
            {"resources": {"cameras": 1}},
            {"resources": {"cameras": 1}},
            "the worker has too little free of its cameras",
        ),
    ],
)
def test_a_run_is_admitted_against_what_is_free(held, asked, refusal):
    found = admission.lack_of_room(match(1, **asked), [match(0, **held)], OFFER, System().port_user)
    assert (found and found.reason) == refusal


@pytest.mark.parametrize("ignored", [False, True])
def test_input_counts_on_chosen_devices_of_users_who_are_not_ignored(tmp_path, ignored):
    os.utime(write(tmp_path / "pts0", ""), (time.time() - 5, 0))
    write(tmp_path / "other", "")
    chosen = {"terminal_devices": [f"{tmp_path}/pts*"], "console_devices": []}
    chosen["ignored_users"] = [getpass.getuser()] * ignored
    live = Sensors(settings.load(None, chosen), System()).read([])
    assert (live["KeyboardIdle"] == live["ConsoleIdle"]) == ignored and live["KeyboardIdle"] >= 5


def test_a_program_that_hangs_is_killed_with_its_children(tmp_path):
    command = ["bash", "-c", "setsid sleep 600 & echo $! > pid; wait"]
    with pytest.raises(programs.ProgramError, match="did not end within 2 s"):
        asyncio.run(programs.run(System(), command, tags.new_tag(), 2, str(tmp_path), {}))
    assert not is_alive(int(read(tmp_path / "pid")))


def test_the_last_good_output_of_the_attribute_script_stands(tmp_path):
    chosen = settings.load(None, {"attribute_script": ["cat", str(tmp_path / "ad")]})
    for text in ("\ufeffHeat = 70\r\n- update:true\r\n", "Heat = = 1"):
        write(tmp_path / "ad", text)
        asyncio.run(AttributeScript(chosen, tmp_path, System()).refresh())
        assert dict(AttributeScript(chosen, tmp_path, System()).attributes) == {"Heat": 70}


@pytest.mark.parametrize("shared", [False, True])
def test_cgroups_are_made_only_in_one_that_the_pool_has_to_itself(tmp_path, shared):
    proc, scope = tmp_path / "proc", tmp_path / "fs" / "pool.scope"
    write(proc / "mountinfo", f"35 24 0:30 / {scope.parent} rw shared:9 - cgroup2 cgroup2 rw\n")
    write(proc / "cgroup", "0::/pool.scope\n")
    write(scope / "cgroup.controllers", "cpu memory\n")
    write(scope / "cgroup.procs", f"{os.getpid()}\n" + f"{os.getpid() + 1}\n" * shared)
    cgroups.step_aside(proc)
    assert read(scope / "cgroup.subtree_control") == (None if shared else "+memory")
    if not shared:
        write(proc / "cgroup", f"0::/pool.scope/{cgroups.SERVICES_GROUP}\n")
    assert cgroups.usable_parent(proc) == (None if shared else str(scope))


def test_memory_is_switched_on_above_the_subgroup_that_systemd_made(tmp_path):
    write(tmp_path / "mountinfo", f"35 24 0:30 / {tmp_path} rw shared:9 - cgroup2 cgroup2 rw\n")
    write(tmp_path / "cgroup", f"0::/roost.service/{cgroups.SERVICES_GROUP}\n")
    control = write(tmp_path / "roost.service" / "cgroup.subtree_control", "")
    cgroups.step_aside(tmp_path)
    assert read(control) == "+memory"


async def run_in_cgroup(folder, command):
    """Carry out one run with a real keeper and no broker, and return its last report."""
    tools = Tools(Host(Home(folder), settings.load(None, {}), Address("nats://unused", "", "")), folder)
    tools.scratch_space.make()
    keeper = await KeeperLink.connect(folder)
    bench = Bench(LocalMachine(tools, tools.settings), resumed=Resumed(keeper.identity, [], {}, str(folder)))
    notices, effects = (
        keeper.notices(),
        bench.obey(order(job={"Cmd": command, "Iwd": str(folder)}, memory_mb=200)),
    )
    try:
        while not bench.run.record.has_ended:
            match effects.pop(0) if effects else None:
                case None:
                    effects += bench.handle(await anext(notices))
                case ToKeeper(told):
                    keeper.send(**told)
                case Do(run, work, arguments) if not work.endswith("timer"):
                    effects += bench.handle(
                        Done(run, work, await WORK[work](RunWork(tools, run), *arguments))
                    )
    finally:
        keeper.send("quit")
    return bench.run.record.reports[-1]


@pytest.mark.parametrize(("oom", "exceeded"), [(1, "memory"), (0, None)])
def test_only_a_kill_at_the_runs_own_cgroup_limit_is_its_fault(tmp_path, oom, exceeded):
    way_back = write(tmp_path / cgroups.SERVICES_GROUP / "cgroup.procs", "")
    kernel = f"cd roost-[0-9a-f]*/; printf 'oom {oom}\\noom_kill 1\\n' > memory.events; kill -9 $$"
    last = asyncio.run(run_in_cgroup(tmp_path, str(script(tmp_path / "job.sh", kernel))))
    assert (last.type, getattr(last, "exceeded", None)) == ("run_failed" if oom else "run_exited", exceeded)
    [limit] = tmp_path.glob("*/memory.max")
    assert read(limit) == str(256 * 2**20)
    assert read(limit.with_name("cgroup.procs")) == read(way_back) == read(tmp_path / "keeper.lock")


async def test_kept_files_that_expired_before_their_pruning_are_no_error(tmp_path):
    kept = KeptFiles(tmp_path, settings.Settings(), None, None, System())
    kept.add("ada", (1, 0, 1), 5)
    kept.forget((1, 0, 1))
    await kept.prune((1, 0, 1))
    assert not list((tmp_path / "kept").iterdir())
