"""Grid jobs in a real Slurm, on this host and through ssh."""

import os
import pwd
import signal
import tempfile
from pathlib import Path

import pytest

from tests.hosts.shared_pools import heads
from tests.pools import Pool, is_alive, read, script, until, write
from tests.slurm.clusters import output

HERE, THERE = "batch slurm", "batch slurm root@cluster"
NASTY = "$(touch hacked) `touch hacked` ; 'single' \"double\" \\ * !! ~ #SBATCH"


@pytest.fixture(scope="module")
def pool(slurm, tmp_path_factory):
    settings = {"ssh": slurm.ssh, "folder": str(slurm.folder / "far jobs"), "look_every": 0.3}
    with Pool(tmp_path_factory.mktemp("pool"), slurm=settings, kill_grace=20) as started:
        yield started


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def submit(pool, resource, count=1, environ=None, **commands):
    commands = {"universe": "grid", "grid_resource": resource, "executable": "job.sh"} | commands
    submitted = pool.client.submit(commands, count=count, environ=environ)
    assert not submitted.warnings
    return submitted.cluster


def started(pool, cluster):
    return until(lambda: [run for run in pool.client.runs(cluster) if run.started and not run.outcome])[0]


def test_the_link_starts_with_the_first_grid_job_which_runs_in_place_as_a_slurm_job(pool, slurm):
    assert "link.slurm" not in [each.name for each in pool.client.services()]
    write("unlisted", "seen\n")
    script(
        "job.sh", 'cat unlisted; echo "$SLURM_JOB_ID $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE" >&2; exit 3'
    )
    requests = {"request_cpus": 2, "request_memory": "300MB", "batch_runtime": "90s"}
    requests |= {"batch_queue": "main", "batch_extra_submit_args": '--comment="two words"'}
    cluster = submit(pool, HERE, output="out", error="err", log="log", **requests)
    [job], [run] = pool.finish(cluster), pool.client.runs(cluster)
    assert (job.status, job.exit_code, job.pool, run.pool) == ("completed", 3, "slurm", "slurm")
    assert (read("out"), read("err")) == ("seen\n", f"{run.far_job} 2 300\n")
    assert f"{run.far_job}|2:00|two words" in slurm.jobs("%i|%l|%k", "all")
    assert pool.client.ads(cluster, scope="all")[0]["GridJobId"] == f"batch slurm {run.far_job}"
    assert "return value 3" in read("log")
    assert "<- in slurm" in pool.roost("history", cluster).stdout
    until(lambda: not any((slurm.folder / "far jobs").iterdir()))


def test_through_ssh_files_travel_and_text_stays_text(pool, slurm):
    write("data/deep/input", "lower\n")
    write("stdin", "fed\n")
    write("doomed", "")
    script(
        "it's a job.sh",
        """
        mkdir -p results/empty; tr a-z A-Z < data/deep/input > "results/$1"; ln -s "$1" results/link
        cat; printf '%s\\n' "$1" "$STATED" "$INHERITED" "$SITE" "$PWD"; rm doomed
        """,
    )
    commands = {"executable": "it's a job.sh", "transfer_input_files": "data, doomed", "input": "stdin"}
    commands |= {"arguments": [NASTY], "environment": {"STATED": NASTY}, "getenv": "INHERITED"}
    cluster = submit(pool, THERE, environ={"INHERITED": f"two\nlines {NASTY}"}, output="o u t", **commands)
    [job] = pool.finish(cluster)
    assert (job.exit_code, job.pool) == (0, "slurm root@cluster"), job.hold_reason
    *said, folder = read("o u t").splitlines()
    assert said == ["fed", NASTY, NASTY, "two", f"lines {NASTY}", "campus"]
    assert folder.startswith(str(slurm.folder))
    assert read("results/link") == "LOWER\n" and os.readlink("results/link") == NASTY
    assert Path("results/empty").is_dir() and Path("doomed").exists()
    # Unlike `rglob`, this passes over the far job's folders, which are being deleted.
    assert not any("hacked" in files for top in (slurm.folder, ".") for *_, files in os.walk(top))


def test_a_signal_is_told_from_an_exit_code_and_a_job_that_cannot_start_is_held(pool):
    script("job.sh", "case $1 in 0) exit 139;; 1) kill -SEGV $$;; 2) kill -KILL $$;; esac")
    write("odd.sh", "#!/no/such/interpreter\n")
    endings = submit(pool, HERE, 3, arguments="$(Process)")
    odd, astray = submit(pool, THERE, executable="odd.sh"), submit(pool, HERE, batch_queue="nowhere")
    stranger = submit(pool, "batch slurm stranger@cluster")
    found = [(job.exit_code, job.exit_signal) for job in pool.finish(endings)]
    assert found == [(139, None), (None, signal.SIGSEGV), (None, signal.SIGKILL)]
    assert "Cannot start the job on Slurm's node" in pool.finish(odd)[0].hold_reason
    assert "invalid partition" in pool.finish(astray)[0].hold_reason
    assert "Permission denied" in pool.finish(stranger)[0].hold_reason


def test_why_has_slurms_reason_and_removal_leaves_nothing_there(pool, slurm):
    script(
        "job.sh",
        f"trap 'echo term > {Path.cwd()}/got; exit' TERM; echo $$ > {Path.cwd()}/pid; sleep 600 & wait",
    )
    waiting, running = submit(pool, THERE, batch_queue="closed"), submit(pool, THERE)
    until(lambda: "Slurm's reason is PartitionDown" in pool.client.why(waiting).reason)
    run, pid = started(pool, running), int(until(lambda: read("pid")))
    assert f"in slurm root@cluster, as job {run.far_job}, is running" in pool.client.why(running).reason
    pool.client.remove([waiting, running])
    until(lambda: not pool.client.queue([waiting, running]))
    assert read("got") == "term\n" and not is_alive(pid) and not slurm.jobs()


def test_checkpoints_come_home_and_a_vacated_job_resumes(pool):
    script(
        "job.sh",
        f"""
        step=$(($(cat state.* 2>/dev/null || echo 0) + 1)); rm -f state.*
        echo $step > state.$step; echo step $step
        trap 'exit 85' TERM
        case $step in 1) exit 85;; 2) touch {Path.cwd()}/at-two; sleep 600 & wait;; esac
        """,
    )
    cluster = submit(pool, THERE, checkpoint_exit_code=85, should_transfer_files="yes", output="out")
    until(lambda: Path("at-two").exists() and pool.client.why(cluster).reason.endswith("is running."))
    pool.client.vacate(cluster)
    [job] = pool.finish(cluster)
    assert (job.exit_code, job.checkpoints, read("out")) == (0, 2, "step 1\nstep 2\nstep 3\n")
    assert [run.outcome for run in pool.client.runs(cluster)] == ["evicted", "completed"]


def test_a_job_that_slurm_stops_is_not_complete_whatever_it_exits_with(pool):
    script("job.sh", "trap 'exit 0' TERM; touch ready; sleep 600 & wait")
    cluster = submit(pool, HERE)
    until(Path("ready").exists)
    output("scancel", started(pool, cluster).far_job)
    [job] = pool.finish(cluster)
    assert (job.status, job.hold_reason) == ("held", "The job was cancelled in Slurm.")


def test_jobs_outlive_the_link_the_pool_ssh_and_slurms_controller_and_run_once(pool, slurm):
    here = Path.cwd()
    script(
        "job.sh", f"echo $1 >> {here}/starts; until [ -e {here}/go ]; do sleep 0.2; done; echo $1 > made.$1"
    )
    cluster = submit(pool, THERE, 6, arguments="$(Process)")
    until(lambda: slurm.jobs())
    pool.kill("link.slurm")
    until(lambda: len((read("starts") or "").split()) == 6)
    pool.down()
    slurm.stop("sshd")
    slurm.stop("slurmctld")
    slurm.start("slurmctld")
    pool.up()
    write("go", "")
    until(lambda: not slurm.jobs(states="R,CG"))
    assert {job.status for job in pool.client.jobs(cluster)} == {"running"}
    slurm.start("sshd")
    assert [(job.exit_code, job.runs) for job in pool.finish(cluster)] == [(0, 1)] * 6
    assert sorted(read("starts").split()) == [read(f"made.{n}").strip() for n in range(6)]
    until(lambda: not slurm.jobs())


def test_in_a_shared_pool_the_slurm_job_is_its_owners(slurm):
    account = pwd.getpwnam("daemon")
    with tempfile.TemporaryDirectory() as name:
        (top := Path(name)).chmod(0o755)
        (own := top / "own").mkdir()
        os.chown(own, account.pw_uid, account.pw_gid)
        settings = {
            "trust_users": False,
            "split_services": False,
            "scratch": str(top / "scratch"),
            "slurm": {"folder": str(own / "far")},
        }
        with heads(top, **settings) as [head], head.log_in("daemon", top / "login") as client:
            commands = {
                "universe": "grid",
                "grid_resource": HERE,
                "shell": "echo $(DOLLAR)(id -un) $SLURM_JOB_USER",
            }
            cluster = client.submit(
                commands | {"output": "out", "should_transfer_files": "yes"}, cwd=own
            ).cluster
            client.wait(cluster, timeout_s=120)
            assert read(own / "out") == "daemon daemon\n", client.jobs(cluster)[0].hold_reason
