"""Parallel jobs on a real pool of two workers."""

import pytest

from tests.pools import Pool, is_alive, read, script, until


@pytest.fixture(scope="module")
def two_machines(tmp_path_factory):
    with Pool(tmp_path_factory.mktemp("pool"), cpus=2, machine="a", machines={"b": {"cpus": 1}}) as pool:
        yield pool


@pytest.fixture
def pool(two_machines, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield two_machines
    two_machines.client.remove(None, force=True)


@pytest.fixture
def submit(pool, tmp_path):
    """Three ranks fill the pool. `meet` returns once all of this start's ranks have called it."""

    def submit(text, *lines):
        meet = f"""
            meet() {{
                echo $$ > {tmp_path}/pid.$ROOST_PARALLEL_RUN.$ROOST_JOB_RANK
                for rank in 0 1 2; do
                    until [[ -s {tmp_path}/pid.$ROOST_PARALLEL_RUN.$rank ]]; do sleep 0.02; done
                done
            }}
        """
        script("rank.sh", meet + text)
        start = ["universe = parallel", "machine_count = 3", "executable = rank.sh", "output = out.$(Node)"]
        return pool.submit("\n".join([*start, *lines, "queue"]))

    return submit


def pids(cluster, run=1):
    return [int(until(lambda rank=rank: read(f"pid.{cluster}.{run}.{rank}"))) for rank in range(3)]


def test_ranks_know_their_places(pool, submit):
    cluster = submit(
        'echo $1 $_CONDOR_PROCNO $_CONDOR_NPROCS $ROOST_HOSTS $(cat "$ROOST_HOSTFILE")',
        "arguments = $(Node)",
        '+ParallelShutdownPolicy = "WAIT_FOR_ALL"',
    )
    hosts = [job.machine for job in pool.finish(cluster)]
    assert sorted(hosts) == ["a", "a", "b"]
    for rank in range(3):
        assert read(f"out.{rank}").split() == [str(rank), str(rank), "3", ",".join(hosts), *hosts]


def test_ranks_wait_for_room_for_all(pool, submit):
    blocker = pool.submit("shell = exec sleep 600\nqueue")
    until(lambda: pool.client.jobs(blocker)[0].starts)
    cluster = submit("meet")
    assert [job.runs for job in pool.client.jobs(cluster)] == [0, 0, 0]
    pool.client.remove(blocker)
    assert [job.exit_code for job in pool.finish(cluster)] == [0, 0, 0]


def test_no_rank_starts_if_one_cannot_get_its_inputs(pool, submit):
    for rank in (0, 1):
        script(f"in.{rank}", "")
    cluster = submit("meet", "should_transfer_files = YES", "transfer_input_files = in.$(Node)")
    until(lambda: [job.status for job in pool.client.jobs(cluster)] == ["idle", "idle", "held"])
    assert [job.starts for job in pool.client.jobs(cluster)] == [0, 0, 0]
    script("in.2", "")
    pool.client.release(cluster)
    assert [(job.exit_code, job.starts) for job in pool.finish(cluster)] == [(0, 1)] * 3


@pytest.mark.parametrize(("rank", "code"), [(0, 0), (2, 5)])
def test_ranks_end_together_and_their_outputs_land(pool, submit, rank, code):
    cluster = submit(
        "echo said; echo made > made.$ROOST_JOB_RANK; meet; "
        f"((ROOST_JOB_RANK == {rank})) && exit {code}; sleep 600",
        "should_transfer_files = YES",
    )
    assert [(job.status, job.exit_code) for job in pool.finish(cluster)] == [("completed", code)] * 3
    assert not any(map(is_alive, pids(cluster)))
    assert [(read(f"out.{each}"), read(f"made.{each}")) for each in range(3)] == [("said\n", "made\n")] * 3


def test_evicting_one_rank_restarts_all_and_removing_one_ends_all(pool, submit):
    cluster = submit("meet; sleep 600")
    first = pids(cluster)
    pool.client.vacate(f"{cluster}.1")
    second = pids(cluster, run=2)
    assert not any(map(is_alive, first))
    pool.client.remove(f"{cluster}.2")
    until(lambda: not pool.client.queue(cluster))
    assert not any(map(is_alive, second))
