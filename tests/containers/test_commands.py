"""What Roost tells each runtime. `runtimes/` and tests/guest run the real ones, but have no GPU."""

import os

import pytest

from roost.services.platform.container_runtimes import Runtime, Runtimes
from roost.services.worker.containers.podman import full_names
from tests.plans import plan_of
from tests.scheduler.simulation import Simulation

JOB = "docker_image = debian:13\nexecutable = /bin/echo\narguments = --help\n"
GPUS = ["GPU-0a1b2c3d-0000-1111-2222-333344445555", "MIG-9f8e7d6c-0000-1111-2222-333344445555"]


@pytest.fixture
def plan(tmp_path):
    def plan(engine, text, **given):
        made = plan_of(tmp_path, text, **given)
        made.runtimes = Runtimes(Runtime("apptainer", "/bin/apptainer"), Runtime(engine, f"/bin/{engine}"))
        return made

    return plan


@pytest.mark.parametrize(
    ("engine", "options"),
    [
        ("docker", [f'--gpus="device={GPUS[0]},{GPUS[1]}"']),
        ("podman", [f"--device=nvidia.com/gpu={gpu}" for gpu in GPUS]),
    ],
)
def test_an_engine_is_given_the_jobs_gpus_by_their_whole_names(plan, engine, options):
    argv = plan(engine, JOB, gpus=GPUS).spawn_order({}, first_start=True)["argv"]
    assert set(argv) >= set(options) and not [word for word in argv if "VISIBLE_DEVICES" in word]


def test_apptainer_is_given_the_driver_and_the_jobs_gpus(plan):
    order = plan("podman", JOB.replace("docker_image = debian:13", "container_image = a.sif"), gpus=GPUS)
    order = order.spawn_order({}, first_start=True)
    assert "--nv" in order["argv"] and order["env"]["APPTAINERENV_CUDA_VISIBLE_DEVICES"] == ",".join(GPUS)


@pytest.mark.parametrize(
    ("lines", "given", "networking"),
    [
        ("", {"ports": [9000]}, ["--publish=9000:9000"]),
        ("", {"hosts": ["a"], "ports": [9000]}, ["--network=host"]),
        ("docker_network_type = none", {"ports": [9000]}, ["--network=none"]),
    ],
)
def test_ports_are_published_unless_the_network_has_no_use_for_that(plan, lines, given, networking):
    argv = plan("docker", JOB + lines, **given).spawn_order({}, first_start=True)["argv"]
    assert [word for word in argv if word.startswith(("--network", "--publish"))] == networking


def test_variables_stay_off_the_command_line_unless_they_would_steer_the_client(plan):
    order = plan("docker", JOB + 'environment = "TOKEN=secret DOCKER_CONFIG=/job"').spawn_order({}, True)
    assert "--env=TOKEN" in order["argv"] and "secret" not in str(order["argv"])
    assert order["env"]["TOKEN"] == "secret"
    assert "--env=DOCKER_CONFIG=/job" in order["argv"]
    assert order["env"].get("DOCKER_CONFIG") == os.environ.get("DOCKER_CONFIG")


@pytest.mark.parametrize(
    ("line", "runtime"),
    [
        ("docker_image = debian", "podman"),
        ("container_image = docker://debian", "podman"),
        ("container_image = debian.sif", "apptainer"),
        ('+SingularityImage = "docker://debian"', "apptainer"),
    ],
)
def test_the_runtime_follows_from_the_image(plan, line, runtime):
    assert plan("podman", f"shell = true\n{line}").container.runtime.name == runtime


@pytest.mark.parametrize(
    ("name", "pulled"),
    [
        ("debian:13", "docker.io/library/debian:13"),
        ("python:3.13", "docker.io/library/python:3.13"),
        ("tensorflow/tensorflow", "docker.io/tensorflow/tensorflow"),
        ("example.org/lab/tools", "example.org/lab/tools"),
        ("registry:5000/tools", "registry:5000/tools"),
        ("localhost/tools", "localhost/tools"),
    ],
)
def test_podman_is_told_the_name_that_docker_would_pull(name, pulled):
    assert full_names(name)[-1] == pulled


def test_why_asks_for_a_runtime_where_there_is_none(tmp_path):
    pool = Simulation()
    wanted = plan_of(tmp_path, JOB).job["Requirements"].clauses()
    pool.submit(1, {"Requirements": {"expr": next(str(each) for each in wanted if "Docker" in str(each))}})
    assert "install podman or docker" in str(pool.why("1.0")).lower()


def test_an_engines_client_runs_outside_the_jobs_folder(plan):
    """Podman leaves a file in its own after a kill for memory."""
    made = plan("podman", JOB)
    order = made.spawn_order({}, first_start=True)
    assert f"--workdir={made.cwd}" in order["argv"]
    assert os.path.isdir(order["cwd"]) and order["cwd"] not in (made.cwd, made.scratch.path)
