"""Jobs and a workflow on three heads and three workers, while every kind of process fails in every way.

CHAOS_JOBS and CHAOS_SEED choose the run. The seed fixes the faults, but not how the processes interleave.
"""

import functools
import hashlib
import os
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from roost.formats.userlog.reading import LogFollower
from tests.chaos import faults
from tests.hosts.clusters import cluster
from tests.hosts.namespaces import eventually
from tests.pools import read, script, write

JOBS = int(os.environ.get("CHAOS_JOBS", 300))
SEED = int(os.environ.get("CHAOS_SEED", 1))
STEPS = faults.schedule(SEED, is_full=JOBS >= 2000)
# Files cost a job many times what all else does.
WITH_FILES = min(JOBS, int(os.environ.get("CHAOS_JOBS_WITH_FILES", 1000)))
PLAIN = {"executable": "/bin/true", "transfer_executable": "false", "log": "jobs.log"}
WIDTH = 3
SUBMITTED, EXECUTING, TERMINATED = 0, 1, 5
DRAIN_PATIENCE_S = 300 + JOBS / 5

pytestmark = pytest.mark.timeout(600 + 60 * len(STEPS) + DRAIN_PATIENCE_S)


def write_jobs():
    """Each names its run in both its outputs. The first of each batch last, for a fault to meet them."""
    write("input", "shared by all\n")
    script(
        "job.sh",
        """
        (($2 < 3)) && sleep 5
        read -r text <input
        echo "$1.$2 $text $HOSTNAME-$$" >"result.$1.$2"
        echo "$1.$2 $text $HOSTNAME-$$"
        """,
    )
    return {
        "executable": "job.sh",
        "arguments": "$(Cluster) $(Process)",
        "should_transfer_files": "YES",
        "transfer_input_files": "input",
        "output": "out.$(Cluster).$(Process)",
        "log": "jobs.log",
    }


def write_workflow():
    """Layers of nodes that each digest the outputs of the layer before. Returns what those must be."""
    script("node.sh", 'sleep 3; (echo "$1"; cat "${@:2}") | sha256sum >"$1.sum"')
    script("post.sh", 'test -s "$1.sum"')
    write(
        "node.sub",
        """
        executable = node.sh
        arguments = $(JOB) $(spaced)
        should_transfer_files = YES
        transfer_input_files = $(listed)
        priority = 1
        queue""",
    )
    lines, expected, parents = [], {}, {"input": read("input")}
    for layer in range(len(STEPS)):
        names = [f"n{layer}x{number}" for number in range(WIDTH)]
        for name in names:
            lines.append(f"JOB {name} node.sub\nSCRIPT POST {name} post.sh {name}")
            lines.append(f'VARS {name} spaced="{" ".join(parents)}" listed="{",".join(parents)}"')
            digest = hashlib.sha256((f"{name}\n" + "".join(parents.values())).encode()).hexdigest()
            expected[f"{name}.sum"] = f"{digest}  -\n"
        if layer:
            lines.append(f"PARENT {' '.join(parents).replace('.sum', '')} CHILD {' '.join(names)}")
        parents = {f"{name}.sum": expected[f"{name}.sum"] for name in names}
    write("flow.dag", "\n".join(lines) + "\n")
    return expected


def submit_batch(client, description, number):
    """This step's share of the jobs with files, and of the others."""
    counts = (len(range(number, total, len(STEPS))) for total in (WITH_FILES, JOBS - WITH_FILES))
    return [submit_and_look(client, *each) for each in zip((description, PLAIN), counts, strict=True)]


def submit_and_look(client, description, count):
    if not count:
        return []
    submitted = client.submit(description, count=count)
    assert len(client.jobs(submitted.cluster)) == count, "a query missed what was acknowledged before it"
    return [(submitted.cluster, proc) for proc in range(count)]


def suffer(pool, step, submit):
    """Returns what was acknowledged of a submission that the faults fell upon."""
    head, worker = faults.victim(pool, step.on_head.part), pool.workers[step.worker]
    print(time.strftime("%X"), *step.on_head, "on", head.name, "and", *step.on_worker, "on", worker.name)
    with ThreadPoolExecutor(1) as thread:
        submitting = thread.submit(submit)
        time.sleep(step.delay_s)
        with (
            faults.ACTIONS[step.on_head.action](pool, head, step.on_head.part),
            faults.ACTIONS[step.on_worker.action](pool, worker, step.on_worker.part),
        ):
            time.sleep(step.lasts_s)
        return submitting.result()


def count_events(client, kind):
    return Counter(client.sql(f"SELECT cluster, proc FROM events WHERE type = '{kind}'").rows)


def check_user_log(path, jobs, starts):
    """Each job was submitted once, began as often as the log says, and ended once, in that order."""
    codes = defaultdict(list)
    records = list(LogFollower(path).records())
    assert len(set(records)) == len(records)
    for record in records:
        if record.code in (SUBMITTED, EXECUTING, TERMINATED):
            codes[record.cluster, record.proc].append(record.code)
    assert codes == {job: [SUBMITTED, *[EXECUTING] * starts[job], TERMINATED] for job in jobs}
    return len(records)


def test_nothing_is_lost_or_done_twice(tmp_path, monkeypatch):
    with cluster(tmp_path, workers=3, cpus=4) as pool:
        pool.up()
        monkeypatch.chdir(pool.work)
        client, description, sums = pool.client, write_jobs(), write_workflow()
        assert [worker.run("ls", pool.work) for worker in pool.workers] == [""] * 3
        began, workflow = time.monotonic(), client.dag.submit("flow.dag").workflow
        acknowledged, with_files = [], []
        for number, step in enumerate(STEPS):
            submit = functools.partial(submit_batch, client, description, number)
            more_with_files, more_plain = suffer(pool, step, submit)
            with_files += more_with_files
            acknowledged += more_with_files + more_plain
        assert client.wait(timeout_s=DRAIN_PATIENCE_S).held == 0, client.queue()[0]
        took_s = time.monotonic() - began
        eventually(pool.is_whole)

        assert client.workflow(workflow).status == "succeeded"
        of_nodes = [(node.cluster, 0) for node in client.nodes(workflow)]
        everything = sorted([*acknowledged, *of_nodes, (workflow, 0)])
        assert (len(acknowledged), len(of_nodes)) == (JOBS, len(sums))
        # A node that was submitted twice would be a job too many.
        assert [(job.cluster, job.proc) for job in client.jobs() if job.succeeded] == everything
        assert len(client.jobs()) == len(everything)
        assert count_events(client, "job_completed") == Counter(everything)

        runs = client.runs()
        accepted = {(run.cluster, run.proc): run.machine for run in runs if run.outcome == "completed"}
        for job in with_files:
            name = "{}.{}".format(*job)
            assert read(f"out.{name}") == read(f"result.{name}")
            assert read(f"out.{name}").startswith(f"{name} shared by all {accepted[job]}-")
        assert {name: read(name) for name in sums} == sums

        starts = Counter((run.cluster, run.proc) for run in runs if run.started)
        records = check_user_log("jobs.log", acknowledged, starts)
        records += check_user_log("flow.dag.nodes.log", of_nodes, starts)
        assert all(machine.held_cpus == 0 for machine in client.machines())
        assert client.sql("SELECT count(*) FROM events WHERE NOT valid").rows == [(0,)]
        print(
            f"seed {SEED}: {JOBS} jobs ({len(with_files)} with files) and {len(sums)} nodes,",
            f"{2 * len(STEPS)} faults, {took_s:.0f} s,",
            f"{client.position()} events, {records} user log records,",
            f"runs {dict(Counter(run.outcome for run in runs))}, load {os.getloadavg()[1]:.1f}",
        )
