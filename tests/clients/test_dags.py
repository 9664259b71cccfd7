"""Programs that build their DAGs with `htcondor.dags`, where HTCondor's own wheel is installed too."""

from tests.pools import read, script, write

LAYERS = """
    import os
    import htcondor
    from htcondor import dags

    def start(name, command):
        status, post = dags.NodeStatusFile("status"), dags.Script("/bin/true")
        flow = dags.DAG(node_status_file=status, dagman_config={"DAGMAN_MAX_JOBS_IDLE": 9})
        echo = htcondor.Submit({"executable": "/bin/echo", "arguments": "$(n)", "output": "$(n).out"})
        last = htcondor.Submit({"executable": "/bin/sh", "arguments": f"\\"-c '{command}'\\""})
        first = flow.layer(name="a", submit_description=echo, vars=[{"n": 0}, {"n": 1}], post=post)
        first.child_layer(name="b", submit_description=last, vars=[{}, {}], retries=1)
        os.chdir(dags.write_dag(flow, name).parent)
        return htcondor.Schedd().submit(htcondor.Submit.from_dag("dagfile.dag", {"force": 1})).cluster()

    def first_event(log, *kinds):
        return next(event for event in htcondor.JobEventLog(log).events(120) if event.type.name in kinds)

    for name, command in ("good", "true"), ("bad", "exit 3"), ("slow", "sleep 300"):
        cluster = start(name, command)
        if name == "slow":
            first_event("dagfile.dag.dagman.log", "EXECUTE")
            htcondor.Schedd().act(htcondor.JobAction.Remove, f"ClusterId == {cluster}")
        end = first_event("dagfile.dag.dagman.log", "JOB_TERMINATED", "JOB_ABORTED")
        print(name, end.type.name, end.get("ReturnValue"))
        os.chdir("..")
"""
EZDAG = """
    from ezdag import DAG, Argument, Layer, Node

    flow, options = DAG("flow"), {"request_memory": "100MB", "request_disk": "10MB"}
    parts, whole = (Layer("./join.sh", name=name, submit_description=options) for name in ("part", "whole"))
    for word in ("one", "two"):
        parts += Node(inputs=Argument("input", word), outputs=Argument("output", f"{word}.part"))
    whole += Node(inputs=Argument("input", ["one.part", "two.part"]), outputs=Argument("output", "whole"))
    flow.attach(parts)
    flow.attach(whole)
    print(flow.submit().cluster())
"""


def test_dags_in_layers_succeed_fail_and_are_removed(shell):
    write("layers.py", LAYERS)
    assert shell("python layers.py") == "good JOB_TERMINATED 0\nbad JOB_TERMINATED 1\nslow JOB_ABORTED None\n"
    assert read("good/1.out") == "1\n"


def test_ezdag_passes_files_from_layer_to_layer(pool, shell):
    write("workload.py", EZDAG)
    write("one", "1\n")
    write("two", "2\n")
    script("join.sh", 'cat "${@:1:$#-1}" >"${@: -1}"')
    [manager] = pool.finish(shell("python workload.py").strip())
    assert (manager.exit_code, read("whole")) == (0, "1\n2\n")
