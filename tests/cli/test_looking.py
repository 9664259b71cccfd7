"""The views, the log, the replay and SQL."""

import json
import os
from dataclasses import fields
from datetime import datetime, timedelta

import duckdb
import pytest

from roost import Goodput, Job, LoggedEvent, Machine, ServiceInfo
from roost.cli import options
from tests.pools import read, script, write

HOSTILE = "\x1b[2J\x9b31m[red]x[/red]"


@pytest.fixture
def ended(pool):
    """A cluster whose job 0 succeeded and whose job 1 failed."""
    cluster = pool.submit("shell = exit $(Process)\nqueue 2")
    pool.finish(cluster)
    return cluster


def test_json_rows_have_the_fields_of_the_api(ended, roost):
    kinds = {
        "history": Job,
        "status": Machine,
        "goodput": Goodput,
        "log": LoggedEvent,
        "services": ServiceInfo,
    }
    for command, kind in kinds.items():
        assert list(roost.json(command)[0]) == [field.name for field in fields(kind)]


def test_history_tells_success_from_failure_without_colour(ended, roost):
    rows = {line.split()[0]: line for line in roost("history", ended).stdout.split("\n") if line}
    assert " ok " in rows[f"{ended}.0"]
    assert " FAILED (exit 1) " in rows[f"{ended}.1"]
    assert rows[f"{ended}.1"].endswith("sh -c 'exit 1'")


def test_a_long_queue_is_whole(pool, roost):
    cluster = pool.submit("shell = true\nhold = true\nqueue 3000")
    assert [job["proc"] for job in roost.json("q")] == list(range(3000))
    assert f"\n{cluster}.2999 " in roost("q").stdout


def test_text_from_jobs_cannot_steer_a_terminal(pool, roost):
    cluster = pool.submit(f"shell = sleep 100\nbatch_name = {HOSTILE}\nrequirements = false\nqueue")
    roost("hold", cluster, "--reason", HOSTILE)
    query = f"SELECT hold_reason FROM jobs WHERE cluster = {cluster}"
    commands = [
        ["q"],
        ["why", cluster],
        ["log", cluster],
        ["replay", cluster, "--forward", 99],
        ["sql", query],
    ]
    for text in [*(roost(*each).stdout for each in commands), roost.error("wait", cluster)]:
        assert "[2J\\x9b31m[red]x[/red]" in text
        assert text.replace("\n", "").isprintable()


def test_at_takes_positions_and_the_times_that_log_prints(ended, roost):
    [event] = roost.json("log", ended, "--type", "jobs_submitted")
    assert [job["status"] for job in roost.json("q", ended, "--at", event["position"])] == ["idle", "idle"]
    assert len(roost.json("q", ended, "--at", event["at"])) == 2
    assert roost.json("q", ended, "--at", event["position"] - 1) == []
    assert roost.json("history", "--at", "3 weeks ago") == []
    assert "neither a position nor a time" in roost.error("q", "--at", "25:00")


def test_a_time_of_day_is_the_last_one_that_has_come():
    now = datetime.now().astimezone()
    for text in ("0:00", "23:59:59", "14:05"):
        assert now - timedelta(hours=25) < options.moment(text) <= datetime.now().astimezone()


def test_goodput_shows_a_run_that_never_reached_user_code(pool, roost):
    script("bad.sh", "").write_text("#!/no/such/shell\n")
    cluster = pool.submit("executable = bad.sh\nqueue")
    pool.finish(cluster)
    assert "held, NEVER REACHED USER CODE" in roost("goodput", f"{cluster}.0").stdout
    assert "1 never reached user code" in roost("goodput", cluster, "--by", "machine").stdout
    assert "there is no job 99999" in roost.error("goodput", 99999)


def test_a_followed_log_is_json_lines(ended, roost):
    lines = roost("log", ended, "-f", "-t", "job_completed", "-n", 2, "--json").stdout.splitlines()
    assert sorted(json.loads(line)["proc"] for line in lines) == [0, 1]


def test_replay_moves_from_stdin_or_options(ended, roost):
    job = f"{ended}.0"
    positions = [event["position"] for event in roost.json("log", job)]
    steps = roost.json("replay", job, input=f"forward 2\r\nback\ngoto {positions[3]}\nend\n")
    assert [step["count"] for step in steps] == [2, 1, 4, len(positions)]
    assert [each["status"] for step in steps[:2] for each in step["queue"]] == ["running", "idle"]
    assert steps[-1]["history"][0]["succeeded"]
    assert f"Event 2 of {len(positions)}" in roost("replay", job, "--forward", 3, "--back", 1).stdout
    assert "'jump' is not a move" in roost.error("replay", job, input="forward\njump\n")


def test_sql_writes_each_format(pool, roost):
    query = "SELECT 1 AS n, 'é' AS word"
    assert roost("sql", input=query).stdout == "n  word\n1  é\n"
    assert roost.json("sql", query) == [{"n": 1, "word": "é"}]
    for name in ("a.csv", "a.json", "a.parquet"):
        roost("sql", query, "--output", name)
        assert duckdb.sql(f"FROM '{name}'").fetchall() == [(1, "é")]
    assert "exit_code" in roost("sql", "--describe", "jobs").stdout


def test_bad_sql_leaves_the_earlier_file(pool, roost):
    write("a.csv", "earlier")
    assert "Parser Error" in roost.error("sql", "SELEC 1", "-o", "a.csv")
    assert (os.listdir(), read("a.csv")) == (["a.csv"], "earlier")


def test_an_export_gives_the_same_answers_with_no_pool(ended, roost, monkeypatch, tmp_path):
    commands = [["history", ended], ["goodput", ended], ["log", ended], ["sql", "SELECT count(*) FROM jobs"]]
    live = [roost.json(*command) for command in commands]
    assert roost("rebuild").stdout.startswith("Rebuilt")
    roost("export", "log.gz")
    monkeypatch.setenv("ROOST_HOME", str(tmp_path / "none"))
    assert [roost.json(*command, "--from", "log.gz") for command in commands] == live
    assert "roost up" in roost.error("history")


def test_what_a_user_log_does_not_record_is_unknown(pool, roost):
    pool.finish(pool.submit("shell = exit 3\nlog = job.log\nqueue"))
    assert " ?  " in roost("history", "--from", "job.log").stdout
    assert "unknown" in roost("goodput", "--runs", "--from", "job.log").stdout
    assert "FAILED (exit 3)" in roost("replay", "--from", "job.log", input="forward; end").stdout
