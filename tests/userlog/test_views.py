"""The views of an HTCondor user log, with no pool."""

import json
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

import roost

SAMPLES = Path(__file__).with_name("samples")
NOON = datetime(2024, 3, 1, 12)
USAGE = "\t\tUsr 0 00:01:05, Sys 0 00:00:02  -  Run Remote Usage\n"
RECORDS = {
    "submit": (0, "Job submitted from host: <10.0.0.1:9618>\n"),
    "start": (1, "Job executing on host: <10.0.0.2:9618>\n"),
    "evict": (4, f"Job was evicted.\n\t(0) CPU times\n{USAGE}"),
    "evict-saved": (4, f"Job was evicted.\n\t(1) Job was checkpointed.\n{USAGE}"),
    "requeue": (
        4,
        f"Job was evicted.\n\t(0) Job terminated and was requeued\n{USAGE}"
        "\t(1) Normal termination (return value 1)\n",
    ),
    "exit": (5, f"Job terminated.\n\t(1) Normal termination (return value 0)\n{USAGE}"),
    "size": (6, "Image size of job updated: 100\n"),
    "exception": (7, "Shadow exception!\n\tthe disk is full\n"),
    "remove": (9, "Job was aborted.\n\tvia condor_rm\n"),
    "suspend": (10, "Job was suspended.\n"),
    "continue": (11, "Job was unsuspended.\n"),
    "hold": (12, "Job was held.\n\tvia condor_hold\n\tCode 1 Subcode 0\n"),
    "hold-output": (12, "Job was held.\n\tTransfer output files failure\n\tCode 12 Subcode 2\n"),
    "release": (13, "Job was released.\n\tvia condor_release\n"),
    "lose": (24, "Job reconnection failed\n    the lease expired\n"),
    "in(": (40, "Started transferring input files\n"),
    "in)": (40, "Finished transferring input files\n"),
    "out(": (40, "Started transferring output files\n"),
    "out)": (40, "Finished transferring output files\n"),
}


def text_of(story, cluster=1, proc=0):
    """`story` is words from RECORDS, each followed by its second."""
    words = story.split()
    return "".join(
        f"{RECORDS[word][0]:03} ({cluster:03}.{proc:03}.000) {NOON + timedelta(seconds=int(second))} "
        f"{RECORDS[word][1]}...\n"
        for word, second in zip(words[::2], words[1::2], strict=True)
    )


def open_text(folder, text):
    (folder / "job.log").write_text(text)
    return roost.open_log(folder / "job.log")


def run_in_words(run):
    parts = {name[:-2]: value for name, value in vars(run).items() if name.endswith("_s") and value}
    assert parts.pop("wall", 0) == sum(value for name, value in parts.items() if "cpu" not in name)
    return " ".join([str(run.outcome), *(f"{name}={s:g}" for name, s in parts.items() if "cpu" not in name)])


# What happened, the job's last status, and its runs.
STORIES = [
    ("submit 0", "idle", []),
    (
        "submit 0 in( 5 in) 8 start 9 out( 109 size 110 out) 113 exit 114",
        "completed",
        ["completed transfer_in=3 restart=1 goodput=100 transfer_out=5"],
    ),
    (
        "submit 0 start 0 out( 50 out) 52 out( 80 out) 83 evict 90 start 200 out( 230 out) 231 exit 231",
        "completed",
        ["evicted goodput=78 badput=7 checkpoint=5", "completed goodput=30 transfer_out=1"],
    ),
    ("submit 0 start 0 out( 50 out) 52 exit 152", "completed", ["completed goodput=150 checkpoint=2"]),
    ("submit 0 start 0 out( 50 out) 52 start 52 exit 99", "completed", ["completed goodput=97 checkpoint=2"]),
    ("submit 0 start 0 out( 50 evict 60", "idle", ["evicted badput=50 checkpoint=10"]),
    ("submit 0 start 0 evict-saved 60", "idle", ["evicted goodput=60"]),
    (
        "submit 0 start 0 out( 20 out) 21 requeue 21 start 30 exit 40",
        "completed",
        ["retried badput=20 transfer_out=1", "completed goodput=10"],
    ),
    ("submit 0 start 0 exit 5 start 9 exit 11", "completed", ["retried badput=5", "completed goodput=2"]),
    ("submit 0 start 0 exit 5 remove 6", "completed", ["completed goodput=5"]),
    ("submit 0 start 0 evict 7 hold 7", "held", ["held badput=7"]),
    ("submit 0 start 0 hold 7 evict 8 release 9", "idle", ["held badput=7"]),
    ("submit 0 start 0 evict 7 hold 500", "held", ["evicted badput=7"]),
    ("submit 0 start 0 exception 7 evict 7 hold 8", "held", ["held badput=7"]),
    ("submit 0 start 0 out( 9 out) 10 evict 10 hold-output 10", "held", ["held badput=9 transfer_out=1"]),
    ("submit 0 start 0 evict 7 remove 7", "removed", ["removed badput=7"]),
    ("submit 0 in( 1 exception 4", "idle", ["lost transfer_in=3"]),
    ("submit 0 start 0 lose 70", "idle", ["lost badput=70"]),
    ("submit 0 start 0 size 30 start 900 exit 901", "completed", ["lost badput=30", "completed goodput=1"]),
    ("submit 0 start 0 suspend 5 continue 25 exit 30", "completed", ["completed goodput=10 suspended=20"]),
    ("submit 0 release 9 start 10 exit 12", "completed", ["completed goodput=2"]),
    ("submit 0 start 3700 exit 100", "completed", ["completed"]),
    ("start 0 submit 0 exit 4", "completed", ["completed goodput=4"]),
    ("size 0 evict 50 start 60 exit 65", "completed", ["evicted", "completed goodput=5"]),
    ("submit 0 start 3680 out( 3685 out) 3686", "running", ["None goodput=5 checkpoint=1 at_risk=14"]),
]


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    text = "".join(text_of(story, cluster) for cluster, (story, *_) in enumerate(STORIES, 1))
    return open_text(tmp_path_factory.mktemp("stories"), text)


@pytest.mark.parametrize("index", range(len(STORIES)), ids=[story for story, *_ in STORIES])
def test_where_the_time_went(stories, index):
    [job] = stories.jobs(index + 1)
    assert (job.status, list(map(run_in_words, stories.runs(index + 1)))) == STORIES[index][1:]


def test_a_real_log_with_a_checkpoint_and_an_eviction():
    views = roost.open_log(SAMPLES / "userlog-evicted-checkpoint.log")
    first, second = views.runs()
    assert run_in_words(first) == "evicted restart=1 goodput=1 badput=3"
    assert (first.machine, first.checkpoints, first.memory_mb, first.peak_memory_kb) == ("vm", 1, 128, 4732)
    assert (second.resumed, second.checkpoints, second.exit_code) == (True, 0, 0)
    [total] = views.goodput()
    assert (total.wall_s, total.dispatch_s, total.badput_by_cause) == (6, None, {"evicted": 3})
    [job] = views.history(constraint="RequestMemory == 64 && Owner =?= undefined && NumJobStarts == 2")
    assert (job.id, job.succeeded, job.request_disk_kb, job.submit_host) == ("3.0", True, 10240, "vm")
    assert [job.status for job in views.queue(at=datetime(2026, 12, 25, 9, 7, 23))] == ["idle"]
    assert ("dispatch",) not in views.sql("SELECT phase FROM phases").rows


def test_what_the_log_does_not_record_is_unknown(tmp_path):
    views = open_text(tmp_path, text_of("submit 0 start 1 hold 9") + text_of("size 2 exit 9", proc=3))

    def unknown(row):
        return {name for name, value in vars(row).items() if value is None}

    (whole, midway), (whole_run, midway_run) = views.jobs(), views.runs()
    assert {"owner", "command", "arguments", "priority", "user_cpu_s", "peak_memory_kb"} <= unknown(whole)
    assert {"dispatch_s", "transfer_in_s", "restart_s", "checkpoint_s", "transfer_out_s"} <= unknown(
        whole_run
    )
    assert {"owner", "slot", "cpus", "memory_mb", "user_cpu_s", "peak_disk_kb"} <= unknown(whole_run)
    assert {"submitted_at", "started_at", "run_time_s", "machine"} <= unknown(midway)
    assert {"wall_s", "goodput_s", "badput_s"} <= unknown(midway_run)
    assert (whole.submitted_at.timestamp(), midway.user_cpu_s) == (NOON.timestamp(), 65)
    ad = views.ads("1.3", scope="all")[0]
    assert not any(name in ad for name in ("Owner", "Cmd", "QDate", "RemoteWallClockTime", "ImageSize"))


def test_nodes_keep_their_names():
    views = roost.open_log(SAMPLES / "sample.dag.nodes.log")
    rows = views.sql("SELECT ad ->> 'DAGNodeName', exit_code, holds FROM jobs ORDER BY cluster").rows
    assert rows == [("fetch", 0, 0), ("slow", 0, 0), ("held", 0, 1), ("bad", 7, 0), ("bad", 7, 0)]


def test_an_id_that_is_used_again_and_damage(tmp_path, caplog):
    text = text_of("submit 0 start 1 size 5") + "\0\0\n" + text_of("submit 100 start 101 exit 110")
    views = open_text(tmp_path, text + text_of("submit 0", cluster=4))
    assert [(run.cluster, run_in_words(run)) for run in views.runs()] == [
        (1, "lost badput=4"),
        (5, "completed goodput=9"),
    ]
    assert [job.cluster for job in views.jobs(constraint="LoggedClusterId == 1")] == [5]
    assert "job.log, line 7: expected a user log record" in caplog.text
    assert "cluster 1 is submitted again, and is shown as cluster 5" in caplog.text


def test_refusals(tmp_path):
    with pytest.raises(roost.RoostError, match="holds no whole record"):
        open_text(tmp_path, text_of("submit 0").removesuffix("...\n"))
    with pytest.raises(roost.RoostError, match="cannot be exported"):
        open_text(tmp_path, text_of("submit 0")).export(tmp_path / "export")


def test_the_commands(tmp_path):
    (tmp_path / "job.log").write_text(text_of("size 0 evict 5 start 6") + text_of("exit 9", 2))

    def roost_command(*arguments):
        command = [Path(sys.executable).with_name("roost"), *arguments, "--from", tmp_path / "job.log"]
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    assert "dispatch unknown" in " ".join(roost_command("goodput", "--runs").split())
    assert "1.0 ? ? running" in " ".join(roost_command("q").split())
    assert "Jobs: 1 running, 1 succeeded." in roost_command("replay", "--forward", "99")
    assert json.loads(roost_command("sql", "SELECT owner FROM jobs", "--json")) == [{"owner": None}] * 2
