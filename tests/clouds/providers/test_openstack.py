import os
import signal

import pytest

from roost.services.cloud.driver_results import CloudError
from tests.clouds.providers.fake_openstack import PASSWORD, FakeOpenStack, fault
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
