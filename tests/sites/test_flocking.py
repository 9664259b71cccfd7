"""Jobs that flock to another pool, over a link that is cut and whose ends are killed."""

import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from tests.hosts.namespaces import eventually
from tests.pools import read, script, write
from tests.sites.flocks import flock

pytestmark = pytest.mark.timeout(600)
AFAR = {"requirements": 'Telescope =?= "big"'}


@pytest.fixture(scope="module")
def started_sites():
    with flock() as made:
        yield made


@pytest.fixture
def sites(started_sites, monkeypatch):
    monkeypatch.chdir(tempfile.mkdtemp(dir=started_sites.work))
    yield started_sites
    started_sites.here.remove(None, force=True)
    shutil.rmtree(started_sites.board)
    started_sites.board.mkdir()


def submit(sites, count=1, environ=None, **commands):
    return sites.here.submit({"executable": "job.sh"} | commands, count=count, environ=environ).cluster


def finish(sites, jobs):
    sites.here.wait(jobs, timeout_s=150)
    return sites.here.jobs(jobs)


def far_jobs(sites, cluster):
    return sites.there.jobs(constraint=f'regexp("^{cluster}[.]", FlockedJob)')


def test_a_job_runs_there_with_its_files_and_stays_in_this_pools_records(sites):
    write("data/deep/input", "lower\n")
    write("stdin", "fed\n")
    script(
        "job.sh",
        """
        mkdir -p results; tr a-z A-Z < data/deep/input > results/$1; ln -s $1 results/link.$1
        cat; hostname; echo "$STATED" >&2; exit $1
        """,
    )
    files = {
        "transfer_input_files": "data",
        "input": "stdin",
        "output": "out.$(Process)",
        "error": "err",
        "log": "log",
    }
    cluster = submit(sites, 2, arguments="$(Process)", environment={"STATED": "it's $HOME"}, **files, **AFAR)
    assert [(job.exit_code, job.pool) for job in finish(sites, cluster)] == [(0, "partner"), (1, "partner")]
    assert (read("out.1"), read("err"), read("results/link.0")) == ("fed\nnode\n", "it's $HOME\n", "LOWER\n")
    assert os.path.islink("results/link.1") and read("log").count("Normal termination") == 2
    runs = sites.here.runs(cluster)
    assert {run.far_job for run in runs} == {job.id for job in far_jobs(sites, cluster)}
    assert {job.owner for job in far_jobs(sites, cluster)} == {"guest"}
    assert sum(each.runs for each in sites.here.goodput(cluster)) == 2
    eventually(lambda: not list(sites.partner.home.path.rglob("spooled")))


def test_only_jobs_that_wait_and_may_leave_do_and_why_says_what_keeps_the_others(sites):
    script(
        "job.sh",
        f'echo "$1 $(hostname) ${{SECRET:-none}}" >> {sites.board}/ran; [ $1 != first ] || sleep 600',
    )
    first = submit(sites, arguments="first")
    eventually(lambda: sites.noted("ran"))
    secret = {"getenv": "SECRET", "environ": {"SECRET": "kept"}}
    staying = {
        "want_flocking forbids": submit(sites, want_flocking=False),
        "inherits an environment": submit(sites, **secret),
        "in pool partner, on node: the job asks for 9 cpus": submit(sites, request_cpus=9),
    }
    leaving = [
        submit(sites, arguments="plain"),
        submit(sites, arguments="with", flock_environment=True, **secret),
        submit(sites, arguments="without", flock_environment=False, **secret),
        submit(sites, arguments="grid", universe="grid", grid_resource="condor partner"),
    ]
    finish(sites, leaving)
    assert set(sites.noted("ran")) == {
        *("first home none", "plain node none", "with node kept", "without node none", "grid node none")
    }
    assert sites.here.jobs(first)[0].pool is None
    for words, cluster in staying.items():
        assert words in sites.here.why(cluster).machines["link.partner"]


def test_a_job_that_waits_there_goes_no_further_and_comes_back_with_that_pools_reasons(sites):
    script("job.sh", "sleep 600")
    filler = sites.there.submit({"shell": "sleep 600", "request_cpus": 8}, cwd=sites.board).cluster
    eventually(lambda: sites.there.jobs(filler)[0].status == "running")
    cluster = submit(sites, universe="grid", grid_resource="condor schedd.example.org partner")
    flocked = submit(sites, **AFAR)
    eventually(lambda: "On node, the job asks for 1 cpu and 0 are free" in sites.here.why(flocked).reason)
    [run, *_] = eventually(lambda: [each for each in sites.here.runs(flocked) if each.outcome])
    assert run.outcome == "declined" and "Pool partner says: It is waiting" in run.reason
    # The first pool has a cpu free all the while, and the second flocks to it.
    [waiting] = far_jobs(sites, cluster)
    assert "forbids" in sites.there.why(waiting.id).machines["link.home"] and not waiting.runs
    assert not sites.here.jobs(owner="visitor")
    sites.here.remove([cluster, flocked])
    sites.there.remove(filler)
    eventually(lambda: not sites.there.queue() and not sites.here.queue())


def test_checkpoints_come_home_and_removal_ends_the_job_there(sites):
    script(
        "job.sh",
        f"""
        step=$(($(cat state.* 2>/dev/null || echo 0) + 1)); rm -f state.*
        echo $step > state.$step; echo step $step
        trap 'exit 85' TERM
        case $step in 1) exit 85;; 2) sleep 600 & echo $1 >> {sites.board}/at-two; wait;; esac
        """,
    )
    cluster = submit(
        sites, 2, arguments="$(Process)", checkpoint_exit_code=85, output="out.$(Process)", **AFAR
    )
    eventually(lambda: len(sites.noted("at-two")) == 2)
    eventually(lambda: all(sites.here.why(f"{cluster}.{n}").reason.endswith("is running.") for n in (0, 1)))
    sites.here.vacate(f"{cluster}.0")
    sites.here.remove(f"{cluster}.1")
    resumed, removed = finish(sites, cluster)
    assert (resumed.exit_code, resumed.checkpoints, read("out.0")) == (0, 2, "step 1\nstep 2\nstep 3\n")
    assert removed.status == "removed"
    eventually(lambda: not sites.here.queue())
    assert not sites.there.queue()


def test_a_limit_that_the_other_pool_enforces_holds_the_job_here(sites):
    script("job.sh", "echo begun; sleep 600")
    [job] = finish(sites, submit(sites, max_wall_time=1, output="out", **AFAR))
    assert job.hold_reason.startswith("In pool partner: The job ran for") and read("out") == "begun\n"


def test_the_head_serves_a_scheme_that_the_other_pool_lacks_and_a_failed_upload_reruns_nothing(sites):
    write("store/in", "given\n")
    write("store/up", "in the way")
    script("job.sh", f"hostname >> {sites.board}/ran; cp in made; echo broken >&2; exit 3")
    urls = {"transfer_input_files": "store://in", "output_destination": "store://up"}
    cluster = submit(sites, environment={"STORE": os.path.abspath("store")}, error="err", **urls, **AFAR)
    assert [job.hold_code for job in finish(sites, cluster)] == [12]
    os.unlink("store/up")
    sites.here.release(cluster)
    assert [job.exit_code for job in finish(sites, cluster)] == [3]
    assert (read("store/up/made"), read("err"), sites.noted("ran")) == ("given\n", "broken\n", ["node"])
    assert "broken" in str(sites.here.why(cluster))


def test_a_laptops_job_flocks_and_its_outputs_come_home(sites):
    write(sites.laptop_files / "input", "from the laptop\n")
    write(
        sites.laptop_files / "job.sub",
        """
        shell = cat input; hostname
        transfer_input_files = input
        output = out
        requirements = LinkedPool =?= "partner" && TARGET.LinkedPool =!= undefined
        queue
        """,
    )
    sites.laptop.shell(f"cd {sites.laptop_files}; roost submit --wait job.sub")
    assert read(sites.laptop_files / "out") == "from the laptop\nnode\n"


def guarded(sites, work):
    """A job that notes its start and its end, and whether another run of it was alive."""
    board = sites.board
    script(
        "job.sh",
        f"""
        exec 9> {board}/lock.$1; flock -n 9 || echo $1 >> {board}/twice-alive
        echo $1 $(hostname) >> {board}/starts
        {work}
        echo $1 > made.$1
        """,
    )


def check_done_once(sites, cluster, count):
    assert [job.exit_code for job in finish(sites, cluster)] == [0] * count
    assert [read(f"made.{n}") for n in range(count)] == [f"{n}\n" for n in range(count)]
    assert read("log").count("Normal termination") == count
    completed = Counter(run.proc for run in sites.here.runs(cluster) if run.outcome == "completed")
    assert completed == Counter(range(count)) and not sites.noted("twice-alive")


def test_killing_either_side_midway_loses_no_job_and_completes_none_twice(sites):
    guarded(sites, "sleep 0.$((RANDOM % 10))")
    cluster = submit(sites, 90, arguments="$(Process)", log="log", **AFAR)
    eventually(lambda: sites.noted("starts"))
    sites.home.processes()["link.partner"].kill()
    for head in (sites.partner, sites.home):
        begun = len(sites.noted("starts"))
        eventually(lambda begun=begun: len(sites.noted("starts")) > begun)
        sites.kill(head)
        head.run("roost", "up")
    check_done_once(sites, cluster, 90)


def test_a_short_cut_costs_nothing_and_after_a_long_one_a_job_runs_here_once_it_is_dead_there(sites):
    sites.await_links()
    guarded(sites, f"[ $(hostname) = home ] || until [ -e {sites.board}/go.$1 ]; do sleep 0.2 9>&-; done")
    sites.here.drain("home")
    cluster = submit(sites, 2, arguments="$(Process)", log="log")
    eventually(lambda: sum(run.started for run in sites.here.runs(cluster)) == 2)
    sites.here.undrain("home")
    sites.cut()
    Path(sites.board, "go.0").touch()
    eventually(lambda: any(job.status == "completed" for job in far_jobs(sites, cluster)))
    sites.cut("delete")
    assert [job.runs for job in finish(sites, f"{cluster}.0")] == [1]
    sites.cut()
    try:
        eventually(lambda: "cannot be reached" in sites.here.why(f"{cluster}.1").reason)
        check_done_once(sites, cluster, 2)
    finally:
        sites.cut("delete")
    assert sorted(sites.noted("starts")) == ["0 node", "1 home", "1 node"]
    assert [run.outcome for run in sites.here.runs(f"{cluster}.1")] == ["lost", "completed"]
