"""compose.yaml with no Docker engine: its commands, settings and volumes, on hosts made of namespaces."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.hosts.namespaces import eventually, network
from tests.pools import write

PROJECT = Path(__file__).parents[2]
DOCKERFILE = (PROJECT / "Dockerfile").read_text()


@pytest.fixture(scope="module")
def compose():
    """As docker-compose reads the file, which it also checks, less the service that only builds the image."""
    command = ["docker-compose", "--file", PROJECT / "compose.yaml", "config", "--format", "json"]
    read = json.loads(subprocess.check_output(command))
    del read["services"]["image"]
    return read


def contain(hosts, service, volumes):
    host = hosts.add(service["hostname"])
    [script] = re.findall(r"^COPY (deploy/\S+)", DOCKERFILE, re.MULTILINE)
    shutil.copy(PROJECT / script, host.folder)
    image = dict(re.findall(r"^ENV (ROOST_\w+)=(.*)", DOCKERFILE, re.MULTILINE))
    host.environment |= image | service["environment"] | {"PATH": f"{host.folder}:{host.environment['PATH']}"}
    for volume in service["volumes"]:
        (volumes / volume["source"]).mkdir(parents=True, exist_ok=True)
        host.mount(volumes / volume["source"], volume["target"], "ro" if volume.get("read_only") else "rw")
    return host


def test_workers_share_no_volume_but_the_users_and_the_join_token(compose):
    services = compose["services"].values()
    for worker in (each for each in services if each["command"] == ["worker"]):
        of_others = {
            volume["source"] for each in services if each is not worker for volume in each["volumes"]
        }
        shared = [each for each in worker["volumes"] if each["source"] in of_others]
        assert {each["source"]: "read_only" in each for each in shared} == {
            "users": False,
            "join-token": True,
        }


@pytest.mark.timeout(600)
def test_the_pool_starts_and_runs_a_job_that_cannot_read_the_token(compose, tmp_path):
    entry_point = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[1])
    volumes = tmp_path / "volumes"
    with network(tmp_path) as made:
        hosts = {name: contain(made, service, volumes) for name, service in compose["services"].items()}
        for name, service in compose["services"].items():
            hosts[name].start(*entry_point, *service["command"])
        eventually(lambda: all("keeper" in host.processes() for host in hosts.values()), 300)

        job = "shell = hostname; cat /run/roost/workers/token 2>&1; true\noutput = out\nqueue\n"
        write(volumes / "users/work/job.sub", job).parent.chmod(0o777)
        hosts["head2"].shell("cd /home/work; roost submit job.sub --wait")
        machine, refusal = hosts["head1"].run("cat", "/home/work/out").splitlines()
        assert machine in ("worker1", "worker2") and refusal.endswith("Permission denied")

        def offers():
            machines = json.loads(hosts["head3"].run("roost", "status", "--json"))
            return {each["machine"]: each["cpus"] for each in machines if each["present"]}

        eventually(lambda: offers() == {"head1": 0, "head2": 0, "head3": 0, "worker1": 2, "worker2": 2})
        assert [path.name for path in (volumes / "join-token").iterdir()] == ["token"]
        assert {path.stat().st_mode & 0o777 for path in volumes.glob("*-token*/*")} == {0o600}
