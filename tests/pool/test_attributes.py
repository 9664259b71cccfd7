"""The attributes that follow from a job's runs and holds, as its policy, queries and user log see them."""

import htcondor2 as real
import pytest

from roost.services.platform import hardware
from tests.pools import read, script, until, write


def values(pool, cluster, *names, **more):
    [ad] = pool.client.ads(cluster, scope="all", attributes=names, **more)
    return [ad.evaluate(name) for name in names]


def test_a_policy_counts_holds_by_reason_and_vacates(pool):
    cluster = pool.submit(
        """
        executable = /bin/sleep
        arguments = 600
        periodic_hold = JobStatus == 2 && NumVacatesByReason.UserVacateJob >= 1
        periodic_hold_subcode = NumJobMatches
        periodic_release = NumHoldsByReason.JobPolicy < 2
        queue
        """
    )
    until(lambda: pool.client.jobs(cluster)[0].starts)
    pool.client.vacate(cluster)
    until(lambda: [run.outcome for run in pool.client.runs(cluster)] == ["evicted", "held", "held"])
    names = "HoldReasonSubCode", "LastHoldReasonSubCode", "NumVacates", "VacateReasonCode", "CommittedTime"
    assert values(pool, cluster, *names) == [3, 2, 3, 3, 0]
    assert pool.client.jobs(cluster, constraint="NumVacatesByReason.JobPolicy == 2")
    assert not pool.client.jobs(cluster, constraint="NumVacates =?= undefined")
    # As of an earlier moment.
    [first, *_] = pool.client.events(cluster, types=["run_closed"])
    assert values(pool, cluster, "NumVacates", "VacateReasonCode", at=first.position) == [1, 1004]


def test_transfers_add_up_over_runs_and_machines_are_remembered(pool):
    program = script("job.sh", "head -c 300 /dev/zero > made")
    write("given", "x" * 1000)
    cluster = pool.submit(
        """
        executable = job.sh
        transfer_input_files = given
        should_transfer_files = YES
        environment = "SECRET=$$(Arch)"
        +Site = "$$(OpSys)-$$(Nothing:none)-$$([1 + 1])"
        +Moved = BytesRecvd + BytesSent
        request_memory = 100 * (1 + NumJobStarts)
        on_exit_remove = NumJobCompletions == 3
        job_machine_attrs = Memory, Nothing
        job_machine_attrs_history_length = 2
        queue
        """
    )
    assert pool.finish(cluster)[0].succeeded
    assert values(pool, cluster, "Moved") == [3 * (1300 + program.stat().st_size)]
    [ad] = pool.client.ads(cluster, scope="all")
    remembered = {name: ad.evaluate(name) for name in ad if name.startswith(("MATCH_", "MachineAttrMem"))}
    assert remembered == {
        "MATCH_Arch": pool.client.machines()[0].attributes["Arch"],
        "MATCH_OpSys": "LINUX",
        "MATCH_Nothing": "none",
        "MATCH_EXP_Site": "LINUX-none-2",
        "MachineAttrMemory0": 300,
        "MachineAttrMemory1": 200,
    }
    assert (ad["MemoryProvisioned"], ad["NumOutputTransferStarts"]) == (300, 3)
    assert ad["JobFinishedHookDone"] >= ad["TransferOutFinished"] >= ad["TransferInStarted"] >= ad["QDate"]


def test_htcondor_reads_the_information_that_follows_each_record(pool):
    cluster = pool.submit(
        """
        executable = /bin/false
        log = job.log
        +Sum = 1 + 2
        job_ad_information_attrs = Sum, Nothing ExitCode RemoteHost
        queue
        """
    )
    pool.finish(cluster)
    until(lambda: "ULOG_JOB_TERMINATED" in read("job.log"))
    events = list(real.JobEventLog("job.log").events(0))
    assert [each.type for each in events] == [0, 28, 1, 28, 5, 28]
    assert [(each["TriggerEventTypeNumber"], each["Sum"]) for each in events[1::2]] == [
        (0, 3),
        (1, 3),
        (5, 3),
    ]
    assert events[3]["RemoteHost"] == events[2]["SlotName"]
    assert (events[5]["ExitCode"], events[5]["ReturnValue"]) == (1, 1) and "Nothing" not in events[5]


V2 = "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3"
V3 = f"{V2} avx avx2 bmi1 bmi2 f16c fma abm movbe xsave"


@pytest.mark.parametrize(
    ("flags", "level"),
    [("sse2", 1), (f"{V2} avx avx2", 2), (V3, 3), (f"{V3} avx512f avx512bw avx512cd avx512dq avx512vl", 4)],
)
def test_a_processor_has_the_highest_level_that_it_meets(flags, level):
    found = hardware.of_processor(f"model\t: 85\nmodel name\t: X\nflags\t\t: {flags}\n\nmodel: 1\n", "x86_64")
    assert (found["Microarch"], found["CpuModelNumber"]) == (f"x86_64-v{level}", 85)
    assert ("has_avx2" in found) == (level > 1)
