"""What a run is given, what it is held to, and what it leaves behind."""

import socket
import sys

import pytest

from tests.pools import is_alive, read, script, until, write

PYTHON = f"executable = {sys.executable}\ntransfer_executable = false\n"
HOG = "import time; held = b'x' * 200 * 2**20; time.sleep(600)"


@pytest.fixture(scope="module")
def pool_settings():
    gpus = [{"Id": "small", "GlobalMemoryMb": 4096}, {"Id": "large", "GlobalMemoryMb": 81920}]
    return {"machine": "a", "cpus": 8, "gpus": gpus, "resources": {"Cameras": 2}, "limits": "sampling"}


def machine(pool):
    return pool.client.inspect_machines("a")[0]


def test_a_detached_child_leaves_no_process_and_no_held_memory(pool):
    write("child.py", "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(600)")
    script("job.sh", f"(setsid env -i {sys.executable} child.py &); until [ -s pid ]; do sleep 0.05; done")
    cluster = pool.submit("executable = job.sh\nrequest_memory = 8GB\nqueue")
    assert pool.finish(cluster)[0].succeeded
    assert not is_alive(int(read("pid")))
    [killed] = pool.client.events(cluster, types=["leftovers_killed"])
    assert (killed.data["count"], killed.data["commands"]) == (1, [f"{sys.executable} child.py"])
    now = machine(pool)
    assert (now.held["memory_mb"], now.used["memory_mb"], now.free["memory_mb"]) == (0, 0, 8192)


def test_each_run_gets_its_own_gpus_ports_and_resources(pool):
    script("job.sh", 'echo "$CUDA_VISIBLE_DEVICES/$ROOST_JOB_PORTS/$ROOST_RESOURCE_CAMERAS"; exec sleep 600')
    job = "executable = job.sh\noutput = {}\n{}\nqueue"
    wants = "request_gpus = 1\nrequest_ports = 2\nrequest_cameras = 1"
    pool.submit(job.format("large", f"{wants}\ngpus_minimum_memory = 40GB"))
    pool.submit(job.format("small", wants))
    pool.submit(job.format("none", ""))
    told = {
        name: until(lambda name=name: read(name)).strip().split("/") for name in ("large", "small", "none")
    }
    assert told.pop("none") == ["", "", ""]
    assert [(gpu, cameras) for gpu, _, cameras in told.values()] == [("large", "1"), ("small", "1")]
    assert len({port for _, ports, _ in told.values() for port in ports.split(",")}) == 4
    assert (machine(pool).free["gpus"], machine(pool).free["cameras"]) == (0, 0)


def test_a_port_that_another_program_has_is_refused_with_its_name(pool):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        cluster = pool.submit(f"executable = /bin/true\nhost_ports = {port}\nqueue")
        [declined, *_] = until(lambda: list(pool.client.events(cluster, types=["run_declined"])))
    assert declined.data["busy_ports"] == [port]
    assert declined.data["reason"].endswith(f") has port {port}")


def test_heartbeats_tell_what_a_run_really_uses(pool):
    write("job.py", f"import os; open(os.environ['TMPDIR'] + '/f', 'wb').write(bytes(2**20))\n{HOG}")
    pool.submit(f"{PYTHON}arguments = job.py\nrequest_memory = 1GB\nrequest_disk = 1GB\nqueue")
    until(lambda: (used := machine(pool).used)["memory_mb"] >= 200 and used["disk_kb"] == 1024)
    now = machine(pool)
    assert now.used["memory_mb"] < 300 and now.held["memory_mb"] == now.live_attributes["HeldMemory"] == 1024


def test_a_job_past_a_limit_is_held_with_the_figures(pool):
    write("hog.py", HOG)
    script("spin.sh", "while :; do :; done")
    jobs = {
        "128 MB, which is its request of 100 MB": f"{PYTHON}arguments = hog.py\nrequest_memory = 100",
        "CPU time, more than its limit of 1 s": "executable = spin.sh\nmax_cpu_time = 1",
        "Raise max_wall_time": "executable = /bin/sleep\narguments = 600\nmax_wall_time = 1",
    }
    clusters = {words: pool.submit(f"{text}\nqueue") for words, text in jobs.items()}
    for words, cluster in clusters.items():
        [job] = pool.finish(cluster)
        assert (job.status, job.hold_code) == ("held", 34) and words in job.hold_reason


def test_a_job_is_run_again_with_more_memory(pool):
    write(
        "job.py",
        """
        import os, time
        held = b"x" * 200 * 2**20
        if "\\nRequestMemory = 512\\n" not in "\\n" + open(os.environ["_CONDOR_JOB_AD"]).read():
            time.sleep(600)
        """,
    )
    cluster = pool.submit(
        f"{PYTHON}arguments = job.py\nrequest_memory = 128\nretry_request_memory = 512\nqueue"
    )
    assert pool.finish(cluster)[0].succeeded
    runs = pool.client.runs(cluster)
    assert [(run.outcome, run.memory_mb) for run in runs] == [("retried", 128), ("completed", 512)]


def test_page_cache_and_pages_shared_by_forks_do_not_count(pool):
    write(
        "job.py",
        """
        import mmap, os, time
        with open("data", "wb+") as file:
            file.truncate(200 * 2**20)
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        sum(mapped[::4096])
        held = b"x" * 60 * 2**20
        if os.fork() and os.fork():
            open("ready", "w").write("yes")
        time.sleep(600)
        """,
    )
    cluster = pool.submit(f"{PYTHON}arguments = job.py\nrequest_memory = 128\nqueue")
    until(lambda: read("ready"))
    until(lambda: 60 <= machine(pool).used["memory_mb"] < 128 or pool.client.jobs(cluster)[0].holds)
    assert pool.client.jobs(cluster)[0].status == "running"


CHECKPOINTS = """
    executable = job.sh
    arguments = {here}
    should_transfer_files = YES
    checkpoint_exit_code = 85
    transfer_checkpoint_files = state
    output = out
    {more}
    queue
"""


def test_a_signal_asks_for_periodic_checkpoints(pool, tmp_path):
    script(
        "job.sh",
        """
        trap 'echo $((step + 1)) >state; exit 85' USR1
        step=$(cat state 2>/dev/null || echo 0)
        while ((step < 2)); do sleep 0.05; done
        """,
    )
    more = "checkpoint_signal = SIGUSR1\ncheckpoint_interval = 1"
    [job] = pool.finish(pool.submit(CHECKPOINTS.format(here=tmp_path, more=more)))
    assert (job.succeeded, job.runs, job.checkpoints) == (True, 1, 2)


@pytest.mark.parametrize(
    ("prelude", "more"),
    [("trap save USR1", "checkpoint_signal = SIGUSR1"), ("trap save TERM", ""), ("", "")],
    ids=["by its checkpoint signal", "by the soft signal", "in its own time"],
)
def test_a_job_checkpoints_before_it_is_held(pool, tmp_path, prelude, more):
    script(
        "job.sh",
        f"""
        save() {{ echo saved >state; exit 85; }}
        [ -e state ] && exec cat state
        {prelude}
        echo yes >$1/ready
        until [ -e $1/due ]; do sleep 0.05; done
        save
        """,
    )
    cluster = pool.submit(CHECKPOINTS.format(here=tmp_path, more=more))
    until(lambda: read("ready"))
    pool.client.hold(cluster, checkpoint=True)
    if not prelude:
        journal = pool.home.worker / "journal.jsonl"
        until(lambda: f'"stopping","run_id":[{cluster},' in read(journal))
        write("due", "")
    until(lambda: pool.client.runs(cluster)[0].outcome == "held")
    pool.client.release(cluster)
    [job] = pool.finish(cluster)
    assert (job.succeeded, job.runs, read("out")) == (True, 2, "saved\n")
