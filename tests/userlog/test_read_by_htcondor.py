"""HTCondor's own JobEventLog reads the user logs of real jobs on a real pool."""

import socket
import time
from pathlib import Path

import htcondor2 as real
from htcondor2 import JobEventType as Kind

from roost.compat import bindings
from tests.pools import read, script, until


def events(*kinds):
    """What HTCondor reads, once it is known to have read every record and to agree with Roost's reader."""
    theirs, ours = (list(module.JobEventLog("job.log").events(0)) for module in (real, bindings))
    assert len(theirs) == Path("job.log").read_text().count("\n...\n")
    assert [{name: repr(value) for name, value in each.items()} for each in theirs] == [
        {name: repr(value) for name, value in each.items()} for each in ours
    ]
    return [each for each in theirs if each.type in kinds or (not kinds and each.type != Kind.IMAGE_SIZE)]


def await_record(code, times=1):
    until(lambda: read("job.log").count(f"...\n{code:03} (") >= times)


def test_a_job_with_transfers(pool):
    script("job.sh", "head -c 5000 /dev/zero > made; exit 3")
    before = int(time.time())
    cluster = pool.submit("""
        executable = job.sh
        should_transfer_files = YES
        request_cpus = 2
        request_memory = 300
        request_disk = 2000
        submit_event_notes = for the log
        submit_event_user_notes = for people
        log = job.log
        queue
    """)
    pool.finish(cluster)
    submitted, *_, executing, _, _, ended = told = events()
    assert [(each.type, each.get("Type")) for each in told] == [
        (Kind.SUBMIT, None),
        (Kind.FILE_TRANSFER, real.FileTransferEventType.IN_STARTED),
        (Kind.FILE_TRANSFER, real.FileTransferEventType.IN_FINISHED),
        (Kind.EXECUTE, None),
        (Kind.FILE_TRANSFER, real.FileTransferEventType.OUT_STARTED),
        (Kind.FILE_TRANSFER, real.FileTransferEventType.OUT_FINISHED),
        (Kind.JOB_TERMINATED, None),
    ]
    assert all((each.cluster, each.proc) == (cluster, 0) for each in told)
    assert before <= submitted.timestamp <= ended.timestamp <= time.time()
    assert (submitted["LogNotes"], submitted["UserNotes"]) == ("for the log", "for people")
    assert socket.gethostname() in submitted["SubmitHost"]
    assert executing["SlotName"] == pool.client.ads(cluster, scope="all")[0]["LastRemoteHost"]
    assert dict(executing["ExecuteProps"]) == {"Cpus": 2, "Memory": 300, "Disk": 2000}
    assert (ended["TerminatedNormally"], ended["ReturnValue"]) == (True, 3)
    [staged] = pool.client.events(cluster, types=["run_staged"])
    assert (ended["SentBytes"], ended["ReceivedBytes"]) == (5000, staged.data["input_bytes"])
    assert [ended[name] for name in ("RequestCpus", "Cpus", "RequestMemory", "Disk")] == [2, 2, 300, 2000]


def test_a_retry_and_a_signal(pool):
    script("job.sh", "test -e tried && kill -9 $$; touch tried; exit 5")
    pool.finish(pool.submit("executable = job.sh\nmax_retries = 1\nlog = job.log\nqueue"))
    requeued, ended = events(Kind.JOB_EVICTED, Kind.JOB_TERMINATED)
    assert [requeued[name] for name in ("TerminatedAndRequeued", "TerminatedNormally", "ReturnValue")] == [
        True,
        True,
        5,
    ]
    assert (ended["TerminatedNormally"], ended["TerminatedBySignal"]) == (False, 9)


def test_a_job_that_is_steered(pool):
    cluster = pool.submit("executable = /bin/sleep\narguments = 600\nlog = job.log\nqueue")
    client = pool.client
    await_record(Kind.IMAGE_SIZE)
    client.suspend(cluster)
    await_record(Kind.JOB_SUSPENDED)
    client.resume(cluster)
    await_record(Kind.JOB_UNSUSPENDED)
    client.hold(cluster, reason="two\n...\nlines, café", subcode=42)
    await_record(Kind.JOB_HELD)
    client.release(cluster, reason="mended")
    await_record(Kind.EXECUTE, 2)
    client.remove(cluster, reason="enough")
    await_record(Kind.JOB_ABORTED)

    assert [each.type.name.removeprefix("JOB_") for each in events()] == [
        *("SUBMIT", "EXECUTE", "SUSPENDED", "UNSUSPENDED", "EVICTED", "HELD"),
        *("RELEASED", "EXECUTE", "EVICTED", "ABORTED"),
    ]
    by = f" (by user {client.user})"
    held, released, aborted = events(Kind.JOB_HELD, Kind.JOB_RELEASED, Kind.JOB_ABORTED)
    assert held["HoldReason"] == f"two ... lines, café{by}"
    assert (held["HoldReasonCode"], held["HoldReasonSubCode"]) == (1, 42)
    assert (released["Reason"], aborted["Reason"]) == (f"mended{by}", f"enough{by}")
    evicted, size = events(Kind.JOB_EVICTED)[0], events(Kind.IMAGE_SIZE)[0]
    assert (evicted["Checkpointed"], evicted["TerminatedAndRequeued"]) == (False, False)
    assert events(Kind.JOB_SUSPENDED)[0]["NumberOfPIDs"] == 1
    assert size["MemoryUsage"] == (size["ResidentSetSize"] + 1023) // 1024 > 0
