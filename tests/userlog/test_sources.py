"""What `--from` takes besides one clean user log."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import roost
from roost.events.errors import RoostError
from tests.pools import write
from tests.userlog.test_views import NOON, SAMPLES, text_of

START = int(NOON.timestamp())


def ad(proc=0, **more):
    """Its dates are given in seconds after noon."""
    dates = {name: START + value for name, value in more.items() if name.endswith(("Date", "CurrentStatus"))}
    values = (
        {"ClusterId": 1, "ProcId": proc, "Owner": "ada", "Cmd": "/bin/work", "QDate": START} | more | dates
    )
    return "".join(f"{name} = {json.dumps(value)}\n" for name, value in values.items()) + "\n"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_spaces_at_the_ends_of_lines_change_nothing():
    clean = SAMPLES / "userlog-held-released.log"
    Path("padded").write_text(clean.read_text().replace("\n", " \t \r\n").rstrip("\r\n"))
    # Read together they are one job only if every record is the same.
    alone, together = roost.open_log(clean), roost.open_log("padded", clean)
    assert together.jobs() == alone.jobs() and together.runs() == alone.runs() != []


def test_a_folder_gives_its_logs_and_none_of_its_other_files():
    write("work/a.log", text_of("submit 0 start 1 exit 5"))
    write("work/deep/b.txt", text_of("submit 0 start 1 exit 5") + text_of("submit 2", cluster=2))
    write("work/job.out", "the log said:\n" + text_of("submit 0", cluster=3))
    write("work/job.sub", "executable = work\nqueue\n")
    write("work/.job.ad", ad(ClusterId=4, JobStatus=2))
    write("work/empty", "")
    for named in (["work"], ["work", "work/a.log"], ["work/**/[ab].*"]):
        assert [(job.cluster, job.runs) for job in roost.open_log(*named).jobs()] == [(1, 1), (2, 0)]
    with pytest.raises(RoostError, match="other holds no user log"):
        roost.open_log(write("other/notes", "Hello").parent)


def test_htcondors_history_gives_the_job_and_its_last_run():
    views = roost.open_log(SAMPLES / "history-long.txt")
    [job], [run] = views.history(constraint='Out == "normal.out"'), views.runs()
    assert (job.owner, job.command, job.succeeded) == ("peer", "/home/peer/s/quick.sh", True)
    assert (job.request_memory_mb, job.run_time_s, job.submitted_at.timestamp()) == (64, 1, 1798189634)
    assert (run.machine, run.memory_mb, run.peak_memory_kb) == ("vm", 128, 4750)


def test_earlier_runs_share_the_time_that_an_ad_gives_for_them():
    last_run = {
        "JobCurrentStartDate": 1000,
        "JobCurrentStartExecutingDate": 1000,
        "EnteredCurrentStatus": 1100,
    }
    ran = {"JobStartDate": 10, "LastRemoteWallClockTime": 100, **last_run}
    write(
        "history",
        ad(0, JobStatus=4, ExitCode=3, NumJobStarts=3, RemoteWallClockTime=500, CommittedTime=100, **ran)
        + ad(1, JobStatus=3, RemoveReason="by hand", NumJobStarts=1, RemoteWallClockTime=100, **ran)
        + ad(2, JobStatus=3, EnteredCurrentStatus=5)
        + ad(2, JobStatus=1)
        + ad(3, JobStatus=5, HoldReason="why", HoldReasonCode=1, EnteredCurrentStatus=5),
    )
    views = roost.open_log("history")
    assert [(job.status, job.starts, job.run_time_s, job.exit_code) for job in views.jobs()] == [
        ("completed", 3, 500, 3),
        ("removed", 1, 100, None),
        ("removed", 0, 0, None),
        ("held", 0, 0, None),
    ]
    assert [(run.outcome, run.goodput_s, run.badput_s, run.failed) for run in views.runs()] == [
        ("evicted", 0, 200, False),
        ("evicted", 0, 200, False),
        ("completed", 100, 0, True),
        ("removed", 0, 100, False),
    ]


def test_a_log_tells_the_runs_and_an_ad_names_the_job(caplog):
    write("job.log", text_of("submit 0 start 10 evict 30 start 40 exit 100"))
    ended = {"JobStatus": 4, "ExitCode": 0, "EnteredCurrentStatus": 100}
    write("history", ad(**ended) + ad(ClusterId=2, **ended) + "ClusterId = 3\n")
    views = roost.open_log("history", "job.log")
    assert [(job.cluster, job.owner, job.command) for job in views.history(order="id")] == [
        (1, "ada", "/bin/work"),
        (2, "ada", "/bin/work"),
    ]
    assert [run.wall_s for run in views.runs(1)] == [20, 60]
    assert "1 ad(s) lack" in caplog.text
    with pytest.raises(RoostError, match=r"broken' does not hold ads.*line 8"):
        roost.open_log(write("broken", ad(JobStatus=4) + "not an attribute\n"))


def test_the_command_takes_a_shells_pattern_and_a_pipe():
    for cluster in (1, 2):
        write(f"{cluster}.log", text_of("submit 0", cluster))
    write("history", ad(ClusterId=3, JobStatus=1))
    command = shlex.quote(str(Path(sys.executable).with_name("roost")))
    line = f"{command} q --from *.log <(cat history) 2-3 --json"
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True)
    assert [job["cluster"] for job in json.loads(done.stdout or "[]")] == [2, 3], done.stderr


def test_two_pools_that_used_one_number_give_two_clusters():
    write("history", "".join(ad(proc, JobStatus=1, QDate=date) for date in (0, 10**6) for proc in (0, 1)))
    assert [(job.cluster, job.proc) for job in roost.open_log("history").jobs()] == [
        (1, 0),
        (1, 1),
        (2, 0),
        (2, 1),
    ]
