"""`htcondor.dags`, against HTCondor's own."""

import difflib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import roost.compat
from roost.compat import dags
from roost.compat.bindings import Submit
from roost.formats import dag as language

SCENARIOS = Path(__file__).with_name("dags_scenarios.py")
MODULES = Path(roost.compat.__file__).with_name("modules")


def printed(folder, **variables):
    folder.mkdir()
    environment = os.environ | {"CONDOR_CONFIG": "/dev/null", **variables}
    done = subprocess.run(
        [sys.executable, SCENARIOS], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.replace(str(folder), "").splitlines()


def test_it_writes_and_answers_as_htcondors_does_but_for_what_that_drops(tmp_path):
    theirs, ours = printed(tmp_path / "theirs"), printed(tmp_path / "ours", PYTHONPATH=str(MODULES))
    changes = {
        line for line in difflib.unified_diff(theirs, ours, n=0) if line[0] in "+-" and line[-1] != "\n"
    }
    assert len(ours) > 150
    assert changes == {
        # DAGMan reads that line as a node's category, so the limit is lost.
        "-CATEGORY heavy 2",
        "+MAXJOBS heavy 2",
        # HTCondor's leaves out the final node's description, folder and NOOP.
        *("+-- end.sub", '+MY.Mine = "x"', "+arguments = $(n)", "+executable = /bin/echo", "+queue"),
        "-FINAL end end.sub",
        "+FINAL end /end.sub DIR there NOOP",
    }


def test_what_it_writes_is_read_back_as_it_was_meant(tmp_path):
    flow, text = dags.DAG(max_jobs_by_category={"few": 2}), 'a "b" \\ c\'d'
    top = flow.layer(name="top", submit_description=Submit(executable="x"), vars=[{"text": text}] * 2)
    side = flow.layer(name="side", category="few")
    top.child_layer(name="below", vars=[{}] * 2).add_parents(side).remove_parents(side)
    path = dags.write_dag(flow, tmp_path)
    read = language.load(language.Options([path.name]), str(tmp_path), {}, check_submit_files=False)
    assert [node.name for node in read.nodes] == [
        "top:0",
        "top:1",
        "side:0",
        "below:0",
        "below:1",
        "__JOIN__:0",
    ]
    assert (read.nodes[0].vars, read.category_limits) == ({"text": text}, {"few": 2})
    assert read.edges == [([0, 1], [5]), ([5], [3, 4])]


def test_a_dag_that_its_file_could_not_say_writes_nothing(tmp_path):
    broken_line, cut_off = dags.DAG(), dags.DAG()
    broken_line.layer(name="a", vars=[{"text": "one\nJOB b b.sub"}])
    cut_off.layer(name="a").child_layer(name="none", vars=[]).child_layer(name="b")
    for flow, cause in ((broken_line, "line break"), (cut_off, "would not wait")):
        with pytest.raises(dags.exceptions.DAGsException, match=cause):
            dags.write_dag(flow, tmp_path)
    assert not list(tmp_path.iterdir())
