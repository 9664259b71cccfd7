"""What a job made and did not send back is named, kept, and can be fetched."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.pools import read, script, until, write

TRANSFER = "executable = job.sh\nshould_transfer_files = YES\noutput = out\nerror = err\n"


def test_folder_that_stays_behind_is_named_and_fetched(pool):
    write("input", "unchanged")
    script("job.sh", "mkdir results; head -c 3000000 /dev/zero >results/model.bin; echo t >top")
    write("job.sub", TRANSFER + "transfer_input_files = input\nqueue")
    done = pool.roost("submit", "job.sub", "--wait")
    [job] = pool.client.history(limit=1)
    assert "results/ (2.9MB)" in done.stderr and f"roost fetch {job.id}" in done.stderr
    assert read("top") == "t\n" and not Path("results").exists()
    assert "results/ (2.9MB)" in pool.roost("why", job.id).stdout
    Path("elsewhere").mkdir()
    for _ in range(2):
        assert "1 file(s), 2.9MB" in pool.roost("fetch", job.id, cwd="elsewhere").stdout
    assert (
        os.listdir("elsewhere") == ["results"] and os.path.getsize("elsewhere/results/model.bin") == 3_000_000
    )
    write("results/model.bin", "mine")
    assert (
        "--force" in pool.roost("fetch", job.id, check=False).stderr and read("results/model.bin") == "mine"
    )


def test_several_jobs_are_fetched_apart_and_one_that_left_nothing_says_so(pool):
    script("job.sh", "mkdir d; echo $1 >d/$'\\xff'; chmod 0 d/* d")
    pool.finish(cluster := pool.submit(TRANSFER + "arguments = $(Process)\nqueue 2"))
    pool.client.fetch(cluster)
    for proc in (0, 1):
        os.chmod(name := os.fsdecode(f"{cluster}.{proc}/d/".encode() + b"\xff"), 0o600)
        assert read(name) == f"{proc}\n"
    pool.finish(cluster := pool.submit("shell = touch made\nshould_transfer_files = YES\nqueue"))
    assert "all that was made came back" in pool.roost("fetch", cluster, check=False).stderr


def test_a_fetch_that_comes_while_outputs_land_waits_and_brings_only_the_rest(make_pool, monkeypatch, caplog):
    pool = make_pool(split_services=True)
    script("job.sh", f"until [ -e {Path.cwd()}/go ]; do sleep 0.05; done; mkdir d; touch d/kept landed")
    cluster = pool.submit(TRANSFER + "queue")
    until(lambda: pool.client.jobs(cluster)[0].starts)
    monkeypatch.setattr("roost.protocol.connection.TELL_OF_WORK_S", 0)
    os.kill(access := pool.pid("access"), signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        try:
            write("go", "")
            until(lambda: pool.client.left_behind(cluster))
            fetching = threads.submit(pool.client.fetch, cluster, to="fetched")
            until(lambda: "waiting for the pool's worker" in caplog.text or fetching.done())
        finally:
            os.kill(access, signal.SIGCONT)
    assert fetching.result() == [Path("fetched/d/kept")]


def test_node_that_leaves_files_is_named_at_the_end_of_its_workflow(pool):
    script("job.sh", "mkdir plots; echo p >plots/p")
    write("node.sub", TRANSFER + "queue")
    write("one.dag", "JOB a node.sub")
    assert "plots/ (2B)" in pool.roost("dag", "submit", "one.dag", "--wait").stderr


def test_job_that_is_removed_by_force_has_its_streams_kept(pool):
    script("job.sh", "echo so far; exec sleep 300")
    cluster = pool.submit(TRANSFER + "queue")
    until(lambda: pool.client.jobs(cluster)[0].started_at and pool.client.tail(f"{cluster}.0")[0])
    pool.client.remove(cluster, force=True)
    until(lambda: read("out") == "so far\n" or pool.client.left_behind(cluster))
    assert read("out") == "so far\n" or read(pool.client.fetch(cluster)[-1]) == "so far\n"


def test_odd_trees_keep_no_result_from_landing(pool):
    deep = 'python3 -c \'import os\nfor _ in range(2500): os.mkdir("d"); os.chdir("d")\''
    script("job.sh", f"mkdir r; echo result >r/r; ln -s loop r/loop; mkfifo r/pipe; {deep}; pwd")
    [job] = pool.finish(pool.submit(TRANSFER + "transfer_output_files = r\nqueue"))
    assert job.succeeded and (read("r/r"), os.readlink("r/loop")) == ("result\n", "loop")
    until(lambda: not Path(read("out").strip()).exists())


def test_held_job_whose_outputs_are_lost_runs_again(pool):
    script("job.sh", "echo a >result")
    Path("result").mkdir()
    pool.finish(cluster := pool.submit(TRANSFER + "queue"))
    [outbox] = pool.home.worker.glob(f"runs/{cluster}.0.1-outbox")
    outbox.unlink()
    Path("result").rmdir()
    pool.client.release(cluster)
    [job] = pool.finish(cluster)
    assert (job.succeeded, job.starts, read("result")) == (True, 2, "a\n")
