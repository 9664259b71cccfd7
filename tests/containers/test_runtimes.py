"""What Roost tells each runtime. A script stands in for it, so no container is run here."""

import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from roost.services.platform import container_runtimes as runtimes
from roost.services.platform.container_runtimes import Runtime, Runtimes
from roost.services.worker.files import inputs
from roost.services.worker.plan import RunError
from tests.plans import plan_of
from tests.pools import read, script, until
from tests.scheduler.simulation import Simulation

JOB = "docker_image = debian:13\nexecutable = /bin/echo\narguments = --help\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def install(name, cases="", apptainer=None):
        path = script(tmp_path / name, f'echo "$*" >> {tmp_path}/calls\ncase $1 in {cases} esac')
        engine = Runtime(name, str(path))
        monkeypatch.setattr(runtimes, "find", lambda: Runtimes(apptainer, engine))

    return install


def order_of(text, **given):
    return plan_of(Path.cwd(), text, **given).spawn_order({}, first_start=True)


def verbs():
    return [line.split()[0] for line in (read("calls") or "").splitlines()]


def test_docker_gets_the_jobs_share(install, tmp_path):
    install("docker")
    argv = order_of(JOB + "request_memory = 256", gpus=["GPU-a", "GPU-b"], ports=[9000])["argv"]
    assert argv[-4:] == ["--", "debian:13", "/bin/echo", "--help"]
    assert set(argv) >= {
        *("--rm", "--init", "--interactive", "--memory=256m", "--memory-swap=256m", "--cpu-shares=200"),
        *('--gpus="device=GPU-a,GPU-b"', "--publish=9000:9000", f"--user={os.getuid()}:{os.getgid()}"),
        f"--workdir={tmp_path}",
        f"--mount=type=bind,source={tmp_path},destination={tmp_path}",
    }
    assert "--env=CUDA_VISIBLE_DEVICES" not in argv


@pytest.mark.parametrize(("uid", "user"), [(0, "--user=0:0"), (1000, "--userns=keep-id")])
def test_podman_keeps_the_user_and_names_each_gpu(install, monkeypatch, uid, user):
    install("podman")
    monkeypatch.setattr(os, "getuid", lambda: uid)
    argv = order_of(JOB, gpus=["0", "1"])["argv"]
    assert set(argv) >= {user, "--device=nvidia.com/gpu=0", "--device=nvidia.com/gpu=1"}


@pytest.mark.parametrize(
    ("lines", "given", "ending"),
    [
        ("executable =", {}, ["--", "debian:13", "--help"]),
        ("docker_override_entrypoint = true", {}, ["--entrypoint=/bin/echo", "--", "debian:13", "--help"]),
        ("", {"hosts": ["a"], "ports": [9000]}, ["--network=host", "--", "debian:13", "/bin/echo", "--help"]),
        ("docker_network_type = none", {}, ["--network=none", "--", "debian:13", "/bin/echo", "--help"]),
    ],
)
def test_entrypoints_and_networks(install, lines, given, ending):
    install("docker")
    assert order_of(JOB + lines, **given)["argv"][-len(ending) :] == ending


def test_variables_stay_off_the_command_line_unless_they_would_steer_the_client(install):
    install("docker")
    order = order_of(JOB + 'environment = "TOKEN=secret DOCKER_CONFIG=/job"')
    assert "--env=TOKEN" in order["argv"] and "secret" not in str(order["argv"])
    assert order["env"]["TOKEN"] == "secret"
    assert "--env=DOCKER_CONFIG=/job" in order["argv"] and order["env"].get("DOCKER_CONFIG") != "/job"


@pytest.mark.parametrize(
    ("line", "runtime"),
    [
        ("docker_image = debian", "podman"),
        ("container_image = docker://debian", "podman"),
        ("container_image = debian.sif", "apptainer"),
        ('+SingularityImage = "docker://debian"', "apptainer"),
    ],
)
def test_the_runtime_follows_from_the_image(install, tmp_path, line, runtime):
    install("podman", apptainer=Runtime("apptainer", "/absent/apptainer"))
    assert plan_of(tmp_path, f"shell = true\n{line}").container.runtime.name == runtime


def test_apptainer_unpacks_images_where_the_worker_will_delete_them(install, tmp_path):
    install("podman", apptainer=Runtime("apptainer", "/absent/apptainer"))
    order = order_of("container_image = a.sif", gpus=["0"])
    assert order["env"]["APPTAINER_TMPDIR"] == f"{tmp_path}/1.0.1-image" and "--nv" in order["argv"]


def test_a_machine_advertises_only_what_works(tmp_path, monkeypatch):
    script(tmp_path / "podman", "exit 0")
    script(tmp_path / "apptainer", "echo no user namespaces >&2; exit 255")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(runtimes, "find", runtimes.find.__wrapped__)
    assert runtimes.attributes() == {"HasContainer": True, "HasDockerURL": True, "HasDocker": True}


def test_an_image_that_cannot_be_pulled_holds_the_job(install, tmp_path):
    install("docker", "create) echo manifest unknown >&2; exit 1;;")
    with pytest.raises(RunError, match="debian:13 with docker: manifest unknown") as caught:
        inputs.copy_in(plan_of(tmp_path, JOB + "docker_pull_policy = always"), threading.Event())
    assert caught.value.code == 35 and read("calls").startswith("create --pull=always ")


def test_the_trial_container_is_removed(install, tmp_path):
    install("docker", "ps) echo abc123;;")
    inputs.copy_in(plan_of(tmp_path, JOB), threading.Event())
    assert read("calls").endswith("rm --force abc123\n")


def test_the_container_is_paused_and_removed_with_its_client(install):
    install("docker", "run) exec sleep 600;;")
    order = order_of(JOB)
    client = subprocess.Popen(order["argv"], env=order["env"])
    try:
        until(lambda: verbs() == ["run"])
        for number, verb in ((signal.SIGSTOP, "pause"), (signal.SIGCONT, "unpause"), (signal.SIGKILL, "rm")):
            client.send_signal(number)
            until(lambda verb=verb: verbs()[-1] == verb)
    finally:
        client.kill()
        client.wait()
    name = next(word for word in order["argv"] if word.startswith("--name=")).removeprefix("--name=")
    assert read("calls").endswith(f"rm --force {name}\n")


def test_why_asks_for_a_runtime_where_there_is_none(tmp_path):
    pool = Simulation()
    wanted = plan_of(tmp_path, JOB).job["Requirements"].clauses()
    pool.submit(1, {"Requirements": {"expr": next(str(each) for each in wanted if "Docker" in str(each))}})
    assert "install podman or docker" in str(pool.why("1.0")).lower()


def test_a_command_enters_an_engines_running_container(install, tmp_path):
    install("podman", "ps) echo 1f2e;;")
    plan = plan_of(tmp_path, JOB + '+AttachedTo = "24x80"')
    assert "--tty" in plan.spawn_order({}, first_start=True)["argv"]
    argv = plan.entry_order({}, ["top", "-b"], {"TERM": "vt100"}, True)["argv"]
    assert argv[1:] == ["exec", "--interactive", "--tty", "--env=TERM=vt100", "1f2e", "top", "-b"]
