"""What a job finds around it does not depend on where and how the pool was started."""

import os
import resource
import sys

import pytest

from tests.pools import Pool, read, script, until, write

SHELLS_LIMITS = {resource.RLIMIT_STACK: 4 * 2**20, resource.RLIMIT_NOFILE: 300}


@pytest.fixture(scope="module")
def file_pool(tmp_path_factory):
    """In a deep folder, from a shell with low limits."""
    home = tmp_path_factory.mktemp("pool") / ("deep" * 30)
    pool, before = Pool(home, disk=20), {kind: resource.getrlimit(kind) for kind in SHELLS_LIMITS}
    for kind, soft in SHELLS_LIMITS.items():
        resource.setrlimit(kind, (soft, before[kind][1]))
    try:
        pool.up()
    finally:
        for kind, limits in before.items():
            resource.setrlimit(kind, limits)
    yield pool
    pool.down()


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_tmpdir_is_short_enough_for_sockets(pool, transfer):
    write(
        "job.py",
        f"""
        #!{sys.executable}
        import multiprocessing, os, tempfile
        with multiprocessing.Manager() as manager:
            print(manager.address.startswith(os.environ["_CONDOR_SCRATCH_DIR"]), tempfile.gettempdir())
        """,
    ).chmod(0o755)
    cluster = pool.submit(f"executable = job.py\nshould_transfer_files = {transfer}\noutput = out\nqueue")
    assert pool.finish(cluster)[0].succeeded
    is_in_scratch, folder = read("out").split()
    assert is_in_scratch == "True" and os.path.realpath(folder).startswith(str(pool.home.path))
    # A cleaner of /tmp may take the link.
    os.unlink(link := os.path.dirname(folder))
    until(lambda: os.path.isdir(link))


def test_limits_are_the_pools_or_the_jobs_own(pool):
    script("job.sh", "echo $(ulimit -Ss) $(ulimit -Sn) $(ulimit -Sc) $(ulimit -Hs) $(ulimit -Hn)")
    job = "executable = job.sh\noutput = {}\n{}\nqueue"
    own = pool.submit(job.format("own", "stack_size = 3145728\ncoresize = 1048576"))
    assert pool.finish(own)[0].succeeded and pool.finish(pool.submit(job.format("plain", "")))[0].succeeded
    stack, files, core, most_stack, most_files = read("plain").split()
    assert (stack, int(files), core) == (most_stack, min(32768, int(most_files)), "0")
    assert read("own").split()[:3] == ["3072", files, "1024"]


def test_a_job_over_its_disk_request_is_held_only_when_the_machine_runs_short(pool):
    script("fill.sh", 'head -c "$1" /dev/zero > "$TMPDIR/f"; exec sleep 600')
    job = "executable = fill.sh\narguments = {}\nrequest_disk = 1MB\nqueue"
    modest = pool.submit(job.format("3M"))
    until(lambda: pool.client.inspect_machines()[0].used["disk_kb"] == 3072)
    [greedy] = pool.finish(pool.submit(job.format("18M")))
    assert (greedy.status, greedy.hold_code, greedy.hold_subcode) == ("held", 34, 104)
    assert "18,432 KB" in greedy.hold_reason and "more than the 20,480 KB it offers" in greedy.hold_reason
    assert pool.client.jobs(modest)[0].status == "running"


def test_a_job_is_told_its_machines_load(pool):
    script("job.sh", 'echo "$1"; sed -n "s/^TotalLoadAvg = //p" "$_CONDOR_MACHINE_AD"')
    pool.finish(pool.submit("executable = job.sh\narguments = $$(LoadAvg)\noutput = out\nqueue"))
    given, in_file = map(float, read("out").split())
    assert given == in_file >= 0
