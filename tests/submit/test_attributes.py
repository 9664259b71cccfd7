from pathlib import Path

import pytest

from roost.formats.classad import ClassAd, parse
from roost.formats.submit import (
    Description,
    argv,
    canonical_name,
    environment,
    file_list,
    java_options,
    sizes,
)
from roost.formats.submit.macros import architecture

RETRIES = "NumJobCompletions > JobMaxRetries || ExitCode =?= 0"
MACHINE = {
    "Arch": architecture(),
    "OpSys": "LINUX",
    "Cpus": 4,
    "Memory": 4096,
    "Disk": 10**6,
    "GPUs": 0,
    "HasFileTransfer": True,
    "FileSystemDomain": "submit.example",
}


def test_defaults(job, context):
    stored = job().to_stored()
    for name in ("Requirements", *sizes.ATTRIBUTES):
        del stored[name]
    assert stored == {
        "ClusterId": 42,
        "ProcId": 0,
        "Cmd": "/bin/true",
        "Iwd": context.cwd,
        "JobUniverse": 5,
        "In": "/dev/null",
        "Out": "/dev/null",
        "Err": "/dev/null",
        "Arguments": "",
        "Environment": "",
        "RequestCpus": 1,
        "RequestMemory": 128,
        "RequestDisk": 1024,
        "DefaultRequests": "RequestCpus,RequestMemory,RequestDisk",
        "Rank": 0.0,
        "JobPrio": 0,
        "ShouldTransferFiles": "IF_NEEDED",
        "WhenToTransferOutput": "ON_EXIT",
        "LeaveJobInQueue": False,
        "JobNotification": 0,
        "JobUmask": 0o027,
        "FileSystemDomain": "submit.example",
    }


def test_sizes_are_those_of_each_jobs_program_and_inputs(expand, context):
    folder = Path(context.cwd)
    (folder / "tree/deep").mkdir(parents=True)
    for name, size in {"program": 2000, "one": 1, "tree/a": 2**20, "tree/deep/b": 2**20}.items():
        (folder / name).write_bytes(bytes(size))
    lines = (
        "executable = program",
        "transfer_input_files = $(Item), http://example/x",
        "queue in (one tree gone)",
    )
    assert [[ad[name] for name in sizes.ATTRIBUTES] for ad in expand(*lines).ads()] == [
        [2, 2, 3, 0],
        [2, 2, 2050, 2],
        [2, 2, 2, 0],
    ]
    assert {ad["DiskUsage"] for ad in expand("+DiskUsage = 77", *lines).ads()} == {77}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("request_memory = 1500KB; request_disk = 1.5GB", {"RequestMemory": 2, "RequestDisk": 1572864}),
        ("request_memory = 2097152.000KB; RequestDisk = 64 m", {"RequestMemory": 2048, "RequestDisk": 65536}),
        ("request_memory = 100 * 3; RequestMemory = 5", {"RequestMemory": {"expr": "100 * 3"}}),
        ("request_memory = 1; +requestmemory = 77", {"RequestMemory": 77}),
        ("request_memory =; requirements =; +projectname =", {"ProjectName": {"expr": "undefined"}}),
        (
            "UNIVERSE = Local; prio = 3+4; notification = ERROR",
            {"JobUniverse": 12, "JobPrio": 7, "JobNotification": 3},
        ),
        (
            'batch_name = "a b"; kill_sig = 2; hold_kill_sig = usr1',
            {"JobBatchName": "a b", "KillSig": "SIGINT", "HoldKillSig": "SIGUSR1"},
        ),
        ("PeriodicRelease = true; job_lease_duration = 5", {"PeriodicRelease": True, "JobLeaseDuration": 5}),
        ("when_to_transfer_output = on_exit_or_evict", {"ShouldTransferFiles": "YES"}),
        ("should_transfer_files = no", {"ShouldTransferFiles": "NO", "WhenToTransferOutput": None}),
        (
            'transfer_output_files = ""; transfer_input_files = ""',
            {"TransferOutput": "", "TransferInput": None},
        ),
        (
            'transfer_output_files = a , b c,; transfer_output_remaps = "a = b"',
            {"TransferOutput": "a,b c", "TransferOutputRemaps": "a = b"},
        ),
        ("checkpoint_exit_code = 85", {"SuccessCheckpointExitCode": 85, "WantFTOnCheckpoint": True}),
        (
            "cron_minute = */5; cron_window = 60",
            {"CronMinute": "*/5", "DeferralWindow": 60, "DeferralPrepTime": 300},
        ),
        ("executable = mine; transfer_executable = false", {"Cmd": "mine", "TransferExecutable": False}),
        (
            "shell = echo a | wc",
            {"Cmd": "/bin/sh", "Arguments": "-c echo' 'a' '|' 'wc", "TransferExecutable": False},
        ),
        (
            '+shell = "zsh"; +hold = true; +Owner = undefined',
            {"Cmd": "/bin/true", "shell": "zsh", "Owner": None},
        ),
        (r'+Path = "C:\dir"; +Twice = Count * 2', {"Path": "C:\\dir", "Twice": {"expr": "Count * 2"}}),
        ("accounting_group = g; accounting_group_user = u", {"AccountingGroup": "g.u"}),
        ("retry_until = 12", {"JobMaxRetries": 2, "OnExitRemove": {"expr": f"{RETRIES} || ExitCode =?= 12"}}),
        ("JobUniverse = 7", {"JobUniverse": 7}),
        ("max_retries = 1; +OnExitRemove = false", {"OnExitRemove": False}),
    ],
)
def test_commands(job, lines, expected):
    stored = job(*lines.split("; ")).to_stored()
    assert {name: stored.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("completions", "code", "leaves"),
    [(1, 7, True), (1, 0, False), (1, 13, True), (1, 2, True), (4, 0, True)],
)
def test_retry_commands_fold_into_one_expression(job, completions, code, leaves):
    lines = ["max_retries = 3", "success_exit_code = 7", "retry_until = ExitCode > 12 ? true : false"]
    ended = ClassAd(
        {"NumJobCompletions": completions, "ExitCode": code}, job(*lines, "on_exit_remove = ExitCode == 2")
    )
    assert ended.evaluate("OnExitRemove") is leaves


def test_initialdir_is_the_base_of_the_log_but_not_of_the_executable(job, tmp_path):
    (tmp_path / "run é").mkdir()
    (tmp_path / "job.sh").write_text("#!/bin/sh\n")
    ad = job("executable = ./job.sh", "initialdir = run é/", "log = job.log", "output = out")
    assert [ad[name] for name in ("Cmd", "Iwd", "UserLog", "Out")] == [
        f"{tmp_path}/job.sh",
        f"{tmp_path}/run é",
        f"{tmp_path}/run é/job.log",
        "out",
    ]


@pytest.mark.parametrize(
    ("line", "machine", "matches"),
    [
        ("", {}, True),
        ("", {"Arch": "OTHER"}, False),
        ('requirements = Arch == "OTHER" || false', {"Arch": "OTHER"}, True),
        ("requirements = true || false", {"Memory": 1}, False),
        ("request_cpus = 5", {}, False),
        ("request_disk = 1T", {}, False),
        ("request_gpus = 1", {}, False),
        ("request_gpus = 1", {"GPUs": 1}, True),
        ("request_licenses = 2", {"Licenses": 1}, False),
        ("request_licenses = 2", {"Licenses": 2}, True),
        ("", {"FileSystemDomain": "other"}, True),
        ("should_transfer_files = NO", {"FileSystemDomain": "other"}, False),
        ("universe = java\narguments = Main", {}, False),
        ("universe = java\narguments = Main", {"HasJava": True}, True),
        ("universe = docker\ndocker_image = debian", {}, False),
        ("container_image = a.sif\n+Requirements = true", {}, False),
    ],
)
def test_requirements(job, line, machine, matches):
    assert parse("Requirements").holds(job(line), ClassAd(MACHINE | machine)) is matches


@pytest.mark.parametrize(
    ("getenv", "names"),
    [
        ("false", []),
        ("True", ["APP_MODE", "APP_SKIP", "PATH", "TRICKY"]),
        ("app_*, !APP_SKIP", ["APP_MODE"]),
        ("!*p*", ["TRICKY"]),
        ("path;tricky", ["PATH", "TRICKY"]),
    ],
)
def test_getenv_stays_out_of_the_ad(expand, context, getenv, names):
    (group,) = expand(f"getenv = {getenv}", "queue").groups
    assert group.inherited == {name: context.environ[name] for name in names}
    assert "fast" not in repr(group)


def test_throttles(expand):
    submission = expand("max_materialize = 2 * 5", "max_idle = 3", "queue 50")
    assert (submission.max_materialize, submission.max_idle) == (10, 3)
    assert expand("max_materialize = 0", "queue").max_materialize is None


def test_java_options(job):
    assert java_options(job("universe = java", "arguments = Main", "java_vm_args = -Dit's -Xmx1g")) == [
        "-Dit's",
        "-Xmx1g",
    ]


def test_many_input_files(job):
    names = [f"input {number}.dat" for number in range(20_000)]
    assert file_list(job(f"transfer_input_files = {', '.join(names)}")["TransferInput"]) == names


def test_the_file_that_dask_writes(context):
    text = """#!/usr/bin/env condor_submit
        MY.DaskWorkerName = "htcondor--$F(MY.JobId)--"
        RequestCpus = MY.DaskWorkerCores
        RequestMemory = floor(MY.DaskWorkerMemory / 1048576)
        MY.JobId = "$(ClusterId).$(ProcId)"
        MY.DaskWorkerCores = 2
        MY.DaskWorkerMemory = 2000000000
        Environment = "JOB_ID=$F(MY.JobId)"
        Arguments = "-c 'python -m worker --name $F(MY.DaskWorkerName)'"
        Executable = /bin/sh
        Queue"""
    submission = Description.from_text(text).expand(context)
    (ad,) = submission.ads()
    assert (ad.evaluate("RequestCpus"), ad.evaluate("RequestMemory")) == (2, 1907)
    assert argv(ad) == ["-c", "python -m worker --name htcondor--42.0--"]
    assert environment(ad) == {"JOB_ID": "42.0"}
    assert submission.warnings == []


def test_canonical_names():
    assert [canonical_name(name) for name in ("requestgpus", "JOBSTATUS", "myOwn", "hold")] == [
        "RequestGPUs",
        "JobStatus",
        "myOwn",
        "hold",
    ]
