"""Amazon EC2, through boto3."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

from roost.services.cloud.driver_results import Blame, CloudError, Found, Price, State
from roost.services.cloud.drivers import CALL_TIMEOUT_S, POOL_TAG, VM_TAG, Driver, Image, Launch

PAGE_SIZE = 500
ATTEMPTS = 3

_STATES: dict[str, State] = {
    "pending": "pending",
    "running": "running",
    "stopping": "stopped",
    "stopped": "stopped",
    "shutting-down": "going",
    "terminated": "gone",
}
_THROTTLED = ("RequestLimitExceeded", "RequestResourceCountExceeded", "Throttling", "ThrottlingException")
# Quotas and capacity go by family of instance and by market, so another type may well start.
_OF_THE_TYPE = (
    "InstanceLimitExceeded",
    "VcpuLimitExceeded",
    "MaxSpotInstanceCountExceeded",
    "SpotMaxPriceTooLow",
    "InsufficientInstanceCapacity",
    "UnfulfillableCapacity",
    "Unsupported",
)
# These codes are for any argument, so only the message tells whether it is the type or the image.
_OF_AN_ARGUMENT = ("InvalidParameter", "InvalidInstanceType", "UnsupportedOperation", "MissingParameter")
_OF_THE_IMAGE = ("InvalidAMIID", "InvalidSnapshot", "InvalidBlockDeviceMapping", "OptInRequired")
# The systems that have spot prices of their own, as an image's `PlatformDetails` begins.
_PRODUCTS = ("Red Hat Enterprise Linux", "SUSE Linux", "Ubuntu Pro")
_RECLAIMED = ("Server.SpotInstanceTermination", "Server.SpotInstanceShutdown")
_FAILED_BOOTS: dict[str, Blame] = {
    "Server.InsufficientInstanceCapacity": "type",
    "Server.InternalError": "cloud",
    "Client.InternalError": "cloud",
    "Client.VolumeLimitExceeded": "cloud",
    "Client.InvalidSnapshot.NotFound": "image",
}


class Ec2(Driver):
    repeats_safely = True
    # The API is eventually consistent, and its guide has callers wait for up to five minutes.
    settle_s = 300

    @cached_property
    def _client(self) -> Any:
        settings = self.settings
        session = boto3.Session(
            aws_access_key_id=settings.access_key_id,
            aws_secret_access_key=settings.secret_access_key,
            profile_name=settings.profile,
            region_name=settings.region,
        )
        # This mode waits, with jitter, before it repeats a call that was throttled or failed.
        retries = {"mode": "standard", "total_max_attempts": ATTEMPTS}
        config = Config(retries=retries, connect_timeout=10, read_timeout=CALL_TIMEOUT_S)
        return session.client("ec2", endpoint_url=settings.endpoint, config=config)

    def create(self, launch: Launch) -> str:
        settings, kind = self.settings, launch.kind
        request: dict[str, Any] = {
            "KeyName": settings.key_name,
            "SubnetId": settings.network,
            "SecurityGroupIds": settings.security_groups,
            "Placement": settings.zone and {"AvailabilityZone": settings.zone},
            "MetadataOptions": {"HttpTokens": "required"},
            # So that a VM whose worker has ended is not left stopped, with a volume to pay for.
            "InstanceInitiatedShutdownBehavior": "terminate",
        }
        if kind.spot:
            spot = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
            if kind.max_price:
                spot["MaxPrice"] = f"{kind.max_price:f}"
            request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": spot}
        if re.match(r"t\d", str(kind.type)):
            # Under the default, a busy instance is charged more than its price.
            request["CreditSpecification"] = {"CpuCredits": "standard"}
        with _faults():
            request = _merged({key: value for key, value in request.items() if value}, settings.options)
            if volumes := self._volumes(str(kind.image), kind.disk, request.get("BlockDeviceMappings", [])):
                request["BlockDeviceMappings"] = volumes
            request |= {
                "ImageId": kind.image,
                "InstanceType": kind.type,
                "MinCount": 1,
                "MaxCount": 1,
                "ClientToken": self._client_token(launch.vm),
                "UserData": launch.script,
                "TagSpecifications": self._tags(launch.vm, request.get("TagSpecifications", [])),
            }
            return str(self._client.run_instances(**request)["Instances"][0]["InstanceId"])

    def find(self) -> list[Found]:
        found = []
        ours = [{"Name": f"tag:{POOL_TAG}", "Values": [self.place.tag]}]
        with _faults():
            for instance in self._paged("describe_instances", "Reservations[].Instances[]", Filters=ours):
                tags = {tag["Key"]: tag["Value"] for tag in instance.get("Tags", ())}
                vm, why = tags.get(VM_TAG, ""), instance.get("StateReason", {})
                # Somebody's copy of one of our VMs has its tags, and never its client token.
                if instance.get("ClientToken") == self._client_token(vm):
                    state, code = _STATES.get(instance["State"]["Name"], "running"), why.get("Code")
                    said = why.get("Message") or f"EC2 says it is {instance['State']['Name']}"
                    is_reclaimed, blame = code in _RECLAIMED, _FAILED_BOOTS.get(code)
                    found.append(Found(vm, instance["InstanceId"], state, said, is_reclaimed, blame))
        return found

    def destroy(self, provider_id: str) -> None:
        with _faults(unless="InvalidInstanceID.NotFound"):
            self._client.terminate_instances(InstanceIds=[provider_id])

    def images(self, named: Sequence[str]) -> list[Image]:
        with _faults():
            found = [*self._paged("describe_images", "Images[]", Owners=["self"]), *self._images(named)]
        return list({Image(each["ImageId"], each.get("Name"), each["State"]): None for each in found})

    def console(self, provider_id: str) -> str:
        # Only a running Nitro instance has the latest. The other kind comes a while after a boot or an end.
        with contextlib.suppress(CloudError), _faults():
            if latest := self._client.get_console_output(InstanceId=provider_id, Latest=True).get("Output"):
                return str(latest)
        with _faults():
            return str(self._client.get_console_output(InstanceId=provider_id).get("Output", ""))

    def prices(self, types: Sequence[str], since: float) -> list[Price]:
        zone = self._zone()
        with _faults():
            history = [
                each
                for product, its_types in self._by_product(types).items()
                for each in self._paged(
                    "describe_spot_price_history",
                    "SpotPriceHistory[]",
                    InstanceTypes=its_types,
                    ProductDescriptions=[product],
                    StartTime=datetime.fromtimestamp(since, UTC),
                    EndTime=datetime.now(UTC),
                    **({"AvailabilityZone": zone} if zone else {}),
                )
            ]
            return [
                Price(
                    each["InstanceType"],
                    each["AvailabilityZone"],
                    each["Timestamp"].timestamp(),
                    float(each["SpotPrice"]),
                )
                for each in history
            ]

    def _zone(self) -> str | None:
        """A subnet lies in one zone. An account that may not ask gets the prices of all."""
        if self.settings.network and not self.settings.zone:
            with _faults(unless="UnauthorizedOperation"):
                [subnet] = self._client.describe_subnets(SubnetIds=[self.settings.network])["Subnets"]
                return str(subnet["AvailabilityZone"])
        return self.settings.zone

    def _by_product(self, types: Sequence[str]) -> dict[str, list[str]]:
        images = {str(kind.type): str(kind.image) for kind in self.settings.vm_types().values()}
        described = self._images(sorted(set(images.values())))
        platforms = {each["ImageId"]: each.get("PlatformDetails", "") for each in described}
        found: dict[str, list[str]] = {}
        for name in types:
            platform = platforms.get(images.get(name), "")
            found.setdefault(next(filter(platform.startswith, _PRODUCTS), "Linux/UNIX"), []).append(name)
        return found

    def _client_token(self, vm: str) -> str:
        return f"{self.place.tag}-{vm}"

    def _tags(self, vm: str, given: list[dict[str, Any]]) -> list[dict[str, Any]]:
        tags: dict[str, dict[str, str]] = {"instance": {"Name": vm}, "volume": {}}
        for each in given:
            tags.setdefault(each["ResourceType"], {}).update({t["Key"]: t["Value"] for t in each["Tags"]})
        ours = {POOL_TAG: self.place.tag, VM_TAG: vm}
        return [
            {
                "ResourceType": kind,
                "Tags": [{"Key": key, "Value": value} for key, value in (own | ours).items()],
            }
            for kind, own in tags.items()
        ]

    def _volumes(self, image: str, more_mb: int | None, given: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Each goes with the instance, whatever the image says, unless `options` says to keep it."""
        volumes: dict[str, dict[str, Any]] = {}
        for found in self._images([image]):
            for mapping in found.get("BlockDeviceMappings", ()):
                if "Ebs" in mapping:
                    device, volume = mapping["DeviceName"], {"DeleteOnTermination": True}
                    if device == found.get("RootDeviceName"):
                        volume["VolumeSize"] = mapping["Ebs"]["VolumeSize"] + math.ceil((more_mb or 0) / 1024)
                    volumes[device] = {"DeviceName": device, "Ebs": volume}
        for mapping in given:
            device = mapping.get("DeviceName", "")
            ours = volumes.get(device, {"Ebs": {"DeleteOnTermination": True}})
            volumes[device] = _merged(ours, mapping) if "Ebs" in mapping else mapping
        return list(volumes.values())

    def _images(self, ids: Sequence[str]) -> list[dict[str, Any]]:
        # By a filter, since one unknown id would fail the call.
        wanted = [{"Name": "image-id", "Values": list(ids)}]
        return list(self._client.describe_images(Filters=wanted, IncludeDeprecated=True)["Images"])

    def _paged(self, call: str, path: str, **request: Any) -> Iterator[dict[str, Any]]:
        pages = self._client.get_paginator(call).paginate(**request, PaginationConfig={"PageSize": PAGE_SIZE})
        return filter(None, pages.search(path))


def _merged(ours: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Tables are merged at every depth, so that setting one key does not drop ours beside it."""
    both = (key for key in given if isinstance(given[key], dict) and isinstance(ours.get(key), dict))
    return ours | given | {key: _merged(ours[key], given[key]) for key in both}


@contextlib.contextmanager
def _faults(unless: str | None = None) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        code, said = error.response["Error"].get("Code", ""), error.response["Error"].get("Message", "")
        said = f"{code}: {said}"
        if code == unless:
            return
        if code in _THROTTLED:
            raise CloudError("throttled", said) from None
        if code in _OF_THE_TYPE or (
            code.startswith(_OF_AN_ARGUMENT) and re.search("(?i)instance ?type", said)
        ):
            raise CloudError("type", said) from None
        if code.startswith(_OF_THE_IMAGE) or (
            code.startswith(_OF_AN_ARGUMENT) and re.search("AMI|image", said)
        ):
            raise CloudError("image", said) from None
        # A mismatch means that the token has made an instance already, under other settings.
        is_unclear = error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500 or "Idempotent" in code
        raise CloudError("doubt" if is_unclear else "cloud", said) from None
    except (NoCredentialsError, ParamValidationError) as error:
        raise CloudError("cloud", str(error)) from None
    except BotoCoreError as error:
        raise CloudError("doubt", str(error)) from None
