"""Spooled jobs, and the other commands that move a job's files."""

import os
import shutil
from pathlib import Path

from roost.client.spool import KEPT_S
from tests.pools import read, script, until, write

TRANSFER = "executable = job.sh\nshould_transfer_files = YES\noutput = out\n"


def spooled(pool):
    return set((pool.home.path / "spool").glob("*"))


def test_spooled_jobs_need_no_submit_folder_and_their_copies_go_once_collected(pool, monkeypatch):
    write("shared.txt", "above\n")
    write("outside/far.txt", "far\n")
    write("work/data/sub/a.txt", "a\n")
    monkeypatch.chdir("work")
    os.symlink("sub/a.txt", "data/near")
    os.symlink("../../outside", "data/far")
    script("job.sh", "cat shared.txt data/near data/far/far.txt; readlink data/near; mkdir r; echo $1 >r/n")
    before = spooled(pool)
    cluster = pool.submit("""
        executable = job.sh
        arguments = $(Process)
        spool_files = true
        hold = true
        output = said/$(Process).out
        transfer_input_files = ../shared.txt, data
        transfer_output_files = r
        transfer_output_remaps = "r = ../results/$(Process)"
        queue 2
    """)
    shutil.rmtree("data"), shutil.rmtree("../outside"), os.remove("job.sh"), os.remove("../shared.txt")
    pool.client.release(cluster)
    assert all(job.succeeded and job.in_queue for job in pool.finish(cluster))
    assert os.listdir() == ["job.sub"]
    assert pool.client.collect_spooled(f"{cluster}.1") == 1
    assert (read("said/1.out"), read("said/0.out")) == ("above\na\nfar\nsub/a.txt\n", None)
    assert read("../results/1/n") == "1\n"
    # Outputs that nobody has collected outlast their job.
    pool.client.remove(cluster)
    [folder] = spooled(pool) - before
    assert pool.client.collect_spooled() == 0 and folder.exists()
    assert pool.client.collect_spooled(f"{cluster}.0") == 1 and read("../results/0/n") == "0\n"


def test_a_copy_goes_when_no_job_needs_it(pool):
    script("job.sh", "echo hi")
    held = pool.submit("executable = job.sh\ncopy_to_spool = true\nhold = true\nqueue")
    needed = Path(pool.client.ads(held)[0]["SpoolFolder"])
    unknown = write(pool.home.path / "spool/files-abandoned/in/x", "x").parents[1]
    for folder in (needed, unknown):
        os.utime(folder, (0, folder.stat().st_mtime - KEPT_S - 1))
    done = pool.submit(TRANSFER + "spool_files = true\nqueue")
    collected = Path(pool.client.ads(done)[0]["SpoolFolder"])
    pool.finish(done), pool.client.collect_spooled(done), pool.client.remove(done)
    pool.client.collect_spooled()
    assert (needed.exists(), unknown.exists(), collected.exists()) == (True, False, False)


def test_output_directory_takes_all_but_what_is_sent_elsewhere(pool):
    script("job.sh", "echo hi; touch a b c")
    remaps = f'transfer_output_remaps = "b = sub/b; c = {os.getcwd()}/c"'
    pool.finish(pool.submit(TRANSFER + f"output_directory = res/$(Process)\n{remaps}\nqueue"))
    found = {str(path) for path in Path().rglob("*") if path.is_file()}
    assert found == {"job.sh", "job.sub", "c", "res/0/a", "res/0/sub/b", "res/0/out"}


def test_outputs_over_the_limit_are_kept_and_the_streams_land(pool):
    script("job.sh", "echo hi; head -c 2000000 /dev/zero >big")
    cluster = pool.submit(TRANSFER + "max_transfer_output_mb = 1\nqueue")
    assert (pool.finish(cluster)[0].hold_code, read("out"), read("big")) == (33, "hi\n", None)
    pool.roost("fetch", f"{cluster}.0")
    assert os.path.getsize("big") == 2000000


def test_a_job_finds_its_proxy_which_does_not_come_back(pool):
    write("secret/proxy", "token").chmod(0o600)
    script("job.sh", 'cat "$X509_USER_PROXY"; stat -c " %a" "$X509_USER_PROXY"')
    lines = (
        "executable = job.sh\nx509userproxy = secret/proxy\noutput = $(Item)\nshould_transfer_files = $(Item)"
    )
    pool.finish(pool.submit(f"{lines}\nqueue in YES NO"))
    assert read("YES") == read("NO") == "token 600\n" and not Path("proxy").exists()


def test_a_program_that_came_among_the_inputs_is_made_runnable(pool):
    write("tools/prog", "#!/bin/sh\necho ran")
    lines = f"executable = prog\ntransfer_executable = false\ntransfer_input_files = file://{os.getcwd()}/tools/prog"
    pool.finish(pool.submit(f"{TRANSFER}{lines}\nqueue"))
    assert read("out") == "ran\n"


def test_a_job_that_wants_no_graceful_removal_gets_no_signal(pool):
    script("job.sh", "trap 'touch signalled' TERM; touch started; while :; do sleep 0.1; done")
    cluster = pool.submit("executable = job.sh\nwant_graceful_removal = false\nqueue")
    until(Path("started").exists)
    pool.client.remove(cluster)
    until(lambda: not pool.client.jobs(cluster)[0].in_queue)
    assert not Path("signalled").exists()


def test_a_rerun_of_a_spooled_job_has_outputs_to_collect_though_the_first_were(pool):
    script("job.sh", "echo $RANDOM$RANDOM; exit 1")
    cluster = pool.submit(TRANSFER + "spool_files = true\noutput = out$(Process)\nqueue 2")
    pool.finish(cluster), pool.client.collect_spooled(cluster)
    first, again = read("out1"), pool.client.rerun(f"{cluster}.1").cluster
    pool.finish(again), pool.client.remove([cluster, again]), pool.client.collect_spooled()
    assert pool.client.collect_spooled(again) == 1 and read("out1") not in (None, first)


def test_why_says_that_a_job_did_not_run(pool):
    os.utime(script("job.sh", "exit 1"), (1, 1))
    write("made", "")
    lines = "transfer_output_files = made\nskip_if_dataflow = true\nnoop_job = ProcId == 0\nqueue 2"
    jobs = pool.finish(pool.submit(TRANSFER + lines))
    assert [pool.client.why(job.id).reason.partition(".")[0] for job in jobs] == [
        "It did not run, as noop_job was true",
        "It did not run, as its outputs were newer than its inputs",
    ]


def test_a_rerun_is_not_skipped_for_what_the_failed_job_left(pool):
    os.utime(script("job.sh", "echo half >made; exit 1"), (1, 1))
    cluster = pool.submit(TRANSFER + "transfer_output_files = made\nskip_if_dataflow = true\nqueue")
    pool.finish(cluster)
    assert pool.finish(pool.client.rerun(cluster).cluster)[0].exit_code == 1
