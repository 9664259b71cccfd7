"""Parameters, metrics, results, reruns and additions, in a real pool."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import roost
from tests.pools import read, script, until, write


def cells(result, *names):
    return [tuple(row[name] for name in names) for row in result.records()]


def test_a_rerun_takes_what_failed_with_its_edits_and_outputs(pool):
    script(
        "job.sh",
        """
        echo "$1 $2 $MOOD"
        printf 'metric score=%s\\nmetric bad\\nmetric last=1' "$2" >&"$ROOST_MARK_FD"
        [[ $1 = "good one" || -e mended ]]
        """,
    )
    write("params.csv", "kind,n,input,hold\ngood one,1,,\nbad,2,,\nbad,3,missing,\nbad,4,,true\n")
    lines = (
        "arguments = \"'$(kind)' $(n)\"\noutput = $(JobId).out\ngetenv = MOOD\nqueue from table params.csv"
    )
    cluster = pool.client.submit(
        write("job.sub", f"executable = job.sh\n{lines}"), environ={"MOOD": "sad"}
    ).cluster
    assert [job.status for job in pool.finish(cluster)] == ["completed", "completed", "held", "held"]
    pool.roost("edit", f"{cluster}.2", "request_memory=1.5GB", "RequestDisk=2 MiB", "max_wall_time=1h")
    assert "reads like 512MB" in pool.roost("edit", cluster, "RequestMemory=2 gigs", check=False).stderr
    before = pool.client.position()

    write("mended", "")
    write("missing", "")
    environment = os.environ | {"MOOD": "glad"}
    done = pool.roost("rerun", cluster, "--failed", "--set", "Note=7", "--wait", "--json", env=environment)
    [rerun] = json.loads(done.stdout)
    assert rerun["jobs"] == [f"{cluster}.1", f"{cluster}.2"]
    assert rerun["removed"] == [f"{cluster}.2"]
    assert f"Job {cluster}.3 did not fail" in done.stderr
    assert [read(f"{cluster}.{proc}.out") for proc in range(3)] == [
        "good one 1 sad\n",
        "bad 2 glad\n",
        "bad 3 glad\n",
    ]
    ad = pool.client.ads(f"{rerun['cluster']}.1", scope="all")[0]
    assert [ad[name] for name in ("RequestMemory", "RequestDisk", "MaxWallTime", "Note")] == [
        1536,
        2048,
        3600,
        7,
    ]
    assert pool.client.jobs(f"{cluster}.2")[0].status == "removed"

    pool.client.export("log.jsonl")
    for source in ([], ["--from", "log.jsonl"]):
        rows = json.loads(pool.roost("results", cluster, "--sort", "-score", "--json", *source).stdout)
        assert [(row["n"], row["score"], row["last"], row["outcome"], row["rerun_of"]) for row in rows] == [
            (3, 3, 1, "succeeded", f"{cluster}.2"),
            (2, 2, 1, "succeeded", f"{cluster}.1"),
            (1, 1, 1, "succeeded", None),
            (4, None, None, "held", None),
        ]
        assert rows[0]["malformed_metrics"].startswith("1 line(s), first 'metric bad': write metric")
    earlier = pool.client.results(cluster, at=before)
    assert cells(earlier, "outcome") == [("succeeded",), ("failed",), ("held",), ("held",)]

    again = pool.client.rerun(f"{cluster}.1", attributes={"request_memory": "300MB"})
    assert again.jobs == (f"{rerun['cluster']}.0",)
    [job] = pool.finish(again.cluster)
    assert (job.rerun_of, job.request_memory_mb, job.params["n"]) == (f"{cluster}.1", 300, "2")
    assert (
        "DefaultRequests" in ad
        and "RequestMemory" not in pool.client.ads(job.id, scope="all")[0]["DefaultRequests"]
    )


def test_a_rerun_loses_no_work_and_doubles_none(pool):
    script("job.sh", "[[ -e saved ]] && exec sleep 300; touch saved; exit 85")
    cluster = pool.submit("executable = job.sh\ncheckpoint_exit_code = 85\nqueue")
    until(lambda: pool.client.jobs(cluster)[0].checkpoints)
    with pytest.raises(roost.RefusedError, match="has not ended"):
        pool.client.rerun(cluster)
    with pytest.raises(roost.RefusedError, match="none of these jobs has failed"):
        pool.client.rerun(cluster, failed=True)
    pool.client.hold(cluster)
    until(lambda: not pool.client.runs(cluster, live=True))
    with pytest.raises(roost.RefusedError, match="held with a checkpoint"):
        pool.client.rerun(cluster)


def test_a_rerun_starts_no_job_before_one_that_it_was_to_follow(pool):
    script("first.sh", "until [[ -e go ]]; do sleep 0.02; done; [[ -e mended ]]")
    first = pool.submit("executable = first.sh\nqueue")
    second = pool.client.submit({"executable": "/bin/false"}, after=first).cluster
    write("go", "")
    pool.finish(first)
    until(lambda: pool.client.jobs(second)[0].status == "held")
    with pytest.raises(roost.RefusedError, match=r"after a job that failed.*roost release"):
        pool.client.rerun(second)

    pool.client.release(second)
    pool.finish(second)
    write("mended", "")
    rerun = pool.client.rerun([first, second], failed=True)
    assert rerun.jobs == (f"{first}.0",)
    assert f"Job {second}.0 was to run after another of these jobs" in rerun.warnings[0]
    pool.finish(rerun.cluster)
    assert pool.client.rerun([first, second], failed=True).jobs == (f"{second}.0",)


def test_jobs_that_never_entered_the_queue_are_not_left_out_in_silence(pool):
    cluster = pool.submit("executable = /bin/true\nhold = true\nmax_materialize = 2\nqueue 5")
    pool.client.remove(cluster)
    warning = f"3 more job(s) of cluster {cluster} have not entered the queue"
    assert warning in pool.roost("results", cluster).stderr
    assert warning in pool.client.rerun(cluster).warnings[0]


def test_a_job_that_served_a_program_or_a_terminal_is_not_rerun(pool):
    with roost.Executor() as executor:
        assert executor.submit(abs, -1).result() == 1
    worker = pool.client.jobs(constraint="RoostExecutor isnt undefined")[-1].cluster
    pool.finish(worker)
    with pytest.raises(roost.RefusedError, match="is a worker of an executor"):
        pool.client.rerun(worker)

    assert pool.roost("run", "--", "false", check=False).returncode == 1
    attached = pool.client.jobs(constraint="AttachedTo isnt undefined")[-1].id
    with pytest.raises(roost.RefusedError, match="Run its command again"):
        pool.client.rerun(attached)
    assert "only to the terminal or pipe" in pool.client.why(attached).reason


def test_report_reaches_the_pool_from_a_child_whose_descriptor_is_another_file(pool):
    child = "import roost; own = open('own', 'w'); assert own.fileno() == 3; roost.report({'a b': 2}, c='x')"
    parent = (
        "import roost, subprocess, sys\n"
        "for step in range(5000): roost.report(step=step)\n"
        f"subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    )
    cluster = pool.client.submit(
        {"executable": sys.executable, "arguments": [write("job.py", parent)]}
    ).cluster
    assert pool.finish(cluster)[0].succeeded
    [row] = pool.client.results(cluster).records()
    assert (row["step"], row["a_b"], read("own")) == (4999, 2, "")
    assert "the value of c is not a number" in row["malformed_metrics"]
    assert 100 <= len(list(pool.client.events(cluster, types=["metrics_reported"]))) < 200
    roost.report(outside=1)


def test_jobs_are_added_to_a_cluster_until_it_leaves_the_queue(pool):
    cluster = pool.submit("executable = /bin/true\nhold = true\nqueue")
    job = {"shell": "echo $(JobId) $WHO", "output": "$(Process).out", "getenv": "WHO", "log": "log"}

    def add(who):
        return pool.client.submit(job, items=[{"who": who}] * 2, environ={"WHO": who}, into=cluster)

    with ThreadPoolExecutor() as threads:
        added = dict(zip("abc", threads.map(add, "abc"), strict=True))
    assert sorted(each.first_proc for each in added.values()) == [1, 3, 5]
    assert read("log").count("Job submitted") == 6
    done = pool.roost("submit", write("more.sub", "shell = true\nqueue 2"), "--into", cluster, "--wait")
    assert f"as {cluster}.7-8." in done.stdout
    jobs = pool.finish(cluster)
    for who, each in added.items():
        last = each.first_proc + 1
        assert (read(f"{last}.out"), jobs[last].params) == (f"{cluster}.{last} {who}\n", {"who": who})
    with pytest.raises(roost.RefusedError, match=r"Add [\d,]+ at a time"):
        pool.client.submit(job, count=20_000, into=cluster)
    pool.client.remove(cluster)
    for number, message in ((cluster, "has left the queue"), (cluster + 1000, "there is no cluster")):
        with pytest.raises(roost.RefusedError, match=message):
            pool.client.submit(job, into=number)


def test_a_workflows_results_have_its_vars_and_follow_its_reruns(pool):
    script("job.sh", 'echo "metric n=$1" >&"$ROOST_MARK_FD"; [[ $1 = 1 || -e mended ]]')
    write("job.sub", "executable = job.sh\narguments = $(size)\nbatch_name = $(label:)\nqueue")
    write("vars.dag", 'VARS a size="1" label="$(JOB)!"\nVARS b APPEND size="2"\n')
    write("flow.dag", "JOB a job.sub\nJOB b job.sub\nRETRY b 1\nINCLUDE vars.dag\n")
    first = pool.client.dag.submit("flow.dag").workflow
    pool.finish(first)
    names = ("node", "size", "label", "n", "outcome")
    result = pool.client.results(first)
    assert cells(result, *names) == [("a", 1, "a!", 1, "succeeded"), ("b", 2, None, 2, "failed")]
    with pytest.raises(roost.RefusedError, match=f"roost dag rerun {first}"):
        pool.client.rerun(first, failed=True)

    second = pool.client.dag.rerun(first, ["b"])
    assert not [warning for warning in second.warnings if "has changed" in warning]
    pool.finish(second.workflow)
    write("mended", "")
    write("vars.dag", 'VARS ALL_NODES size="9"\n')
    done = pool.roost("dag", "rerun", second.workflow, "--failed", "--wait")
    assert "vars.dag has changed since" in done.stderr and "flow.dag has" not in done.stderr
    for workflow in (first, second.workflow):
        result = pool.client.results(workflow)
        assert cells(result, *names) == [("a", 1, "a!", 1, "succeeded"), ("b", 2, None, 2, "succeeded")]
