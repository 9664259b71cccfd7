"""What commands and scripts load. Imports are most of their time, so each new one is a choice."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from roost.compat import environment
from roost.compat.commands import COMMANDS
from tests.pools import write

# What any program that is typed and speaks JSON loads, and the few small modules that reach the pool.
FLOOR = """import __future__, _socket, collections.abc, contextvars, datetime, fcntl, gc, importlib, json, os
import atexit, select, typing"""
SLOW = {"asyncio", "nats", "ssl", "logging", "pydantic", "duckdb", "rich"}
SLOWISH = {"dataclasses", "inspect", "pathlib", "socket", "subprocess", "threading"}
TO_LOOK = {
    "client": "answers app_views blocking job_views listings pool sharing steering streams views "
    "workflow_views",
    "events": "errors",
    "protocol": "addresses apps calls commands connection home queries rows selection sharing "
    "socket_transport transport waiting",
    "formats": "errors lazy_dataclasses",
}


def loaded(*arguments, **variables):
    command = [sys.executable, "-X", "importtime", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | variables)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()[1:]}


def packages(names):
    return {name.partition(".")[0] for name in names}


def modules(folders):
    return {f"roost.{folder}.{name}" for folder, names in folders.items() for name in names.split()}


@pytest.fixture
def launchers(pool):
    environment.shell_lines(pool.home)
    write("job.sub", "executable = /bin/true\nhold = true\nlog = job.log\nqueue\n")
    pool.client.submit("job.sub")
    return pool.home.path / "bin"


@pytest.mark.parametrize(
    ("command", "limit", "own"),
    [
        ("roost q", f"{FLOOR}, runpy, typer", ("roost.cli.", "roost.client.words", "roost.client.times")),
        ("condor_q", FLOOR, ("roost.compat.commands", "roost.compat.hosts", "roost.compat.in_step")),
    ],
    ids=["roost q", "condor_q"],
)
def test_listing_the_queue_loads_only_what_it_needs(launchers, command, limit, own):
    found = loaded(*(["-m", "roost.cli", "q"] if command == "roost q" else ["-IS", launchers / command]))
    assert packages(found - loaded("-c", limit)) == {"roost"}
    ours = {name for name in found if name.count(".") > 1 and name.startswith("roost.")}
    assert {name for name in ours if not name.startswith(own)} <= modules(TO_LOOK)
    assert "roost.client.pool" in ours


@pytest.mark.parametrize(
    "line",
    ["condor_submit job.sub", "condor_q -nobatch", "condor_history", "condor_status", "condor_rm -all"],
)
def test_the_commands_that_scripts_repeat_load_nothing_slow(launchers, line):
    command, *arguments = line.split()
    assert not packages(loaded("-IS", launchers / command, *arguments)) & (SLOW | SLOWISH)


def test_only_a_command_that_relays_a_terminal_loads_an_event_loop():
    imports = (f"import roost.compat.commands.{module}" for module in {*COMMANDS.values()} - {"ssh_to_job"})
    assert not packages(loaded("-c", "\n".join(imports))) & SLOW


def test_a_script_that_asks_the_bindings_loads_nothing_slow(launchers):
    program = "import htcondor; it = htcondor.Schedd(); it.history('ClusterId == 1'); assert it.query()"
    path = f"{Path(environment.__file__).with_name('modules')}"
    found = loaded("-Sc", program, PYTHONPATH=path)
    assert not packages(found) & (SLOW | SLOWISH) and "roost.formats.submit" not in found
