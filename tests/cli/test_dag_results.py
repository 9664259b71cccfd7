"""A workflow that succeeds has current results, and what is doubtful in it is said."""

import os
from pathlib import Path

import pytest

from tests.cli.test_dag import dag, ran
from tests.pools import read, script, until, write


def last(pool):
    return [each.id for each in pool.client.workflows() if each.parent is None][-1]


@pytest.mark.parametrize("way", ["rerun", "submit"])
def test_success_retires_the_rescue_file(pool, roost, way):
    roost("dag", "submit", dag("ab", "PARENT a CHILD b\n", failing="b"), "--wait", status=1)
    os.remove("fail.b")
    if way == "rerun":
        roost("dag", "rerun", last(pool), "--failed", "--wait")
        assert [path.name for path in Path().glob("*rescue*")] == ["flow.dag.rescue001.old"]
    else:
        said = roost("dag", "submit", "flow.dag", "--wait").stderr
        assert said.count("flow.dag.rescue001: going on from this file, so 1 of 2 node(s) count as done") == 1
    pool.finish(last(pool))
    assert "submitted before" in roost.error("dag", "submit", "flow.dag")
    again = pool.client.dag.submit("flow.dag", update_submit=True)
    pool.finish(again.workflow)
    assert (again.rescue_number, ran()) == (0, "abbab")


@pytest.mark.parametrize(("rerun", "expected"), [("s", "y"), ("a", "axy")])
@pytest.mark.parametrize("is_live", [True, False])
def test_subdag_goes_on_from_its_rescue_file_unless_a_parent_ran_since(pool, rerun, expected, is_live):
    dag("xy", "PARENT x CHILD y\n", failing="y", file="inner.dag")
    keeper = "JOB k {\nexecutable = /bin/true\nhold = true\n}\n" * is_live
    flow = pool.client.dag.submit(
        dag("a", f"SUBDAG EXTERNAL s inner.dag\nPARENT a CHILD s\n{keeper}")
    ).workflow
    until(lambda: pool.client.workflows(flow) and pool.client.workflow(flow).failed)
    is_live or pool.finish(flow)
    os.remove("fail.y")
    flow = pool.client.dag.rerun(flow, [rerun]).workflow
    until(lambda: pool.client.workflows(flow) and pool.client.workflow(flow).done == 2)
    assert ran() == f"axy{expected}"


def test_forced_run_that_never_reaches_a_subdag_still_retires_its_rescue_file(pool):
    dag("xy", "PARENT x CHILD y\n", file="inner.dag")
    write("inner.dag.rescue001", "DONE x\n")
    dag("a", "SUBDAG EXTERNAL s inner.dag\nPARENT a CHILD s\n", failing="a")
    pool.finish(pool.client.dag.submit("flow.dag", force=True).workflow)
    os.remove("fail.a")
    pool.finish(pool.client.dag.submit("flow.dag").workflow)
    assert ran() == "aaxy"


def test_warnings_come_once_at_the_check_at_submit_and_in_the_record(pool, roost):
    write("old.sub", "executable = /bin/true\nretries = 2\nqueue\n")
    write("made.sub", "stale text\n")
    script("make.sh", r"printf 'executable = /bin/echo\narguments = $(seed)\nqueue\n' >made.sub")
    write("flow.dag", "JOB a old.sub\nJOB b old.sub\nJOB c made.sub\nSCRIPT PRE c make.sh\n")
    early, late = "old.sub:2: retries is neither a command", "made.sub:2: $(seed) is not defined"
    assert roost("dag", "check", "flow.dag").stderr.count(early) == 1
    said = roost("dag", "submit", "flow.dag", "--wait").stderr
    flow = last(pool)
    for record in (
        said,
        roost("dag", "status", flow).stderr,
        roost("log", flow).stdout,
        read("flow.dag.dagman.out"),
    ):
        assert (record.count(early), record.count(late)) == (1, 1)


def test_added_nodes_are_checked_too(pool, roost):
    flow = pool.client.dag.submit(dag("a", gated="a")).workflow
    write("more.sub", "executable = /bin/true\nrequest_memroy = 1024\nqueue\n")
    assert "Did you mean request_memory" in roost("dag", "add", flow, "-", input="JOB b more.sub\n").stderr


def test_workflow_whose_step_fits_in_no_commit_fails_alone(pool):
    pid, name = pool.pid("workflow"), "n" * 1000
    text = f"JOB {name} step.sub\nSCRIPT POST {name} /bin/true{' $JOB' * 1000}\n"
    flow = pool.client.dag.submit(dag("a", text, gated="a")).workflow
    until(lambda: pool.client.workflows(flow) and pool.client.workflow(flow).status == "failed")
    assert "a script's arguments are longer" in pool.client.workflow(flow).reason
    until(lambda: not pool.client.queue())
    assert pool.pid("workflow") == pid
