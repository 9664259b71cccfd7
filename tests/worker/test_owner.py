"""The machine owner's policy, attribute script and hooks."""

import os

import psutil
import pytest

from tests.pools import is_alive, read, script, until, write

SLEEPER = "echo $$ > pid; exec sleep 600"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    return tmp_path_factory.mktemp("desk")


@pytest.fixture(scope="module")
def pool_settings(desk):
    write(desk / "ad", 'Mood = "calm"')
    os.utime(write(desk / "keyboard", ""), (0, 0))
    hook = script(
        desk / "hook",
        """
        iwd=$(sed -n 's/^Iwd = "\\(.*\\)"/\\1/p')
        echo "$1" $ROOST_OUTCOME $ROOST_EXIT_CODE >> "$iwd/story"
        if [ -e "$iwd/fail_$1" ]; then echo "no licence" >&2; exit 3; fi
        """,
    )
    owned = {
        "attribute_script": ["cat", str(desk / "ad")],
        "attribute_script_every": 1,
        "console_devices": [str(desk / "keyboard")],
        "terminal_devices": [],
        "start": 'Mood != "busy" && NumDynamicSlots < 2',
        "suspend": 'TARGET.Polite && KeyboardIdle < 2 || TARGET.Frail && Mood == "wary"',
        "continue": "NoSuchAttribute",
        "preempt": 'Mood == "busy"',
        "rank": "TARGET.Favoured =?= true",
        "cpus": 3,
    }
    hooks = {name: [str(hook), name] for name in ("before_run", "after_run", "before_eviction")}
    return {
        "machine": "hooked",
        "hooks": hooks,
        "machines": {"owned": owned | {"hooks": dict.fromkeys(hooks, ())}},
    }


def submit(pool, machine, body, more="", count=1):
    script("job.sh", body)
    return pool.submit(f'executable = job.sh\nrequirements = Machine == "{machine}"\n{more}\nqueue {count}')


def set_mood(pool, desk, mood):
    write(desk / "new", f'Mood = "{mood}"\nCpus = 99').rename(desk / "ad")

    def attributes():
        return next(each.attributes for each in pool.client.machines() if each.machine == "owned")

    until(lambda: attributes().get("Mood") == mood)
    assert attributes()["Cpus"] == 3


def is_frozen(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def test_typing_suspends_a_run_and_an_undefined_continue_lets_it_go_on(pool, desk):
    cluster = submit(pool, "owned", SLEEPER, "+Polite = true")
    pid = int(until(lambda: read("pid")))
    until(lambda: os.utime(desk / "keyboard") or is_frozen(pid))
    until(lambda: list(pool.client.events(cluster, types=["run_continued"])) and not is_frozen(pid))
    until(lambda: pool.client.queue(cluster)[0].status == "running")
    assert next(iter(pool.client.events(cluster, types=["run_suspended"]))).data["by_machine"]


def test_a_suspension_outlives_the_worker_and_preempt_evicts_until_start_holds(pool, desk):
    cluster = submit(pool, "owned", SLEEPER, "+Frail = true")
    pid = int(until(lambda: read("pid")))
    set_mood(pool, desk, "wary")
    until(lambda: is_frozen(pid))
    until(lambda: pool.client.queue(cluster)[0].status == "suspended")
    assert "suspended by that machine's own policy" in pool.client.why(cluster).reason
    assert [ad["JobStatus"] for ad in pool.client.ads(cluster)] == [7]
    pool.kill("worker.owned")
    set_mood(pool, desk, "busy")
    until(lambda: pool.client.runs(cluster)[0].outcome == "evicted")
    assert 'PREEMPT is true: Mood == "busy", with Mood = "busy"' in pool.client.runs(cluster)[0].reason
    assert not is_alive(pid) and pool.client.jobs(cluster)[0].starts == 1
    assert len(list(pool.client.events(cluster, types=["run_suspended"]))) == 1
    set_mood(pool, desk, "calm")
    until(lambda: pool.client.jobs(cluster)[0].starts == 2)


def test_start_counts_the_other_runs_however_fast_they_come(pool):
    body = "mkdir a || mkdir b || exit 1; sleep 0.3; rmdir b || rmdir a"
    assert all(job.succeeded and job.starts == 1 for job in pool.finish(submit(pool, "owned", body, count=5)))


def test_a_job_that_the_machine_ranks_higher_takes_the_room(pool):
    first = submit(pool, "owned", SLEEPER, "request_cpus = 3")
    until(lambda: read("pid"))
    favoured = pool.submit(
        'executable = /bin/true\nrequirements = Machine == "owned"\n+Favoured = true\nqueue'
    )
    assert pool.finish(favoured)[0].succeeded
    assert "ranks that job higher" in pool.client.runs(first)[0].reason


def test_hooks_surround_a_run_and_come_before_its_eviction(pool):
    body = """
        [ -e pid ] && exit 0
        trap 'echo signalled >> story; exit 1' TERM
        echo $$ > pid
        while :; do sleep 0.05; done
    """
    write("fail_after_run", "")
    cluster = submit(pool, "hooked", body)
    until(lambda: read("pid"))
    pool.client.vacate(cluster)
    assert pool.finish(cluster)[0].succeeded
    assert read("story").splitlines() == [
        *("before_run", "before_eviction", "signalled", "after_run evicted"),
        *("before_run", "after_run exited 0"),
    ]


def test_a_failed_hook_before_a_run_holds_the_job_with_its_words(pool):
    write("fail_before_run", "")
    [job] = pool.finish(submit(pool, "hooked", "true"))
    assert (job.status, job.hold_code, job.hold_subcode, job.starts) == ("held", 19, 3, 0)
    assert "exited with 3: no licence" in job.hold_reason


def test_the_hook_after_a_run_is_not_skipped_by_force(pool):
    cluster = submit(pool, "hooked", SLEEPER)
    until(lambda: read("pid"))
    pool.client.remove(cluster, force=True)
    until(lambda: "after_run" in read("story"))
