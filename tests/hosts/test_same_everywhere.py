"""The same jobs leave the same files in place, with transfer on the head, and on a joined machine."""

import os
import tempfile
from pathlib import Path

import pytest

from tests.hosts.far_machines import far_machine
from tests.hosts.shared_pools import heads
from tests.pools import read, script, until, write

# `beside` is a worker of the head's that is told not to use the users' folders.
PLACES = {
    "in place": 'requirements = Machine == "head1"',
    "local": 'requirements = Machine == "head1"\nshould_transfer_files = YES',
    "beside": 'requirements = Machine == "beside"',
    "far": 'requirements = Machine == "far"',
}
SLEEP = "echo so far; echo trouble >&2; exec sleep 300"
# For each: submit commands, the program, and how the job ends.
CASES = {
    "folders": (
        "",
        "mkdir -p results/deep empty; echo m >results/deep/model; echo t >top; echo out",
        "completed",
    ),
    "a folder that is there": ("", "echo m >there/inner/model", "completed"),
    "modes": (
        "",
        "mkdir -m 700 own; echo s >own/s; chmod 640 own/s; echo x >run.sh; chmod +x run.sh",
        "completed",
    ),
    "links": (
        "",
        "mkdir d; echo r >d/r; ln -s r d/last; ln -s loop d/loop; ln -s nowhere d/gone",
        "completed",
    ),
    "temporary files": ("", 'echo t >"$(mktemp)"; echo h >"$(mktemp -d)/h"; echo kept >kept', "completed"),
    "an input changes": ("transfer_input_files = there", "echo more >>there/old", "completed"),
    "a private stream": ("error = private", "echo secret >&2", "completed"),
    "a private file": ("", "echo secret >private", "completed"),
    "failure": ("", "echo row >>rows; echo why >&2; exit 1", "completed"),
    "crash": ("", "echo row >>rows; kill -SEGV $$", "completed"),
    "retries": ("max_retries = 2", "echo why >&2; exit 1", "completed"),
    "too long": ("max_wall_time = 5", f"mkdir part; echo p >part/p; {SLEEP}", "held"),
    "held": ("", f"echo p >partial; {SLEEP}", "held"),
    "removed": ("", f"echo p >partial; {SLEEP}", "removed"),
}
ONE_SPELLING = {"job.sub", "job.sh"}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("everywhere")
    (folder / "users").mkdir()
    with (
        heads(folder, cpus=16, machines={"beside": {"cpus": 8, "shared_files": False}}) as [head],
        far_machine(head, folder / "far", folder / "users"),
    ):
        head.folder = folder
        yield head


@pytest.fixture
def head(started, monkeypatch):
    monkeypatch.chdir(tempfile.mkdtemp(dir=started.folder / "users"))
    yield started
    started.client.remove(None, force=True)


def tree(folder):
    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

    found = (path for path in Path(folder).rglob("*") if path.name not in ONE_SPELLING)
    return {str(path.relative_to(folder)): (oct(path.lstat().st_mode), content(path)) for path in found}


def stop(head, case, cluster):
    until(
        lambda: head.client.jobs(cluster)[0].started_at and head.client.tail(f"{cluster}.0", file="stderr")[0]
    )
    (head.client.hold if case == "held" else head.client.remove)(cluster)


def test_same_files_and_as_many_runs(head, monkeypatch):
    top, clusters = Path.cwd(), {}
    for case, (lines, program, _) in CASES.items():
        for place, where in PLACES.items():
            write(top / place / case / "there/old", "old\n")
            monkeypatch.chdir(top / place / case)
            Path("there/inner").mkdir()
            write("private", "").chmod(0o600)
            script("job.sh", program)
            # Only a job with no transfer commands finds the submit folder's folders.
            more = (
                "transfer_input_files = there" if (case, place) == ("a folder that is there", "local") else ""
            )
            text = f"executable = job.sh\noutput = out\nerror = err\n{lines}\n{where}\n{more}\nqueue"
            clusters[case, place] = cluster = head.submit(text)
            if case in ("held", "removed"):
                stop(head, case, cluster)
    for case, (_, _, status) in CASES.items():
        endings = {}
        for place in PLACES:
            [job] = head.finish(cluster := clusters[case, place])
            until(lambda: all(run.outcome for run in head.client.runs(cluster)))
            endings[place] = job.status, job.exit_code, job.exit_signal, job.hold_code, job.runs
            is_explicit = place == "local"
            assert is_explicit or not head.client.left_behind(cluster), (case, place)
            if head.client.left_behind(cluster):
                head.client.fetch(cluster, to=top / place / case, overwrite=True)
        assert set(endings.values()) == {endings["in place"]}, case
        assert (endings["far"][0], endings["far"][-1]) == (status, 3 if case == "retries" else 1), case
        expected = tree(top / "in place" / case)
        assert tree(top / "beside" / case) == tree(top / "far" / case) == expected, case
        # What is fetched is files, and all that the job left in its scratch folder.
        files = {name: facts for name, facts in expected.items() if facts[1] is not False}
        assert files.items() <= tree(top / "local" / case).items(), case
    assert read(top / "far/folders/results/deep/model") == "m\n"
    assert (read(top / "far/removed/out"), read(top / "far/too long/err")) == ("so far\n", "trouble\n")
    assert (top / "far/a private stream/private").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("place", ["local", "far"])
def test_what_links_reach_outside_the_sent_tree_travels(head, place):
    write("real/code.py", "code\n")
    write("data/deep/x", "x\n")
    for name, text in {
        "pkg": "../real",
        "again": "../real",
        "alias": "deep/x",
        "whole": Path("data/deep").resolve(),
    }.items():
        os.symlink(text, f"data/{name}")
    os.symlink("..", "data/up")
    script(
        "job.sh",
        """
        cat data/pkg/code.py data/again/code.py data/alias data/whole/x
        readlink data/alias data/whole data/up
        mkdir hidden o; echo h >hidden/h; ln -s ../hidden o/link; echo r >o/r; ln -s $PWD/o/r o/last
        """,
    )
    lines = "executable = job.sh\noutput = out\ntransfer_input_files = data\ntransfer_output_files = o"
    [job] = head.finish(head.submit(f"{lines}\n{PLACES[place]}\nqueue"))
    assert job.succeeded
    assert "not sent back" not in head.roost("why", job.id).stdout
    assert read("out").split() == ["code", "code", "x", "x", "deep/x", "deep", ".."]
    assert (read("o/link/h"), os.readlink("o/last"), Path("o/link").is_symlink()) == ("h\n", "r", False)


@pytest.mark.parametrize("place", ["local", "far"])
def test_outputs_that_cannot_land_are_kept_and_a_release_delivers_all(head, place):
    script("job.sh", "echo a >a; mkdir d; echo b >d/b; echo z >z; echo said")
    Path("z").mkdir()
    lines = "executable = job.sh\noutput = out\nlog = ../$(Cluster).log\ntransfer_output_files = a, d, z"
    cluster = head.submit(f"{lines}\n{PLACES[place]}\nqueue")
    for _ in range(2):
        [job] = head.finish(cluster)
        assert (job.status, job.hold_code) == ("held", 12) and "a release delivers them" in job.hold_reason
        assert sorted(os.listdir()) == ["job.sh", "job.sub", "z"]
        head.client.release(cluster)
    head.finish(cluster)
    head.client.fetch(cluster, to="rescued")
    assert (read("rescued/z"), read("rescued/d/b")) == ("z\n", "b\n")
    Path("z").rmdir()
    head.client.release(cluster)
    [job], [run] = head.finish(cluster), head.client.runs(cluster)
    assert (job.succeeded, job.starts, run.outcome, run.badput_s) == (True, 1, "completed", 0)
    assert [read(name) for name in ("a", "d/b", "z", "out")] == ["a\n", "b\n", "z\n", "said\n"]
    codes = [line[:3] for line in read(f"../{cluster}.log").splitlines() if line[:3].isdigit()]
    assert (codes.count("001"), codes.count("012"), codes.count("005"), codes[-1]) == (1, 3, 1, "005")


@pytest.mark.parametrize("place", ["local", "far"])
def test_input_that_is_being_rewritten_is_read_once_it_rests(head, place):
    lines = "shell = wc -c <big\noutput = out\ntransfer_input_files = big"
    with open("big", "wb", buffering=0) as big:
        big.write(bytes(1000))
        cluster = head.submit(f"{lines}\n{PLACES[place]}\nqueue")
        # It grows until a run that did not wait for it would long be over.
        until(
            lambda: (
                big.write(bytes(1000))
                and any(run.outcome or run.wall_s > 2 for run in head.client.runs(cluster))
            )
        )
    assert head.finish(cluster)[0].succeeded
    assert int(read("out")) == os.path.getsize("big")


def test_no_row_is_lost_when_jobs_append_to_a_file_that_they_do_not_see(head):
    write("results/rows", "header\n")
    write("same", "same\n")
    write("out", "an earlier job's\n")
    os.utime(write(".roost-replaced/2020-01-01/1.0.1/rows", "").parents[1], (0, 0))
    lines = "shell = echo $(Process) >>results/rows; echo same >same\noutput = out"
    waited = head.roost("submit", write("job.sub", f"{lines}\n{PLACES['far']}\nqueue 3"), "--wait")
    kept = [path for path in Path(".roost-replaced").rglob("*") if path.is_file()]
    assert sorted(map(read, ["results/rows", *kept])) == ["0\n", "1\n", "2\n", "header\n"]
    assert any(f"as {path.absolute()}. So did 2 more" in waited.stderr for path in kept)
    job = kept[0].parts[2].rpartition(".")[0]
    assert str(kept[0]) in head.roost("why", job).stdout


def test_what_a_job_saves_in_a_home_that_it_was_lent_is_kept(head):
    lines = "shell = echo r >$HOME/result; echo c >$HOME/.cache\ngetenv = HOME"
    job = write("job.sub", f"{lines}\n{PLACES['far']}\nqueue")
    head.finish(cluster := head.client.submit(job, environ={"HOME": os.getcwd()}).cluster)
    assert [read(path) for path in head.client.fetch(cluster, to="kept")] == ["r\n"]


def test_same_metrics_also_after_a_rerun(head):
    script("job.sh", 'echo "metric n=$N" >&"$ROOST_MARK_FD"; exit "$N"')
    write("places.csv", "place\nhead1\nfar\n")
    lines = 'requirements = Machine == "$(place)"\ngetenv = N\nqueue from table places.csv'
    cluster = head.client.submit(
        write("job.sub", f"executable = job.sh\n{lines}"), environ={"N": "1"}
    ).cluster
    head.finish(cluster)
    jobs = head.finish(head.client.rerun(cluster, failed=True, environ={"N": "0"}).cluster)
    assert [job.machine for job in jobs] == ["head1", "far"]
    rows = [(row["place"], row["n"], row["outcome"]) for row in head.client.results(cluster).records()]
    assert rows == [("head1", 0, "succeeded"), ("far", 0, "succeeded")]
