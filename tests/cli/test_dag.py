"""`roost dag`, and workflows in the other commands."""

import os
from pathlib import Path

import pytest

from tests.pools import read, script, until, write

# A node notes that it ran, waits while a file gate.NAME exists, and fails while fail.NAME does.
STEP = """
    echo "$1" >>ran
    while [ -e "gate.$1" ]; do sleep 0.05; done
    [ ! -e "fail.$1" ]
"""
DIAMOND = "PARENT a CHILD b c\nPARENT b c CHILD d\n"


def dag(names, text="", gated="", failing="", file="flow.dag"):
    script("step.sh", STEP)
    write("step.sub", "executable = step.sh\narguments = $(JOB)\nqueue")
    for flag in (*(f"gate.{name}" for name in gated), *(f"fail.{name}" for name in failing)):
        write(flag, "")
    return write(file, "".join(f"JOB {name} step.sub\n" for name in names) + text)


def ran():
    return "".join((read("ran") or "").split())


@pytest.fixture
def start(pool, roost):
    return lambda *arguments: roost.json("dag", "submit", *arguments)[0]["workflow"]


@pytest.fixture
def statuses(roost):
    return lambda *arguments: {
        node["name"]: node["status"] for node in roost.json("dag", "nodes", *arguments)
    }


def test_check_needs_no_pool_and_gives_every_fault_at_once(make_pool, roost):
    make_pool(start=False)
    done = roost("dag", "check", dag("abcd", DIAMOND + "JOB e later.sub\n"))
    assert done.stdout == "flow.dag has 5 node(s), 4 edge(s) and no fault.\n"
    assert "later.sub" in done.stderr
    roost.error("dag", "submit", "flow.dag")
    assert sorted(os.listdir()) == ["flow.dag", "step.sh", "step.sub"]
    faults = roost.error("dag", "check", dag("aab", "PARENT a CHILD b x\nPARENT b CHILD b\n"))
    assert all(f"flow.dag:{line}:" in faults for line in (2, 4, 5))


def test_a_workflow_and_its_subdag_are_seen_in_every_view(pool, roost, start, statuses):
    dag("x", file="inner.dag")
    workflow = start(dag("abd", f"SUBDAG EXTERNAL c inner.dag\n{DIAMOND}", gated="b"))
    midway = {"a": "done", "b": "queued", "c": "done", "d": "waiting"}
    until(lambda: statuses(workflow) == midway and "b" in ran())
    then = pool.client.position()
    assert "2/4  2 done, 1 queued, 1 waiting" in roost("dag", "status").stdout
    queue = roost("q").stdout
    assert "workflow flow.dag\n" in queue
    assert f"[{workflow}:b] step.sh b" in queue
    assert "b (queued)" in roost("why", workflow, "d").stdout
    assert "The workflow is running" in roost("why", workflow).stdout
    assert len(roost("why", f"{workflow}:b").stdout.partition("\n\n")[0].splitlines()) == 2
    assert "running already" in roost.error("dag", "submit", "flow.dag", "--force")
    os.remove("gate.b")
    assert "all 4 nodes are done" in roost("dag", "wait", workflow).stdout

    outer, inner = roost.json("dag", "list")[-2:]
    assert (outer["status"], outer["exit_code"], outer["done"], inner["parent"]) == (
        "succeeded",
        0,
        4,
        workflow,
    )
    assert outer["dag_file"] == os.path.abspath("flow.dag")
    assert [node["name"] for node in roost.json("dag", "critical-path", workflow)] == ["a", "b", "d"]
    assert "3 node(s) took" in roost("dag", "critical-path", workflow).stdout
    assert "n0 -> n1 [color" in roost("dag", "graph", workflow).stdout
    assert "n0 --> n3" in roost("dag", "graph", workflow, "--format", "mermaid").stdout
    assert roost.json("goodput", "--workflow", workflow)[0]["runs"] == 4
    assert [row["node"] for row in roost.json("goodput", workflow, "--by", "node")] == list("abdx")
    assert [row["runs"] for row in roost.json("goodput", workflow, "--by", "workflow")] == [3, 1]
    assert len(roost.json("log", workflow, "--type", "job_matched,node_succeeded")) == 4 + 5
    assert "graph_extended" in roost("log", workflow).stdout

    roost("export", "log.jsonl")
    assert statuses(workflow, "--at", then, "--from", "log.jsonl") == midway
    [state] = roost.json("replay", workflow, "--goto", then)
    assert {node["name"]: node["status"] for node in state["nodes"]} == midway | {"x": "done"}
    assert [job["node"] for job in state["queue"]] == [None, "b"]
    assert f"(sub-DAG of {workflow})" in roost("replay", workflow, "--goto", then).stdout


def test_wait_exits_with_the_workflows_code_and_names_the_failures(pool, roost):
    done = roost("dag", "submit", dag("a", "ABORT-DAG-ON a 1 RETURN 7\n", failing="a"), "--wait", status=7)
    assert "a failed: job " in done.stderr
    assert "was aborted" in done.stderr
    os.remove("fail.a")
    assert "from rescue file 1" in roost("dag", "submit", "flow.dag", "--wait").stdout
    done = roost("dag", "submit", dag("ab", gated="b"), "--force", "--stop-at", "50%", "--wait")
    assert "the goal was 1" in done.stdout


def test_pause_throttle_add_and_resume(pool, roost, start, statuses):
    workflow = start(dag("abc", "PARENT a CHILD b c\nCATEGORY c big\n", gated="abc"))
    until(lambda: ran() == "a")
    roost("dag", "pause", workflow)
    os.remove("gate.a")
    until(lambda: statuses(workflow)["a"] == "done")
    assert "the workflow is paused" in roost("why", workflow, "b").stdout
    assert roost.json("dag", "status", workflow)[0]["status"] == "paused"
    roost("dag", "throttle", workflow, "--max-jobs", 5, "--category", "big=0")
    roost("dag", "add", workflow, "-", input="JOB d step.sub\nPARENT b c CHILD d\n")
    assert "cycle" in roost.error("dag", "add", workflow, write("more.dag", "PARENT d CHILD b\n"))
    assert "no.dag" in roost.error("dag", "add", workflow, "no.dag")
    roost("dag", "resume", workflow)
    until(lambda: ran() == "ab")
    assert "its MAXJOBS is 0" in roost("why", workflow, "c").stdout
    roost("dag", "throttle", workflow, "--category", "big=1")
    os.remove("gate.b")
    os.remove("gate.c")
    roost("dag", "wait", workflow)
    assert ran() == "abcd"
    edges = pool.client.sql(f"SELECT parent || child FROM edges WHERE workflow = {workflow} ORDER BY 1").rows
    assert edges == [("ab",), ("ac",), ("bd",), ("cd",)]
    roost("dag", "rerun", workflow, "c", "--wait")
    assert ran() == "abcdcd"


def test_cancel_skip_and_rerun_in_a_live_workflow(pool, roost, start, statuses):
    workflow = start(dag("abz", "PARENT a CHILD b\n", gated="az"))
    until(lambda: len(ran()) == 2)
    assert "has no node nope" in roost.error("dag", "cancel", workflow, "nope")
    roost("dag", "cancel", workflow, "a")
    until(lambda: statuses(workflow) == {"a": "failed", "b": "futile", "z": "queued"})
    assert "cancelled (by user" in roost("dag", "status", workflow).stdout
    assert roost("dag", "rerun", workflow, "--failed").stdout == "2 node(s) will run again.\n"
    until(lambda: ran().count("a") == 2)
    roost("dag", "skip", workflow, "a", "z")
    roost("dag", "wait", workflow)
    assert sorted(ran()) == list("aabz")


def test_rerun_after_the_end_is_a_new_workflow_that_keeps_other_results(pool, roost, start, statuses):
    folder = Path("it's $(odd)")
    folder.mkdir()
    os.chdir(folder)
    first = start(dag("abcdz", DIAMOND + "FINAL f step.sub\nRETRY b 1\n", failing="bzf"))
    roost("dag", "wait", first, status=1)
    assert roost.json("dag", "nodes", first, "b")[0]["retries"] == 1
    assert "exited with code 1" in roost("why", first, "b").stdout
    assert "an ancestor failed" in roost("why", first, "d").stdout
    assert "exit code 1" in roost("why", first).stdout
    assert "has no node q" in roost.error("dag", "rerun", first, "q")
    assert "not a workflow that is running" in roost.error("dag", "pause", first)
    for name in ("ran", "fail.b", "fail.f"):
        os.remove(name)
    os.chdir("..")
    [again] = roost.json("dag", "rerun", first, "b", "--wait")
    os.chdir(folder)
    assert ran() == "bdf"
    assert statuses(again["workflow"]) == dict.fromkeys("abcdf", "done") | {"z": "failed"}
    assert roost.json("dag", "status", again["workflow"])[0]["continues"] == first


def test_waiting_stops_when_only_a_held_node_is_left(pool, roost, start):
    dag("h", 'VARS h hold="true"\n', file="inner.dag")
    workflow = start(dag("a", "SUBDAG EXTERNAL s inner.dag\nPARENT a CHILD s\n"))
    assert "(node h) held" in roost.error("dag", "wait", workflow)
    assert pool.client.wait(timeout_s=30).held == 1
    assert "1 job(s) held" in roost("dag", "status").stdout
    pool.client.release(None)
    roost("dag", "wait", workflow)
    assert ran() == "ah"


def test_wait_reports_a_removed_workflow(pool, roost, start):
    workflow = start(dag("a", gated="a"))
    until(ran)
    roost("rm", workflow)
    assert "was removed" in roost.error("dag", "wait", workflow)


def test_jobs_and_workflows_run_after_others_or_are_held_if_those_fail(pool, roost, start):
    def submit(name, *arguments):
        return roost.json("submit", "step.sub", f"JOB={name}", *arguments)[0]["cluster"]

    dag("w", gated="ax", failing="x")
    assert "no job 999999" in roost.error("dag", "submit", "flow.dag", "--after", 999999)
    first = submit("a")
    workflow = start("flow.dag", "--after", first)
    last = submit("b", "--after", f"{first},{workflow}")
    until(ran)
    assert pool.client.why(last).status == "idle"
    os.remove("gate.a")
    pool.finish(last)
    assert ran() == "awb"
    doomed = submit("x")
    dependent = submit("y", "--after", doomed)
    os.remove("gate.x")
    assert f"job {doomed}.0, which failed" in roost.error("wait", dependent)
    assert "did not succeed" in roost.error("submit", "step.sub", "--after", doomed)


@pytest.mark.parametrize("command", ["status", "nodes", "graph", "critical-path", "pause", "wait"])
def test_an_id_that_is_no_workflow_is_refused(pool, roost, command):
    assert "999999" in roost.error("dag", command, 999999)
