"""No value, option, fault or wait passes in silence, and what took effect is never called a failure."""

import asyncio
import os
import signal
import subprocess
import sys
from datetime import timedelta
from enum import Enum
from pathlib import Path

import pytest

import roost as api
from roost.client import python_values
from roost.client.submitting import local_context
from roost.compat import environment
from roost.compat.bindings.submit import Submit
from roost.formats.classad import parse
from roost.formats.submit import argv, file_list, remaps
from roost.formats.userlog import writing
from roost.protocol import calls, connection
from tests.pools import read, script, until, write

ROOST = [sys.executable, "-m", "roost.cli"]
Colour = Enum("Colour", {"RED": "red"})


def ads(items=None, **commands):
    commands = {"executable": "/bin/true", "skip_filechecks": True, **commands}
    return list(python_values.describe(commands, 1, items).expand(local_context(1)).ads())


def test_a_job_gets_the_words_of_a_list_and_the_variables_of_a_dict(pool):
    script("show", """printf '%s|' "$@" "$A" "$N" """)
    words = ["a b", "c", "", "it's", '"', "$HOME $$", "two\nlines", " "]
    commands = {"arguments": [*words, "$(x)", 1.5, Path("p")], "environment": {"A": "x; y='z'", "N": 3}}
    job = {"executable": Path("show"), "output": "out", **commands}
    pool.finish(pool.client.submit(job, items=[{"x": "one word"}]).cluster)
    assert read("out").split("|") == [*words, "one word", "1.5", "p", "x; y='z'", "3", ""]


def test_other_values_get_their_meaning():
    [ad] = ads(
        arguments=(Colour.RED, True, b"x"),
        transfer_input_files={Path("b"), "a b"},
        transfer_output_files=[],
        transfer_output_remaps={"a;b": Path("c=d")},
        max_wall_time=timedelta(minutes=2),
        kill_sig=signal.SIGUSR1,
        batch_name=None,
        **{"+Tags": ["a", 1, {"b": None}], "+Where": Path("/x y"), "+Sum": parse("1 + 2")},
    )
    assert argv(ad) == ["red", "true", "x"]
    assert (file_list(ad["TransferInput"]), ad["TransferOutput"]) == (["a b", "b"], "")
    assert remaps(ad["TransferOutputRemaps"]) == {"a;b": "c=d"}
    assert (ad["MaxWallTime"], ad["KillSig"], ad["Where"], ad.evaluate("Sum")) == (120, "SIGUSR1", "/x y", 3)
    assert parse('Tags[0] == "a" && Tags[1] == 1 && Tags[2].b is undefined').holds(ad)
    assert Submit({"arguments": ["a b", "c"]})["arguments"] == "\"'a b' 'c'\""


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"arguments": {"a", "b"}}, "arguments cannot be of type set"),
        ({"arguments": ["a", None]}, "an entry of arguments cannot be None"),
        ({"arguments": [["a"]]}, "cannot be of type list"),
        ({"output": ["a"]}, "output cannot be of type list"),
        ({"output": object()}, "cannot be of type object"),
        ({"environment": {"A=B": 1}}, "cannot name a variable"),
        ({"transfer_input_files": ["a,b"]}, "has a comma"),
        ({"request_memory": float("nan")}, "finite"),
        ({"items": "abc"}, "the items are of type str"),
        ({"items": [{"x": [1]}]}, "x in item 0 cannot be of type list"),
        ({"items": ["a'b'"], "arguments": ["$(Item)"]}, "holds a quote"),
    ],
)
def test_a_value_with_no_meaning_is_refused(given, cause):
    with pytest.raises(api.FormatError, match=cause):
        ads(**given)


def test_wait_counts_a_job_that_is_held_for_its_memory(pool):
    hog = ["-c", "import time; kept = b'x' * $(mb) * 2**20; time.sleep($(s))"]
    job = {"executable": sys.executable, "arguments": hog, "request_memory": 64}
    cluster = pool.client.submit(job, items=[{"mb": 0, "s": 0}, {"mb": 150, "s": 600}]).cluster
    assert pool.client.wait(cluster, timeout_s=60) == api.Progress(0, 0, held=1, settled=True)
    assert [job.status for job in pool.client.jobs(cluster)] == ["completed", "held"]


def user_log(name, *records):
    return write(name, "".join(writing.record(body, *job, 10**9 + at) for body, job, at in records))


def test_several_user_logs_are_read_as_one(roost, tmp_path):
    submitted, aborted = writing.submitted("host"), writing.aborted("why")
    old = user_log(tmp_path / "old", (submitted, (1, 0), 100), (submitted, (2, 0), 100))
    new = user_log(
        tmp_path / "new", (submitted, (2, 0), 100), (aborted, (1, 0), 100), (submitted, (3, 0), 110)
    )
    other_pool = user_log(tmp_path / "other", (submitted, (1, 0), 105))
    files = ["--from", new, "--from", old, "--from", other_pool]
    assert [job["cluster"] for job in roost.json("q", *files)] == [2, 3, 4]
    assert [job["cluster"] for job in roost.json("history", *files)] == [1]
    export = Path(__file__).parents[1] / "fixtures/log-v1.jsonl"
    assert "read alone" in roost.error("q", "--from", old, "--from", export)


def test_a_repeated_option_is_refused(roost):
    assert "--owner is given 2 times" in roost("rm", "--owner", "a", "--owner", "b", status=2).stderr
    assert "given 2 times" in roost("dag", "list", "--at", "1", "--at", "2", status=2).stderr
    assert "is set 2 times" in roost.error("edit", "1", "A=1", "a=2")


def test_csv_leaves_plain_numbers_alone(roost, tmp_path):
    log = user_log(tmp_path / "log", (writing.submitted("host"), (1, 0), 100))
    cells = ["-3", "+1.5e3", "-3+4", "=1", "-"]
    shown = roost("sql", f"select unnest({cells}) as x", "--format", "csv", "--from", log).stdout
    assert shown.split() == ["x", "-3", "+1.5e3", "'-3+4", "'=1", "'-"]


def test_an_attribute_that_no_job_has_is_named(pool, roost, caplog):
    pool.client.submit({"executable": "/bin/true", "hold": True, "+Sample": 3})
    roost("q", "-c", "Sample == 4 || ExitCode == 1 || RequestGPUs > 0")
    assert not caplog.text
    roost("history", "-c", "exit_code != 0")
    roost.error("rm", "-c", "Owner == nobody_at_all")
    assert "attribute exit_code" in caplog.messages[0] and "Did you mean ExitCode?" in caplog.messages[0]
    assert "double quotes" in caplog.messages[1]
    environment.shell_lines(pool.home)
    command = [pool.home.path / "bin/condor_q", "-constraint", "JobStaus == 5"]
    assert "Did you mean JobStatus?" in subprocess.run(command, capture_output=True, text=True).stderr


def test_a_submission_stands_though_its_number_cannot_be_printed(pool):
    environment.shell_lines(pool.home)
    write("job.sub", "executable = /bin/true\nhold = true\nqueue\n")
    for command in ([*ROOST, "submit"], [pool.home.path / "bin/condor_submit"]):
        with open("/dev/full", "w") as full:
            done = subprocess.run([*command, "job.sub"], stdout=full, stderr=subprocess.PIPE, text=True)
        assert done.returncode == 0
        assert f"submitted to cluster {pool.client.queue()[-1].cluster}" in done.stderr


@pytest.mark.parametrize("redirection", [">/dev/full 2>&1", ">&-", ">&- 2>&-"])
def test_a_command_succeeds_though_it_can_write_nothing_at_all(pool, redirection):
    def status(*command):
        return subprocess.run(["sh", "-c", f'exec "$@" {redirection}', "sh", *command]).returncode

    environment.shell_lines(pool.home)
    job = str(pool.client.submit({"executable": "/bin/true", "hold": True}).cluster)
    # The unknown name earns a warning, which the client logs.
    assert status(*ROOST, "edit", job, "Seen=1", "-c", "Nobodys is undefined") == 0
    assert pool.client.ads(job)[0]["Seen"] == 1
    assert status(*ROOST, "q") == 1
    assert status(pool.home.path / "bin/condor_rm", job) == 0
    assert pool.client.jobs(job)[0].status == "removed"


def test_a_command_that_took_effect_succeeds_though_it_cannot_say_so(pool):
    def unheard(*arguments):
        with open("/dev/full", "w") as full:
            done = subprocess.run([*ROOST, *arguments], stdout=full, stderr=subprocess.PIPE, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    write("quiet.toml", 'name = "quiet"\ncommand = "/bin/sleep 60"\ninstances = 0\n')
    assert "quiet is to have 0 instance(s)" in unheard("app", "apply", "quiet.toml", "--json")
    assert "Deleting quiet." in unheard("app", "delete", "quiet")

    [machine] = pool.client.machines()
    said = unheard("machine", "reserve", machine.machine, "--for", "x", "--start", "1h", "--until", "1h")
    [made] = pool.client.reservations()
    assert f"Reservation {made.reservation} is made." in said
    assert "is cancelled" in unheard("machine", "unreserve", str(made.reservation))

    write("held.sub", "executable = /bin/true\nhold = true\nqueue\n")
    write("held.dag", "JOB a held.sub\n")
    workflow = pool.client.dag.submit("held.dag").workflow
    until(lambda: any(each.queued for each in pool.client.workflows(workflow)))
    assert "1 node(s) skipped." in unheard("dag", "skip", str(workflow), "a")
    pool.client.wait(workflow)


async def test_a_silent_scheduler_is_named_and_the_outcome_called_unknown(pool, monkeypatch, caplog):
    scheduler = pool.pid("scheduler")
    async with api.AsyncClient() as client:
        # It connects while it still has its usual patience.
        await client.services()
        monkeypatch.setattr(connection, "PATIENCE_S", 1.0)
        monkeypatch.setattr(connection, "RESEND_AFTER_S", 0.2)
        monkeypatch.setattr(connection, "TELL_OF_SILENCE_S", 0)
        monkeypatch.setattr(connection.Connection.ask, "__defaults__", (1.0,))
        os.kill(scheduler, signal.SIGSTOP)
        try:
            with pytest.raises(api.OutcomeUnknownError, match="check with `roost q`"):
                await client.submit({"executable": "/bin/true", "hold": True})
            with pytest.raises(api.NoPoolError) as plain:
                await client.accounts()
        finally:
            os.kill(scheduler, signal.SIGCONT)
    monkeypatch.undo()
    assert "waiting for the pool's scheduler, which does not answer" in caplog.text
    assert len(until(pool.client.queue)) == 1
    assert not isinstance(plain.value, api.OutcomeUnknownError)


async def test_a_service_that_never_finishes_is_named_and_given_up(monkeypatch, tmp_path, caplog):
    async def exchange(self, call, headers):
        return calls.Status.PENDING, b""

    monkeypatch.setattr(connection.Connection, "_exchange", exchange)
    monkeypatch.setattr(connection, "TELL_OF_WORK_S", 0)
    monkeypatch.setattr(connection, "MAX_WORK_S", 0.5)
    with pytest.raises(api.NoPoolError, match="scheduler gave no result"):
        await api.AsyncClient(tmp_path).accounts()
    assert caplog.messages == ["waiting for the pool's scheduler, which is still at work on the answer"]


def test_a_wait_for_a_job_that_cannot_start_says_why(pool, roost, monkeypatch):
    monkeypatch.setattr("roost.cli.jobs.wait.EXPLAIN_AFTER_S", 0)
    cluster = pool.client.submit({"executable": "/bin/true", "request_cpus": 99}).cluster
    said = roost.error("wait", cluster, "--timeout", 3)
    assert f"Waiting for 1 job(s): 1 idle. `roost why {cluster}`" in said


@pytest.mark.parametrize("module", ["typer", "roost.cli.options", "roost.client.pool"])
def test_ctrl_c_is_quiet_while_the_command_loads(module):
    program = f"""
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and args[0] == {module!r} and signal.raise_signal(2))
runpy.run_module("roost.cli", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", program, "log"], capture_output=True)
    assert (done.stderr, done.returncode) == (b"", 130)


def test_closing_a_client_ends_a_call_that_was_left_running(pool):
    client = api.Client()
    events = client._inner.events(after=client.position(), types=["machine_absent"], follow=True)

    async def follow():
        await anext(events)

    left = asyncio.run_coroutine_threadsafe(follow(), client._loop._loop)
    client.close()
    assert left.cancelled()


@pytest.mark.parametrize("holder", ["", "held := "])
def test_an_answer_that_was_not_read_out_is_closed_before_python_exits(tmp_path, holder):
    log = user_log(tmp_path / "log", (writing.submitted("host"), (1, 0), 100))
    program = f"""
import atexit, time, roost
from roost.projections.snapshot import Snapshot
close, open_ones = Snapshot.close, [1]
Snapshot.close = lambda self: (time.sleep(0.3), close(self), open_ones.clear())
atexit.register(lambda: print(open_ones))
next({holder}roost.open_log({str(log)!r}).events())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr, done.returncode) == ("[]\n", "", 0)
