"""A cloud's settings, and what they become for a VM."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from roost import RoostError
from roost.services.cloud import catalogue
from roost.services.cloud.drivers import scrubbed
from roost.services.model import settings
from roost.services.model.settings.clouds import require_reachable
from tests.clouds.simulation import cloud_settings
from tests.pools import script

HERE = {"driver": '"local"', "max_vms": 3, "cpus": 2, "memory": '"2GB"'}
COMMAND = {"driver": "command", "command": ["x"], "max_vms": 1, "cpus": 2, "memory": 100}


def load(folder, name="here", **changes):
    lines = [f"{key} = {value}" for key, value in (HERE | changes).items() if value is not None]
    (folder / "pool.toml").write_text("\r\n".join([f"[clouds.{name}]", *lines]), encoding="utf-8-sig")
    return settings.load(folder / "pool.toml", {})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"driver": '"azure"'}, "bad setting `clouds.here.driver`"),
        ({"driver": None}, "`clouds.here.driver` is missing"),
        ({"max_vms": None}, "`clouds.here.max_vms` is missing"),
        ({"max_vms": -1}, "bad setting `clouds.here.max_vms`"),
        ({"memory": '"lots"'}, "bad setting `clouds.here.memory` .* is not a size"),
        ({"idle_timeout": '"soon"'}, "bad setting `clouds.here.idle_timeout`"),
        ({"price": "nan"}, "bad setting `clouds.here.price`"),
        ({"idle_timout": 5}, "unknown setting `clouds.here.idle_timout` .* `clouds.here.idle_timeout`"),
        ({"types.big.cpu": 5}, "unknown setting `clouds.here.types.big.cpu` .* `clouds.here.types.big.cpus`"),
        ({"cpus": None}, "`clouds.here` .* `cpus` is missing"),
        ({"cpus": None, "types.big.price": 1}, "`types.big.cpus` is missing"),
        ({"types.big.spot": "true"}, "the local driver does not read `types.big.spot`"),
        ({"driver": '"command"'}, "`command` is missing"),
        ({"gpus": '[{Id = "a"}, {Id = "a"}]'}, "`gpus`: two GPUs have the same Id"),
        ({"worker.kil_grace": 5}, "`clouds.here.worker` .* `kil_grace`: a worker has no such setting"),
        ({"worker.cpus": 5}, "`cpus` is set by the cloud or its type"),
        ({"name": '"a b"'}, "`clouds.a b` .* is not a name like"),
    ],
)
def test_a_fault_names_its_key(tmp_path, changes, message):
    with pytest.raises(RoostError, match=message):
        load(tmp_path, **changes)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(RoostError, match=r"`clouds.here.driver` .* install roost\[ec2\]"):
        load(tmp_path, driver='"ec2"')


@pytest.mark.parametrize(("changes", "heads"), [({"driver": '"command"', "command": '["x"]'}, 0), ({}, 3)])
def test_a_driver_must_suit_the_pool(tmp_path, changes, heads):
    clouds = load(tmp_path, **changes).clouds
    require_reachable(clouds, 1)
    with pytest.raises(RoostError, match=r"`clouds\.here\.driver`"):
        require_reachable(clouds, heads)


def test_a_type_inherits_from_its_cloud_also_as_the_services_read_it(tmp_path):
    loaded = load(tmp_path, **{"attributes.A": 1, "types.big.cpus": 8, "types.big.attributes.B": 2})
    read_back = settings.Settings.model_validate_json(loaded.model_dump_json())
    assert read_back == loaded
    big = read_back.clouds["here"].vm_types()["big"]
    assert (big.type, big.cpus, big.memory, big.attributes) == ("big", 8, 2048, {"A": 1, "B": 2})


def run_boot_script(folder, roost=None, /, **table):
    """With a stand-in for `roost`, which keeps what it was given."""
    cloud = cloud_settings(**COMMAND | {"shutdown": "echo off"} | table)
    worker = catalogue.worker_settings("c", cloud, "default", "c-1-abcd")
    script(folder / "roost", roost or f'cp "$ROOST_HOME"/* {folder}; echo "$1 $5 $GREETING"')
    text = catalogue.boot_script(cloud, "c-1-abcd", worker, "roost1-worker-x")
    environment = {"PATH": f"{folder}:{os.defpath}", "TMPDIR": str(folder)}
    return worker, subprocess.run(["sh", "-c", text], env=environment, capture_output=True, text=True).stdout


def test_a_vms_worker_gets_its_settings_as_text_and_leaves_no_token_behind(tmp_path):
    odd = 'it\'s "$(touch pwned)" %s \\n é\x7f\n'
    table = {
        "attributes": {"Odd": odd},
        "worker": {"environment": {"A B": odd}},
        "gpus": [{"Capability": 8.0}],
    }
    worker, printed = run_boot_script(tmp_path, setup="export GREETING=hi\r\n", **table)
    assert printed == "worker c-1-abcd hi\noff\n"
    assert tomllib.loads((tmp_path / "roost.toml").read_text()) == worker
    assert settings.load(tmp_path / "roost.toml", {}).attributes["Odd"] == odd
    assert sorted(each.name for each in tmp_path.iterdir()) == ["roost", "roost.toml", "token"]


def test_a_signal_reaches_the_worker_which_ends_before_the_vm(tmp_path):
    worker = "trap 'echo evicted; exit' TERM; kill $PPID; while :; do sleep 0.1; done"
    assert run_boot_script(tmp_path, worker)[1] == "evicted\noff\n"


def test_a_vm_whose_setup_fails_shuts_down(tmp_path):
    assert run_boot_script(tmp_path, setup="false")[1] == "off\n"


def test_a_providers_vm_powers_off_by_default():
    cloud = cloud_settings(driver="ec2", region="r", type="t", image="i", max_vms=1, cpus=1, memory=1)
    assert "\npoweroff\n}\ntrap finish EXIT\n" in catalogue.boot_script(cloud, "c-1-abcd", {}, "token")


@pytest.mark.parametrize("spot", [True, False])
def test_only_the_script_of_a_spot_instance_knows_of_the_metadata_service(spot):
    cloud = cloud_settings(
        driver="ec2", region="r", type="t", image="i", max_vms=1, cpus=1, memory=1, spot=spot
    )
    text = catalogue.boot_script(
        cloud, "c-1-abcd", catalogue.worker_settings("c", cloud, "t", "c-1-abcd"), "x"
    )
    assert (catalogue.EC2_METADATA_URL in text, "meta-data" in text) == (spot, spot)


def test_no_other_code_names_a_metadata_address():
    root = Path(catalogue.__file__).resolve().parents[2]
    files = [path for folder in (root / "roost").iterdir() for path in folder.resolve().rglob("*.py")]
    assert [path.name for path in files if "169.254.169.254" in path.read_text()] == ["catalogue.py"]


@pytest.mark.parametrize(
    ("unit", "printed"), [("cloud-final.service", "moved\n"), ("roost-vm.service", "ran\noff\n")]
)
def test_the_script_leaves_cloud_inits_unit_which_would_not_stop_it(tmp_path, unit, printed):
    cloud = cloud_settings(**COMMAND | {"shutdown": "echo off"})
    (tmp_path / "part-001").write_text(catalogue.boot_script(cloud, "c-1-abcd", {}, "token"))
    for name, text in {
        "cat": f"echo 0::/system.slice/{unit}",
        "systemd-run": "echo moved",
        "roost": "echo ran",
    }.items():
        script(tmp_path / name, text)
    environment = {"PATH": f"{tmp_path}:{os.defpath}", "TMPDIR": str(tmp_path)}
    assert subprocess.check_output(["sh", tmp_path / "part-001"], env=environment, text=True) == printed


def test_a_new_credential_may_be_another_account_and_a_new_secret_is_not():
    def place(**auth):
        return cloud_settings(
            **COMMAND | {"driver": "openstack", "command": [], "type": "t", "image": "i", "auth": auth}
        ).place

    first = place(application_credential_id="a", application_credential_secret="s")
    assert first == place(application_credential_id="a", application_credential_secret="t")
    assert first != place(application_credential_id="b", application_credential_secret="s")


def test_a_providers_words_lose_their_secrets():
    cloud = cloud_settings(
        **COMMAND
        | {"driver": "openstack", "command": [], "type": "t", "image": "i", "auth": {"password": "hunter2"}}
    )
    said = "bad hunter2 in\nroost1-worker-eJx_-y and IyEvYmluL3NoCnJvb3N0+/= too"
    assert scrubbed(said, cloud) == "bad [hidden] in [hidden] and [hidden] too"
