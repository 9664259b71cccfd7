"""What needs no CRIU: the submit commands, a machine that has none, and the fitting of images."""
# ruff: noqa: F811

import os
import resource

import pytest

from roost.formats.submit import SubmitError
from roost.services.platform import spawning
from roost.services.platform.criu import images, trial
from tests.pools import script
from tests.submit.conftest import context, expand, job  # noqa: F401


@pytest.mark.parametrize("line", ["checkpoint = process", "Checkpoint = Process", "universe = standard"])
def test_either_way_of_asking_allows_an_interval(job, line):
    ad = job(line, "checkpoint_interval = 30m")
    assert (ad["WantProcessCheckpoints"], ad["JobUniverse"], ad["CheckpointInterval"]) == (True, 5, 1800)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("checkpoint_interval = 1h", "or checkpoint = process"),
        ("checkpoint = process; docker_image = debian", "in a container"),
        ("checkpoint = process; universe = local", "cannot have process checkpoints"),
        ("checkpoint = process; universe = parallel; machine_count = 2", "cannot have process checkpoints"),
        ("universe = standard; checkpoint_exit_code = 85", "saves its own state"),
        ("checkpoint = process; when_to_transfer_output = ON_EXIT_OR_EVICT", "saves its own state"),
    ],
)
def test_what_cannot_have_them_is_refused(expand, lines, cause):
    with pytest.raises(SubmitError, match=cause):
        expand(*lines.split("; "), "queue")


def test_with_any_other_value_it_is_a_macro(expand, job):
    ad = job("checkpoint = model.pt", "arguments = $(checkpoint)")
    assert ad["Args"] == "model.pt" and "WantProcessCheckpoints" not in ad
    assert "checkpoint = process" in expand("checkpoint = true", "queue").warnings[0]
    assert not expand("checkpoint = process", "queue").warnings


def test_job_waits_for_a_machine_with_criu_and_is_told_so(pool):
    if trial.program():
        pytest.skip("this machine has CRIU")
    cluster = pool.client.submit({"executable": "/bin/true", "checkpoint": "process"}).cluster
    assert "no CRIU that works" in pool.roost("why", cluster).stdout


def test_machine_whose_criu_fails_its_trial_offers_nothing(tmp_path, monkeypatch, caplog):
    script(tmp_path / "criu", "exit 1")
    script(tmp_path / "zstd", "exit 1")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert trial.attributes.__wrapped__(for_others=False) == {}
    assert "offers no process checkpoints" in caplog.text


@pytest.mark.parametrize(
    ("told", "step"),
    [(b"started", None), (b"restore 22", "restore"), (b"", "init"), (b"cwd x", "init"), (b"\xff 1", "init")],
)
def test_keeper_neither_waits_on_nor_trips_over_a_pipe_that_the_jobs_owner_can_reach(told, step):
    ours, theirs = os.pipe()
    with open(ours), open(theirs, "w"):
        os.write(theirs, told)
        assert getattr(spawning.outcome(ours, is_under_init=True), "step", None) == step


def varint(value):
    digits = [value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
    return bytes([*(each | 0x80 for each in digits[:-1]), digits[-1]])


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def core(limits, groups, nice):
    task = field(6, b"name") + field(8, b"".join(field(1, field(1, a) + field(2, b)) for a, b in limits))
    credentials = field(1, 1000) + b"".join(field(14, each) for each in groups)
    body = field(1, 1) + field(3, task) + field(5, field(3, 2 * nice) + field(10, credentials))
    return b"itsmagic" + len(body).to_bytes(4, "little") + body


def test_image_takes_the_new_runs_mark_and_groups_and_no_more_than_its_limits(tmp_path):
    own = [[each % 2**64 for each in resource.getrlimit(kind)] for kind in range(16)]
    (path := tmp_path / "core-301.img").write_bytes(core([(0, 2**64 - 1)] * 16, [0, 5], 0))
    images.fit_to_this_process(tmp_path)
    limits = [own[10] if kind == 10 else (0, own[kind][1]) for kind in range(16)]
    assert path.read_bytes() == core(limits, [], max(0, os.nice(0)))
