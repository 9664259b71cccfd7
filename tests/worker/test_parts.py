"""Parts of the worker that need no pool."""

import asyncio
import getpass
import os
import time

import pytest

from roost.events.models import JobMatched, Offer
from roost.services.model import settings
from roost.services.platform import tags
from roost.services.platform.system import System
from roost.services.worker.files.kept_files import KeptFiles
from roost.services.worker.machine import admission
from roost.services.worker.machine.attribute_script import AttributeScript
from roost.services.worker.machine.sensors import Sensors
from roost.services.worker.process import programs
from tests.pools import is_alive, read, write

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


async def test_kept_files_that_expired_before_their_pruning_are_no_error(tmp_path):
    kept = KeptFiles(tmp_path, settings.Settings(), None, None, System())
    kept.add("ada", (1, 0, 1), 5)
    kept.forget((1, 0, 1))
    await kept.prune((1, 0, 1))
    assert not list((tmp_path / "kept").iterdir())
