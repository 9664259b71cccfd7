"""Commands for resources, accounts, limits, containers and ranks, and what the pool makes of them."""

import pytest

from roost.events import models as ev
from roost.formats.classad import ClassAd
from roost.formats.submit import SubmitError
from roost.services.model.matching import fit
from roost.services.model.matching.admission import Demand
from roost.services.model.run import Machine


@pytest.mark.parametrize(
    ("lines", "attributes"),
    [
        ("request_gpus = 2", {"RequestGPUs": 2}),
        ("request_ports = 2\nhost_ports = 80 8080", {"RequestPorts": 2, "HostPorts": "80,8080"}),
        ("request_Cameras = 3", {"RequestCameras": 3}),
        ("request_memory = 1GB", {"DefaultRequests": "RequestCpus,RequestDisk"}),
        ("concurrency_limits = Matlab : 2, db", {"ConcurrencyLimits": "db,matlab:2"}),
        ("accounting_group = lab\naccounting_group_user = ben", {"AccountingGroup": "lab.ben"}),
        ('+AccountingGroup = "lab.bio.ben"', {"AcctGroup": "lab.bio", "AcctGroupUser": "ben"}),
        ("nice_user = yes\nurgent = true", {"NiceUser": True, "Urgent": True}),
        ("max_cpu_time = 1.5h\nmax_wall_time = 2 days", {"MaxCpuTime": 5400, "MaxWallTime": 172800}),
        ("minimum_runtime = 90", {"MinRuntime": 90}),
        (
            "checkpoint_signal = usr1\ncheckpoint_interval = 30m\ncheckpoint_exit_code = 85",
            {"CheckpointSig": "SIGUSR1", "CheckpointInterval": 1800},
        ),
        ("container_image = a.sif", {"WantContainer": True, "WantSIF": True, "TransferExecutable": False}),
        ("container_image = image/", {"WantSandboxImage": True, "WantDocker": None}),
        ("container_image = a.sif\ntransfer_executable = true", {"TransferExecutable": True}),
        ("container_image = docker://debian:13\nexecutable =", {"WantDockerImage": True, "Cmd": ""}),
        ("docker_image = docker://debian:13", {"DockerImage": "debian:13", "WantDocker": True}),
        ("universe = container\ndocker_image = debian", {"WantContainer": True, "WantDocker": None}),
    ],
)
def test_commands_become_attributes(expand, lines, attributes):
    submission = expand(lines, "queue")
    [ad] = submission.ads()
    assert {name: ad.get(name) for name in attributes} == attributes
    assert not submission.warnings


def test_a_saved_checkpoint_is_found_from_the_jobs_folder_and_needs_transfer(job, tmp_path):
    (tmp_path / "run").mkdir()
    ad = job("initialdir = run", "start_from_checkpoint = a, b.tar")
    assert (ad["StartFromCheckpoint"], ad["ShouldTransferFiles"]) == (f"{tmp_path}/run/a, b.tar", "YES")


@pytest.mark.parametrize(
    ("lines", "requests"),
    [
        ("retry_request_memory = 2GB, 8GB", [2048, 8192]),
        ("retry_request_memory = 512, 2GB", [2048]),
        ("retry_request_memory_max = 3GB", [3072]),
        ("retry_request_memory_increase = 1GB", [2048]),
        ("retry_request_memory_increase = 1GB\nretry_request_memory_max = 3500", [2048, 3072, 3500]),
        (
            "retry_request_memory_increase = RequestMemory * 2\nretry_request_memory_max = 5GB",
            [2048, 4096, 5120],
        ),
    ],
)
def test_memory_grows_to_its_cap(job, lines, requests):
    ad, seen = job("request_memory = 1GB", lines), []
    while isinstance(more := ad.evaluate("RetryRequestMemory"), int) and len(seen) < 9:
        ad["RequestMemory"] = more
        seen.append(more)
    assert seen == requests


@pytest.mark.parametrize(
    ("line", "suitable"),
    [
        ("", ("old", "new")),
        ("gpus_minimum_capability = 8.0", ("new",)),
        ("gpus_maximum_capability = 7.5", ("old",)),
        ("gpus_minimum_memory = 20GB", ("new",)),
        ("gpus_minimum_runtime = 12.1", ("new",)),
        ("require_gpus = Capability < 8 || Capability > 8\ngpus_minimum_memory = 20GB", ("new",)),
    ],
)
def test_the_scheduler_picks_the_gpus_that_were_asked_for(job, line, suitable):
    gpus = [
        {"Id": "old", "Capability": 7.5, "GlobalMemoryMb": 16000, "MaxSupportedVersion": 11080},
        {"Id": "new", "Capability": 9.0, "GlobalMemoryMb": 80000, "MaxSupportedVersion": 12040},
    ]
    offer = ev.Offer(
        cpus=1, memory_mb=500, disk_kb=5000, attributes={}, gpus=gpus, ports=(90, 99), resources={"tape": 2}
    )
    ad = job("request_gpus = 1", "request_tape = 2", "host_ports = 80", "+Requirements = true", line)
    share = fit.judge(ad, Machine("a", offer), 0)
    assert (share.suitable_gpus, share.amounts["tape"], share.fixed_ports) == (suitable, 2, (80,))


@pytest.mark.parametrize(
    ("lines", "account"),
    [
        ("", "ada"),
        ("accounting_group = lab", "lab.ada"),
        ("accounting_group = lab\naccounting_group_user = ben", "lab.ben"),
        ('+AccountingGroup = "lab.ben"', "lab.ben"),
        ("accounting_group = lab\nnice_user = true", "nice-user.ada"),
    ],
)
def test_the_scheduler_reads_accounts_licences_and_times(job, lines, account):
    ad = job(lines, "concurrency_limits = db:1., matlab:.5", "max_wall_time = 1m")
    ad["Owner"] = "ada"
    demand = Demand.of(ad, 0)
    assert (demand.account, demand.licences, demand.most_s) == (account, {"db": 1, "matlab": 0.5}, 60)


@pytest.mark.parametrize(
    ("lines", "needs"),
    [
        ("container_image = a.sif", ["HasContainer", "HasSIF"]),
        ("container_image = image", ["HasContainer", "HasSandboxImage"]),
        ("container_image = docker://debian", ["HasContainer", "HasDockerURL"]),
        ("docker_image = debian", ["HasDocker"]),
        ('+SingularityImage = "/images/a"', ["HasSingularity"]),
        ("docker_image = debian\n+Requirements = true", ["HasDocker"]),
        ("request_tape = 1", ["Tape"]),
    ],
)
def test_a_job_requires_what_it_will_use(job, lines, needs):
    ad = job(lines, "requirements = TARGET.Arch =!= 1 && TARGET.OpSys =!= 1")
    plain = {"Disk": 9999, "Memory": 9999, "HasFileTransfer": True}

    def matches(names):
        return ad.evaluate("Requirements", ClassAd(plain | dict.fromkeys(names, 1))) in (True, 1)

    assert matches(needs)
    assert not any(matches(set(needs) - {lacking}) for lacking in needs)


def test_each_rank_is_a_job(expand):
    lines = "universe = parallel", "arguments = $(Node) $(Step) $(role)"
    counts = "machine_count = 1", "queue role in head", "machine_count = 2", "queue 2 role in hand"
    ads = list(expand(*lines, *counts).ads())
    assert [ad["Args"] for ad in ads] == ["0 0 head", "1 0 hand", "2 0 hand", "3 1 hand", "4 1 hand"]
    assert {(ad["JobUniverse"], ad["MinHosts"], ad["MaxHosts"]) for ad in ads} == {(11, 5, 5)}


PARALLEL = "universe = parallel\nmachine_count = 2\n"


@pytest.mark.parametrize(
    ("lines", "line", "words"),
    [
        ("host_ports = 80, 70000", 2, "from 1 to 65535"),
        ("host_ports = 80, 80", 2, "twice"),
        ("request_ports = -1", 2, "0 or more"),
        ("request_tape = -1", 2, "0 or more"),
        ("concurrency_limits = db:0", 2, "NAME:AMOUNT"),
        ("concurrency_limits = db\nconcurrency_limits_expr = Owner", 2, "Remove one"),
        ("accounting_group = my lab", 2, "cannot name an account"),
        ("max_wall_time = 1:30:00", 2, "A time reads like"),
        ("retry_request_memory = 8GB, 2GB", 2, "growing sizes"),
        ("retry_request_memory = 8GB\nretry_request_memory_max = 9GB", 2, "Remove one"),
        ("retry_request_memory_increase = 1GB", 2, "where to stop"),
        ("checkpoint_interval = 1h", 2, "Add checkpoint_signal"),
        ("checkpoint_signal = SIGUSR1", 2, "needs checkpoint_exit_code"),
        ("start_from_checkpoint = a.tar\nshould_transfer_files = NO", 2, "needs file transfer"),
        ("universe = docker", 2, "Add docker_image"),
        ("universe = container", 2, "Add container_image"),
        ("docker_image = --privileged", 2, "cannot name a Docker image"),
        ("container_image = a.sif\ndocker_image = debian", 2, "Remove one"),
        ("universe = local\ncontainer_image = a.sif", 2, "cannot run in a container"),
        ("container_image = a.sif\ncontainer_target_dir = srv", 3, "full path"),
        ("universe = parallel\nmachine_count = 0", 3, "Use 1 to"),
        ("universe = parallel\nmachine_count = 999999999", 3, "Use 1 to"),
        (PARALLEL + "max_idle = 1", 4, "start together"),
        (PARALLEL + "queue\nuniverse = vanilla", 5, "Submit them separately"),
        (PARALLEL + "queue\nconcurrency_limits = db", 5, "differ in ConcurrencyLimits"),
    ],
)
def test_mistakes_are_named(expand, lines, line, words):
    with pytest.raises(SubmitError, match=f"job.sub:{line}: .*{words}"):
        expand(lines, "queue")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("gpus_minimum_memory = 8GB", "Add request_gpus"),
        ("machine_count = 4", "Add universe = parallel"),
        ("request_memroy = 4", "Did you mean request_memory"),
        ("start_from_checkpoint = absent.tar", "absent.tar"),
    ],
)
def test_lines_that_would_not_work_get_a_warning(expand, line, words):
    [warning] = expand(line, "queue").warnings
    assert words in warning
