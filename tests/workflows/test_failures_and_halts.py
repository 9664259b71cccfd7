"""WEAK, TOLERANCE, the halt file, the job state log and DAGMan's settings, in a real pool."""

import os
from pathlib import Path

import pytest

from roost.formats.dag import DagError
from roost.services.access.user_logs import appending
from roost.services.access.user_logs.records import Record
from tests.pools import read, script, until, write

STEP = "executable = /bin/sh\narguments = \"-c 'echo $(JOB) >>ran; $(work:true)'\"\nqueue $(jobs:1)\n"


def submit(pool, names, text):
    write("step.sub", STEP)
    write("flow.dag", "".join(f"JOB {name} step.sub\n" for name in names) + text)
    return pool.client.dag.submit("flow.dag").workflow


def statuses(pool, flow):
    pool.finish(flow)
    return {node.name: node.status for node in pool.client.nodes(flow)}


def test_a_weak_child_runs_after_a_failure_but_not_after_a_node_that_never_ran(pool):
    flow = submit(
        pool,
        "abcdefg",
        'VARS a work="false"\nVARS f work="false"\nWEAK PARENT a CHILD b c\nPARENT a CHILD c\n'
        "WEAK PARENT c CHILD d\nPARENT b CHILD e\nweak parent f child g\n",
    )
    expected = dict(
        zip("abcdefg", ["failed", "done", "futile", "futile", "done", "failed", "done"], strict=True)
    )
    assert statuses(pool, flow) == expected
    assert [line[5:] for line in read("flow.dag.rescue001").splitlines() if line[:4] == "DONE"] == list(
        "befg"
    )
    os.remove("ran")
    again = pool.client.dag.rerun(flow, ["f"]).workflow
    assert (statuses(pool, again), read("ran")) == (expected, "f\ng\n")


def test_a_node_tolerates_so_many_failures_and_may_wait_for_the_rest(pool):
    lines = 'VARS ALL_NODES jobs="4" work="test $(Process) -gt 1"\nTOLERANCE a 2\nTOLERANCE b 50%\n'
    flow = submit(pool, "abc", lines + "TOLERANCE c 49% WAIT\nSCRIPT POST b /usr/bin/test $RETURN = 0\n")
    assert statuses(pool, flow) == {"a": "done", "b": "done", "c": "failed"}
    assert read("ran").count("c") == 4


def test_a_halt_file_stops_a_pre_script_and_the_final_node_is_told(pool):
    text = (
        'VARS a work="touch flow.dag.halt"\nPARENT a CHILD b\nSCRIPT PRE b /bin/touch pre\nFINAL z step.sub\n'
    )
    flow = submit(pool, "ab", text + 'VARS z work="exit $(DAG_STATUS)"\nSCRIPT PRE z /bin/true\n')
    assert statuses(pool, flow) == {"a": "done", "b": "waiting", "z": "failed"}
    assert "code 6" in pool.client.nodes(flow)[2].reason and not Path("pre").exists()
    write("flow.dag", "JOB a step.sub\nJOB b step.sub\n")
    assert statuses(pool, pool.client.dag.submit("flow.dag").workflow) == {"a": "done", "b": "done"}
    assert read("ran") == "a\nz\nb\n"


def test_settings_hand_attributes_down_and_limit_holds_and_jobs(pool):
    settings = (
        "INHERIT_ATTRS = Site",
        "INHERIT_ATTRS_PREFIX = Top",
        "MAX_JOB_HOLDS = 1",
        "PROHIBIT_MULTI_JOBS = true",
    )
    write("flow.config", "".join(f"DAGMAN_{line}\n" for line in settings))
    write("inner.dag", "JOB deep step.sub\n")
    text = 'CONFIG flow.config\nSET_JOB_ATTR Site = "a$(DOLLAR)(b)"\nSUBDAG EXTERNAL s inner.dag\n'
    flow = submit(pool, ["held", "many"], text + 'VARS many jobs="2"\nVARS held on_exit_hold="true"\n')
    until(lambda: not pool.client.jobs(f"{flow}.0")[0].in_queue)
    assert statuses(pool, flow) == {"held": "failed", "many": "failed", "s": "done"}
    [deep] = pool.client.ads(constraint='DAGNodeName == "deep"', scope="all")
    assert deep["TopSite"] == "a$(b)"


def test_a_node_runs_the_copy_of_its_program_and_gets_the_folder_of_its_log(pool):
    script("job.sh", "echo $0")
    write("job.sub", "executable = job.sh\ncopy_to_spool = true\noutput = out\nlog = logs/job.log\nqueue")
    Path("flow.dag").write_bytes(b"// \xe9\n# \xe8\nJOB a job.sub\n")
    assert statuses(pool, pool.client.dag.submit("flow.dag").workflow) == {"a": "done"}
    assert read("out").startswith(f"{pool.home.path}/spool/") and until(lambda: read("logs/job.log"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("TOLERANCE a 101%", "more than all"),
        ("TOLERANCE a 1 SOON", "not expected"),
        ("WEAK a CHILD a", "write WEAK PARENT"),
        ("CONFIG flow.config", "Use on_exit_hold"),
    ],
)
def test_faults_are_named(pool, line, cause):
    write("flow.config", "DAGMAN_PUT_FAILED_JOBS_ON_HOLD = true")
    with pytest.raises(DagError, match=cause):
        submit(pool, "a", line)


@pytest.mark.parametrize("written", [0, 9, 14, 28])
def test_after_a_crash_the_job_state_log_has_each_line_once(tmp_path, written):
    lines, path = ["1 a JOB_HELD \n"] * 2 + ["2 a SUBMIT\n"], tmp_path / "states"
    path.write_text("".join(lines)[:written])
    records = [Record(number, 1, str(path), 0o644, line, "ada", 7) for number, line in enumerate(lines, 1)]
    assert appending.append(records, 0, True)
    assert path.read_text() == "".join(lines)


def test_a_managers_submit_file_in_htcondors_style_runs_as_a_job_and_as_a_node(pool):
    write("inner.dag", "JOB a step.sub\n")
    write(
        "manager.sub",
        """
        universe = scheduler
        executable = /opt/condor/bin/condor_dagman
        remove_kill_sig = SIGUSR1
        My.OtherJobRemoveRequirements = "DAGManJobId =?= $(cluster)"
        on_exit_remove = (ExitSignal =?= 11 || (ExitCode =!= UNDEFINED && ExitCode >=0 && ExitCode <= 2))
        copy_to_spool = False
        arguments = "-p 0 -f -l . -Lockfile inner.dag.lock -Dag inner.dag -MaxIdle 1000 \\
            -CsdVersion $CondorVersion:' '23.9.6' '$ -dagman /opt/condor/bin/condor_dagman -AutoRescue 1"
        environment = "_CONDOR_DAGMAN_LOG=elsewhere.out _CONDOR_MAX_DAGMAN_LOG=0"
        queue
        """,
    )
    assert statuses(pool, submit(pool, "", "JOB m manager.sub\n")) == {"m": "done"}
    submitted = pool.client.submit("manager.sub")
    assert pool.finish(submitted.cluster)[0].succeeded and not submitted.warnings
    assert read("ran") == "a\na\n" and read("elsewhere.out").count("EXITING WITH STATUS 0") == 2


def test_weak_edges_can_be_added_and_a_service_outlasts_a_removal_until_the_final_node_ends(pool):
    text = 'VARS a work="sleep 600"\nVARS w work="sleep 600"\nSERVICE s step.sub\n'
    text += 'VARS s work="echo $$ >pid; exec sleep 600"\n'
    flow = submit(pool, "aw", text + 'FINAL z step.sub\nVARS z work="kill -0 `cat pid`"\n')
    until(lambda: read("pid"))
    pool.client.dag.add(flow, "JOB b step.sub\nWEAK PARENT a CHILD b\n")
    pool.client.dag.cancel(flow, ["a"])
    until(lambda: pool.client.workflow(flow).done)
    pool.client.remove(f"{flow}.0")
    until(lambda: pool.client.workflow(flow).ended_at)
    assert statuses(pool, flow) == {"a": "failed", "w": "stopped", "s": "stopped", "z": "done", "b": "done"}
