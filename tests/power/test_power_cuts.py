"""The power is cut at random moments of a mixed workload: `POWER_CUTS` times, by `POWER_SEED`."""

import contextlib
import os
import random
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from roost import Client, RoostError
from tests.pools import read, script, until, write
from tests.power.machines import Machine

CUTS, SEED = int(os.environ.get("POWER_CUTS", 4)), int(os.environ.get("POWER_SEED", 1))
LINES, STEPS = 3000, 3
WHOLE = "".join(f"{n}\n" for n in range(1, LINES + 1))
WORK = f"mkdir -p results; seq {LINES} | tee results/$1 $1.made; seq {LINES} >&2"
RESUMING = f"""
    step=$(cat $1.state 2>/dev/null || echo 0)
    echo $((step + 1)) >$1.state
    [ "$step" -ge {STEPS} ] || exit 85
    {WORK}
    """
COMMON = {"arguments": "$(name)", "output": "$(name).out", "error": "$(name).err", "log": "jobs.log"}
KINDS = {
    "here": {"executable": "work.sh"},
    "sent": {"executable": "work.sh", "should_transfer_files": "YES"},
    "stored": {"executable": "work.sh", "requirements": 'Machine == "apart"'},
    "resumed": {"executable": "resuming.sh", "should_transfer_files": "YES", "checkpoint_exit_code": 85},
}
SETTINGS = 'machine = "head"\ncpus = 3\n[machines.apart]\ncpus = 2\nshared_files = false\n'


def prepare(machine):
    write(machine.disk / "pool/roost.toml", SETTINGS)
    script(machine.disk / "work/work.sh", WORK)
    script(machine.disk / "work/resuming.sh", RESUMING)
    lines = "".join(f"{name} = {value}\n" for name, value in (COMMON | KINDS["sent"]).items())
    write(machine.disk / "work/node.sub", f"{lines}queue")
    os.sync()


class Workload:
    """Gives commands until the pool is gone, and remembers those that were acknowledged."""

    def __init__(self, machine):
        self._home, self._folder = machine.disk / "pool", machine.disk / "work"
        self.submitted, self.marked, self.completed, self.workflows = {}, {}, set(), []
        self._names = iter(range(10**6))

    def run(self):
        with contextlib.suppress(RoostError, OSError), Client(self._home) as client:
            while True:
                self._submit_workflow(client)
                for kind, commands in KINDS.items():
                    items = [{"name": f"{kind}{next(self._names)}"} for _ in range(4)]
                    cluster = client.submit(COMMON | commands, items=items, cwd=self._folder).cluster
                    self.submitted[cluster] = len(items)
                    if client.edit(f"{cluster}.3", {"Mark": cluster}).changed:
                        self.marked[f"{cluster}.3"] = cluster
                client.wait(cluster)
                self.completed |= {job.id for job in client.history() if job.status == "completed"}

    def _submit_workflow(self, client):
        names = [f"node{next(self._names)}" for _ in range(3)]
        nodes = "".join(f'JOB {name} node.sub\nVARS {name} name="{name}"\n' for name in names)
        path = write(
            self._folder / f"{names[0]}.dag", f"{nodes}PARENT {names[0]} CHILD {names[1]} {names[2]}"
        )
        # This file alone, so that the test syncs nothing for the pool.
        with path.open() as file:
            os.fsync(file.fileno())
        self.workflows.append(client.dag.submit(path, cwd=self._folder).workflow)


def check(client, folder, workload):
    jobs = client.jobs()
    counts = Counter(job.cluster for job in jobs)
    assert {cluster: counts[cluster] for cluster in workload.submitted} == workload.submitted
    assert all(counts[workflow] for workflow in workload.workflows)
    marks = client.ads(list(workload.marked), scope="all") if workload.marked else []
    assert {f"{ad['ClusterId']}.{ad['ProcId']}": ad.get("Mark") for ad in marks} == workload.marked
    assert workload.completed <= {job.id for job in jobs if job.status == "completed"}
    assert not [(job.id, job.hold_reason) for job in jobs if job.status == "held"]
    done = [job for job in jobs if job.status == "completed" and job.command.endswith(".sh")]
    for job in done:
        name = job.arguments
        files = [f"{name}.out", f"{name}.err", f"{name}.made"]
        files += [f"results/{name}"] if name.startswith(("here", "stored")) else []
        assert (job.exit_code, [each for each in files if read(folder / each) != WHOLE]) == (0, []), job
    return done


@pytest.mark.timeout(120 + 60 * CUTS)
def test_what_was_acknowledged_or_completed_is_there_after_each_cut(tmp_path):
    machine, chance = Machine(tmp_path), random.Random(SEED)
    home, folder, workload = machine.disk / "pool", machine.disk / "work", Workload(machine)
    try:
        machine.boot()
        prepare(machine)
        for _ in range(CUTS):
            machine.roost(home, "up")
            with Client(home) as client:
                check(client, folder, workload)
            acknowledged, working = len(workload.submitted), threading.Thread(target=workload.run)
            working.start()
            until(lambda: len(workload.submitted) > acknowledged)  # noqa: B023
            # Not a wait for anything: this is the random moment.
            time.sleep(chance.uniform(0, 4))
            machine.cut_power(before_unmounting=working.join)
            machine.boot()
        machine.roost(home, "up")
        with Client(home) as client:
            check(client, folder, workload)
            client.wait(timeout_s=120)
            done = check(client, folder, workload)
            assert {each.status for each in client.workflows()} == {"succeeded"}
            assert any(run.outcome == "lost" for run in client.runs()), "no cut met a run"
        assert len(done) == len({job.arguments for job in done}) >= sum(workload.submitted.values())
        log = Path(folder / "jobs.log").read_text()
        ends = Counter(line.split()[1] for line in log.splitlines() if line.startswith("005 "))
        assert "\0" not in log and ends == {f"({job.cluster:03}.{job.proc:03}.000)": 1 for job in done}
        print(f"{CUTS} cuts, {len(done)} jobs, {len(workload.workflows)} workflows")
    finally:
        machine.cut_power()
