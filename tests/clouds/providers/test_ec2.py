import json
import os
import re
import signal
import time

import pytest

from roost.services.cloud.driver_results import CloudError
from roost.services.cloud.drivers import ec2
from tests.clouds.providers.fake_ec2 import KEY, SECRET, FakeEc2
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
from tests.pools import read, script, until


@pytest.fixture
def aws(guests):
    server = FakeEc2(guests)
    yield server
    server.stop()


@pytest.fixture
def driver(aws, guests):
    guests.boots = False
    return make_driver(SMALL | aws.settings)


def somebody_elses(aws, *tags):
    tagged = [{"ResourceType": "instance", "Tags": [{"Key": key, "Value": value} for key, value in tags]}]
    request = {"ImageId": aws.image, "MinCount": 1, "MaxCount": 1, "TagSpecifications": tagged}
    return aws.client.run_instances(**request)["Instances"][0]["InstanceId"]


def test_a_repeated_request_makes_one_instance_with_all_that_the_settings_say(aws, guests):
    guests.boots = False
    own_tags = [{"ResourceType": "instance", "Tags": [{"Key": "team", "Value": "physics"}]}]
    more = {"spot": True, "max_price": 0.05, "disk": "20GB", "options": {"TagSpecifications": own_tags}}
    driver = make_driver(SMALL | aws.settings | more)
    assert driver.create(launch(driver)) == driver.create(launch(driver)) == driver.find()[0].provider_id
    [request] = aws.requests
    assert {
        "ClientToken": f"{TAG}-west-1-abcd",
        "InstanceInitiatedShutdownBehavior": "terminate",
        "InstanceMarketOptions.SpotOptions.MaxPrice": "0.050000",
        "BlockDeviceMapping.1.Ebs.DeleteOnTermination": "true",
        "TagSpecification.1.Tag.2.Key": "team",
    }.items() <= request.items()
    assert int(request["BlockDeviceMapping.1.Ebs.VolumeSize"]) > 20
    with pytest.raises(CloudError) as caught:
        driver.create(launch(driver)._replace(script="changed"))
    assert caught.value.fault == "doubt"


def test_every_page_is_read_and_only_our_instances_are_found(aws, driver, monkeypatch):
    monkeypatch.setattr(ec2, "PAGE_SIZE", 5)
    ours = {driver.create(launch(driver, f"west-{number}-abcd")) for number in range(6)}
    another_pool = make_driver(SMALL | aws.settings, tag="other")
    another_pool.create(launch(another_pool))
    somebody_elses(aws, ("roost-pool", TAG), ("roost-vm", "west-1-abcd"))
    assert {each.provider_id for each in driver.find()} == ours
    assert aws.calls["DescribeInstances"] == 2


@pytest.mark.parametrize(
    ("status", "code", "fault", "calls"),
    [
        (503, "RequestLimitExceeded", "throttled", 3),
        (500, "InternalError", "doubt", 3),
        (500, "InsufficientInstanceCapacity", "type", 3),
        (400, "VcpuLimitExceeded", "type", 1),
        (400, "InvalidAMIID.NotFound", "image", 1),
        (401, "AuthFailure", "cloud", 1),
    ],
)
def test_what_each_error_means(aws, driver, monkeypatch, status, code, fault, calls):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    aws.refusals["RunInstances"] = [(status, code, "no")] * 9
    with pytest.raises(CloudError, match=code) as caught:
        driver.create(launch(driver))
    assert (caught.value.fault, aws.calls["RunInstances"]) == (fault, calls)


@pytest.mark.parametrize(
    ("code", "message", "fault"),
    [
        (
            "InvalidParameterValue",
            "The architecture 'arm64' of the specified instance type does not match",
            "type",
        ),
        ("InvalidParameterValue", "Invalid value 'm5.lrage' for InstanceType.", "type"),
        ("InvalidBlockDeviceMapping", "Volume of size 8GB is smaller than snapshot", "image"),
        ("InvalidParameterValue", "Value (x) for parameter iamInstanceProfile.name is invalid", "cloud"),
    ],
)
def test_a_wrong_argument_is_blamed_on_the_type_or_image_that_it_names(aws, driver, code, message, fault):
    aws.refusals["RunInstances"] = [(400, code, message)]
    with pytest.raises(CloudError) as caught:
        driver.create(launch(driver))
    assert caught.value.fault == fault


def test_options_add_to_our_guards_and_every_volume_goes_with_the_instance(aws, guests, monkeypatch):
    kept = {"VolumeSize": 8, "DeleteOnTermination": False}
    mappings = [{"DeviceName": name, "Ebs": kept} for name in ("/dev/sda1", "/dev/sdb")]
    # moto's images have only one volume.
    monkeypatch.setattr(
        ec2.Ec2, "_images", lambda *_: [{"RootDeviceName": "/dev/sda1", "BlockDeviceMappings": mappings}]
    )
    given = [
        {"DeviceName": "/dev/sda1", "Ebs": {"VolumeType": "gp3"}},
        {"DeviceName": "/dev/sdc", "Ebs": {"VolumeSize": 5}},
    ]
    options = {"BlockDeviceMappings": given, "MetadataOptions": {"HttpPutResponseHopLimit": 2}}
    aws.refusals["RunInstances"] = [(400, "DryRunOperation", "")]
    driver = make_driver(SMALL | aws.settings | {"type": "t3.large", "disk": "2GB", "options": options})
    with pytest.raises(CloudError):
        driver.create(launch(driver))
    assert {
        **{f"BlockDeviceMapping.{number}.Ebs.DeleteOnTermination": "true" for number in (1, 2, 3)},
        "BlockDeviceMapping.1.Ebs.VolumeSize": "10",
        "BlockDeviceMapping.1.Ebs.VolumeType": "gp3",
        "MetadataOptions.HttpTokens": "required",
        "MetadataOptions.HttpPutResponseHopLimit": "2",
        "CreditSpecification.CpuCredits": "standard",
    }.items() <= aws.forms["RunInstances"].items()


def test_the_spot_price_is_that_of_the_subnets_zone_and_the_images_system(aws, monkeypatch):
    subnet = aws.client.describe_subnets()["Subnets"][2]
    image = {"ImageId": aws.image, "PlatformDetails": "Red Hat Enterprise Linux with HA"}
    monkeypatch.setattr(ec2.Ec2, "_images", lambda *_: [image])
    driver = make_driver(SMALL | aws.settings | {"network": subnet["SubnetId"]})
    driver.prices(["m5.large"], time.time())
    asked = aws.forms["DescribeSpotPriceHistory"]
    assert asked["AvailabilityZone"] == subnet["AvailabilityZone"]
    assert asked["ProductDescription.1"] == "Red Hat Enterprise Linux"
    aws.refusals["DescribeSubnets"] = [(403, "UnauthorizedOperation", "no")]
    driver.prices(["m5.large"], time.time())
    assert "AvailabilityZone" not in aws.forms["DescribeSpotPriceHistory"]


def test_a_console_is_read_also_where_there_is_no_latest(aws, driver):
    instance = driver.create(launch(driver))
    aws.refusals["GetConsoleOutput"] = [(400, "UnsupportedOperation", "no")]
    assert "Linux version" in driver.console(instance)


def test_on_the_two_minute_notice_a_run_checkpoints_and_goes_on_elsewhere(aws, shared):
    pool = shared(west=SMALL | aws.settings | {"spot": True, "idle_timeout": "1h"})
    saves = "trap 'echo saved >state; exit 85' USR2; touch \"$1\"; while :; do sleep 0.1; done"
    script("job.sh", f"[ -e state ] && exec cat state; {saves}")
    cluster = pool.submit(
        f"executable = job.sh\narguments = {os.getcwd()}/ready\noutput = out\ncheckpoint_exit_code = 85\n"
        "checkpoint_signal = SIGUSR2\ntransfer_checkpoint_files = state\nshould_transfer_files = YES\nqueue"
    )
    until(lambda: os.path.exists("ready") and aws.calls["/latest/meta-data/spot/instance-action"])
    [vm] = pool.client.clouds.vms()
    aws.gives_notice = True
    until(lambda: pool.client.runs(cluster)[0].outcome == "evicted")
    assert pool.client.runs(cluster)[0].checkpoints == 1 and aws.states()[vm.provider_id] == "running"
    aws.end(vm.provider_id, "Server.SpotInstanceTermination")
    assert pool.finish(cluster)[0].succeeded and read("out") == "saved\n"
    until(lambda: endings(pool)[0] == "reclaimed")


def test_a_new_key_keeps_the_vms_that_it_can_see_and_retires_the_others_under_the_old(aws, guests, shared):
    guests.boots = False
    pool = shared(west=SMALL | aws.settings | {"keep_on_down": True, "idle_timeout": "1h"})
    submit_gated(pool, 1)
    [vm] = until(lambda: [vm for vm in pool.client.clouds.vms() if vm.provider_id])

    def change_key(key):
        pool.down()
        pool.settings["clouds"]["west"]["access_key_id"] = key
        aws.revoked.add(KEY)
        pool.up()
        pool.client.clouds.enable("west")

    change_key("AKIAROTATED")
    assert list(pool.client.events(types=["cloud_removed"])) == []
    aws.other_accounts.add("AKIAOTHER")
    change_key("AKIAOTHER")
    until(lambda: endings(pool)[0] == "retired")
    assert aws.states()[vm.provider_id] == "terminated"


def test_an_instance_that_is_not_known_yet_can_be_asked_to_end_and_prices_are_read(driver):
    driver.destroy("i-0123456789abcdef0")
    assert {(each.type, each.price) for each in driver.prices(["m5.large"], time.time())} == {
        ("m5.large", 1e-5)
    }


def test_a_burst_survives_a_crash_before_the_answer_a_list_that_lags_and_a_reclaimed_vm(aws, shared):
    bystander = somebody_elses(aws, ("Name", "west-1-abcd"))
    pool = shared(west=SMALL | aws.settings | {"spot": True})
    service = pool.pid("cloud")

    def crash():
        aws.before_answering = lambda: None
        os.kill(service, signal.SIGKILL)

    aws.before_answering, aws.lags = crash, True
    aws.refusals["RunInstances"] = [(503, "RequestLimitExceeded", "slow down")]
    cluster = submit_gated(pool, 8)
    until_running(pool, 4)
    assert pool.pid("cloud") != service
    until(lambda: [vm.state for vm in pool.client.clouds.vms()] == ["running"] * 2)
    first, second = pool.client.clouds.vms()
    assert aws.states() == dict.fromkeys([bystander, first.provider_id, second.provider_id], "running")
    assert first.price == 1e-5
    until(lambda: [each.role for each in pool.client.credentials.list()] == ["machine"] * 2)

    aws.lags = False
    aws.end(first.provider_id, "Server.SpotInstanceTermination")
    until(lambda: [run.outcome for run in pool.client.runs()].count("evicted") == 2)
    until_running(pool, 4)
    finish_gated(pool, cluster)
    assert endings(pool) == ["reclaimed", "retired", "retired"]
    assert [name for name, state in aws.states().items() if state != "terminated"] == [bystander]
    until(lambda: pool.client.credentials.list() == [])
    assert pool.client.sql("SELECT cost > 0, goodput_s > 0, badput_s > 0 FROM clouds").rows == [(True,) * 3]
    assert "west m5.large us-east-1a: 1e-05 now" in pool.roost("cloud", "prices").stdout
    assert json.loads(pool.roost("cloud", "prices", "west", "--json").stdout)[0]["price"] == 1e-5
    assert_kept_secret(pool, KEY, SECRET)


def test_a_refusal_and_a_vm_that_never_joins_back_off_and_down_ends_the_rest(aws, guests, shared, tmp_path):
    guests.boots = False
    aws.refusals["RunInstances"] = [(400, "VcpuLimitExceeded", f"you, {KEY}, have too many")]
    quick = {"boot_timeout": 15, "back_off": "1h", "idle_timeout": "1h"}
    pool = shared(west=SMALL | aws.settings | quick)
    cluster = submit_gated(pool, 1)
    until(lambda: "VcpuLimitExceeded: you, [hidden], have too many" in pool.client.why(cluster).reason)
    assert "west has a back-off until" in pool.roost("cloud", "status").stdout

    pool.client.clouds.enable("west")
    until(lambda: endings(pool) == ["refused", "never_joined"])
    assert list(aws.states().values()) == ["terminated"]
    image = pool.client.clouds.images()[0]
    assert (image.image, image.status, image.failures) == (aws.image, "available", 1)
    assert image.backed_off_until and aws.image in pool.roost("cloud", "images").stdout
    until(lambda: pool.client.credentials.list() == [])

    pool.down()
    pool.settings["clouds"]["west"]["boot_timeout"] = "10m"
    pool.up()
    until(lambda: len(guests.scripts) == 2)
    [token] = pool.client.credentials.list()
    assert (token.expires_at - token.added_at).total_seconds() == pytest.approx(600)
    secret = re.search(r"roost1-\S+", list(guests.scripts.values())[-1])[0]
    impostor = pool.start_worker(tmp_path / "impostor", "--join", secret, "--name", "other")
    assert f"must join with --name {token.name}" in impostor.communicate(timeout=120)[0]
    pool.down()
    assert list(aws.states().values()) == ["terminated"] * 2
    pool.up()
    assert_kept_secret(pool, KEY, SECRET)
