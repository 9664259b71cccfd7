"""Jobs as real processes: where they run, what they get, and how they are stopped."""

import os
import signal
import stat
import sys
from pathlib import Path

import pytest

from roost import RefusedError, WaitTimeoutError
from roost.formats.classad import parse
from tests.pools import is_alive, read, script, until, write


def test_job_runs_in_the_submit_folder_with_its_streams(pool):
    script("job.sh", 'pwd; tr a-z A-Z; echo "$@" >&2; exit 3')
    write("in.txt", "quiet\n")
    write("out", "left from an earlier run, and longer than the new text\n" * 9)
    [job] = pool.finish(
        pool.submit("executable=job.sh\narguments=a b\ninput=in.txt\noutput=out\nerror=err\nqueue")
    )
    assert (job.status, job.exit_code, job.succeeded) == ("completed", 3, False)
    assert (read("out"), read("err")) == (f"{os.getcwd()}\nQUIET\n", "a b\n")


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_output_and_error_may_share_a_file(pool, transfer):
    script("job.sh", "echo one; echo two >&2; echo three")
    pool.finish(pool.submit(f"executable=job.sh\noutput=o\nerror=o\nshould_transfer_files={transfer}\nqueue"))
    assert read("o") == "one\ntwo\nthree\n"


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_umask_follows_the_job(pool, transfer):
    script("job.sh", "umask; touch made")
    before = os.umask(0o027)
    try:
        cluster = pool.submit(
            f"executable=job.sh\noutput=out\nlog=log\nshould_transfer_files={transfer}\nqueue"
        )
    finally:
        os.umask(before)
    pool.finish(cluster)
    assert read("out") == "0027\n"
    assert {stat.S_IMODE(os.stat(name).st_mode) for name in ("made", "out", "log")} == {0o640}


def test_inherited_environment_arrives_intact_and_stays_out_of_the_log(pool):
    odd = 'it\'s "quoted"\nover two lines, é \udcff'
    script("job.sh", 'printf %s "$ODD"')
    description = {"executable": "job.sh", "getenv": "true", "output": "out"}
    cluster = pool.client.submit(description, environ={"ODD": odd, "SECRET": "hunter2"}).cluster
    assert pool.finish(cluster)[0].hold_reason is None
    assert Path("out").read_bytes() == os.fsencode(odd)
    assert pool.client.sql("SELECT count(*) FROM events WHERE data::TEXT LIKE '%hunter2%'").rows == [(0,)]


def test_script_that_is_not_marked_executable_runs(pool):
    write("job.sh", "#!/bin/sh\necho ran\n")
    pool.finish(pool.submit("executable=job.sh\noutput=out\nqueue"))
    assert read("out") == "ran\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file or directory"),
        (b"#!/no/such/shell\n", "its interpreter /no/such/shell does not exist"),
        (b"#!/usr/bin/env no-such-shell\n", "its interpreter no-such-shell is not on the job's PATH"),
        (b"#!/bin/sh\r\necho hi\r\n", "CRLF"),
        (b"#!/usr/bin/env sh\r\necho hi\r\n", "CRLF"),
        (b"\xef\xbb\xbf#!/bin/sh\n", "byte order mark"),
        (b"echo no first line\n", "a script needs a first line"),
    ],
)
def test_executable_that_cannot_start_holds_the_job_with_the_reason(pool, content, cause):
    program = script("job.sh", "true")
    cluster = pool.submit("executable=job.sh\nhold=true\nqueue")
    program.write_bytes(content) if content else program.unlink()
    pool.client.release(cluster)
    [job] = pool.finish(cluster)
    assert (job.status, job.hold_code) == ("held", 6)
    assert cause in job.hold_reason and "job.sh" in job.hold_reason
    [run] = pool.client.runs(cluster)
    assert (run.outcome, run.started, run.goodput_s) == ("held", False, 0)


@pytest.mark.parametrize(
    ("request_line", "at_once"), [("request_cpus=2", 2), ("request_memory=2500", 3), ("request_cpus=1", 4)]
)
def test_machine_is_divided_by_what_jobs_ask_for(pool, request_line, at_once):
    cluster = pool.submit(f"executable=/bin/sleep\narguments=300\n{request_line}\nqueue 6")
    statuses = [job.status for job in pool.client.queue(cluster)]
    assert statuses == ["running"] * at_once + ["idle"] * (6 - at_once)
    explanation = pool.client.why(f"{cluster}.5")
    assert "not now" in explanation.reason and "are free" in next(iter(explanation.machines.values()))
    pool.client.remove(cluster)
    pool.finish(cluster)
    [machine] = pool.client.machines()
    assert (machine.free_cpus, machine.free_memory_mb, machine.held_disk_kb) == (4, 8192, 0)


def test_matching_goes_both_ways(make_pool):
    pool = make_pool(start=False, attributes={"Site": "lab"}, disk="1GB")
    pool.settings["start"] = 'TARGET.Project =!= "banned"'
    pool.up()
    cluster = pool.submit("""
        executable = /bin/true
        +Project = "$(project)"
        queue project, request_disk, requirements from (
          banned, 1, true
          fine, 1, Site == "elsewhere"
          fine, 2GB, true
          fine, 1, Site == "lab"
        )""")
    assert [job.status for job in pool.finish(f"{cluster}.3")] == ["completed"]
    reasons = [next(iter(pool.client.why(f"{cluster}.{proc}").machines.values())) for proc in range(3)]
    assert reasons[0].startswith("the machine requires TARGET.Project")
    assert reasons[1].startswith('the job requires Site == "elsewhere"')
    assert "2,097,152 KB of disk and the machine has 1,048,576" in reasons[2]
    pool.client.edit(f"{cluster}.0", {"project": "pardoned"})
    pool.client.edit(f"{cluster}.1", {"Requirements": parse("true")})
    assert [job.status for job in pool.finish(f"{cluster}.0-1")] == ["completed"] * 2


STUBBORN = """
    trap 'echo TERM >caught' TERM
    sleep 300 & echo $! >>pids
    (setsid env -i /bin/sh -c 'echo $$ >>pids; exec /bin/sleep 300' </dev/null >/dev/null 2>&1 &)
    echo $$ >>pids
    while [ ! -e stop ]; do sleep 0.05; done
"""


def started_pids(count, file="pids"):
    return until(lambda: len(pids := (read(file) or "").split()) >= count and list(map(int, pids[:count])))


def test_stopping_sends_the_soft_signal_then_kills_every_process(pool):
    outcomes = {"hold": "held", "remove": "removed", "vacate": "evicted"}
    script("job.sh", STUBBORN)
    for action in outcomes:
        os.mkdir(action)
    # Side by side, so that the grace can be long enough for a busy machine.
    cluster = pool.submit(
        f"executable=job.sh\njob_max_vacate_time=4\nqueue initialdir in {' '.join(outcomes)}"
    )
    jobs = {action: f"{cluster}.{proc}" for proc, action in enumerate(outcomes)}
    pids = {action: started_pids(3, f"{action}/pids") for action in outcomes}
    for action, job in jobs.items():
        assert getattr(pool.client, action)(job).changed == 1
    for action, job in jobs.items():
        assert until(lambda job=job: pool.client.runs(job)[0].outcome) == outcomes[action]
        assert read(f"{action}/caught") == "TERM\n"
        assert not any(map(is_alive, pids[action]))


def test_processes_that_a_job_leaves_behind_end_with_it(pool):
    script("job.sh", STUBBORN)
    cluster = pool.submit("executable=job.sh\nqueue")
    pids = started_pids(3)
    write("stop", "")
    assert pool.finish(cluster)[0].exit_code == 0
    assert not any(map(is_alive, pids))


def test_job_released_while_it_is_still_stopping_runs_again_only_afterwards(pool):
    script("job.sh", "trap 'touch caught' TERM; echo $$ >>pids; until [ -e stop ]; do sleep 0.05; done")
    cluster = pool.submit("executable=job.sh\njob_max_vacate_time=50\nlog=log\nqueue")
    started_pids(1)
    pool.client.hold(cluster)
    pool.client.release(cluster)
    assert [(job.status, job.runs) for job in pool.client.queue(cluster)] == [("idle", 1)]
    # An exit that came before the hold had reached it would complete the job.
    until(Path("caught").exists)
    write("stop", "")
    pool.finish(cluster)
    assert [run.outcome for run in pool.client.runs(cluster)] == ["held", "completed"]
    codes = [line[:3] for line in read("log").splitlines() if line[:3].isdigit() and line[:3] != "006"]
    assert codes == ["000", "001", "004", "012", "013", "001", "005"]


def test_signal_reaches_the_job(pool):
    script("job.sh", "trap 'exit 42' USR1; touch ready; while :; do sleep 0.05; done")
    cluster = pool.submit("executable=job.sh\nqueue")
    until(Path("ready").exists)
    pool.client.signal(cluster, signal.SIGUSR1)
    assert pool.finish(cluster)[0].exit_code == 42


def test_cpu_time_and_peak_memory_are_measured(pool):
    write("job.py", "import time\nheld = b'x' * 200 * 2**20\nwhile time.process_time() < 0.5: pass\n")
    [job] = pool.finish(pool.submit(f"executable={sys.executable}\narguments=job.py\nqueue"))
    assert 0.5 <= job.user_cpu_s + job.system_cpu_s < 2
    assert 200 <= job.peak_memory_kb / 1024 < 260


def test_commands_say_what_they_did_not_do(pool):
    cluster = pool.submit("executable=/bin/true\nrequirements=false\nqueue 3")
    assert pool.client.hold(f"{cluster}.1").changed == 1
    result = pool.client.release([cluster, f"{cluster}.7"])
    assert (result.changed, result.skipped, result.missing) == (1, {"idle": 2}, [f"{cluster}.7"])
    assert pool.client.remove([]).changed == 0
    with pytest.raises(RefusedError, match="Owner is kept by the pool"):
        pool.client.edit(cluster, {"Note": 1, "Owner": "someone"})
    with pytest.raises(RefusedError, match="there is no job 999999"):
        pool.client.wait(999999)
    with pytest.raises(WaitTimeoutError, match="3 job"):
        pool.client.wait(cluster, timeout_s=0.1)
