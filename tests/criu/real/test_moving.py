"""Unchanged programs move between a head and a joined machine, where their owner has another uid."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.hosts.far_machines import far_machine
from tests.pools import until

pytestmark = pytest.mark.timeout(1800)
PROGRAMS = Path(__file__).with_name("programs")
STEPS, PATIENCE_S = 4, 600
# Queries that came any faster would take the cpu from the move.
LOOK_S = 0.5
MACHINES = ("head1", "far")


@pytest.fixture(scope="module")
def far(head, open_folder):
    (open_folder / "hidden").mkdir()
    with far_machine(head, open_folder / "far", open_folder / "hidden", "far") as link:
        yield link


def undisturbed(program, place):
    (folder := place / "undisturbed").mkdir()
    for step in range(STEPS):
        (folder / f"gate.{step}").touch()
    with open(program.with_name("steps.txt")) as steps:
        options = {"stdin": steps, "cwd": folder, "env": {"PATH": os.defpath, "TMPDIR": str(folder)}}
        done = subprocess.run([program, folder], capture_output=True, text=True, check=True, **options)
    return done.stdout, done.stderr, (folder / "kept.txt").read_text()


@pytest.mark.parametrize(
    ("name", "streams"), [("steps.sh", "true"), ("steps.py", "false"), ("steps.c", "false")]
)
def test_moved_program_gives_what_an_undisturbed_one_does(far, alice, place, name, streams):
    program, client = alice.folder / "program", alice.client
    if name.endswith(".c"):
        subprocess.run(["cc", "-O2", "-pthread", "-o", program, PROGRAMS / name], check=True)
    else:
        shutil.copy(PROGRAMS / name, program)
    alice.write("steps.txt", "".join(f"{step}\n" for step in range(STEPS)))
    (gates := place / "gates").mkdir()
    (gates / "starts").touch()
    (gates / "starts").chmod(0o666)
    job = {"executable": "program", "arguments": str(gates), "input": "steps.txt", "request_memory": "1200MB"}
    cluster = alice.submit(
        **job,
        checkpoint="process",
        stream_output=streams,
        requirements="Machine == Next",
        **{"+Next": '"head1"'},
    )

    def has_run(number):
        time.sleep(LOOK_S)
        assert (found := client.jobs(cluster)[0]).status != "held", found.hold_reason
        runs = client.runs(cluster)
        return len(runs) == number and runs[-1].started_at

    for step in range(STEPS):
        until(lambda: has_run(step + 1), PATIENCE_S)  # noqa: B023
        (gates / f"gate.{step}").touch()
        if step < STEPS - 1:
            if step == 0:
                until(lambda: b"step 0" in client.tail(f"{cluster}.0")[0], PATIENCE_S)
            client.edit(cluster, {"Next": MACHINES[(step + 1) % 2]})
            client.vacate(cluster)
    client.wait(cluster, timeout_s=PATIENCE_S)
    assert client.jobs(cluster)[0].succeeded
    results = tuple((alice.folder / each).read_text() for each in ("out", "err", "kept.txt"))
    assert results == undisturbed(program, place)
    assert (gates / "starts").read_text() == "started\n"
    runs = client.runs(cluster)
    assert [(run.machine, run.checkpoints) for run in runs] == [
        ("head1", 1),
        ("far", 1),
        ("head1", 1),
        ("far", 0),
    ]
    assert sum(run.badput_s for run in runs) == 0
    assert sorted(os.listdir(alice.folder)) == ["err", "job.sh", "kept.txt", "out", "program", "steps.txt"]
    if name.endswith(".c"):
        assert min(run.peak_memory_kb for run in runs) > 2**20
