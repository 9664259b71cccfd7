"""In a shared pool an image is its owner's data, and restoring one gives no right that its owner lacks."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from roost import RefusedError
from roost.services.platform import spawning
from roost.services.platform.criu import control, trial
from tests.pools import until
from tests.users.conftest import SECRET

PROCESS = {"checkpoint": "process"}
WAITS = "echo ready; until [ -e {place}/gate ]; do sleep 0.05; done"


def held_with_an_image(person, shell):
    cluster = person.submit(shell, **PROCESS)
    until(lambda: person.client.jobs(cluster)[0].started_at)
    until(lambda: b"ready" in person.client.tail(f"{cluster}.0")[0])
    person.client.hold(cluster, checkpoint=True)
    until(lambda: person.client.runs(cluster)[0].outcome)
    assert person.client.jobs(cluster)[0].checkpoints == 1
    return cluster


def test_restored_job_has_its_owners_rights_and_its_new_runs_mark(alice, bob, place, vault):
    (hers := bob.write("private", SECRET, 0o600)).parent.chmod(0o755)
    os.chown(hers, bob.uid, -1)
    shell = f"cat {vault}/secret {hers}; touch {place}/made; grep CapEff /proc/self/status; exec sleep 600"
    cluster = held_with_an_image(alice, f"{WAITS.format(place=place)}; {shell}")
    (place / "gate").touch()
    alice.client.release(cluster)
    [job] = until(lambda: [each for each in psutil.process_iter(["cmdline", "uids"]) if is_hers(each, alice)])
    assert alice.client.tail(f"{cluster}.0")[0] == b"ready\nCapEff:\t0000000000000000\n"
    for process in (job, *job.parents()[:2]):
        assert set(process.uids()) == {alice.uid} and 0 not in process.gids()
    assert not (place / "made").exists()
    alice.client.remove(cluster)
    until(lambda: not job.is_running())


def is_hers(process, person):
    return process.info["cmdline"] == ["sleep", "600"] and process.info["uids"].real == person.uid


def test_image_is_fetched_by_its_owner_alone_and_never_restored_from_a_users_file(alice, bob, place):
    cluster = held_with_an_image(alice, WAITS.format(place=place))
    with pytest.raises(RefusedError):
        bob.client.save_checkpoint(cluster, bob.folder / "image")
    alice.client.save_checkpoint(cluster, alice.folder / "image.tar.zst")
    subprocess.run(["zstd", "-qd", "image.tar.zst"], cwd=alice.folder, check=True)
    (alice.folder / "image.tar").chmod(0o644)
    afresh = alice.output_of(
        "echo afresh; ls images/pstree.img", start_from_checkpoint="image.tar", **PROCESS
    )
    assert afresh == "afresh\nimages/pstree.img\n"


@pytest.fixture
def image(place, vault):
    """Root's own image of a shell, which will say who it is and read a secret."""
    (scratch := place / "scratch").mkdir()
    shell = f"until [ -e {place}/gate ]; do sleep 0.05; done; id -u >{place}/open/uid; cat {vault}/secret"
    (place / "open").mkdir()
    (place / "open").chmod(0o777)
    inside = {"argv": ["/bin/sh", "-c", shell], "env": {"PATH": os.defpath}, "cwd": "/", "restores": False}
    how = inside | {"program": trial.program(), "folder": str(scratch / "criu"), "scratch": str(scratch)}
    order = {
        "cwd": "/",
        "umask": 0o022,
        "tag": 2**41,
        "criu": how,
        **dict.fromkeys(spawning.STREAMS, os.devnull),
    }
    with trial.started(order), control.frozen(scratch / "criu", for_good=True):
        pass
    return order | {"criu": how | {"restores": True}}


def as_hers(order, person):
    for path in [scratch := Path(order["criu"]["scratch"]), *scratch.rglob("*")]:
        shutil.chown(path, person.uid)
    return order | {"account": (person.uid, person.uid, []), "tag": 2**31}


def test_image_that_says_it_is_roots_is_restored_with_its_owners_rights(alice, place, image):
    with trial.started(as_hers(image, alice)) as restored:
        (place / "gate").touch()
        assert restored.wait(60) == 1, "it could not read the secret"
    assert (place / "open/uid").read_text() == "0\n", "though it takes itself for root"
    assert (place / "open/uid").stat().st_uid == alice.uid


def test_image_that_names_a_file_beyond_its_owners_reach_is_not_restored(alice, place, vault, image):
    folder = Path(image["criu"]["folder"])
    shell = f"exec 7<{vault}/secret; touch {place}/open/ready; exec sleep 600"
    opens_it = image | {"criu": image["criu"] | {"argv": ["/bin/sh", "-c", shell], "restores": False}}
    with trial.started(opens_it):
        until((place / "open/ready").exists)
        with control.frozen(folder, for_good=True):
            pass
    with (
        pytest.raises(control.CriuError, match=r"secret.*Permission denied"),
        trial.started(as_hers(image, alice)),
    ):
        pass


def test_damaged_image_is_refused_with_the_reason(alice, image):
    for path in Path(image["criu"]["folder"], control.IMAGES).glob("core-*.img"):
        path.write_bytes(b"\xff" * 100)
    with pytest.raises(control.CriuError, match="damaged"), trial.started(as_hers(image, alice)):
        pass
