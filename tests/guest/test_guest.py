"""A whole pool under the shipped units, on a real systemd and kernel. The tests share one guest, in order."""

import json
import shlex
from pathlib import Path

import pytest

from tests.guest.machine import Guest

pytestmark = pytest.mark.timeout(2 * 3600)

ON_HEAD, ON_NODE = 'requirements = Machine == "head"', 'requirements = Machine == "node"'
# The jobs of a cluster, in this order.
PLAIN, PODMAN, DOCKER = range(3)
THREE_WAYS = f"{ON_HEAD}\nqueue\ndocker_image = tools\nqueue\n{ON_NODE}\nqueue"
STARTING = (
    "systemctl enable --no-reload roost-head roost-worker",
    "systemctl start roost-head",
    "roost token | install -m 600 -o carrier /dev/stdin /etc/roost/worker.token",
    "systemctl start roost-worker",
    "runuser -u alice -- env ROOST_HOME=/home/alice/.roost roost login $(roost users add alice)",
)
LASTING = """
trap 'echo saved > state; exit 85' TERM
if [ -e state ]; then sleep 200000 & else sleep 100000 & fi
wait
"""


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    guest = Guest(tmp_path_factory.mktemp("guest"))
    try:
        guest.install()
        guest.boot()
        guest.run(Path(__file__).with_name("set_up.sh").read_text())
        for command in STARTING:
            guest.run(command)
        yield guest
    finally:
        guest.cut_power()
        (guest.folder / "disk").unlink(missing_ok=True)


def as_alice(command):
    inside = shlex.quote(f"cd; {command}")
    variables = "ROOST_HOME=/home/alice/.roost XDG_RUNTIME_DIR=/run/user/1000"
    return f"runuser -u alice -- env {variables} sh -ec {inside}"


def submit(guest, name, script, lines):
    guest.write(f"/home/alice/{name}.sh", f"#!/bin/sh\n{script}\n", 0o755)
    start = f"executable = {name}.sh\noutput = {name}.$(Process)\nerror = {name}.err$(Process)"
    text = f"{start}\nshould_transfer_files = YES\nrequest_memory = 128\n{lines}\n"
    guest.write(f"/home/alice/{name}.sub", text)
    [submitted] = json.loads(guest.run(as_alice(f"roost submit --json {name}.sub 2>/dev/null")))
    return submitted["cluster"]


def rows(guest, query):
    return json.loads(guest.run(f"roost sql --format json {shlex.quote(query)}"))


def finish(guest, cluster):
    guest.attempt(f"roost wait {cluster}")
    return rows(guest, f"SELECT * FROM jobs WHERE cluster = {cluster} ORDER BY proc")


def sleepers(guest, seconds):
    """The pids of the three lasting jobs' `sleep`, once all are there."""
    guest.until(f"[ $(pgrep -cfx 'sleep {seconds}') = 3 ]")
    return guest.run(f"pgrep -fx 'sleep {seconds}'").split()


def memory_limits_mb(guest, pids):
    files = (f"/sys/fs/cgroup$(cut -d: -f3 /proc/{pid}/cgroup)/memory.max" for pid in pids)
    return sorted(int(each) // 2**20 for each in guest.run(f"cat {' '.join(files)}").split())


def outcomes(guest, cluster):
    found = rows(guest, f"SELECT proc, outcome FROM runs WHERE cluster = {cluster} ORDER BY run")
    return [[each["outcome"] for each in found if each["proc"] == proc] for proc in (PLAIN, PODMAN, DOCKER)]


@pytest.fixture(scope="module")
def engines(guest):
    """Both machines have started a container, and alice's store on the head has the image too."""
    guest.until("grep podman /var/lib/roost/worker/container-runtimes.json")
    guest.until("grep docker /var/lib/roost-worker/joined/node/worker/container-runtimes.json")
    # There is no registry to pull from. A first job makes her store.
    lines = f"docker_image = tools\ndocker_pull_policy = never\n{ON_HEAD}\nqueue"
    [job] = finish(guest, submit(guest, "first", "true", lines))
    assert "docker_pull_policy is never" in job["hold_reason"]
    store = guest.run("echo /var/lib/roost-scratch/*.images/alice.1000")
    folders = f"XDG_DATA_HOME={store}/data XDG_CONFIG_HOME={store}/config"
    folders += " XDG_RUNTIME_DIR=$(echo /run/roost-podman/*)"
    podman = f"env {folders} USER=none STORAGE_OPTS=.ignore_chown_errors=true podman"
    guest.run(f"cd /; runuser -u alice -- {podman} import --change ENV=PATH=/bin /opt/image.tar tools")


@pytest.fixture(scope="module")
def lasting(guest, engines):
    cluster = submit(guest, "lasting", LASTING, f"checkpoint_exit_code = 85\n{THREE_WAYS}")
    sleepers(guest, 100000)
    return cluster


def test_each_job_runs_under_the_right_account_and_keeps_its_exit(guest, engines):
    jobs = finish(guest, submit(guest, "who", "id -u; cat /greeting 2>/dev/null; exit 125", THREE_WAYS))
    assert [(job["exit_code"], job["hold_reason"]) for job in jobs] == [(125, None)] * 3
    printed = guest.run("cd /home/alice; cat who.err? who.?").splitlines()
    assert printed == ["1000", "1000", "from the image", guest.run("id -u carrier"), "from the image"]


def test_the_kernel_enforces_a_memory_limit(guest, engines):
    jobs = finish(guest, submit(guest, "greedy", "dd if=/dev/zero of=/dev/null bs=400M count=1", THREE_WAYS))
    assert all("its memory limit of 128 MB" in job["hold_reason"] for job in jobs), jobs
    # A sample would say how much it used. Podman's cgroup has room for its helpers, so one may come first.
    assert all("needed more than" in jobs[each]["hold_reason"] for each in (PLAIN, DOCKER))
    guest.until("[ $(find /sys/fs/cgroup -regex '.*/roost-[0-9a-f]+' | wc -l) = 0 ]")
    # Podman makes this file in its client's folder.
    assert guest.run("find /home/alice /var/lib/roost-scratch -name oom") == ""


def test_dockers_own_failures_hold_the_job(guest, engines):
    lines = f"docker_image = tools\n{ON_NODE}\nrequest_gpus = 1\nqueue\n"
    lines += "request_gpus = 0\nexecutable = /bin/absent"
    no_device, no_program = finish(guest, submit(guest, "faulty", "true", f"{lines}\nqueue"))
    assert "could not select device driver" in no_device["hold_reason"]
    assert "it has no program /bin/absent" in no_program["hold_reason"]
    assert guest.run("docker ps --all --quiet") == ""


def test_a_shell_is_in_the_jobs_cgroup_or_container(guest, lasting):
    assert memory_limits_mb(guest, sleepers(guest, 100000)) == [128, 128, 192]
    cgroup = guest.run(as_alice(f"roost shell {lasting}.{PLAIN} -- cat /proc/self/cgroup"))
    assert (
        cgroup in guest.run("for pid in $(pgrep -fx 'sleep 100000'); do cat /proc/$pid/cgroup; done").split()
    )
    for job in (PODMAN, DOCKER):
        typed = f"echo typed | roost shell {lasting}.{job} -- cat /greeting -"
        assert guest.run(as_alice(typed)) == "from the image\ntyped"
    typed = f"echo '[ -t 0 ] && cat /greeting; exit 7' | roost shell --pty {lasting}.{DOCKER} -- sh"
    status, printed = guest.attempt(as_alice(typed))
    assert status == 7 and "from the image" in printed


def test_a_docker_job_is_measured_and_can_be_suspended(guest, lasting):
    # Docker's client, which is not to count, has several times as much.
    code = f"import roost; print(*(use.memory_mb for use in roost.Client().current_use({lasting})))"
    used_mb = [float(each) for each in guest.run(f"python -c '{code}'").split()]
    assert len(used_mb) == 3 and all(each < 3 for each in used_mb)
    [run] = rows(guest, f"SELECT peak_memory_kb FROM runs WHERE cluster = {lasting} AND proc = {DOCKER}")
    assert run["peak_memory_kb"] > 0
    is_stopped = "pgrep --runstates T -u carrier -fx 'sleep 100000'"
    guest.run(as_alice(f"roost suspend {lasting}.{DOCKER}"))
    guest.until(is_stopped)
    guest.run(as_alice(f"roost continue {lasting}.{DOCKER}"))
    guest.until(f"! {is_stopped}")


def test_a_restart_of_the_units_spares_the_jobs_and_their_limits(guest, lasting):
    pids = sleepers(guest, 100000)
    guest.run("systemctl restart roost-head roost-worker")
    guest.until(as_alice(f"roost tail {lasting}.{DOCKER}"))
    assert sleepers(guest, 100000) == pids and memory_limits_mb(guest, pids) == [128, 128, 192]
    assert outcomes(guest, lasting) == [[None]] * 3


def test_jobs_checkpoint_at_a_shutdown_and_go_on_after_the_boot(guest, lasting):
    guest.reboot()
    assert memory_limits_mb(guest, sleepers(guest, 200000)) == [128, 128, 192]
    assert outcomes(guest, lasting) == [["evicted", None]] * 3


def test_after_a_power_cut_jobs_go_on_and_no_container_is_left(guest, lasting):
    guest.cut_power()
    guest.boot()
    sleepers(guest, 200000)
    assert outcomes(guest, lasting) == [["evicted", "lost", None]] * 3
    guest.run(f"roost rm {lasting}; systemctl stop roost-worker roost-head")
    assert guest.run("docker ps --all --quiet; pgrep -a -u alice,carrier || true") == ""


def test_a_personal_pool_uses_the_cgroup_that_its_user_delegates(guest):
    guest.run("systemctl start user@1000")
    guest.write(
        "/home/alice/limit.sh",
        "#!/bin/sh\ncat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max\n",
        0o755,
    )
    guest.write(
        "/home/alice/limit.sub", "executable = limit.sh\noutput = limit\nrequest_memory = 128\nqueue\n"
    )
    commands = """
        export ROOST_HOME=/home/alice/personal ROOST_SPLIT_SERVICES=false ROOST_CONTAINER_RUNTIMES=[]
        systemd-run --user --scope -p Delegate=yes roost up
        roost submit --wait limit.sub
        roost down
    """
    guest.run(as_alice(commands))
    assert int(guest.run("cat /home/alice/limit")) == 128 * 2**20


def test_a_cgroup_that_was_not_delegated_is_left_alone(guest):
    code = "from roost.services.platform import cgroups as c; c.step_aside(); print(c.usable_parent())"
    guest.run("systemctl start user@1000")
    assert guest.run(as_alice(f"exec systemd-run --quiet --user --scope python -c '{code}'")) == "None"


def test_rootless_podman_passes_its_trial_with_the_users_own_ids(guest):
    code = (
        "import threading; from roost.services.worker.containers.trial import Runtime, try_out; "
        'print(try_out(Runtime("podman", "/usr/bin/podman"), "/home/alice", None, threading.Event()))'
    )
    assert "--userns=keep-id" in guest.run(as_alice(f"/opt/roost/bin/python -c '{code}'"))
