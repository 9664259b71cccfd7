"""A forgotten job's text is in no byte of the pool's folder, and all else is as it was."""

import pytest

from roost import RoostError
from roost.client.laptop import probing
from tests.history.looking import catalog_of, files_with, start_without_caches
from tests.hosts.shared_pools import heads
from tests.pools import script, until, write

SECRET = "hunter2-Zq8Kw1Xv"
KEPT = (
    'SELECT position, "at", type, cluster, proc, run, machine FROM events ORDER BY ALL',
    "SELECT cluster, proc, owner, status, exit_code, submitted_at, left_at, run_time_s, user_cpu_s, "
    "request_memory_mb, node FROM jobs ORDER BY ALL",
)


def submit_with_secret(pool):
    """It fails, so that its output and its files are kept, and its owner is told."""
    script(f"{SECRET}.sh", 'echo "$1 $PASSWORD"; echo "$1" >&2; mkdir made; echo "$1" >made/file; exit 1')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INHERITED", SECRET)
        cluster = pool.submit(f"""
            executable = {SECRET}.sh
            arguments = $(word)
            environment = "PASSWORD={SECRET}"
            getenv = INHERITED
            +Token = "{SECRET}"
            output = job.out
            error = job.err
            log = job.log
            notification = always
            should_transfer_files = YES
            hold = true
            queue word in {SECRET}
            """)
    pool.client.edit(cluster, {"Edited": f'"{SECRET}"'})
    pool.client.release(cluster)
    assert pool.finish(cluster)[0].exit_code == 1
    return cluster


def kept(pool, at):
    return [pool.client.sql(query, at=at).rows for query in KEPT]


def test_secret_is_gone_from_every_file_while_other_jobs_run_on(make_pool):
    pool = make_pool()
    script("wait.sh", "until [ -e go ]; do sleep 0.05; done")
    running = pool.submit("executable = wait.sh\narguments = innocent\nqueue")
    pool.client.operations.archive()
    cluster = submit_with_secret(pool)
    places = ("ROOST_LOG", "OBJ_roost", "ROOST_TAILS", "journal", "worker/runs", "notifications.mbox")
    until(lambda: all(place in " ".join(files_with(pool.home.path, SECRET)) for place in places))
    list(pool.client.rebuild())
    assert any(name.endswith(".parquet") for name in files_with(pool.home.path, SECRET))
    before, usage = (
        kept(pool, at := pool.client.position()),
        pool.client.sql("FROM runs WHERE cluster = 2").rows,
    )

    assert "still in the queue" in pool.roost("forget", running, "--yes", check=False).stderr
    assert "there is no job 99" in pool.roost("forget", 99, "--yes", check=False).stderr
    assert "--yes" in pool.roost("forget", cluster, check=False, input="").stderr
    said = pool.roost("forget", f"{cluster}.0", "--yes").stdout
    assert "backups" in said and "job.log" in said
    assert files_with(pool.home.path, SECRET) == []
    assert (kept(pool, at), pool.client.sql("FROM runs WHERE cluster = 2").rows) == (before, usage)

    write("go", "")
    assert [(job.succeeded, job.runs, job.arguments) for job in pool.finish(running)] == [
        (True, 1, "innocent")
    ]
    start_without_caches(pool)
    assert kept(pool, at) == before and pool.client.jobs(cluster)[0].command == "(forgotten)"
    assert files_with(pool.home.path, SECRET) == []


@pytest.mark.timeout(600)
def test_owner_forgets_a_node_and_one_job_of_a_live_cluster_after_a_prune(tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    with heads(tmp_path, cpus=2) as [pool]:
        ada, ben = (pool.log_in(name, tmp_path / name) for name in ("ada", "ben"))
        pool.finish(pool.submit("executable = /bin/true\nqueue"))
        job = {"executable": "/bin/true", "arguments": "$(word)", "hold": True}
        cluster = ada.submit(job, items=[{"word": SECRET}, {"word": "innocent"}]).cluster
        write("node.sub", "executable = /bin/true\narguments = $(word)\nhold = true\nqueue")
        workflow = ada.dag.submit(write("one.dag", f'JOB A node.sub\nVARS A word="{SECRET}"')).workflow
        [node] = until(lambda: [job for job in ada.queue() if job.workflow == workflow])
        assert pool.client.operations.prune(None).jobs == 1
        ben.export("bens.jsonl")
        assert (
            "innocent" in (text := (work / "bens.jsonl").read_text()) and f'word\\":\\"{SECRET}' not in text
        )
        ada.release([f"{cluster}.0", node.cluster])
        pool.finish([f"{cluster}.0", workflow])

        for refused in (lambda: ben.operations.forget(f"{cluster}.0"), lambda: ada.operations.prune(None)):
            with pytest.raises(RoostError, match="administrator"):
                refused()
        assert ada.operations.forget(f"{cluster}.0").shared_clusters == [cluster]
        assert ada.operations.forget(node.cluster).shared_clusters == []
        assert files_with(pool.home.path, SECRET) == []
        assert [job.command for job in ada.jobs(cluster)] == ["(forgotten)", "/bin/true"]
        ada.release(f"{cluster}.1")
        assert [(job.succeeded, job.arguments) for job in pool.finish(cluster)] == [
            (True, None),
            (True, "innocent"),
        ]

        assert ada.operations.forget(cluster).shared_clusters == []
        with pytest.raises(RoostError, match=r"3 times a day.* in 24 hour"):
            ada.operations.forget(workflow)
        assert ada.operations.forget(cluster).jobs == 2 and len(catalog_of(pool).erasures) == 3
        assert pool.client.operations.forget(workflow, trial=True).jobs == 2
        ada.close()
        ben.close()


def test_spooled_files_go_with_the_last_job_that_has_them(tmp_path, monkeypatch):
    async def never(*_):
        return False

    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    with heads(tmp_path, cpus=2) as [pool], pool.log_in("ada", tmp_path / "ada") as ada:
        job = {"executable": "/bin/cat", "input": str(write("in", SECRET)), "output": "out.$(Process)"}
        copied = pool.submit("executable = /bin/cat\ninput = in\nspool_files = true\nhold = true\nqueue")
        pool.client.remove(copied)
        monkeypatch.setattr(probing, "sees_files", never)
        sent = ada.submit(job, items=[{"n": "0"}, {"n": "1"}]).cluster
        pool.finish([copied, sent])
        assert {"spool", "spools"} <= {name.split("/")[0] for name in files_with(pool.home.path, SECRET)}

        [spool] = (pool.home.path / "spools/ada").iterdir()
        with pytest.raises(RoostError, match="administrator"):
            ada.operations.forget(copied)
        one = ada.operations.forget(f"{sent}.0", trial=True)
        assert (one.spools, one.kept_spools) == ([], [spool.name])
        done = pool.client.operations.forget(f"{copied}-{sent}")
        assert (len(done.spools), done.kept_spools) == (2, [])
        assert files_with(pool.home.path, SECRET) == []


def test_joined_machine_deletes_what_it_keeps_and_works_on(tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    with heads(tmp_path, cpus=0) as [pool]:
        pool.join(tmp_path / "far", "far", "--cpus", 1)
        cluster = submit_with_secret(pool)
        assert files_with(tmp_path / "far", SECRET)
        assert pool.client.operations.forget(cluster).machines == []
        assert files_with(tmp_path / "far", SECRET) == files_with(pool.home.path, SECRET) == []
        [job] = pool.finish(pool.submit("executable = /bin/true\nshould_transfer_files = YES\nqueue"))
        assert (job.succeeded, job.machine) == (True, "far")
