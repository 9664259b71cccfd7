"""Checkpoints in the Object Store, and the times that goodput is made of."""

import asyncio
import time
from pathlib import Path

import pytest

from roost.protocol.addresses import read_address
from roost.services.runtime.objects import Objects
from tests.pools import read, script, until, write

CHECKPOINTING = """
    executable = job.sh
    arguments = {here}
    should_transfer_files = {transfer}
    checkpoint_exit_code = 85
    transfer_checkpoint_files = state
    output = out
    queue
"""


def submit(pool, body, transfer="YES"):
    script("job.sh", body)
    return pool.submit(CHECKPOINTING.format(here=Path.cwd(), transfer=transfer))


def with_objects(pool, work):
    async def run():
        address = read_address(pool.home.service_address_file)
        objects = Objects(address)
        try:
            return await work(objects)
        finally:
            await objects.close()

    return asyncio.run(run())


def stored_checkpoints(pool, cluster):
    names = with_objects(pool, lambda objects: objects.names())
    return [name for name in names if name.startswith(f"checkpoint/{cluster}/")]


TWO_STEPS_THEN_WAIT = """
    step=$(cat state 2>/dev/null || echo 0)
    if ((step < 2)); then echo $((step + 1)) >state; echo "step $step"; exit 85; fi
    if [ ! -e "$1/ready" ]; then echo "lost work"; touch "$1/ready"; exec sleep 300; fi
    echo "resumed at $step"
"""


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_evicted_job_resumes_from_its_last_checkpoint(pool, transfer):
    cluster = submit(pool, TWO_STEPS_THEN_WAIT, transfer)
    until(Path("ready").exists)
    pool.client.vacate(cluster)
    assert pool.finish(cluster)[0].succeeded
    assert read("out") == "step 0\nstep 1\nresumed at 2\n"
    first, second = pool.client.runs(cluster)
    assert (first.outcome, first.checkpoints, first.badput_cause, second.resumed) == (
        "evicted",
        2,
        "evicted",
        True,
    )


def test_only_the_last_checkpoint_is_kept_and_none_once_the_job_is_gone(pool):
    cluster = submit(pool, TWO_STEPS_THEN_WAIT)
    until(Path("ready").exists)
    until(lambda: stored_checkpoints(pool, cluster) == [f"checkpoint/{cluster}/0/1/2"])
    pool.client.remove(cluster)
    until(lambda: stored_checkpoints(pool, cluster) == [])


def test_failed_checkpoint_never_replaces_a_good_one(pool):
    cluster = submit(
        pool,
        """
        if [ -e "$1/ready" ]; then cat state; exit; fi
        if [ -e broken ]; then touch "$1/ready"; exec sleep 300; fi
        if [ -e state ]; then rm state; touch broken; exit 85; fi
        echo good >state; exit 85
        """,
    )
    until(Path("ready").exists)
    pool.client.vacate(cluster)
    pool.finish(cluster)
    assert read("out") == "good\n"
    first = pool.client.runs(cluster)[0]
    assert (first.checkpoints, first.failed_checkpoints, first.badput_cause) == (1, 1, "checkpoint failed")


def test_job_that_never_writes_its_checkpoint_is_held(pool):
    [job] = pool.finish(submit(pool, "exit 85"))
    assert (job.status, job.hold_code) == ("held", 36)
    assert "the checkpoint file state does not exist" in job.hold_reason


def test_damaged_checkpoint_is_noticed_and_not_restored(pool, tmp_path):
    cluster = submit(pool, TWO_STEPS_THEN_WAIT)
    until(Path("ready").exists)
    pool.client.hold(cluster)
    pool.finish(cluster)
    with write("other", "something else").open("rb") as other:
        with_objects(pool, lambda objects: objects.put(f"checkpoint/{cluster}/0/1/2", other))
    pool.client.release(cluster)
    [job] = pool.finish(cluster)
    assert job.status == "held" and "checksum is wrong" in job.hold_reason
    pool.client.release(cluster)
    assert pool.finish(cluster)[0].succeeded
    assert not pool.client.runs(cluster)[-1].resumed


def test_full_object_store_fails_the_checkpoint_and_the_job_goes_on(make_pool):
    pool = make_pool(object_store="1MB")
    cluster = submit(pool, "[ -e state ] && exit; head -c 3000000 /dev/zero >state; exit 85")
    assert pool.finish(cluster)[0].succeeded
    [failure] = pool.client.events(cluster, types=["checkpoint_failed"])
    assert "the Object Store is full" in failure.data["reason"]


def test_down_lets_a_job_save_its_state_and_up_resumes_it(make_pool):
    pool = make_pool()
    script(
        "job.sh",
        """
        [ -e work/state ] && exec cat work/state
        trap 'mkdir work; echo saved >work/state; exit' TERM
        touch "$1/ready"
        while :; do sleep 0.05; done
        """,
    )
    cluster = pool.submit(f"""
        executable = job.sh
        arguments = {Path.cwd()}
        should_transfer_files = YES
        when_to_transfer_output = ON_EXIT_OR_EVICT
        output = out
        queue""")
    until(Path("ready").exists)
    pool.down()
    pool.up()
    pool.finish(cluster)
    assert read("out") == "saved\n"
    assert [(run.outcome, run.badput_s) for run in pool.client.runs(cluster)] == [
        ("evicted", 0),
        ("completed", 0),
    ]


def test_known_sleeps_land_in_the_right_columns(pool):
    def moments(*kinds):
        return [event.data["elapsed_s"] for event in pool.client.events(cluster, types=kinds)]

    def answer_mark(number):
        until(lambda: len(moments("work_begun", "checkpoint_begun")) == number)
        write("heard", "")

    # A sleep begins only once the log has the mark before it, so a busy machine can shorten no stretch.
    began = time.monotonic()
    cluster = submit(
        pool,
        """
        mark() { echo "$1" >&"$ROOST_MARK_FD"; until rm "$here/heard" 2>/dev/null; do sleep 0.05; done; }
        here=$1
        sleep 0.6; mark work
        if [ ! -e state ]; then
            sleep 2; mark checkpoint; sleep 1.2; touch state; exit 85
        elif [ ! -e "$here/ready" ]; then
            sleep 1.5; touch "$here/ready"; exec sleep 300
        fi
        sleep 1
        """,
    )
    for number in (1, 2, 3):
        answer_mark(number)
    until(Path("ready").exists)
    [live] = until(lambda: [run for run in pool.client.runs(cluster) if run.goodput_s and run.at_risk_s >= 1])
    assert (live.outcome, live.badput_s) == (None, 0) and live.goodput_s >= 2
    pool.client.vacate(cluster)
    answer_mark(4)
    pool.finish(cluster)

    staged, staged_again = moments("run_staged")
    worked, worked_on, resumed = moments("work_begun")
    saving, saved, evicted, exited = moments(
        "checkpoint_begun", "checkpoint_saved", "run_evicted", "run_exited"
    )
    [total] = pool.client.goodput(cluster)
    assert total.wall_s <= time.monotonic() - began
    for column, slept_s, took_s in [
        ("restart", 1.8, (worked - staged) + (worked_on - saved) + (resumed - staged_again)),
        ("goodput", 3, (saving - worked) + (exited - resumed)),
        ("checkpoint", 1.2, saved - saving),
        ("badput", 1.5, evicted - worked_on),
    ]:
        assert getattr(total, f"{column}_s") == pytest.approx(took_s, abs=0.001) and took_s >= slept_s, column
    assert total.badput_by_cause == {"evicted": pytest.approx(total.badput_s)}
    for run in pool.client.runs(cluster):
        names = "dispatch transfer_in restart goodput badput checkpoint transfer_out suspended"
        columns = [getattr(run, f"{name}_s") for name in names.split()]
        assert min(columns) >= 0 and run.wall_s == pytest.approx(sum(columns))


def test_suspended_time_is_its_own_column(pool):
    script("job.sh", "touch ready; until [ -e stop ]; do sleep 0.05; done")
    cluster = pool.submit("executable = job.sh\nqueue")
    until(Path("ready").exists)
    pool.client.suspend(cluster)
    until(lambda: pool.client.runs(cluster)[0].suspended_s > 1)
    write("stop", "")
    assert pool.client.queue(cluster)[0].status == "suspended"
    pool.client.resume(cluster)
    pool.finish(cluster)
    frozen, thawed = pool.client.events(cluster, types=["run_suspended", "run_continued"])
    seconds = (thawed.occurred_at - frozen.occurred_at).total_seconds()
    assert pool.client.runs(cluster)[0].suspended_s == pytest.approx(seconds, abs=0.1)
