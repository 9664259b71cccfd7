"""What becomes of a job with process checkpoints in a personal pool, whatever befalls it."""

import os
import signal
import socket
from pathlib import Path

import psutil
import pytest

from tests.pool.test_checkpoints import stored_checkpoints, with_objects
from tests.pools import read, script, until, write

# `at NAME` says that the job has come so far, and waits until the test lets it pass.
AT = 'at() { : >"$HERE/at.$1"; until [ -e "$HERE/gate.$1" ]; do sleep 0.05; done; }\n'


def submit(pool, body, **commands):
    script("job.sh", AT + body)
    job = {"executable": "job.sh", "environment": f"HERE={Path.cwd()}", "output": "out", "error": "err"}
    return pool.client.submit({"checkpoint": "process", **job, **commands}).cluster


def reach(name, passing=None):
    if passing:
        Path(f"gate.{passing}").touch()
    until(Path(f"at.{name}").exists)


def hold(pool, cluster, checkpoint=True):
    pool.client.hold(cluster, checkpoint=checkpoint)
    until(lambda: pool.client.runs(cluster)[-1].outcome)


def go_on(pool, cluster, *gates):
    for gate in gates:
        Path(f"gate.{gate}").touch()
    pool.client.release(cluster)
    return pool.finish(cluster)[0]


def save_and_run_on(pool, cluster):
    runs = len(pool.client.runs(cluster))
    pool.client.vacate(cluster)
    until(lambda: any(run.started_at for run in pool.client.runs(cluster)[runs:]))


def reasons(pool, cluster, kind):
    return [each.data["reason"] for each in pool.client.events(cluster, types=[kind])]


def processes_of_the_job():
    found = psutil.process_iter(["environ"])
    return [each for each in found if (each.info["environ"] or {}).get("HERE") == str(Path.cwd())]


def test_periodic_checkpoints_leave_the_job_running_and_the_last_two_are_kept(pool):
    cluster = submit(pool, "echo $$; at a; echo $$", checkpoint_interval="1", log="log")
    until(lambda: pool.client.jobs(cluster)[0].checkpoints >= 3)
    pool.client.suspend(cluster)
    until(
        lambda: all(each.status() in ("stopped", "zombie", "disk-sleep") for each in processes_of_the_job())
    )
    until(lambda: len(stored_checkpoints(pool, cluster)) == 2)
    pool.client.resume(cluster)
    Path("gate.a").touch()
    assert pool.finish(cluster)[0].succeeded
    [run] = pool.client.runs(cluster)
    assert len(set(read("out").split())) == 1 and run.checkpoint_s > 0 and run.goodput_s >= 3
    until(lambda: not stored_checkpoints(pool, cluster))


def test_scratch_folder_and_streams_go_back_to_the_checkpoint(pool):
    for name in ("kept", "deleted"):
        write(name, "as submitted\n")
    body = """
        rm deleted; echo one | tee -a made; at a
        echo two | tee -a made; [ -e "$HERE/at.b" ] || touch lost; at b
        cat kept; ls
    """
    inputs = {"transfer_input_files": "kept, deleted", "should_transfer_files": "YES"}
    cluster = submit(pool, body, **inputs)
    reach("a")
    save_and_run_on(pool, cluster)
    reach("b", passing="a")
    hold(pool, cluster, checkpoint=False)
    write("kept", "edited since\n")
    script("job.sh", "echo another program")
    assert go_on(pool, cluster, "b").succeeded
    assert read("out") == "one\ntwo\nas submitted\n_condor_stderr\n_condor_stdout\njob.sh\nkept\nmade\n"
    assert (read("made"), read("kept")) == ("one\ntwo\n", "edited since\n")


def test_large_input_is_left_out_and_must_be_the_same(pool):
    Path("large").write_bytes(os.urandom(65 * 2**20))
    cluster = submit(pool, "exec <large; at a; wc -c", transfer_input_files="large")
    reach("a")
    hold(pool, cluster)
    assert pool.client.save_checkpoint(cluster, "saved") < 2**23
    then_ns = Path("large").stat().st_mtime_ns
    Path("large").touch()
    assert "the input large has changed" in go_on(pool, cluster, "a").hold_reason
    os.utime("large", ns=(then_ns, then_ns))
    assert go_on(pool, cluster).succeeded and read("out") == f"{65 * 2**20}\n"


IN_PLACE = """
    exec 7>written 8>>appended
    say() { echo $1; echo $1 >&7; echo $1 >&8; }
    say one; at a; say two; at b; say three
"""


def test_open_files_of_a_job_in_place_are_cut_back_and_nothing_of_others_is_lost(pool):
    cluster = submit(pool, IN_PLACE, should_transfer_files="NO")
    reach("a")
    hold(pool, cluster)
    with open("appended", "a") as shared:
        shared.write("another's\n")
    pool.client.release(cluster)
    reach("b", passing="a")
    assert read("appended") == "one\nanother's\ntwo\n"
    hold(pool, cluster, checkpoint=False)
    assert go_on(pool, cluster, "b").succeeded
    assert read("out") == read("written") == read("appended") == "one\ntwo\nthree\n"
    assert read(f"appended.cut-{cluster}.0.3") == "another's\ntwo\n"


def test_job_whose_open_file_was_rewritten_is_held(pool):
    cluster = submit(pool, IN_PLACE, should_transfer_files="NO")
    reach("a")
    save_and_run_on(pool, cluster)
    hold(pool, cluster, checkpoint=False)
    write("written", "ONE\nand more\n")
    assert "written, which it had open, has been rewritten" in go_on(pool, cluster).hold_reason
    assert read("written") == "ONE\nand more\n"


def holding(things):
    return f'/usr/bin/python3 -c "import mmap, multiprocessing, os, time; it = {things}; time.sleep(600)" & :'


@pytest.mark.parametrize(
    ("obstacle", "reason"),
    [
        ("exec 7<>/dev/tcp/127.0.0.1/{port}", "a connection to 127.0.0.1"),
        ("exec 7<>/dev/ptmx", "the device /dev/ptmx"),
        (holding("multiprocessing.Lock()"), "a POSIX semaphore"),
        (holding("os.write(fd := os.memfd_create('m'), b'x'), mmap.mmap(fd, 1)"), "it has mapped /memfd:m"),
        ("(sleep 600 &)", "its process sleep has lost its parent"),
    ],
)
def test_what_cannot_be_saved_fails_the_checkpoint_and_the_job_runs_on(pool, obstacle, reason):
    with socket.create_server(("127.0.0.1", 0)) as server:
        obstacle = obstacle.format(port=server.getsockname()[1])
        cluster = submit(pool, f"{obstacle}; at a; echo done", checkpoint_interval="1")
        until(lambda: any(reason in each for each in reasons(pool, cluster, "checkpoint_failed")))
        Path("gate.a").touch()
        assert pool.finish(cluster)[0].succeeded
    assert read("out") == "done\n" and len(pool.client.runs(cluster)) == 1


def test_evicted_job_that_cannot_be_saved_gets_its_soft_signal(pool):
    cluster = submit(pool, """exec 7<>/dev/ptmx; trap ': >"$HERE/told"; exit' TERM; at a""")
    reach("a")
    hold(pool, cluster)
    [run] = pool.client.runs(cluster)
    assert (run.outcome, run.failed_checkpoints) == ("held", 1) and Path("told").exists()


def test_failed_restore_goes_back_to_the_checkpoint_before(pool):
    cluster = submit(pool, "echo one; at a; echo two; at b; echo three")
    reach("a")
    save_and_run_on(pool, cluster)
    reach("b", passing="a")
    hold(pool, cluster)
    with_objects(pool, lambda objects: objects.delete(f"checkpoint/{cluster}/0/2/1"))
    assert go_on(pool, cluster, "b").succeeded and read("out") == "one\ntwo\nthree\n"
    assert [run.outcome for run in pool.client.runs(cluster)] == ["evicted", "held", "retried", "completed"]


def test_job_is_held_if_neither_can_be_restored_and_keeps_the_later_one(pool):
    write("needed", "text\n")
    cluster = submit(pool, 'exec 7<"$HERE/needed"; at a; echo again >>"$HERE/middle"; at b; cat <&7')
    reach("a")
    save_and_run_on(pool, cluster)
    reach("b", passing="a")
    hold(pool, cluster)
    os.rename("needed", "away")
    job = go_on(pool, cluster, "b")
    assert job.hold_reason.startswith("Cannot restore the job's processes") and "needed" in job.hold_reason
    assert "Its checkpoint is kept" in pool.roost("why", cluster).stdout
    os.rename("away", "needed")
    assert go_on(pool, cluster).succeeded and (read("out"), read("middle")) == ("text\n", "again\n")


def test_restored_job_is_measured_limited_and_leaves_nothing_behind(pool):
    body = """
        setsid sleep 600 &
        at a; echo "metric passed=1" >&$ROOST_MARK_FD
        exec /usr/bin/python3 -c "import time; x = b'x' * 400_000_000; time.sleep(600)"
    """
    cluster = submit(pool, body, request_memory="128MB")
    reach("a")
    hold(pool, cluster)
    assert not processes_of_the_job()
    assert "more than" in go_on(pool, cluster, "a").hold_reason and not processes_of_the_job()
    assert pool.client.runs(cluster)[1].peak_memory_kb > 128 * 1024
    assert list(pool.client.events(cluster, types=["metrics_reported"]))


def test_cpu_time_of_a_run_counts_though_it_is_killed(pool):
    cluster = submit(
        pool,
        "while (($(cut -d' ' -f14 /proc/$$/stat) < 200)); do for i in {1..99999}; do :; done; done; at a",
    )
    reach("a")
    until(lambda: len(pool.client.samples(f"{cluster}.0")) >= 2)
    hold(pool, cluster)
    assert pool.client.runs(cluster)[0].user_cpu_s > 1.5


def test_signals_reach_a_restored_job_and_its_end_is_its_own(pool):
    cluster = submit(pool, "trap 'echo caught; kill -ABRT $$' USR1; at a")
    reach("a")
    save_and_run_on(pool, cluster)
    pool.client.signal(cluster, signal.SIGUSR1)
    assert pool.finish(cluster)[0].exit_signal == signal.SIGABRT and read("out") == "caught\n"


def test_clocks_of_a_job_go_on_from_its_checkpoint(pool):
    cluster = submit(
        pool,
        "cut -d' ' -f1 /proc/uptime; at a; cut -d' ' -f1 /proc/uptime; grep boot /proc/self/timens_offsets",
    )
    reach("a")
    hold(pool, cluster)
    assert go_on(pool, cluster, "a").succeeded
    before, after, _, offset_s, _ = read("out").split()
    assert float(before) < float(after) and int(offset_s) < 0


def test_job_that_has_succeeded_begins_anew_when_it_is_run_again(pool):
    body = 'echo begun >>"$HERE/starts"; at a'
    cluster = submit(pool, body, on_exit_remove="NumJobCompletions > 1")
    reach("a")
    hold(pool, cluster)
    assert go_on(pool, cluster, "a").succeeded and read("starts") == "begun\nbegun\n"


def test_worker_may_die_during_a_checkpoint_and_during_a_restore(make_pool):
    pool = make_pool(split_services=True)
    body = """exec /usr/bin/python3 -c "if 1:
        import os, time
        print(os.getpid(), flush=True); x = os.urandom(100_000_000); open('$HERE/at.a', 'w').close()
        while not os.path.exists('$HERE/gate.a'): time.sleep(0.05)
        print(len(x))"
    """
    cluster = submit(pool, body, request_memory="512MB")
    reach("a")

    def has_image(run):
        return any(pool.home.worker.glob(f"runs/{cluster}.0.{run}-image/images/pages-*"))

    def is_restoring():
        return any(pool.home.worker.glob(f"runs/{cluster}.0.2-image/root"))

    worker = pool.pid("worker")
    pool.client.vacate(cluster)
    until(lambda: has_image(1))
    os.kill(worker, signal.SIGKILL)
    worker = until(lambda: (pid := pool.pid("worker")) != worker and pid)
    until(is_restoring)
    os.kill(worker, signal.SIGKILL)
    Path("gate.a").touch()
    assert pool.finish(cluster)[0].succeeded and read("out").split()[1:] == ["100000000"]
    assert [(run.outcome, run.resumed) for run in pool.client.runs(cluster)] == [
        ("evicted", False),
        ("completed", True),
    ]
    assert read("at.a") == ""


def test_job_outlives_the_pool_and_why_says_when_no_machine_can_restore_it(make_pool):
    pool = make_pool()
    cluster = submit(pool, 'echo begun >>"$HERE/starts"; at a')
    reach("a")
    pool.down()
    pool.settings["attributes"] = {"CheckpointPlatform": "another"}
    pool.up()
    assert "cannot restore the job's processes" in pool.roost("why", cluster).stdout
    pool.down()
    pool.settings["attributes"] = {}
    pool.up()
    Path("gate.a").touch()
    assert pool.finish(cluster)[0].succeeded and read("starts") == "begun\n"


def test_program_that_cannot_start_is_held_as_any_other(pool):
    write("job.sh", "no first line").chmod(0o755)
    cluster = pool.client.submit({"executable": "job.sh", "universe": "standard"}).cluster
    assert "a script needs a first line" in pool.finish(cluster)[0].hold_reason
