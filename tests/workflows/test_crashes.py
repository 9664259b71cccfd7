"""`kill -9` of the workflow service or of access submits no node twice and repeats no recorded script."""

import os
import random
from collections import Counter

from roost.formats import dag
from tests.pools import is_alive, read, script, until, write


def start(pool, text):
    script("note.sh", 'echo "$1 $2" >>notes; sleep "${3:-0}"')
    write("step.sub", "executable = note.sh\narguments = job $(JOB)\nqueue")
    write("flow.dag", text)
    prepared = dag.prepare(dag.Options(dag_files=["flow.dag"]), os.getcwd(), os.environ)
    return pool.client.submit(prepared.submit_file).cluster


def notes():
    return (read("notes") or "").splitlines()


def test_kills_at_random_moments(make_pool):
    pool, chance = make_pool(), random.Random(4)
    names = [f"n{number}" for number in range(120)]
    lines = [f"JOB {name} step.sub" for name in names]
    lines += [f"PARENT {parent} CHILD {child}" for parent, child in zip(names, names[6:], strict=False)]
    lines += ["SCRIPT PRE ALL_NODES note.sh pre $JOB", "SCRIPT POST ALL_NODES note.sh post $JOB 0.02"]
    workflow = start(pool, "\n".join([*lines, "JOBSTATE_LOG states"]))
    recorded_at_kills = []
    for index, progress in enumerate(sorted(chance.sample(range(5, 300), 8))):
        until(lambda progress=progress: len(notes()) >= progress)
        results = {event.data["step"] for event in pool.client.events(types=["script_ended"])}
        recorded_at_kills.append((results, len(notes())))
        pool.kill(["workflow", "access", "access", "scheduler"][index % 4])
    assert [job.exit_code for job in pool.finish(workflow)][:1] == [0]
    assert Counter(note for note in notes() if note.startswith("job")) == {f"job {name}": 1 for name in names}
    submitted = pool.client.sql("SELECT count(*) FROM events WHERE type = 'jobs_submitted'")
    assert submitted.rows == [(len(names) + 1,)]
    asked = {event.data["step"]: event.data for event in pool.client.events(types=["script_asked"])}
    ended = [event.data["step"] for event in pool.client.events(types=["script_ended"])]
    assert sorted(ended) == sorted(asked) and len(asked) == 2 * len(names)
    for results, seen in recorded_at_kills:
        recorded = {f"{asked[step]['script']} {asked[step]['name']}" for step in results}
        assert recorded.isdisjoint(notes()[seen:])
    assert read("flow.dag.nodes.log").count("Job terminated.\n") == len(names)
    steps = Counter(tuple(line.split()[1:3]) for line in read("states").splitlines()[1:-1])
    assert set(steps.values()) == {1} and len(steps) == 9 * len(names)


def test_script_left_running_by_a_dead_access_is_ended_before_it_is_run_again(make_pool):
    pool = make_pool()
    script("slow.sh", "echo $$ >>pids; until [ -e go ]; do sleep 0.05; done")
    workflow = start(pool, "JOB only step.sub\nSCRIPT PRE only slow.sh")
    [first] = until(lambda: (read("pids") or "").split())
    pool.kill("access")
    until(lambda: len(read("pids").split()) == 2)
    assert not is_alive(int(first))
    pool.down()
    assert not is_alive(int(read("pids").split()[1]))
    write("go", "")
    pool.up()
    assert pool.finish(workflow)[0].exit_code == 0
    assert notes() == ["job only"]
