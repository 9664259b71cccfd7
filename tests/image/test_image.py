"""The Dockerfile and compose.yaml, used as docs/deploying.md says. The tests share one pool, in order."""

import json
import re
import shlex
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.hosts.namespaces import eventually
from tests.image import engine
from tests.image.engine import PROJECT

pytestmark = pytest.mark.timeout(3600)

PATIENCE_S = 600
MANUAL = (PROJECT / "docs/deploying.md").read_text()
OFFERS = {"head1": 0, "head2": 0, "head3": 0, "worker1": 2, "worker2": 2}
# It takes a while to save, as real programs do.
SAVER = """#!/bin/sh
if [ -e state ]; then echo resumed; exit; fi
trap 'sleep 5; touch state; exit 1' TERM
touch "$1"
while :; do sleep 1; done
"""


class Deployment:
    def __init__(self, podman, clone):
        self.podman, self.clone = podman, clone

    def compose(self, line):
        return self.podman.compose(self.clone, *shlex.split(line))

    def build_and_start(self):
        with self.podman.online():
            self.compose(in_manual(r"docker compose (up .*)"))
        self.wait_for_machines()

    def wait_for_machines(self):
        def offers():
            machines = json.loads(self.compose("exec head1 sh -c 'roost status --json || echo []'"))
            return {each["machine"]: each["cpus"] for each in machines if each["present"]}

        eventually(lambda: offers() == OFFERS, PATIENCE_S)

    def ada(self, line, head="head1"):
        return self.compose(f"exec {head} su - ada -c {shlex.quote(line)}")

    def submit(self, text):
        return self.ada(f'eval "$(roost env)"; echo {shlex.quote(text)} | condor_submit -terse').split()[0]

    def start_saver(self, name):
        self.ada(f"echo {shlex.quote(SAVER)} >saver; chmod +x saver")
        job = self.submit(
            f"executable = saver\narguments = /home/ada/{name}.ready\noutput = {name}.out\n"
            "should_transfer_files = YES\nwhen_to_transfer_output = ON_EXIT_OR_EVICT\nqueue"
        )
        self.ada(f"timeout {PATIENCE_S} sh -c 'until [ -e {name}.ready ]; do sleep 1; done'")
        return job

    def runs(self, job):
        query = f"SELECT outcome, resumed FROM runs WHERE cluster = {job.partition('.')[0]} ORDER BY run"
        return [
            (run["outcome"], run["resumed"]) for run in json.loads(self.ada(f"roost sql --json '{query}'"))
        ]

    def assert_resumes(self, job):
        eventually(lambda: len(self.runs(job)) > 1, PATIENCE_S)
        assert self.runs(job)[0] == ("evicted", False)
        self.ada(f"timeout {PATIENCE_S} roost wait {job}")
        assert self.runs(job)[-1] == ("completed", True)


def in_manual(pattern):
    return re.search(pattern, MANUAL)[1]


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """From a copy of the working tree, with an account for Ada."""
    clone = tmp_path_factory.mktemp("clone") / "roost"
    shutil.copytree(PROJECT, clone, symlinks=True, ignore=shutil.ignore_patterns(".venv*", ".*_cache"))
    with (clone / "Dockerfile").open("a") as dockerfile:
        print(in_manual(r"(RUN useradd .*)"), file=dockerfile)
    [base] = re.findall(r"^FROM (debian:\S+)", (clone / "Dockerfile").read_text(), re.MULTILINE)
    with engine.running(tmp_path_factory.mktemp("engine"), PROJECT / ".venv-image/base.tar", base) as podman:
        deployment = Deployment(podman, clone)
        deployment.build_and_start()
        deployment.compose(in_manual(r"docker compose (exec .* add-user ada)"))
        yield deployment
        # pytest shows this if a test has failed.
        print(deployment.compose("logs"))


def test_five_hosts_of_one_image_make_a_healthy_pool(pool):
    containers = map(json.loads, pool.compose("ps --format json").splitlines())
    assert {each["Service"]: each["Image"].rpartition("/")[2] for each in containers} == dict.fromkeys(
        OFFERS, "roost:latest"
    )
    findings = json.loads(pool.compose("exec head3 roost doctor --json"))
    assert {each["status"] for each in findings} == {"ok"}


def test_a_job_runs_on_a_worker_as_its_owner_who_cannot_read_the_token(pool):
    said = pool.ada("roost run -- sh -c 'hostname; whoami; cat /run/roost/workers/token 2>&1; true'", "head2")
    machine, user, refusal = said.splitlines()
    assert machine in ("worker1", "worker2") and user == "ada" and refusal.endswith("Permission denied")


def test_a_user_with_no_account_is_not_added(pool):
    with pytest.raises(subprocess.CalledProcessError):
        pool.compose("exec head1 roost-container add-user ben")
    assert "ben" not in pool.compose("exec head1 roost credentials")


def test_a_worker_can_be_added_long_after_the_start(pool):
    credentials = json.loads(pool.compose("exec head1 roost credentials --json"))
    [token] = [each for each in credentials if each["role"] == "token"]
    assert datetime.fromisoformat(token["expires_at"]) > datetime.now(UTC) + timedelta(days=365)


def test_a_job_that_passes_its_memory_limit_is_held(pool):
    hog = "import time; held = b'x' * 300_000_000; time.sleep(3600)"
    job = pool.submit(f'shell = python3 -c "{hog}"\nrequest_memory = 100\nqueue')
    eventually(lambda: f"{job} held (code 34)" in pool.ada(f"roost why {job}"), PATIENCE_S)
    pool.ada(f"roost rm {job}")


def test_down_and_up_keep_checkpoints_and_the_files_that_jobs_left(pool):
    leaver = pool.submit(
        "shell = touch sent; echo kept >left\n"
        "transfer_output_files = sent\nshould_transfer_files = YES\nqueue"
    )
    pool.ada(f"roost wait {leaver}")
    saver = pool.start_saver("down")
    pool.compose("down")
    pool.compose("up --detach")
    pool.wait_for_machines()
    pool.assert_resumes(saver)
    assert pool.ada(f"roost fetch {leaver} >&2; cat down.out left") == "resumed\nkept\n"


def test_a_head_whose_volume_was_emptied_rejoins(pool):
    pool.compose("stop head1")
    assert pool.ada("roost run -- echo still here", "head2") == "still here\n"
    history = pool.ada("roost history", "head2")
    pool.compose("run --rm --no-deps --entrypoint find head1 /var/lib/roost -mindepth 1 -delete")
    pool.compose("start head1")
    pool.wait_for_machines()
    assert pool.compose("exec head1 roost history") == history


def test_a_new_build_brings_new_code_to_every_host_and_jobs_resume(pool):
    saver = pool.start_saver("build")
    project = pool.clone / "pyproject.toml"
    project.write_text(re.sub(r'(?m)^(version = ".*)"', r'\1+changed"', project.read_text()))
    pool.build_and_start()
    assert all(pool.compose(f"exec {host} roost version").endswith("+changed\n") for host in OFFERS)
    pool.assert_resumes(saver)
