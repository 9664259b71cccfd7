"""The bar of a long wait, on a real terminal. tests/science has the notebook's."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pools import PATIENCE_S, write
from tests.terminals import Terminal

AT_ONCE = "import roost.client.progress as bars; bars.SHOW_AFTER_S = bars.DRAW_EVERY_S = 0\n"
UNTIL_GO = "executable = /bin/sh\narguments = \"-c 'until test -e go.$(Process); do sleep 0.05; done'\"\n"
IN_PLACE = "should_transfer_files = NO\n"


def waiting(jobs, before=AT_ONCE):
    return sys.executable, "-c", f"{before}import roost; print('held:', roost.Client().wait({jobs}).held)"


def test_a_long_wait_counts_the_jobs_that_have_ended_even_before_it(pool):
    write("jobs.sub", f"{UNTIL_GO}{IN_PLACE}queue 3\n")
    cluster = pool.client.submit("jobs.sub").cluster
    Path("go.0").touch()
    pool.client.wait(f"{cluster}.0")
    with Terminal(*waiting(f"iter([{cluster}])", before="")) as terminal:
        # The clock counts from the start of the wait, not of the bar.
        assert terminal.expect(r"1/3\S* \S*0:00:(\d\d)") >= "02"
        terminal.expect("2 running")
        Path("go.1").touch()
        Path("go.2").touch()
        terminal.expect("held: 0")
        assert terminal.status() == 0


def test_a_workflow_counts_its_nodes(pool):
    write("quick.sub", "executable = /bin/true\nqueue\n")
    write("slow.sub", f"{UNTIL_GO}{IN_PLACE}queue\n")
    write("a.dag", "JOB a quick.sub\nJOB b slow.sub\nJOB c quick.sub\nPARENT a CHILD b\nPARENT b CHILD c\n")
    # A bar keeps its last counts if the views are slow, even at its end.
    patient = f"{AT_ONCE}import roost.client.wait_bar as bar; bar.VIEWS_PATIENCE_S = {PATIENCE_S}\n"
    with Terminal(*waiting(pool.client.dag.submit("a.dag").workflow, before=patient)) as terminal:
        terminal.expect("1/3[^\r]*1 queued, 1 waiting")
        Path("go.0").touch()
        terminal.expect("3/3.*held: 0")


def test_an_app_counts_its_healthy_instances(pool):
    health = f'health = {{ command = "test -e {os.getcwd()}/go", interval = 0.2 }}'
    write("app.toml", f'name = "slow"\ncommand = "sleep 600"\n{health}\n')
    pool.client.app.apply("app.toml")
    program = f"{AT_ONCE}import roost; print('it is', roost.Client().app.wait('slow').status)"
    try:
        with Terminal(sys.executable, "-c", program) as terminal:
            terminal.expect("0/1[^\r]*slow: ")
            Path("go").touch()
            terminal.expect("it is healthy")
    finally:
        pool.client.app.delete("slow")


def test_the_bar_and_the_wait_go_on_while_the_views_are_away(make_pool):
    pool = make_pool(split_services=True)
    write("job.sub", f"{UNTIL_GO}{IN_PLACE}queue\n")
    cluster, projector = pool.client.submit("job.sub").cluster, pool.pid("projector")
    os.kill(projector, signal.SIGSTOP)
    try:
        with Terminal(*waiting(cluster)) as terminal:
            terminal.expect("0/1")
            Path("go.0").touch()
            terminal.expect("held: 0")
    finally:
        os.kill(projector, signal.SIGCONT)


@pytest.mark.parametrize(
    ("before", "enabled", "shell"),
    [
        ("from roost.client import progress as bars\n", True, '"$@"'),
        (AT_ONCE, False, '"$@"'),
        (AT_ONCE, True, 'TERM=dumb "$@"'),
        (AT_ONCE, True, '"$@" 2>&1 | cat'),
        (AT_ONCE, True, '"$@" 2>&-'),
        (AT_ONCE, True, 'set -m; "$@" & set +m; wait'),
    ],
    ids=["short", "turned off", "dumb terminal", "pipe", "closed", "background"],
)
def test_silence(before, enabled, shell):
    program = f"{before}with bars.ProgressBar(enabled={enabled}) as bar: bar.update(1, 2)\nprint('end')"
    with Terminal("bash", "-c", shell, "-", sys.executable, "-c", program) as terminal:
        assert terminal.expect("(.*?)end") == ""


def test_bars_share_a_terminal_with_each_other_and_with_what_is_printed():
    program = f"""{AT_ONCE}import sys
with bars.ProgressBar("one\\x1b[31m") as one, bars.ProgressBar("[bold]two") as two:
    one.update(1, 5), two.update(2, 7, "busy")
    print("[/as it is] :smile:", end="", flush=True)
print(sys.stdout is sys.__stdout__ and sys.stderr is sys.__stderr__)"""
    with Terminal(sys.executable, "-c", program) as terminal:
        terminal.expect(r"1/5[^\r]*one \[31m *\r\n[^\r]*2/7[^\r]*\[bold\]two: busy")
        terminal.expect(r"\[/as it is\] :smile:.*True")


def test_what_is_printed_to_a_file_stays_there(tmp_path):
    program = f"{AT_ONCE}with bars.ProgressBar() as bar: bar.update(1, 2); print('data')"
    with Terminal("bash", "-c", '"$@" > out', "-", sys.executable, "-c", program, cwd=tmp_path) as terminal:
        terminal.expect("1/2")
        assert terminal.status() == 0
    assert (tmp_path / "out").read_text() == "data\n"


def test_a_script_that_nobody_watches_is_silent(pool):
    cluster = pool.client.submit({"executable": "/bin/sleep", "arguments": "1"}).cluster
    done = subprocess.run(waiting(cluster), capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("held: 0\n", "")
