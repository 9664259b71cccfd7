"""Which jobs a worker in a Slurm allocation takes as its time runs out."""

import pytest

from roost.formats.classad import ClassAd, parse
from roost.services.cloud import catalogue
from roost.services.model.settings.clouds import CloudSettings

CLOUD = CloudSettings(driver="slurm", max_vms=1, cpus=1, memory=100, time_limit="10h", worker={"start": "Ok"})
NOW = 1_800_000_000


@pytest.mark.parametrize(
    ("job", "needs_s"),
    [
        ({}, 3600),
        ({"MaxWallTime": 60}, 60),
        ({"AllowedJobDuration": 30_000}, 30_000),
        ({"MaxWallTime": 90_000, "SuccessCheckpointExitCode": 85}, 3600),
    ],
)
def test_a_job_is_taken_until_it_would_not_end_in_time(job, needs_s):
    start = parse(catalogue.worker_settings("c", CLOUD, "default", "vm")["start"])
    ad = ClassAd(job | {"Ok": True})
    assert start.holds(ClassAd(), ad, NOW)
    assert start.holds(ClassAd({"EndsAt": NOW + needs_s}), ad, NOW)
    assert not start.holds(ClassAd({"EndsAt": NOW + needs_s}), ad, NOW + 1)
    assert not start.holds(ClassAd(), ClassAd(job | {"Ok": False}), NOW)


def test_its_script_never_powers_a_node_off():
    assert "poweroff" not in catalogue.boot_script(CLOUD, "vm", {}, "token")
