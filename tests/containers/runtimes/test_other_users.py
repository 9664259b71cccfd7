"""Podman and Apptainer where users are kept apart: under a user's own account, and on a joined machine."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.containers.runtimes.conftest import offering
from tests.hosts.shared_pools import heads
from tests.pools import is_alive, until
from tests.users.conftest import Person

FAR = {"requirements": 'Machine == "far"'}


def processes_with(words):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == words]


def pids_of_users():
    return [each.pid for each in psutil.process_iter(["uids"]) if each.info["uids"].real]


@pytest.fixture(scope="module")
def head(open_folder):
    # Other users may be unable to reach the folder in which it is installed.
    installed, shown = Path(shutil.which("apptainer")).parents[1], open_folder / "apptainer"
    shown.mkdir()
    subprocess.run(["mount", "--bind", installed, shown], check=True)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", os.environ["PATH"].replace(str(installed), str(shown)))
            patch.setenv("ROOST_SCRATCH", str(open_folder / "scratch"))
            with heads(open_folder, trust_users=False) as [head]:
                patch.setenv("ROOST_SHARED_FILES", "false")
                head.join(open_folder / "far", "far")
                until(lambda: len(offering(head, "HasDocker", "HasSIF")) == 2)
                yield head
                head.client.remove(None, force=True)
        # A deputy ends once it notices that its service has.
        until(lambda: not any(map(is_alive, pids_of_users())))
    finally:
        subprocess.run(["umount", "--lazy", shown], check=True)


@pytest.fixture(scope="module")
def alice(head, open_folder):
    return Person(head, "daemon", open_folder)


@pytest.fixture(scope="module")
def carol(head, open_folder):
    """No machine has an account of her name."""
    return Person(head, "carol", open_folder)


@pytest.fixture
def named(request, image, registry):
    return {
        "podman": {"docker_image": "tools"},
        "apptainer": {"container_image": str(image)},
        "apptainer-pull": {"+SingularityImage": f'"docker://{registry.place}/library/tools"'},
    }[request.param]


@pytest.mark.parametrize("named", ["podman", "apptainer"], indirect=True)
def test_a_job_works_in_its_owners_folder_under_their_account(alice, named):
    assert alice.output_of("cat /greeting; id -u; echo > made", **named) == f"from the image\n{alice.uid}\n"
    assert (alice.folder / "made").stat().st_uid == alice.uid
    (alice.folder / "made").unlink()


@pytest.mark.parametrize("named", ["podman", "apptainer", "apptainer-pull"], indirect=True)
def test_a_job_of_a_user_with_no_account_runs_on_a_joined_machine(carol, named):
    # Root in a container would try to give the file to its owner in the archive, and fail.
    shell = "tar -C / -c greeting | tar -x && cat greeting && id -u"
    printed = carol.output_of(shell, **named, **FAR)
    assert (carol.folder / "err").read_text() == ""
    greeting, uid = printed.splitlines()
    assert greeting == "from the image" and int(uid) > 65535
    (carol.folder / "greeting").unlink()


@pytest.mark.parametrize("named", ["podman", "apptainer"], indirect=True)
def test_on_a_joined_machine_a_job_is_entered_frozen_and_killed(head, alice, named):
    shell = "trap '' TERM; setsid sleep 602 &"
    cluster = alice.start(shell, job_max_vacate_time="0", **named, **FAR)
    [child] = until(lambda: processes_with(["sleep", "602"]))
    assert child.uids().real not in (0, alice.uid)
    assert head.roost("shell", cluster, "--", "cat", "/greeting").stdout == "from the image\n"
    alice.client.suspend(cluster)
    until(lambda: child.status() == psutil.STATUS_STOPPED)
    alice.client.remove(cluster)
    until(lambda: not alice.client.queue(cluster))
    assert not is_alive(child.pid)


def test_each_user_has_images_of_their_own(head, carol, open_folder):
    carol.output_of("true", docker_image="tools", docker_pull_policy="missing", **FAR)
    job = Person(head, "bin", open_folder).run(docker_image="tools", docker_pull_policy="never", **FAR)
    assert job.status == "held" and "docker_pull_policy is never" in job.hold_reason
