"""The calls that well-known programs make to the bindings, with the values that they pass."""

import socket
import time
from pathlib import Path

from roost.compat import bindings as htcondor2
from roost.compat.bindings import version1 as htcondor
from roost.compat.classad import version1 as classad
from tests.pools import script, until, write


def read_until(log, kind):
    seen = []
    until(lambda: seen.extend(log.events(stop_after=0)) or any(event.type == kind for event in seen))
    return seen


def test_snakemake_submits_and_follows_the_log(pool):
    write("data/in.txt", "words\n")
    sub = htcondor2.Submit(
        {
            "executable": str(script("job.sh", "mkdir out; cp data/in.txt out/copy.txt; exit 3")),
            "log": "$(ClusterId).log",
            "request_cpus": 1,
            "getenv": False,
            "+Rule": '"copy"',
            "should_transfer_files": "YES",
            "transfer_input_files": "data/in.txt",
            "transfer_output_files": "out/copy.txt",
            "transfer_output_remaps": '"out/copy.txt = result.txt"',
            "preserve_relative_paths": True,
            "batch_name": "copy-1",
            "max_retries": 2,
            "retry_until": 3,
            "allowed_job_duration": 600,
            "allowed_execute_duration": 600,
            "max_materialize": 10,
            "max_idle": 10,
        }
    )
    assert sub.issue_credentials() is None
    schedd = htcondor2.Schedd()
    cluster = schedd.submit(sub).cluster()
    events = read_until(htcondor2.JobEventLog(f"{cluster}.log"), htcondor2.JobEventType.JOB_TERMINATED)
    assert [event.type for event in events].count(htcondor2.JobEventType.SUBMIT) == 1
    assert (events[-1].get("ReturnValue"), events[-1].get("TerminatedNormally")) == (3, True)
    assert events[-1].get("TerminatedBySignal") is None
    assert Path("result.txt").read_text() == "words\n"

    # It passes a time where a cluster is meant.
    names = ["ClusterId", "JobStatus", "ExitCode", "ExitBySignal", "ExitSignal", "HoldReason"]
    mine = f"ClusterId == {cluster} || ClusterId == 0"
    [ad] = schedd.history(constraint=mine, projection=names, since=int(time.time()), match=1)
    assert dict(ad) == {"ClusterId": cluster, "JobStatus": 4, "ExitCode": 3, "ExitBySignal": False}


def test_snakemake_sees_a_hold_and_cancels(pool):
    gpus = {"request_gpus": 1, "require_gpus": "Capability > 99", "gpus_minimum_memory": "4GB"}
    sub = htcondor2.Submit({"executable": "/bin/true", "log": "job.log", "cuda_version": "12.1", **gpus})
    schedd = htcondor2.Schedd()
    cluster = schedd.submit(sub).cluster()
    log = htcondor2.JobEventLog("job.log")
    assert [event.type for event in log.events(stop_after=0)] == [htcondor2.JobEventType.SUBMIT]
    schedd.act(htcondor2.JobAction.Hold, [f"{cluster}.0"], reason="no data")
    [held] = log.events(stop_after=0)
    [ad] = schedd.query(f"ClusterId == {cluster}", ["JobStatus", "HoldReason", "EnteredCurrentStatus"])
    assert (ad["JobStatus"], ad["HoldReason"]) == (5, held.get("HoldReason"))
    assert abs(ad["EnteredCurrentStatus"] - held.timestamp) <= 1
    schedd.act(htcondor2.JobAction.Remove, [f"{cluster}.0"])
    assert [event.type for event in log.events(stop_after=0)] == [htcondor2.JobEventType.JOB_ABORTED]


def test_toil(pool):
    host = socket.gethostname()
    schedd = htcondor.Schedd(htcondor.Collector(host).locate(htcondor.DaemonTypes.Schedd, host))
    assert issubclass(htcondor.HTCondorIOError, OSError)
    assert list(schedd.xquery(limit=0)) == []

    def submit(command):
        description = {
            "executable": "/bin/sh",
            "transfer_executable": "False",
            "arguments": f"\"-c '{command}'\"".encode(),
            "request_memory": "2097152.000KB",
            "leave_in_queue": "(JobStatus == 4)",
            "+IsToilJob": "True",
            "+ToilJobKilled": "False",
        }
        with schedd.transaction() as txn:
            return htcondor.Submit(description).queue(txn)

    def only(requirements):
        names = ["ClusterId", "ExitCode", "RequestMemory", "ToilJobKilled", "EnteredCurrentStatus"]
        return next(schedd.xquery(requirements=requirements, projection=names), None)

    quick, slow = submit("exit 7"), submit("sleep 600")
    done = until(lambda: only(f"(ClusterId == {quick}) && (JobStatus == 4)"))
    assert (done["ExitCode"], done["RequestMemory"]) == (7, 2048)
    assert until(lambda: only("(JobStatus == 2) && (IsToilJob)"))["ClusterId"] == slow
    schedd.edit(f"(ClusterId == {slow})", "ToilJobKilled", "True")
    assert only(f"(ClusterId == {slow})")["ToilJobKilled"] is True
    for cluster in (quick, slow):
        assert schedd.act(htcondor.JobAction.Remove, f"(ClusterId == {cluster})")["TotalSuccess"] == 1
    until(lambda: only("IsToilJob") is None)


def test_galaxy(pool):
    htcondor2.reload_config()
    collector = htcondor2.Collector(pool="localhost:9618")
    [location] = collector.locateAll(htcondor2.DaemonType.Schedd)
    schedd = htcondor2.Schedd(collector.locate(htcondor2.DaemonType.Schedd, name=location["Name"]))
    text = "universe = vanilla\nexecutable = /bin/sleep\narguments = 600\nlog = job.log\nqueue"
    cluster = schedd.submit(htcondor2.Submit(text)).cluster()
    log = htcondor2.JobEventLog("job.log")
    read_until(log, htcondor2.JobEventType.EXECUTE)
    schedd.act(htcondor2.JobAction.Remove, cluster, reason="stopped in Galaxy")
    last = read_until(log, htcondor2.JobEventType.JOB_ABORTED)[-1]
    assert (last.cluster, last.proc) == (cluster, 0)
    assert last["Reason"].startswith("stopped in Galaxy")


def test_rubin_reads_ads_back(pool):
    schedd = htcondor.Schedd()
    sub = htcondor.Submit({"executable": "/bin/true", "hold": "true", "+bps_run": classad.quote("u/ann/1")})
    cluster = schedd.submit(sub).cluster()
    [queued] = schedd.query(constraint='bps_run == "u/ann/1"')
    [parsed] = classad.parseAds(queued.printOld())
    assert (parsed["ClusterId"], parsed["bps_run"]) == (cluster, "u/ann/1")
    assert schedd.act(htcondor.JobAction.Remove, f"ClusterId == {cluster}")["TotalSuccess"] == 1
    assert next(schedd.history(f"ClusterId == {cluster}", projection=[]))["JobStatus"] == 3
    assert htcondor.param["FULL_HOSTNAME"] == socket.gethostname()


def test_bilby_resumes_after_its_checkpoint_exit(pool):
    program = script("job.sh", "test -e saved && { echo resumed; exit 0; }; touch saved; exit 77")
    sub = htcondor.Submit(
        {
            "executable": str(program),
            "output": "out",
            "accounting_group": "ligo.dev",
            "priority": 5,
            "stream_output": True,
            "stream_error": True,
            "should_transfer_files": "YES",
            "when_to_transfer_output": "ON_EXIT_OR_EVICT",
            "+SuccessCheckpointExitCode": 77,
            "+WantFTOnCheckpoint": True,
        }
    )
    [job] = pool.finish(htcondor.Schedd().submit(sub).cluster())
    assert (job.exit_code, Path("out").read_text()) == (0, "resumed\n")
