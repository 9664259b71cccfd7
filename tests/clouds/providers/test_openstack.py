import json
import os
import signal

import pytest

from roost.services.cloud.driver_results import CloudError
from tests.clouds.providers.fake_openstack import FLAVOR, IMAGES, PASSWORD, FakeOpenStack, fault
from tests.clouds.providers.guests import (
    SMALL,
    TAG,
    assert_kept_secret,
    endings,
    finish_gated,
    launch,
    make_driver,
    submit_gated,
    until_running,
)
from tests.pools import until


@pytest.fixture
def stack(guests):
    server = FakeOpenStack(guests)
    yield server
    server.stop()


@pytest.fixture
def driver(stack, guests):
    guests.boots = False
    return make_driver(SMALL | stack.settings)


def test_every_page_is_read_with_a_token_that_expired_and_only_our_servers_are_found(stack, driver):
    ours = {driver.create(launch(driver, f"west-{number}-abcd")) for number in range(5)}
    stack.add("west-1-abcd", {})
    stack.add("west-1-abcd", {"roost-pool": "other", "roost-vm": "west-1-abcd"})
    stack.add("west-copy", {"roost-pool": TAG, "roost-vm": "west-1-abcd"})
    stack.tokens.clear()
    assert {each.provider_id for each in driver.find()} == ours
    for _ in range(2):
        driver.destroy(min(ours))
    assert len(stack.servers) == 7


def test_an_application_credential_and_the_other_settings_reach_the_server(stack, guests):
    guests.boots = False
    auth = {"auth_url": stack.settings["auth"]["auth_url"], "application_credential_id": "a"}
    more = {"network": "n-1", "security_groups": ["g"], "key_name": "k", "zone": "z", "region": "one"}
    more |= {"auth": auth | {"application_credential_secret": PASSWORD}, "options": {"config_drive": True}}
    driver = make_driver(SMALL | stack.settings | more)
    driver.create(launch(driver))
    assert {
        "networks": [{"uuid": "n-1"}],
        "security_groups": [{"name": "g"}],
        "key_name": "k",
        "availability_zone": "z",
        "config_drive": True,
        "flavorRef": "2",
    }.items() <= stack.requests[0].items()


@pytest.mark.parametrize(
    ("status", "message", "expected"),
    [
        (429, "This request was rate-limited.", "throttled"),
        (403, "Quota exceeded for cores: Requested 2, but already used 9 of 10 cores", "type"),
        (403, "Quota exceeded for instances: Requested 1, but already used 1 of 1 instances", "cloud"),
        (403, "Project p is over a limit for .Resource class:VCPU is over limit of 10", "type"),
        (403, "Project p is over a limit for .Resource servers is over limit of 10", "cloud"),
        (400, "Flavor's disk is too small for requested image.", "type"),
        (400, "Image 70a599e0 is not active.", "image"),
        (400, "Invalid key_name provided.", "cloud"),
        (504, "Gateway Timeout", "doubt"),
    ],
)
def test_what_each_error_means_and_none_repeats_the_request(stack, driver, status, message, expected):
    stack.refusals["create"] = [(status, message)] * 2
    with pytest.raises(CloudError, match=message) as caught:
        driver.create(launch(driver))
    assert (caught.value.fault, stack.calls["create"]) == (expected, 1)


@pytest.mark.parametrize(("wrong", "expected"), [("image", "image"), ("type", "type"), ("auth", "cloud")])
def test_a_wrong_setting_asks_for_no_server(stack, wrong, expected):
    value = stack.settings["auth"] | {"password": "wrong"} if wrong == "auth" else "missing"
    driver = make_driver(SMALL | stack.settings | {wrong: value})
    with pytest.raises(CloudError) as caught:
        driver.create(launch(driver))
    assert (caught.value.fault, stack.requests) == (expected, [])


@pytest.mark.parametrize(
    ("images", "said"),
    [
        ([IMAGES[0], IMAGES[1] | {"name": "worker"}], "more than one"),
        ([IMAGES[0] | {"status": "queued"}], "not active"),
    ],
)
def test_an_image_that_cannot_be_used_is_blamed_and_not_its_cloud(stack, driver, images, said):
    stack.image_list = images
    with pytest.raises(CloudError, match=said) as caught:
        driver.create(launch(driver))
    assert (caught.value.fault, stack.requests) == ("image", [])


@pytest.mark.parametrize(("microversion", "networks"), [("2.36", None), ("2.37", "auto")])
def test_nova_chooses_the_network_at_any_microversion(stack, driver, microversion, networks):
    stack.microversion = microversion
    driver.create(launch(driver))
    assert stack.requests[0].get("networks") == networks


def test_a_flavor_with_no_disk_boots_from_a_volume_that_goes_with_the_server(stack, guests):
    guests.boots, stack.flavor = False, FLAVOR | {"disk": 0}
    stack.image_list = [IMAGES[0] | {"min_disk": 0, "size": 2**29, "virtual_size": 3 * 2**30}]
    driver = make_driver(SMALL | stack.settings | {"disk": "50GB"})
    driver.create(launch(driver))
    [root] = stack.requests[0]["block_device_mapping_v2"]
    assert (root["uuid"], root["volume_size"], root["delete_on_termination"]) == (IMAGES[0]["id"], 53, True)
    assert not stack.requests[0].get("imageRef")


def test_the_volumes_of_an_image_and_of_options_go_with_the_server_but_not_one_that_was_there(stack, guests):
    kept = {"source_type": "snapshot", "destination_type": "volume", "delete_on_termination": False}
    kept |= {"volume_size": 10, "volume_id": None, "no_device": None, "guest_format": None, "tag": None}
    mappings = [
        kept | {"device_name": "/dev/vda", "boot_index": 0, "snapshot_id": "s-1"},
        kept | {"device_name": "/dev/vdb", "boot_index": None, "snapshot_id": "s-2"},
    ]
    guests.boots, stack.flavor = False, FLAVOR | {"disk": 0}
    stack.image_list = [IMAGES[0] | {"bdm_v2": "True", "block_device_mapping": json.dumps(mappings)}]
    given = [
        {"source_type": "blank", "destination_type": "volume", "volume_size": 5},
        {"source_type": "volume", "destination_type": "volume", "uuid": "data"},
    ]
    driver = make_driver(SMALL | stack.settings | {"options": {"block_device_mapping": given}})
    driver.create(launch(driver))
    asked = stack.requests[0]["block_device_mapping_v2"]
    fates = {each.get("uuid"): each.get("delete_on_termination") for each in asked}
    assert fates == {None: True, "data": None, "s-1": True, "s-2": True}


def test_the_console_of_a_vm_that_never_joined_is_kept(stack, shared):
    failing = {"setup": f"echo no venv for {PASSWORD}; false", "back_off": "1h"}
    pool = shared(west=SMALL | stack.settings | failing)
    submit_gated(pool, 1)
    until(lambda: endings(pool) == ["never_joined"])
    [vm] = pool.client.clouds.vms(ended=True)
    assert f"console of {vm.id}: no venv for [hidden]" in (pool.home.logs / "cloud.log").read_text()


def test_a_burst_survives_a_failed_build_a_lost_answer_a_crash_and_the_projects_quota(stack, shared):
    def fail_to_build(server):
        server.update(status="ERROR", fault={"code": 500, "message": "No valid host was found. "})
        stack.after_creating = lose_the_answer

    def lose_the_answer(server):
        stack.after_creating = crash
        return fault(504, "Gateway Timeout")

    def crash(server):
        stack.after_creating = lambda server: None
        os.kill(service, signal.SIGKILL)

    bystander = stack.add("west-1-abcd", {})["id"]
    stack.after_creating, stack.max_instances = fail_to_build, 3
    pool = shared(west=SMALL | stack.settings | {"max_vms": 3})
    service = pool.pid("cloud")
    cluster = submit_gated(pool, 8)
    until_running(pool, 4)
    assert pool.pid("cloud") != service
    until(lambda: "refused" in endings(pool))
    images = [(each.name, each.status, each.vm_types) for each in pool.client.clouds.images()]
    assert images == [("worker", "active", ["m1.small"]), ("other", "queued", [])]
    finish_gated(pool, cluster)
    assert endings(pool)[0] == "never_booted"
    assert list(stack.servers) == [bystander]
    names = [each["name"] for each in stack.requests]
    assert len(set(names)) == len(names)
    assert list(pool.client.events(types=["stray_destroyed"])) == []
    assert_kept_secret(pool, PASSWORD)
