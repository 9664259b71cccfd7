"""What Slurm's states mean, and what a submit file may ask of it. tests/slurm has the real one."""

import pytest

from roost.formats.errors import FormatError
from roost.formats.submit import Context, Description
from roost.services.worker.link.slurm import states
from roost.services.worker.link.slurm.scripts import Place

USED = "1m2.500s 0m0.250s"


def state(in_slurm, ended="", terms=0, last_words="", name="roost-key"):
    listed = f"queue|7|{in_slurm}|{name}|None\n" if in_slurm else ""
    text = f"{listed}now|130.0\nfiles|key|100.0|{ended and f'{ended} 120.0 {USED}'}|{terms}|{last_words}\n"
    return states.read(text, [Place("key", "7", "try.a")])["key"]


@pytest.mark.parametrize(
    ("found", "kind", "exceeded"),
    [
        (("COMPLETING", "0"), "running", None),
        (("A_NEW_STATE",), "running", None),
        (("COMPLETED",), "running", None),
        (("TIMEOUT", "0", 1), "failed", "wall_time"),
        (("OUT_OF_MEMORY", "-9"), "failed", "memory"),
        (("PREEMPTED", "0", 1), "evicted", None),
        (("NODE_FAIL",), "lost", None),
        # Slurm has forgotten these.
        ((None, "0"), "exited", None),
        ((None, "0", 1), "evicted", None),
        ((None, "0", 1, "*** JOB 7 ON n CANCELLED AT 12:00 DUE TO TIME LIMIT ***"), "failed", "wall_time"),
        (("RUNNING", "", 0, "", "somebody-elses"), "lost", None),
    ],
)
def test_a_job_has_exited_only_if_slurm_did_not_stop_it(found, kind, exceeded):
    assert (state(*found).kind, state(*found).exceeded) == (kind, exceeded)


def test_an_exit_has_its_times():
    found = state("COMPLETED", "-11")
    assert (found.status, found.ran_s, found.ended_ago_s, found.user_cpu_s) == (-11, 20, 10, 62.5)


def test_an_answer_that_is_cut_short_is_none():
    with pytest.raises(ValueError, match="cut short"):
        states.read("now|1.0\n", [Place("key", "7", "try.a")])


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("", "needs a grid_resource"),
        ("grid_resource = batch pbs", "cannot send jobs to"),
        ("grid_resource = batch slurm -oProxyCommand=x", "~/.ssh/config"),
        ("grid_resource = batch slurm host;date", "cannot understand"),
        ("grid_resource = batch slurm\nbatch_queue = a b", "cannot name a Slurm partition"),
        ("grid_resource = batch slurm\nbatch_extra_submit_args = --qos=x --array=1-9", "cannot have --array"),
        ("grid_resource = batch slurm\ncontainer_image = docker://debian", "cannot name a container"),
    ],
)
def test_a_grid_job_that_no_link_could_take_is_refused(tmp_path, lines, words):
    description = Description.from_text(f"universe = grid\nexecutable = /bin/true\n{lines}\nqueue")
    with pytest.raises(FormatError, match=words):
        description.expand(Context(cluster=1, cwd=str(tmp_path), environ={}, umask=0o22, host="h"))
