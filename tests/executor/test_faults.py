"""Calls whose workers are held, removed or cannot start, and programs and pools that are killed."""

import json
import os
import pickle
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import roost
from tests.executor.test_standard import gate
from tests.pools import PATIENCE_S, read, until, write

PROGRAM = """
    import dataclasses, os, sys, time
    import roost
    import helper

    NAMES = {"ash", "birch", "cedar"}

    @dataclasses.dataclass
    class Score:
        value: int

    def fit(number, names):
        with open("ran", "a") as file:
            file.write(f"{number}\\n")
        while number == 2 and not os.path.exists("open"):
            time.sleep(0.01)
        if number == 3 and not os.path.exists("mended"):
            raise ValueError("not yet")
        return Score(helper.SCALE * number + len(names))

    with roost.Executor(1, name="fits") as pool:
        submitted = [pool.submit(fit, number, NAMES) for number in (0, 0, 1, 2, 3)]
    assert all(each.exception() or isinstance(each.result(), Score) for each in submitted)
    print([each.exception() or each.result().value for each in submitted])
"""


def ran():
    return "".join((read("ran") or "").split())


def test_a_named_program_runs_only_what_failed_changed_or_is_new(pool):
    def run():
        done = subprocess.run(
            [sys.executable, "-B", "fit.py"], capture_output=True, text=True, timeout=PATIENCE_S
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    write("helper.py", "SCALE = 10\n")
    write("fit.py", PROGRAM)
    with subprocess.Popen([sys.executable, "-B", "fit.py"]) as first:
        until(lambda: ran() == "0012" and len(pool.client.calls("fits")) == 5)
        until(
            lambda: [call.status for call in pool.client.calls("fits")][:4] == ["returned"] * 3 + ["running"]
        )
        first.kill()
    # Two programs await the call that runs, and the one that waits.
    both = [
        subprocess.Popen([sys.executable, "-B", "fit.py"], stdout=subprocess.PIPE, text=True) for _ in "ab"
    ]
    attached = "SELECT sum(json_array_length(data, 'attached')) FROM events WHERE type = 'calls_submitted'"
    until(
        lambda: (
            pool.client.sql(
                f"{attached} AND (data ->> 'executor') = '{pool.client.calls('fits')[0].executor}'"
            ).rows
            == [(10,)]
        )
    )
    write("open", "")
    assert [each.communicate()[0].strip() for each in both] == ["[3, 3, 13, 23, ValueError('not yet')]"] * 2
    assert ran() == "00123"
    assert 'raise ValueError("not yet")' in pool.roost("why", "fits:4").stdout

    write("mended", "")
    write("fit.py", "    # Its lines move.\n" + PROGRAM)
    assert (run(), ran()) == ("[3, 3, 13, 23, 33]", "001233")
    write("helper.py", "SCALE = 100\n")
    assert (run(), ran()) == ("[3, 3, 103, 203, 303]", "00123300123")

    [listed] = [
        each for each in json.loads(pool.roost("executor", "list", "--json").stdout) if each["name"] == "fits"
    ]
    assert (
        listed["calls"] == {"returned": 10, "raised": 1} and listed["stored_bytes"] and listed["expires_at"]
    )
    assert "10 returned" in pool.roost("executor", "list").stdout
    assert "ValueError" in pool.roost("executor", "calls", "fits").stdout
    pool.roost("executor", "drop", "fits")
    assert "no executor called fits" in pool.roost("executor", "drop", "fits", check=False).stderr
    assert (run(), ran()[11:]) == ("[3, 3, 103, 203, 303]", "00123")


def test_what_cannot_be_pickled_is_refused_by_name(pool):
    guard = threading.Lock()

    def fit(settings, model=None):
        return guard

    with roost.Executor() as executor:
        for call, name in [
            (lambda: executor.submit(fit, 1), "the function fit, which uses guard: .*lock"),
            (
                lambda: executor.submit(lambda data: 0, {"x": [guard]}),
                r"argument data of <lambda>, at \['x'\], at \[0\]",
            ),
            (
                lambda: executor.submit(dict, rows=(each for each in "ab")),
                "argument rows of dict: .*generator",
            ),
            (lambda: executor.map(id, [1, guard]), "argument obj of id"),
        ]:
            with pytest.raises(pickle.PicklingError, match=name):
                call()
    for options, words in [
        ({"name": "a b"}, "cannot name"),
        ({"arguments": "x"}, "sets itself"),
        ({"memory": "2 GB!"}, "memory"),
    ]:
        with pytest.raises((roost.RoostError, roost.FormatError), match=words):
            roost.Executor(**options)


def test_an_executor_ends_when_it_is_let_go_of_and_is_of_no_use_in_a_fork(pool):
    program = """
        import os, time, roost
        future = roost.Executor().submit(abs, -1)
        future.result()
        while any(future.id.startswith(f"{each.name}:") for each in roost.Client().executors()):
            time.sleep(0.05)
        pool = roost.Executor()
        if os.fork():
            os.wait()
            pool.submit(os.mkdir, "made before the exit")
            print(future.result(0))
        else:
            with pool:
                pool.submit(abs, -2)
    """
    command = [sys.executable, write("fork.py", program)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.stdout == "1\n" and "cannot be used after a fork" in done.stderr
    assert os.path.isdir("made before the exit")


def test_a_worker_that_cannot_start_says_why(pool):
    with roost.Executor(python="/no/python") as executor:
        for future in [executor.submit(abs, number) for number in range(3)]:
            with pytest.raises(roost.CallError, match="found no interpreter /no/python"):
                future.result(PATIENCE_S)
    write("gone", "")
    with roost.Executor(transfer_input_files="gone", should_transfer_files="YES") as executor:
        os.unlink("gone")
        with pytest.raises(roost.CallError, match=r"was held: .*gone"):
            executor.submit(abs, 1).result(PATIENCE_S)


def test_a_limit_fails_its_call_and_a_removal_all(pool):
    def use(megabytes):
        held = b"x" * (megabytes << 20)
        time.sleep(PATIENCE_S * bool(held))

    ended = []
    with roost.Executor(1, memory="128MB", on_worker_end=ended.append, output="out.$(Cluster)") as executor:
        large, small = executor.submit(use, 300), executor.submit(print, "still here")
        assert "was held" in str(large.exception()) and "memory" in str(large.exception())
        assert small.result() is None
        stopped = [executor.submit(gate("never")) for _ in range(3)]
        until(lambda: stopped[0].running() and executor.workers)
        assert read(f"out.{executor.workers[0].partition('.')[0]}") == "still here\n"
        pool.client.remove(executor.workers, reason="enough")
        assert all("was removed: enough" in str(each.exception(PATIENCE_S)) for each in stopped)
        until(lambda: len(ended) == 2)
        assert executor.submit(abs, -1).result() == 1
    assert "memory" in ended[0].reason and "enough" in ended[1].reason


def test_workers_grow_and_shrink_and_a_drop_breaks_the_executor(pool):
    ended = []
    executor = roost.Executor(1, name="crew", on_worker_end=ended.append)
    first = [executor.submit(gate("open"), number) for number in range(3)]
    until(first[0].running)
    assert (
        len(executor.workers) == 1
        and "waits for a worker" in pool.client.why(until(lambda: first[2].id)).reason
    )
    executor.resize(3)
    until(lambda: len(executor.workers) == 3 and all(each.running() for each in first))
    executor.resize(1)
    write("open", "")
    until(lambda: len(ended) == 2)
    assert [each.reason for each in ended] == [None, None]
    last = executor.submit(gate("never"))
    until(last.running)
    pool.client.drop_executor("crew")
    assert isinstance(last.exception(PATIENCE_S), roost.RoostError)
    until(lambda: not pool.client.queue())
    with pytest.raises(roost.BrokenExecutorError, match="dropped"):
        until(lambda: executor.submit(abs, 1).exception() and False)


def test_a_job_has_children_which_go_with_it(anywhere):
    write(
        "parent.py",
        f"""
        import os, time, roost
        with roost.Executor(name="children") as pool:
            assert pool.submit(pow, 2, 3).result() == 8
            pool.submit(lambda: (open({str(anywhere.shared / "began")!r}, "w"), time.sleep(600))).result()
        """,
    )
    job = {"executable": sys.executable, "transfer_executable": False, "arguments": "parent.py"}
    job |= {"transfer_input_files": "parent.py", "error": "parent.err"}
    job |= {"requirements": 'TARGET.Machine == "far"', "+WantExecutors": "true"} if anywhere.is_far else {}
    parent = anywhere.client.submit(job).cluster
    until(lambda: (anywhere.shared / "began").exists() or read("parent.err"))
    assert not read("parent.err")
    anywhere.client.remove(parent)
    until(lambda: not anywhere.client.queue())
    assert f"job {parent}.0, which opened it, was removed" in anywhere.client.why("children:1").reason
    anywhere.client.drop_executor("children")


def test_one_slot_runs_nested_calls_and_outlasts_kills(make_pool):
    def depth(levels):
        if not levels:
            return 0
        with roost.Executor() as inner:
            return 1 + inner.submit(depth, levels - 1).result()

    pool, wait = make_pool(cpus=1), gate("open")
    with roost.Executor() as executor:
        assert executor.submit(depth, 2).result(PATIENCE_S) == 2

        def work(number):
            with open("ran", "a") as file:
                file.write(f"{number}\n")
            return wait(number)

        results = executor.map(work, range(3))
        until(ran)
        for service in ("worker", "scheduler"):
            pool.kill(service)
        Path("open").touch()
        assert (list(results), ran()) == ([0, 1, 2], "012")
