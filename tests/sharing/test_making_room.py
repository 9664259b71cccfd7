"""Fair share, preemption, drains and reservations."""

import tarfile
from pathlib import Path

from tests.pools import read, until, write
from tests.sharing.jobs import CHECKPOINTS, checkpointer, shell, sleeper, started, statuses


def test_factors_of_one_and_two_converge_to_a_share_of_two_to_one(pool):
    pool.client.set_factor("share.bob", 2)
    ann, bob = (
        shell(pool, "sleep 0.2", count=60, hold=True, accounting_group="share", accounting_group_user=name)
        for name in ("ann", "bob")
    )
    pool.client.release([ann, bob])
    pool.finish(ann)
    runs = pool.client.runs([ann, bob])
    contest_ended = max(run.matched_at for run in runs if run.cluster == ann)
    held_s = {"share.ann": 0, "share.bob": 0}
    for run in (run for run in runs if run.matched_at < contest_ended):
        held_s[run.account] += (
            min(run.closed_at or contest_ended, contest_ended) - run.matched_at
        ).total_seconds()
    assert 1.7 < held_s["share.ann"] / held_s["share.bob"] < 2.3


def test_an_urgent_job_preempts_after_a_checkpoint_and_the_reason_is_kept(pool):
    victim = checkpointer(pool)
    urgent = shell(pool, "true", on="a", urgent=True)
    assert all(job.succeeded for job in pool.finish([victim, urgent]))
    first, second = pool.client.runs(victim)
    assert first.eviction_reason.startswith(f"preempted for job {urgent}.0: that job is urgent")
    assert (first.outcome, first.checkpoints, second.resumed) == ("evicted", 1, True)
    assert read("out") == "resumed with progress\n"


def test_a_short_urgent_job_borrows_the_cpus_of_a_suspended_one(pool):
    lender = started(pool, sleeper(pool, on="a", request_cpus=2))
    urgent = started(pool, sleeper(pool, on="a", urgent=True, allowed_execute_duration=300))
    machine = pool.client.machines()[0]
    assert (statuses(pool, lender), machine.live_runs, machine.free_cpus) == (["suspended"], 2, 0)
    pool.client.remove(urgent)
    until(lambda: statuses(pool, lender) == ["running"])


def test_swap_gives_a_running_jobs_room_to_the_chosen_one(pool, roost):
    running = checkpointer(pool)
    queued = sleeper(pool, on="a", count=2, request_cpus=2)
    assert "could not take its place" in roost.error("swap", running, sleeper(pool, on="a", request_cpus=3))
    roost("swap", running, f"{queued}.1")
    until(lambda: statuses(pool, queued) == ["idle", "running"])
    [run] = pool.client.runs(running)
    assert run.checkpoints == 1 and run.reason.startswith(f"swapped for job {queued}.1")


def test_a_drained_machine_is_left_after_a_checkpoint(pool, roost):
    cluster = checkpointer(pool)
    roost("machine", "drain", "a", "--reason", "new disk")
    assert "draining: new disk" in roost("status").stdout and statuses(pool, cluster) == ["running"]
    roost("machine", "drain", "a", "--evict", "--reason", "new disk")
    until(lambda: statuses(pool, cluster) == ["idle"])
    assert "drained: new disk" in roost("status").stdout
    assert pool.client.why(cluster).suggestion == "Undrain a, and it can start on a."
    roost("machine", "undrain", "a")
    assert pool.finish(cluster)[0].succeeded and read("out") == "resumed with progress\n"
    assert "is not drained" in roost.error("machine", "undrain", "a")
    assert "there is no machine z" in roost.error("machine", "drain", "z")


def test_a_reserved_machine_runs_only_its_holders_jobs(pool, roost):
    other = started(pool, sleeper(pool, on="b"))
    [made] = roost.json("machine", "reserve", "b", "--for", "lab.kim", "--until", "2h")
    assert roost.json("machine", "reservations") == [made]
    [reservation] = pool.client.reservations()
    assert round((reservation.end - reservation.start).total_seconds()) == 7200
    until(lambda: statuses(pool, other) == ["idle"])
    assert "reserved for lab.kim" in pool.client.why(other).machines["b"]
    own = shell(pool, "true", on="b", accounting_group="lab", accounting_group_user="kim")
    assert pool.finish(own)[0].succeeded
    clash = ("machine", "reserve", "a", "b", "--for", "x", "--start", "1h", "--until")
    assert "has b at that time" in roost.error(*clash, "1h")
    assert "is not a time" in roost.error(*clash, "soon")
    roost("machine", "unreserve", made["reservation"])
    until(lambda: statuses(pool, other) == ["running"])
    assert "holder=lab.kim" in roost("log", "--type", "machines_reserved").stdout


def test_a_checkpoint_is_saved_to_a_file_and_a_new_job_starts_from_it(pool, roost):
    cluster = checkpointer(pool)
    assert "no stored checkpoint" in roost.error("checkpoint", cluster, "saved.tar")
    assert not list(Path().glob("*.tar")) and not list(Path().glob(".roost*"))
    roost("hold", "--checkpoint", cluster)
    until(lambda: not pool.client.runs(cluster, live=True))
    roost("checkpoint", cluster, "saved.tar")
    assert tarfile.is_tarfile("saved.tar")
    commands = "".join(f"{name} = {value}\n" for name, value in CHECKPOINTS.items())
    write("new.sub", f"executable = job-0.sh\noutput = new.out\n{commands}queue")
    roost("submit", "new.sub", "--from-checkpoint", "saved.tar", "--wait")
    assert read("new.out") == "resumed with progress\n"
