"""Jobs in real Apptainer containers, on an image made of a few of this machine's programs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import roost
from tests.containers.runtimes.images import copy_libraries
from tests.pools import PATIENCE_S, Pool, is_alive, read, script, until, write
from tests.terminals import ROOST, Terminal


@pytest.fixture(scope="session")
def image_with_python(image, tmp_path_factory):
    with_python = shutil.copytree(image, tmp_path_factory.mktemp("image") / "with-python")
    python, standard = Path(sys.executable).resolve(), Path(os.__file__).parent
    left_out = shutil.ignore_patterns("site-packages", "test", "__pycache__", "config-*", "idlelib")
    shutil.copytree(standard, with_python / standard.relative_to("/"), ignore=left_out)
    (with_python / python.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
    shutil.copy(python, with_python / python.relative_to("/"))
    (with_python / "bin/python3").symlink_to(python)
    copy_libraries(with_python, python, *standard.glob("lib-dynload/*.so"))
    return with_python


@pytest.fixture
def submit(pool, image):
    def submit(text, *lines):
        script("job.sh", text)
        start = [f"container_image = {image}", "executable = job.sh", "output = out", "error = err"]
        return pool.submit("\n".join([*start, *lines, "queue"]))

    return submit


def family_of(pid):
    """All that the pool's keeper has started, Apptainer's own processes included."""
    keeper = next(each for each in psutil.Process(pid).parents() if "keeper" in " ".join(each.cmdline()))
    return [each.pid for each in keeper.children(recursive=True)]


def test_the_machine_advertises_apptainer(pool):
    cluster = pool.submit("""
        shell = true
        requirements = HasContainer && HasSingularity && HasSIF && HasSandboxImage && HasDockerURL
        queue
    """)
    assert pool.finish(cluster)[0].succeeded


@pytest.mark.parametrize(
    ("ending", "code", "signal"), [("exit 7", 7, None), ("exit 255", 255, None), ("kill -9 $$", None, 9)]
)
def test_a_job_sees_the_image_and_keeps_its_exit(pool, submit, ending, code, signal):
    [job] = pool.finish(submit(f"cat /greeting; [[ -e /usr/bin/env ]] || echo alone >&2; {ending}"))
    assert (job.status, job.exit_code, job.exit_signal) == ("completed", code, signal)
    assert (read("out"), read("err")) == ("from the image\n", "alone\n")


def test_arguments_and_variables_arrive_unchanged(pool, submit):
    cluster = submit(
        'printf "%s\\n" "$@" "$ODD" "$OMP_NUM_THREADS" "${ROOST_HOME-unset}" "$PATH"; cat',
        """arguments = "'a  b' '`id`' $HOME --help" """,
        """environment = "ODD='x, ""y"" `id` $HOME'" """,
        "request_cpus = 2",
        f"input = {write('in', 'typed')}",
    )
    assert pool.finish(cluster)[0].succeeded
    *lines, path, typed = read("out").splitlines()
    assert lines == ["a  b", "`id`", "$HOME", "--help", 'x, "y" `id` $HOME', "2", "unset"]
    assert "/bin" in path.split(":") and typed == "typed"


def test_files_are_transferred_through_the_target_folder(pool, submit):
    write("data/in.txt", "sent\n")
    cluster = submit(
        'cat in.txt > made.txt; echo "$PWD $_CONDOR_SCRATCH_DIR"; [[ -s $_CONDOR_JOB_AD ]]',
        "should_transfer_files = YES",
        "transfer_input_files = data/in.txt",
        "container_target_dir = /srv",
    )
    assert pool.finish(cluster)[0].succeeded
    assert (read("made.txt"), read("out")) == ("sent\n", "/srv /srv\n")


def test_without_transfer_the_job_works_in_its_own_folder(pool, submit):
    folder = Path("a, b: c")
    folder.mkdir()
    assert pool.finish(submit("echo here > made.txt", f"initialdir = {folder}"))[0].succeeded
    assert read(folder / "made.txt") == "here\n"


@pytest.mark.parametrize(
    ("lines", "printed"),
    [
        ("container_image = {}\nexecutable = /bin/greet", "from the image"),
        ("container_image = {}\nexecutable = greet\ntransfer_executable = false", "from the image"),
        ("universe = container\ncontainer_image = {}\narguments = this", "its own command, with this"),
        ('+SingularityImage = "{}"\nshell = cat /greeting', "from the image"),
    ],
)
def test_programs_of_the_image(pool, image, lines, printed):
    [job] = pool.finish(pool.submit(f"{lines.format(image)}\noutput = out\nerror = err\nqueue"))
    assert (job.hold_reason, read("err"), read("out")) == (None, "", f"{printed}\n")


def test_an_image_file_among_the_inputs(pool, submit, image):
    Path("images").mkdir()
    subprocess.run(["apptainer", "--silent", "build", "images/tools.sif", image], check=True)
    lines = "container_image = tools.sif", "transfer_input_files = images/tools.sif"
    [job] = pool.finish(submit("cat /greeting", *lines, "should_transfer_files = YES"))
    assert (job.hold_reason, read("out")) == (None, "from the image\n")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("container_image = absent.sif", "absent.sif with apptainer: there is no such file"),
        ("container_image = job.sub", "image format not recognized"),
        ("executable = /bin/absent", "it has no program /bin/absent"),
        ("executable = job.py", "it has no program /usr/bin/python3, which is to start"),
    ],
)
def test_a_fault_of_the_image_holds_the_job(pool, submit, line, words):
    write("job.py", "#!/usr/bin/python3\n").chmod(0o755)
    [job] = pool.finish(submit("true", line))
    assert (job.status, job.hold_code, job.starts) == ("held", 45, 0)
    assert words in job.hold_reason


def test_an_evicted_job_resumes_from_its_checkpoint(pool, submit, tmp_path):
    cluster = submit(
        f"""
        if [[ -e state ]]; then cat state; exit; fi
        trap 'echo saved > state; exit 85' TERM
        setsid sleep 600 &
        echo $! > {tmp_path}/pid
        wait
        """,
        "should_transfer_files = YES",
        "checkpoint_exit_code = 85",
    )
    child = int(until(lambda: read("pid")))
    pool.client.vacate(cluster)
    [job] = pool.finish(cluster)
    assert (job.exit_code, job.runs, read("out")) == (0, 2, "saved\n")
    assert not is_alive(child)


def test_suspension_and_removal_reach_every_process(pool, submit):
    text = "trap '' TERM; setsid sleep 600 & echo $! > pid; wait"
    cluster = submit(text, "job_max_vacate_time = 0")
    child = psutil.Process(int(until(lambda: read("pid"))))
    family = family_of(child.pid)
    pool.client.suspend(cluster)
    until(lambda: child.status() == psutil.STATUS_STOPPED)
    pool.client.resume(cluster)
    until(lambda: child.status() != psutil.STATUS_STOPPED)
    pool.client.remove(cluster)
    until(lambda: not pool.client.queue(cluster))
    assert child.pid in family and not any(map(is_alive, family))


def test_a_job_can_mark_its_phases(pool, submit):
    [job] = pool.finish(submit('echo work >&"$ROOST_MARK_FD"'))
    assert (job.exit_code, read("err")) == (0, "")


def test_a_killed_job_leaves_none_of_apptainers_files_or_helpers(pool, submit, image):
    subprocess.run(["apptainer", "--silent", "build", "tools.sif", image], check=True)
    text = "trap '' TERM; echo $$ > pid; exec sleep 600"
    cluster = submit(text, "container_image = tools.sif", "job_max_vacate_time = 0")
    family = family_of(int(until(lambda: read("pid"))))
    [spare] = pool.home.path.rglob(f"{cluster}.0.1-image")
    pool.client.remove(cluster)
    until(lambda: not pool.client.queue(cluster))
    assert len(family) > 1 and not any(map(is_alive, family))
    until(lambda: not spare.exists())


def test_a_shell_enters_the_jobs_container_and_ends_with_it(pool, submit, tmp_path):
    lines = "should_transfer_files = YES", "container_target_dir = /srv", "environment = COLOUR=teal"
    cluster = submit(f"echo made > file; echo > {tmp_path}/ready; exec sleep 600", *lines)
    until(lambda: read("ready"))
    assert pool.roost("shell", cluster, "--", "cat", "/greeting", "-", input="typed").stdout.endswith(
        "image\ntyped"
    )
    with Terminal(*ROOST, "shell", cluster, SHELL="/usr/bin/fish") as terminal:
        terminal.expect("[$#>] ")
        assert (
            terminal.ask("cat /greeting file; echo $PWD $COLOUR $0") == "from the image\nmade\n/srv teal bash"
        )
        terminal.type("sh -c 'echo asl''eep; exec sleep 600'\n")
        terminal.expect("asleep")
        terminal.type("\x03")
        family = family_of(int(terminal.ask("echo $$")))
        pool.client.remove(cluster)
        assert terminal.status() == 1
    until(lambda: not pool.client.queue(cluster))
    assert not any(map(is_alive, family))


def test_an_executor_runs_calls_with_the_python_of_an_image(pool, image, image_with_python):
    with roost.Executor(container=image) as executor, pytest.raises(roost.CallError, match="python3"):
        executor.submit(abs, -1).result(PATIENCE_S)

    with roost.Executor(container=image_with_python) as executor:
        greeting = executor.submit(lambda: Path("/greeting").read_text())
        assert greeting.result(PATIENCE_S) == "from the image\n"
        assert "lacks roost" in executor.submit(__import__, "roost").exception().__notes__[0]


def test_a_mount_under_scratch_is_writable_and_does_not_come_back(pool, submit):
    lines = "mount_under_scratch = /data", "remote_initialdir = /data", "should_transfer_files = YES"
    assert pool.finish(submit("echo kept >/data/x && cat x", *lines))[0].succeeded
    assert (read("out"), read("x")) == ("kept\n", None)


def test_chirp_and_sockets_work_however_long_the_pools_path_is(image_with_python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    binding = "import os, socket; socket.socket(socket.AF_UNIX).bind(os.environ['TMPDIR'] + '/' + 'x' * 32)"
    chirp = '"${ROOST_RELAY%/*}/bin/condor_chirp"'
    script("job.sh", f'python3 -c "{binding}" && {chirp} set_job_attr Bound true')
    (far := tmp_path / ("far" * 40)).mkdir()
    with Pool(far, container_runtimes=["apptainer"]) as pool:
        cluster = pool.submit(f"""
            container_image = {image_with_python}
            executable = job.sh
            want_io_proxy = true
            error = err
            should_transfer_files = $(Item)
            queue in YES NO
        """)
        assert all(job.succeeded for job in pool.finish(cluster)), read("err")
        assert [ad["Bound"] for ad in pool.client.ads(cluster, scope="all")] == [True, True]
