"""Job policy that the conformance cases do not reach, and submissions with limits."""

import time
from datetime import datetime

import pytest

from roost import FormatError
from roost.formats import cron
from tests.pools import read, script, until, write


def test_wait_outlasts_a_hold_that_periodic_release_will_undo(pool):
    script("job.sh", "[ -e tried ] && exit; touch tried; exit 1")
    [job] = pool.finish(
        pool.submit("executable=job.sh\non_exit_hold=ExitCode != 0\nperiodic_release=true\nqueue")
    )
    assert (job.succeeded, job.holds, job.runs) == (True, 1, 2)


def test_policy_sees_the_time_and_memory_of_the_live_run(pool):
    policy = "periodic_remove = RemoteWallClockTime - CumulativeSuspensionTime > 1 && MemoryUsage > 0"
    [job] = pool.finish(pool.submit(f"executable=/bin/sleep\narguments=300\n{policy}\nqueue"))
    assert job.status == "removed" and "PeriodicRemove" in job.remove_reason


def test_policy_tells_jobs_of_one_cluster_apart(pool):
    cluster = pool.submit("""
        executable = /bin/true
        requirements = false
        +Size = $(Item)
        periodic_hold = Size > 5
        periodic_hold_reason = strcat("size ", Size)
        periodic_remove = ProcId == 0
        queue in (1, 7, 2, 9, 9)""")
    until(lambda: pool.client.history(cluster))
    found = [(job.status, job.hold_reason) for job in pool.client.jobs(cluster)]
    assert found == [
        ("removed", None),
        ("held", "size 7"),
        ("idle", None),
        ("held", "size 9"),
        ("held", "size 9"),
    ]


def test_leave_in_queue_keeps_a_job_until_it_is_false_or_removal_is_forced(pool):
    cluster = pool.submit("executable=/bin/true\nleave_in_queue = MY.Keep\n+Keep = true\nqueue 2")
    assert [(job.status, job.in_queue) for job in pool.finish(cluster)] == [("completed", True)] * 2
    pool.client.remove(f"{cluster}.0")
    assert [job.status for job in pool.client.queue(cluster)] == ["removed", "completed"]
    pool.client.remove(f"{cluster}.0", force=True)
    pool.client.edit(f"{cluster}.1", {"Keep": False})
    until(lambda: not pool.client.queue(cluster))
    assert [(job.status, job.exit_code) for job in pool.client.jobs(cluster)] == [
        ("removed", 0),
        ("completed", 0),
    ]


def test_deferred_job_starts_at_its_time_and_one_that_missed_it_is_held(pool):
    script("job.sh", "echo $EPOCHREALTIME")
    start = int(time.time()) + 3
    cluster = pool.submit(f"""
        executable = job.sh
        output = out.$(Process)
        queue deferral_time, deferral_prep_time, deferral_window from (
          {start}, 1, 600
          {start - 600}, 1, 0
        )""")
    assert [(job.status, job.hold_code) for job in pool.finish(cluster)] == [
        ("completed", None),
        ("held", 20),
    ]
    assert float(read("out.0")) >= start


def test_cron_job_is_deferred_to_its_next_time(pool):
    hour = (datetime.now().hour + 3) % 24
    cluster = pool.submit(f"executable=/bin/true\ncron_minute=15\ncron_hour={hour}\nqueue")
    deferred = datetime.fromtimestamp(pool.client.ads(cluster)[0]["DeferralTime"])
    assert (deferred.hour, deferred.minute) == (hour, 15)
    assert "deferred until" in next(iter(pool.client.why(cluster).machines.values()))


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({}, datetime(2027, 1, 15, 10, 31)),
        ({"CronMinute": "*/20"}, datetime(2027, 1, 15, 10, 40)),
        ({"CronMinute": 0, "CronHour": "8-9", "CronDayOfWeek": 7}, datetime(2027, 1, 17, 8)),
        ({"CronMinute": 0, "CronHour": 0, "CronDayOfMonth": 16, "CronDayOfWeek": 1}, datetime(2027, 1, 16)),
        ({"CronMinute": 0, "CronHour": 0, "CronDayOfMonth": 29, "CronMonth": 2}, datetime(2028, 2, 29)),
    ],
)
def test_next_cron_time(schedule, expected):
    assert cron.next_time(schedule, datetime(2027, 1, 15, 10, 30).timestamp()) == expected.timestamp()


@pytest.mark.parametrize(
    "schedule", [{"CronHour": 24}, {"CronMinute": "x"}, {"CronMonth": 2, "CronDayOfMonth": 30}]
)
def test_faulty_cron_schedule(schedule):
    with pytest.raises(FormatError):
        cron.next_time(schedule, 0)


def test_a_cron_step_may_begin_with_a_zero():
    assert cron.next_time({"CronMinute": "*/05"}, 1) == cron.next_time({"CronMinute": "*/5"}, 1)


def test_edit_of_a_whole_cluster_reaches_the_jobs_that_a_limit_withholds(pool):
    cluster = pool.submit("executable=/bin/true\nrequirements=MY.Go =?= true\nmax_idle=2\nqueue 9")
    assert len(pool.client.queue(cluster)) == 2
    assert "not in the queue yet" in pool.client.why(f"{cluster}.5").reason
    pool.client.edit(cluster, {"Go": True})
    assert [job.succeeded for job in pool.finish(cluster)] == [True] * 9


def test_large_submission_arrives_whole_in_several_parts(pool):
    cluster = pool.submit(
        f"executable=/bin/true\narguments={'x' * 20} $(Process)\nrequirements=false\nqueue 50000"
    )
    assert len(list(pool.client.events(cluster, types=["jobs_described"]))) > 1
    assert [job.arguments for job in pool.client.queue(f"{cluster}.49999")] == [f"{'x' * 20} 49999"]
    assert pool.client.hold(cluster, constraint="ProcId >= 49990").changed == 10
    assert pool.client.remove(cluster).changed == 50_000


def test_fault_in_a_later_job_queues_nothing(pool):
    write("first/keep", "")
    before = pool.client.position()
    with pytest.raises(FormatError, match="second"):
        pool.submit("executable=/bin/true\nqueue initialdir in (first, second)")
    assert pool.client.queue() == []
    assert "jobs_submitted" not in [event.type for event in pool.client.events(after=before)]
