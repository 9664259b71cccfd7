"""Submitting from a laptop that shares no files with the pool, to a head that keeps its users apart."""

import os
import re
import time
from pathlib import Path

import psutil
import pytest

from roost import Client, Executor, RefusedError, RoostError
from roost.client.credentials import log_in
from roost.protocol.home import Home
from tests.hosts.namespaces import eventually
from tests.pools import PATIENCE_S, read, script, write
from tests.sites import laptops

LIMIT_MB = 40
ON = {name: f'requirements = Machine == "{name}"' for name in ("head", "node")}


@pytest.fixture(scope="module")
def whole_site():
    with laptops.site(ROOST_SPOOL__LIMIT=f"{LIMIT_MB}MB") as made:
        yield made


@pytest.fixture
def site(whole_site, request, monkeypatch):
    (folder := whole_site.files / re.sub(r"\W", "_", request.node.name)[-60:] / "work").mkdir(parents=True)
    monkeypatch.chdir(folder)
    whole_site.plant("in.txt")
    yield whole_site
    whole_site.client.remove(None, force=True)
    # Nothing was written to the head's folder of the same name.
    assert {path.read_text() for path in whole_site.decoy.rglob("*") if path.is_file()} == {laptops.DECOY}


def submit(site, text):
    return site.client.submit(write("job.sub", text + "\nqueue\n")).cluster


def events_in(log):
    return [int(line[:3]) for line in read(log).splitlines() if re.match(r"\d{3} \(", line)]


@pytest.mark.parametrize("machine", ON)
def test_a_job_gets_the_laptops_files_and_its_results_come_home(site, machine):
    script("job.sh", "cat in.txt far.txt full.txt data/link - >results/all; ln -s all results/l; echo said")
    for name in ("in.txt", "../far.txt", "../full.txt", "data/deep.txt", "typed"):
        write(name, f"{name}\n")
    site.plant("../full.txt", "job.sh")
    os.symlink("deep.txt", "data/link")
    os.mkdir("results")
    inputs = f"in.txt, ../far.txt, {os.path.abspath('../full.txt')}, data"
    lines = f"executable = job.sh\ntransfer_input_files = {inputs}\ninput = typed\nlog = logs/job.log"
    write("job.sub", f"{lines}\noutput = ../out.$(Cluster)\n{ON[machine]}\nqueue\n")
    cluster = re.search(r"cluster (\d+)", site.run("roost submit --wait job.sub"))[1]
    assert read("results/all").split() == ["in.txt", "../far.txt", "../full.txt", "data/deep.txt", "typed"]
    assert os.readlink("results/l") == "all" and read(f"../out.{cluster}") == "said\n"
    assert {0, 1, 5} <= set(events_in("logs/job.log")) and not list(Path().rglob(".roost*"))


def test_the_laptop_can_be_shut_and_fetching_can_be_repeated(site):
    write("in.txt", "first\n")
    write("job.log", "000 (999.000.000) 2020-01-01 00:00:00 Job submitted from host: earlier\n...\n")
    lines = "shell = cat in.txt; echo $(Process) >made.$(Process)\ntransfer_input_files = in.txt"
    write("job.sub", f"{lines}\noutput = out.$(Process)\nlog = job.log\nhold = true\nqueue 2\n")
    said = site.run("roost submit job.sub")
    cluster = int(re.search(r"cluster (\d+)", said)[1])
    assert "roost fetch" in said and "10 days" in said and events_in("job.log").count(0) == 3
    write("in.txt", "second\n")
    site.laptop.unplug()
    site.client.release(cluster)
    assert all(job.succeeded for job in site.finish(cluster))
    site.laptop.plug_in()

    assert read("out.0") is None and site.client.last_output(f"{cluster}.0").data == b"first\n"
    assert f"`roost fetch {cluster}.0` brings them home" in site.client.why(f"{cluster}.0").reason
    [spool] = [each for each in site.client.spools() if each.cluster == cluster]
    assert not spool.is_fetched and 9.9 < (spool.until.timestamp() - time.time()) / 86400 <= 10
    assert "Fetched 5 file(s)" in site.run(f"roost fetch {cluster}")
    assert [read(name) for name in ("out.0", "out.1", "made.1", "in.txt")] == ["first\n"] * 2 + [
        "1\n",
        "second\n",
    ]
    log = read("job.log")
    assert events_in("job.log").count(5) == 2 and log.startswith("000 (999.")

    write("out.0", "edited\n")
    os.unlink("out.1")
    assert site.client.fetch(cluster) == [Path("out.1").absolute()]
    assert (read("out.0"), read("job.log")) == ("edited\n", log)
    assert len(site.client.fetch(cluster, to="copy")) == 5 and read("copy/out.0") == "first\n"
    assert site.client.drop_spools(cluster) == 1
    with pytest.raises(RoostError, match="no longer keeps"):
        site.client.fetch(cluster)
    assert site.client.wait(cluster).settled


def test_no_file_of_the_users_is_lost_to_a_result(site):
    write("table.csv", "old rows\n")
    cluster = submit(site, "shell = echo new rows >>table.csv; echo theirs >notes")
    write("notes", "mine\n")
    with pytest.raises(RoostError, match="notes has changed here since the submit"):
        site.client.wait(cluster, timeout_s=PATIENCE_S)
    assert (read("notes"), read("table.csv")) == ("mine\n", "new rows\n")
    assert [path.read_text() for path in Path(".roost-replaced").rglob("table.csv")] == ["old rows\n"]
    site.client.fetch(cluster, overwrite=True)
    assert read("notes") == "theirs\n"


def test_of_two_submissions_that_write_one_file_the_later_result_stays(site):
    clusters = []
    for word in ("one", "two"):
        clusters.append(submit(site, f"shell = echo {word}\noutput = out"))
        site.finish(clusters[-1])
    for cluster in reversed(clusters):
        site.client.fetch(cluster)
        assert read("out") == "two\n"


def test_what_the_pool_sends_lands_only_where_the_jobs_outputs_may(site):
    cluster = submit(site, "shell = mkdir made; echo fine >made/a\ntransfer_output_files = made")
    site.finish(cluster)
    [folder] = site.spooled(f"*/spooled{os.getcwd()}")
    for name in ("job.sub", "../.profile", "made/b"):
        write(folder / name, "planted\n")
    (folder / "made/up").symlink_to("..")
    (folder / "made/etc").symlink_to("/etc")
    site.client.edit(submit(site, "shell = true\nhold = true"), {"Out": "../.profile"})
    with pytest.raises(RoostError) as refusal:
        site.client.fetch(cluster)
    assert (
        str(refusal.value).count("is no place for an output") == str(refusal.value).count("is a link to") == 2
    )
    assert sorted(os.listdir("made")) == ["a", "b"] and os.listdir("..") == ["work"]
    assert "planted" not in read("job.sub")


def test_a_spool_is_its_owners_alone(site, tmp_path):
    write("in.txt", "private\n")
    cluster = submit(site, "shell = cat in.txt\ntransfer_input_files = in.txt\noutput = out")
    site.finish(cluster)
    log_in(Home(tmp_path), site.head.run("roost", "users", "add", "bob"))
    with Client(tmp_path) as bob:
        with pytest.raises(RoostError, match="belongs to ada"):
            bob.fetch(cluster, to="stolen")
        [ad] = bob.ads(cluster, scope="all")
        prying = {"shell": f"cat {ad['Iwd']}/in.txt", "error": "err", "requirements": 'Machine == "head"'}
        bob.wait(bob.submit(prying).cluster, timeout_s=PATIENCE_S)
    assert "Permission denied" in read("err")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("transfer_input_files = in.txt", "in.txt does not exist"),
        ("should_transfer_files = NO", "runs in its own folder"),
        ("universe = local", "runs in its own folder"),
    ],
)
def test_a_job_that_would_use_the_heads_files_is_refused(site, line, cause):
    with pytest.raises(RefusedError, match=cause):
        submit(site, f"shell = cat in.txt\n{line}")
    assert not site.client.queue()


def test_each_user_has_a_limit_and_fetched_results_make_room(site):
    job = "shell = wc -c <big\ntransfer_input_files = big\noutput = out"
    Path("big").write_bytes(bytes(LIMIT_MB * 2**20 * 6 // 10))
    first = submit(site, job)
    site.finish(first)
    with pytest.raises(RefusedError, match=r"spool\.limit"):
        submit(site, job)
    site.client.fetch(first)
    second = submit(site, job)
    site.client.wait(second, timeout_s=PATIENCE_S)
    assert first not in [each.cluster for each in site.client.spools()]
    assert int(read("out")) == os.path.getsize("big")


def test_later_jobs_and_reruns_see_what_they_would_on_a_shared_folder(site):
    write("made", "stale\n")
    script("first.sh", "exit 1")
    first = submit(site, "executable = first.sh")
    site.finish(first)
    script("first.sh", "echo fresh >made")
    again = site.client.rerun(first).cluster
    assert site.finish(again)[0].succeeded
    later = site.client.submit(
        {"shell": "cat made", "transfer_input_files": "made", "output": "out"}, after=again
    )
    site.client.wait(later.cluster, timeout_s=PATIENCE_S)
    assert read("out") == read("made") == "fresh\n"


def test_a_workflow_runs_in_a_copy_of_its_folder_and_can_be_rerun(site):
    here, far = os.getcwd(), os.path.abspath("../far.txt")
    write("in.txt", "near\n")
    write(far, "far\n")
    write(".secret", "stays\n")
    site.plant(far, "pre.sh", "b.sub")
    script("pre.sh", 'cat "$1" >prepared')
    script("b.sh", "exit 1")
    write(
        "a.sub",
        f"shell = cat prepared far.txt >a.out\ntransfer_input_files = prepared, {far}\n{ON['node']}\nqueue",
    )
    write(
        "b.sub",
        f"executable = {here}/b.sh\nshould_transfer_files = NO\noutput = {here}/../b.out\nlog = b.log\nqueue",
    )
    write("inner/inner.dag", "JOB c {\nexecutable = /bin/echo\narguments = inner\noutput = c.out\n}")
    nodes = f"JOB a a.sub\nJOB b {here}/b.sub\nSUBDAG EXTERNAL s inner.dag DIR {here}/inner"
    write("flow.dag", f"{nodes}\nSCRIPT PRE a {here}/pre.sh {here}/in.txt\nPARENT a CHILD b\n")
    said = site.run(f"roost dag submit --wait {here}/flow.dag", status=1)
    assert (read("a.out"), read("inner/c.out")) == ("near\nfar\n", "inner\n"), said
    assert "DONE a" in read("flow.dag.rescue001") and not site.spooled("**/.secret")

    script("b.sh", "cat a.out")
    rerun = site.client.dag.rerun(int(re.search(r"Workflow (\d+)", said)[1]), ["b"])
    site.client.wait(rerun.workflow, timeout_s=PATIENCE_S)
    assert read("../b.out") == "near\nfar\n" and events_in("b.log").count(5) == 2
    assert "EXITING WITH STATUS 0" in read("flow.dag.dagman.out")


def test_nodes_can_be_added_to_a_workflow_that_runs(site):
    write("flow.dag", "JOB a {\nshell = true\nhold = true\n}")
    workflow = site.client.dag.submit("flow.dag").workflow
    with pytest.raises(RefusedError, match="running already"):
        site.client.dag.submit("flow.dag", force=True)
    write("b.sub", "shell = echo added\noutput = b.out\nqueue")
    site.client.dag.add(workflow, "JOB b b.sub")
    site.client.dag.skip(workflow, ["a"])
    eventually(lambda: site.client.workflow(workflow).ended_at)
    site.client.wait(workflow, timeout_s=PATIENCE_S)
    assert read("b.out") == "added\n"


def test_htcondors_commands_and_roost_run(site):
    write("in.txt", "mine\n")
    write(
        "job.sub", "shell = cat in.txt\ntransfer_input_files = in.txt\noutput = out\nlog = job.log\nqueue\n"
    )
    said = site.run(
        """set -e; eval "$(roost env)"
        ! condor_submit -remote elsewhere job.sub
        id=$(condor_submit -terse -remote head job.sub | cut -d. -f1)
        until [ "$(condor_q $id -af JobStatus)" = 4 ]; do sleep 0.2; done
        test ! -e out; condor_transfer_data $id; mv out first
        condor_submit job.sub; condor_wait job.log
        roost run -- sh -c 'cat "$0" >copy' in.txt"""
    )
    assert read("first") == read("out") == read("copy") == "mine\n" and "Nothing was changed" in said


def test_an_executors_workers_get_the_laptops_files(site):
    write("in.txt", "mine\n")
    given = {"python": "/usr/bin/python3", "transfer_input_files": "in.txt"}
    with Executor(1, home=site.laptop.home.path, **given) as executor:
        assert executor.submit(Path.read_text, Path("in.txt")).result(2 * PATIENCE_S) == "mine\n"


def test_a_transfer_outlasts_a_cut_link_and_the_death_of_either_side(site):
    Path("big").write_bytes(data := os.urandom(4 * 2**20))
    write("job.sub", "shell = cat big big >twice\ntransfer_input_files = big\nlog = job.log\nqueue\n")
    before = len(site.client.jobs())

    def arrived(paths):
        return sum(path.stat().st_size for path in paths if path.exists())

    def kill_laptop(process):
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
        process.communicate()

    with site.laptop.slowed("16mbit"):
        doomed = site.start("roost", "submit", "job.sub")
        eventually(lambda: arrived(site.spooled("*/parts/*")))
        kill_laptop(doomed)
        assert len(site.client.jobs()) == before
        left = arrived(site.spooled("*/parts/*"))
        submitting = site.start("roost", "submit", "job.sub")
        eventually(lambda: arrived(site.spooled("*/parts/*")) > left + 2**18)
        site.laptop.unplug()
        (access := site.head.processes()["access"]).kill()
        eventually(lambda: site.head.processes().get("access", access) != access)
        site.laptop.plug_in()
        cluster = re.search(r"cluster (\d+)", submitting.communicate(timeout=2 * PATIENCE_S)[0])[1]
        [job] = site.finish(cluster)
        doomed = site.start("roost", "fetch", cluster)
        eventually(lambda: arrived(Path().glob(".roost-part-*")))
        kill_laptop(doomed)
    assert job.runs == 1 and len(site.client.jobs()) == before + 1 and not os.path.exists("twice")
    site.run(f"roost fetch {cluster}")
    assert Path("twice").read_bytes() == data * 2 and not list(Path().glob(".roost*"))
    assert events_in("job.log").count(5) == 1


def test_a_user_whose_folder_the_head_sees_sends_nothing(site):
    (shared := site.files.with_name("shared")).mkdir()
    shared.chmod(0o777)
    job = {"shell": "pwd", "output": "out", "should_transfer_files": "NO"}
    submitted = site.client.submit(job, cwd=shared)
    site.finish(submitted.cluster)
    assert (
        submitted.spooled is None and read(shared / "out") == f"{shared}\n" and os.listdir(shared) == ["out"]
    )
