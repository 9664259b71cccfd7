"""A workflow's files, scripts and commands are its owner's."""

import os

import pytest

from roost import RefusedError
from tests.pools import is_alive, read, until
from tests.users.conftest import SECRET

TRUE = "executable = /bin/true\nqueue\n"


def test_scripts_commands_and_files_are_the_owners(alice):
    alice.write(
        "pre.sh", '#!/bin/sh\nid -u; echo "$ROOST_HOME" >/dev/stderr; setsid sleep 600 & echo $! >pid\n'
    )
    alice.write("who.sh", '#!/bin/sh\necho "arguments = $(id -u)"\n')
    alice.write("a.sub", "executable = /bin/echo\ninclude command : ./who.sh\noutput = a.out\nqueue\n")
    alice.write("b.sub", "executable = /bin/echo\narguments = $(u)\noutput = b.out\nqueue u from id -u |\n")
    alice.write("inner.dag", "JOB b b.sub\n")
    given = set(os.listdir(alice.folder)) | {"flow.dag", "flow.dag.condor.sub"}
    manager = alice.run_dag(
        "JOB a a.sub\nSUBDAG EXTERNAL inner inner.dag\nSCRIPT DEBUG said ALL PRE a pre.sh\n"
        "SCRIPT POST inner /bin/false\nNODE_STATUS_FILE status\nDOT dot\nSAVE_POINT_FILE a\n"
    )
    assert manager.exit_code == 1
    assert read(alice.folder / "a.out") == read(alice.folder / "b.out") == f"{alice.uid}\n"
    assert read(alice.folder / "said").split()[-2:] == [str(alice.uid), str(alice.login)]
    assert not is_alive(int(read(alice.folder / "pid")))
    made = set(os.listdir(alice.folder)) - given
    assert {"flow.dag.rescue001", "status", "dot", "save_files", "inner.dag.condor.sub"} <= made
    assert {(alice.folder / name).stat().st_uid for name in made} == {alice.uid}


def test_workflow_reads_runs_and_writes_nothing_out_of_its_owners_reach(head, alice, vault):
    (alice.folder / "door").symlink_to(vault / "inner")
    alice.write("a.sub", TRUE)
    manager = alice.run_dag(
        "JOB a a.sub\nSCRIPT DEBUG door/secret ALL PRE a /bin/echo spoiled\n"
        f"JOB b {alice.folder}/a.sub DIR door NOOP\nSCRIPT PRE b /bin/touch made\n"
        "NODE_STATUS_FILE door/status\nDOT ../vault/dot\n"
    )
    nodes = {node.name: node for node in alice.client.nodes(manager.cluster)}
    assert (nodes["a"].status, nodes["b"].status) == ("done", "failed")
    assert "Permission denied" in nodes["b"].reason


@pytest.mark.parametrize("text", ["INCLUDE {}/hidden.dag\n", "JOB a {}/hidden.sub\n"])
def test_workflow_cannot_read_anothers_file(alice, bob, text):
    bob.write("hidden.dag", f"JOB a {alice.write('a.sub', TRUE)}\n")
    bob.write("hidden.sub", TRUE)
    manager = alice.run_dag(text.format(bob.folder))
    assert manager.exit_code == 1 and "Permission denied" in read(alice.folder / "flow.dag.dagman.out")


def test_only_the_owner_or_an_administrator_steers_a_workflow_and_its_script_ends_with_it(head, alice, bob):
    alice.write("pre.sh", "#!/bin/bash\nulimit -x 5; echo $$ >pid; exec sleep 600\n")
    alice.write("a.sub", TRUE)
    alice.write("flow.dag", "JOB a a.sub\nSCRIPT PRE a pre.sh\n")
    workflow = alice.client.dag.submit(
        "flow.dag", cwd=alice.folder, environ={"PATH": "/bin", "TZ": SECRET}
    ).workflow
    first = int(until(lambda: read(alice.folder / "pid")))
    for steer in (
        lambda: bob.client.dag.pause(workflow),
        lambda: bob.client.dag.skip(workflow, ["a"]),
        lambda: bob.client.dag.add(workflow, "JOB b a.sub\nSCRIPT PRE b /bin/id\n", cwd=bob.folder),
    ):
        with pytest.raises(RefusedError, match="belongs to daemon"):
            steer()
    head.kill("access")
    second = until(lambda: (pid := int(read(alice.folder / "pid") or first)) != first and pid)
    assert not is_alive(first)
    head.client.dag.cancel(workflow, ["a"])
    assert alice.finish(workflow).exit_code == 1 and not is_alive(second)


def test_halts_copies_and_job_states_are_the_owners_work(alice):
    os.chown(alice.login, alice.uid, -1)
    alice.write("in.txt", "x")
    alice.write("job.sh", "#!/bin/sh\ncp in.txt made.txt\n")
    lines = "executable = job.sh\ncopy_to_spool = true\nskip_if_dataflow = true\nlog = logs/job.log\n"
    lines += "should_transfer_files = YES\ntransfer_input_files = in.txt\ntransfer_output_files = made.txt\n"
    alice.write("a.sub", lines + "queue\n")
    manager = alice.run_dag(
        "JOB a a.sub\nJOB b a.sub\nJOB c a.sub\nPARENT a CHILD b\nPARENT b CHILD c\n"
        "SCRIPT POST b /bin/touch flow.dag.halt\nJOBSTATE_LOG states\n"
    )
    steps = [" ".join(line.split()[1:3]) for line in read(alice.folder / "states").splitlines()]
    assert manager.exit_code == 1 and {"a EXECUTE", "b JOB_SUCCESS"} <= set(steps)
    assert not {"b EXECUTE", "c SUBMIT"} & set(steps)
    copies = list(alice.login.glob("spool/*/job.sh"))
    owners = {path.stat().st_uid for path in (alice.folder / "states", alice.folder / "logs", *copies)}
    assert len(copies) == 1 and owners == {alice.uid}
