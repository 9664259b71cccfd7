"""`roost shell`, `roost run` and HTCondor's two commands, on real terminals and pipes."""

import getpass
import os
import random
import signal
import subprocess
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest

from roost.compat.environment import shell_lines
from tests.pools import PATIENCE_S, is_alive, read, script, until, write
from tests.terminals import ROOST, Terminal

SLEEPER = "executable = /bin/sleep\narguments = 600\nshould_transfer_files = YES\nenvironment = COLOUR=teal\n"


@pytest.fixture
def job(pool):
    cluster = pool.submit(SLEEPER + "queue")
    until(lambda: pool.client.jobs(cluster)[0].started_at)
    return f"{cluster}.0"


@pytest.fixture
def condor(pool):
    return lambda line: ["bash", "-c", "\n".join([*shell_lines(pool.home), line])]


def piped(*command, given=b""):
    done = subprocess.run(command, input=given, capture_output=True, timeout=PATIENCE_S)
    return done.returncode, done.stdout, done.stderr


def test_a_shell_has_the_jobs_place_and_a_terminal_that_follows_the_window(pool, job):
    with Terminal(*ROOST, "shell", job) as terminal:
        assert terminal.ask('[ "$PWD" = "$_CONDOR_SCRATCH_DIR" ] && echo $COLOUR $TERM') == "teal vt100"
        assert terminal.ask("cat /proc/$_CONDOR_JOB_PIDS/comm; stty size") == "sleep\n30 100"
        terminal.resize(40, 132)
        until(lambda: terminal.ask("stty size") == "40 132")
        terminal.type("sh -c 'echo asl''eep; exec sleep 600'\n")
        terminal.expect("asleep")
        terminal.type("\x03")
        assert terminal.ask("echo awake") == "awake"
        terminal.type("exit 7\n")
        assert terminal.status() == 7
    [entry] = pool.client.events(job, types=["run_entered"])
    assert (entry.data["by"], entry.data["terminal"]) == (getpass.getuser(), True)
    assert pool.client.jobs(job)[0].status == "running"


def test_a_command_passes_bytes_both_ways_and_gives_its_status(job):
    data = random.Random(1).randbytes(5_000_000)
    command = [*ROOST, "shell", job, "--", "sh", "-c", "cat /dev/stdin; printf '\\377' >&2; kill -9 $$"]
    assert piped(*command, given=data) == (128 + 9, data, b"\xff")
    assert piped(*ROOST, "shell", job, "--", "no-such")[0] == 127
    assert piped(*ROOST, "shell", job, "--pty", "--", "wc", "-c", given=b"abc")[:2] == (0, b"abc3\r\n")


def test_ctrl_c_reaches_a_command_on_pipes(job):
    text = "trap 'echo caught; exit 3' INT; echo ready; while :; do sleep 0.05; done"
    with subprocess.Popen([*ROOST, "shell", job, "--", "sh", "-c", text], stdout=PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == (b"caught\n", 3)


def test_a_shell_is_frozen_with_its_job_and_ends_with_it(pool, job):
    with Terminal(*ROOST, "shell", job) as terminal, Terminal(*ROOST, "shell", job) as other:
        shell, stray = map(int, terminal.ask("echo $$; (setsid sleep 600 & echo $!)").split())
        left = int(other.ask("echo $$"))
        other.type("~.")
        assert other.status() == 128 + signal.SIGHUP
        until(lambda: not is_alive(left))
        pool.client.suspend(job)
        until(lambda: psutil.Process(shell).status() == psutil.STATUS_STOPPED)
        assert "is suspended" in pool.roost("shell", job, "--", "true", check=False).stderr
        pool.client.remove(job)
        pool.finish(job)
        assert not is_alive(shell) and not is_alive(stray)
        terminal.expect("the job's run has ended")
        assert terminal.status() == 1


def test_only_a_running_job_is_entered_but_one_can_be_waited_for(pool):
    cluster = pool.submit(SLEEPER + "requirements = MY.Go =?= true\nqueue 2")
    for name, cause in [(cluster, "is idle"), (f"{cluster}.0-1", "several jobs"), (2**30, "no job")]:
        assert cause in pool.roost("shell", name, check=False).stderr
    command = [*ROOST, "shell", "--wait", f"{cluster}.1", "--", "printenv", "COLOUR"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE) as process:
        assert b"waiting" in process.stderr.readline()
        pool.client.edit(cluster, {"Go": True})
        assert (process.stdout.read(), process.wait()) == (b"teal\n", 0)


def test_run_passes_its_input_and_holds_back_a_job_that_outruns_its_reader(pool):
    assert piped(*ROOST, "run", "sort", given=b"b\na\n") == (0, b"a\nb\n", b"")
    count = 40_000_000
    command = [*ROOST, "run", "sh", "-c", f"echo $$ >&2; exec head -c {count} /dev/zero"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE) as process:
        writer = psutil.Process(int(process.stderr.readline()))
        until(
            lambda: writer.io_counters().write_chars > 500_000 and writer.status() == psutil.STATUS_SLEEPING
        )
        pool.roost("q")
        assert writer.io_counters().write_chars < 2_000_000
        assert (len(process.stdout.read()), process.wait()) == (count, 0)


def test_run_starts_again_after_an_eviction_unless_input_would_be_missing(pool):
    command = [*ROOST, "run", "sh", "-c", 'echo started; read line; echo "$line"; cat']
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0) as process:
        assert process.stdout.readline() == b"started\n"
        pool.client.vacate(None)
        assert process.stdout.readline() == b"started\n"
        process.stdin.write(b"first\n")
        assert process.stdout.readline() == b"first\n"
        pool.client.vacate(None)
        assert b"would miss the input" in process.stderr.read() and process.wait() == 1
    assert pool.client.queue() == []


def test_run_takes_a_terminal_a_time_limit_and_can_detach(pool):
    with Terminal(*ROOST, "run", "--pty", "bash", "--norc") as terminal:
        assert terminal.ask("stty size; pwd") == f"30 100\n{Path.cwd()}"
        terminal.type("exit 5\n")
        assert terminal.status() == 5
    late = pool.roost("run", "--time", "1s", "sleep", 600, check=False)
    assert late.returncode == 1 and "limit of 1 s" in late.stderr
    job = pool.roost("run", "--detach", "sh", "-c", "echo out; echo err >&2").stdout.strip()
    [done] = pool.finish(job)
    assert (read(f"run-{done.cluster}.out"), read(f"run-{done.cluster}.err")) == ("out\n", "err\n")


def test_run_in_the_background_leaves_the_terminal_to_the_shell(pool):
    with Terminal("bash", "--norc") as terminal:
        assert terminal.ask(f"{' '.join(ROOST)} run sleep 0.2 & wait $!; echo status $?").endswith("status 0")


def test_ssh_to_job_gives_the_rest_of_its_line_to_a_shell_in_the_job(condor, job):
    line = f"condor_ssh_to_job -auto-retry {job} echo -n '$COLOUR;' cat';' exit 4"
    assert piped(*condor(line), given=b"!") == (4, b"teal!", b"")
    with Terminal(*condor(f"exec condor_ssh_to_job -shells /no/zsh,sh {job}")) as terminal:
        terminal.expect("[$#] ")
        assert terminal.ask("echo $0") == "sh"


def test_an_interactive_submission_is_the_files_first_job_with_a_shell_for_its_program(pool, condor):
    script("train.sh", "exit 1")
    write("data1", "sent\n")
    write("out", "earlier\n")
    lines = "executable = train.sh\noutput = out\nlog = log\nshould_transfer_files = YES\nrequest_cpus = 2\n"
    write("job.sub", lines + "max_retries = 3\ntransfer_input_files = data$(n)\nqueue n in 1, 2")
    with Terminal(*condor("exec condor_submit -i job.sub")) as terminal:
        cluster = terminal.expect(r"1 job\(s\) submitted to cluster (\d+)\.")
        terminal.expect("[$#] ")
        assert (
            terminal.ask("cat data1 | tee made; echo $OMP_NUM_THREADS $TMOUT $TERM") == "sent\n2 7200 vt100"
        )
        terminal.type("exit 3\n")
        assert terminal.status() == 3
    [ad] = pool.client.ads(cluster, scope="all")
    assert ad["InteractiveJob"] is True
    assert (read("made"), read("out")) == ("sent\n", "earlier\n") and "return value 3" in read("log")
    status, said, _ = piped(*condor("condor_submit -interactive"), given=b"pwd")
    assert status == 0 and said.endswith(f"{os.getcwd()}\n".encode())


def test_an_interactive_submission_takes_no_other_program_than_the_shell(condor):
    write("job.sub", "executable = /bin/true\ninteractive_executable = /bin/cat\nqueue")
    status, _, complaint = piped(*condor("condor_submit -i job.sub"), given=b"")
    assert status == 1 and b"interactive_executable cannot be carried out" in complaint
