"""Jobs in real Podman containers, in a personal pool."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.containers.runtimes.conftest import offering
from tests.pools import is_alive, read, script, until, write
from tests.terminals import ROOST, Terminal

TRANSFER = "should_transfer_files = YES"


@pytest.fixture
def submit(pool):
    def submit(text, *lines):
        script("job.sh", text)
        start = ["docker_image = tools", "executable = job.sh", "output = out", "error = err"]
        return pool.submit("\n".join([*start, *lines, "queue"]))

    return submit


def podman(*arguments):
    return subprocess.check_output(["podman", *arguments], text=True).split()


def sleeper():
    """As this machine sees it, since a container has process ids of its own."""
    found = (each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", "601"])
    return next(found, None)


def event_types(pool, cluster):
    return [row[0] for row in pool.client.sql(f"SELECT type FROM events WHERE cluster = {cluster}").rows]


@pytest.mark.parametrize("code", [1, 125, 127])
def test_a_job_keeps_an_exit_that_could_have_been_the_engines(pool, submit, code):
    cluster = submit(f"cat /greeting; [[ -e /usr/bin/env ]] || echo alone >&2; exit {code}")
    [job] = pool.finish(cluster)
    assert (job.status, job.exit_code, job.hold_reason) == ("completed", code, None)
    assert (read("out"), read("err")) == ("from the image\n", "alone\n")
    assert "leftovers_killed" not in event_types(pool, cluster)
    assert podman("ps", "--all", "--quiet") == []


def test_arguments_variables_input_and_marks_arrive_unchanged(pool, submit):
    # The last two bytes are those with which Podman's client would let go of a container.
    typed = write("in", "typed \x10\x11 on")
    cluster = submit(
        'printf "%s\\n" "$@" "$ODD" "$CONTAINERS_CONF" "${ROOST_HOME-unset}"; cat\n'
        'echo work >&"$ROOST_MARK_FD"',
        """arguments = "'a  b' --help" """,
        """environment = "ODD='x, ""y"" `id` $HOME' CONTAINERS_CONF=/job" """,
        f"input = {typed}",
    )
    assert pool.finish(cluster)[0].succeeded, read("err")
    assert read("out").split("\n") == ["a  b", "--help", 'x, "y" `id` $HOME', "/job", "unset", read(typed)]
    assert "work_begun" in event_types(pool, cluster)


@pytest.mark.parametrize(
    ("lines", "printed"),
    [
        ("container_image = docker://tools", "from the image"),
        ("docker_image = lab/wrapped\nexecutable = /an-argument", "wrapped /an-argument"),
        (
            "docker_image = lab/wrapped\nexecutable = /bin/greet\ndocker_override_entrypoint = true",
            "from the image",
        ),
        ("docker_image = lab/shell-less\nexecutable = /bin/cat\narguments = /greeting", "from the image"),
    ],
)
def test_images_from_the_hub_and_their_programs(pool, lines, printed):
    [job] = pool.finish(pool.submit(f"{lines}\noutput = out\nerror = err\nqueue"))
    assert (job.hold_reason, read("err"), read("out")) == (None, "", f"{printed}\n")


def test_an_image_that_was_made_here_is_found_by_its_short_name(pool, submit, image):
    subprocess.run(["tar", "-C", image, "-cf", "image.tar", "."], check=True)
    podman("import", "--quiet", "image.tar", "mine")
    [job] = pool.finish(submit("/bin/cat /greeting", "docker_image = mine"))
    assert (job.hold_reason, read("out")) == (None, "from the image\n")


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("docker_image = lab/absent", "manifest unknown"),
        ("docker_image = lab/absent\ndocker_pull_policy = never", "docker_pull_policy is never"),
        ("executable = /bin/absent", "it has no program /bin/absent. To send"),
        ("executable = job.py", "it has no program /usr/bin/python3, which is to start"),
        ("docker_image = lab/shell-less\nexecutable = /bin/absent", "it has no program /bin/absent"),
        ("docker_network_type = absent", "network not found"),
    ],
)
def test_a_fault_of_the_image_holds_the_job_before_it_starts(pool, submit, lines, words):
    write("job.py", "#!/usr/bin/python3\n").chmod(0o755)
    [job] = pool.finish(submit("true", lines))
    assert (job.status, job.hold_code, job.starts) == ("held", 35, 0)
    assert words in job.hold_reason


def test_a_program_that_the_image_cannot_load_holds_the_job(pool, submit):
    Path("program").write_bytes(Path(shutil.which("cat")).read_bytes().replace(b"/ld-linux", b"/ld-other"))
    [job] = pool.finish(submit("true", "executable = program"))
    assert (job.status, job.hold_code) == ("held", 35)
    assert "the program cannot be started (No such file" in job.hold_reason


def test_a_failure_of_the_engine_after_the_trial_holds_the_job(pool, submit):
    text = "echo > started; until [[ -e go ]]; do sleep 0.1; done; exit 85"
    cluster = submit(text, "checkpoint_exit_code = 85")
    until(lambda: read("started"))
    [note] = pool.home.path.rglob(f"{cluster}.0.1-image/image")
    # As if the image had been pruned between two starts.
    note.write_text("0" * 64)
    write("go", "")
    [job] = pool.finish(cluster)
    assert (job.status, job.hold_code) == ("held", 35)
    assert "could not run the container, and ended with status 125" in job.hold_reason


def test_an_evicted_job_resumes_from_its_checkpoint(pool, submit):
    text = """
        if [[ -e state ]]; then cat state; exit; fi
        trap 'echo saved > state; exit 85' TERM
        setsid sleep 601 &
        wait
    """
    cluster = submit(text, TRANSFER, "checkpoint_exit_code = 85")
    child = until(sleeper)
    pool.client.vacate(cluster)
    [job] = pool.finish(cluster)
    assert (job.exit_code, job.runs, read("out")) == (0, 2, "saved\n")
    assert not is_alive(child.pid)


def test_a_job_is_frozen_adopted_entered_and_killed_with_its_container(pool, submit):
    text = "echo made > file; trap '' TERM; setsid sleep 601 & wait"
    cluster = submit(text, TRANSFER, "job_max_vacate_time = 0", "environment = COLOUR=teal")
    child = until(sleeper)
    pool.client.suspend(cluster)
    until(lambda: child.status() == psutil.STATUS_STOPPED)
    pool.client.resume(cluster)
    until(lambda: child.status() != psutil.STATUS_STOPPED)
    pool.kill("worker")
    assert pool.roost("shell", cluster, "--", "cat", "file", "-", input="typed").stdout == "made\ntyped"
    with Terminal(*ROOST, "shell", cluster) as terminal:
        terminal.expect("[$#>] ")
        assert terminal.ask("cat /greeting; echo $COLOUR") == "from the image\nteal"
        pool.client.remove(cluster)
        assert terminal.status() != 0
    until(lambda: not pool.client.queue(cluster))
    assert not is_alive(child.pid) and podman("ps", "--all", "--quiet") == []
    assert [run.outcome for run in pool.client.runs(cluster)] == ["removed"]


def test_the_container_of_a_lost_run_is_removed(pool, submit):
    cluster = submit("[[ -e ran ]] && exit; echo > ran; sleep 601")
    child = until(sleeper)
    os.kill(int(read(pool.home.worker / "keeper.lock")), 9)
    [job] = pool.finish(cluster)
    assert (job.exit_code, job.runs, is_alive(child.pid)) == (0, 2, False)
    until(lambda: podman("ps", "--all", "--quiet") == [])


def test_memory_is_the_jobs_own_and_is_limited(pool, submit):
    cluster = submit(
        "until [[ -e go ]]; do sleep 0.1; done; printf -v big %200000000s; sleep 601", "request_memory = 128"
    )
    assert (
        until(lambda: [run.peak_memory_kb for run in pool.client.runs(cluster) if run.peak_memory_kb])[0]
        < 8192
    )
    write("go", "")
    [job] = pool.finish(cluster)
    assert job.status == "held" and "more than its memory limit of 128 MB" in job.hold_reason


def test_a_machine_offers_no_runtime_that_cannot_start_a_container(make_pool, monkeypatch):
    """This Podman answers questions, and imports and creates, but has no init to start a container with."""
    broken = read(os.environ["CONTAINERS_CONF"]) + '\ninit_path = "/bin/false"'
    monkeypatch.setenv("CONTAINERS_CONF", str(write("containers.conf", broken).resolve()))
    pool = make_pool(container_runtimes=["podman"])
    until(
        lambda: any("podman cannot start containers here" in read(each) for each in pool.home.logs.iterdir())
    )
    assert pool.client.machines() and not offering(pool, "HasContainer")
    assert not [name for name in podman("images", "--format={{.Repository}}") if "trial" in name]


def test_a_pool_that_is_stopped_during_its_trial_leaves_nothing_in_the_users_store(make_pool):
    pool = make_pool(container_runtimes=["podman"])
    until(lambda: list(pool.home.worker.glob("runs/trial-*/image.tar")) or offering(pool, "HasDocker"))
    pool.down()
    assert not [name for name in podman("images", "--format={{.Repository}}") if "trial" in name]
    assert podman("ps", "--all", "--quiet") == []
