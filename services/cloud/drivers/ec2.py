"""Amazon EC2, through boto3."""

import contextlib
import math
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
            spot |= {"MaxPrice": f"{kind.max_price:f}"} if kind.max_price else {}
            request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": spot}
        with _faults():
            request["BlockDeviceMappings"] = self._root_volume(str(kind.image), kind.disk)
            request = {key: value for key, value in request.items() if value} | settings.options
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

    def prices(self, types: Sequence[str], since: float) -> list[Price]:
        zone = {"AvailabilityZone": self.settings.zone} if self.settings.zone else {}
        with _faults():
            history = self._paged(
                "describe_spot_price_history",
                "SpotPriceHistory[]",
                InstanceTypes=list(types),
                ProductDescriptions=["Linux/UNIX"],
                StartTime=datetime.fromtimestamp(since, UTC),
                EndTime=datetime.now(UTC),
                **zone,
            )
            return [
                Price(
                    each["InstanceType"],
                    each["AvailabilityZone"],
                    each["Timestamp"].timestamp(),
                    float(each["SpotPrice"]),
                )
                for each in history
            ]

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

    def _root_volume(self, image: str, more_mb: int | None) -> list[dict[str, Any]]:
        """It goes with the instance, whatever the image says."""
        for found in self._images([image]):
            for mapping in found.get("BlockDeviceMappings", ()):
                if mapping["DeviceName"] == found.get("RootDeviceName") and "Ebs" in mapping:
                    size = mapping["Ebs"]["VolumeSize"] + math.ceil((more_mb or 0) / 1024)
                    volume = {"VolumeSize": size, "DeleteOnTermination": True}
                    return [{"DeviceName": mapping["DeviceName"], "Ebs": volume}]
        return []

    def _images(self, ids: Sequence[str]) -> list[dict[str, Any]]:
        # By a filter, since one unknown id would fail the call.
        wanted = [{"Name": "image-id", "Values": list(ids)}]
        return list(self._client.describe_images(Filters=wanted, IncludeDeprecated=True)["Images"])

    def _paged(self, call: str, path: str, **request: Any) -> Iterator[dict[str, Any]]:
        pages = self._client.get_paginator(call).paginate(**request, PaginationConfig={"PageSize": PAGE_SIZE})
        return filter(None, pages.search(path))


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
        if code in _OF_THE_TYPE or code.startswith("InvalidAMIID"):
            raise CloudError("type" if code in _OF_THE_TYPE else "image", said) from None
        # A mismatch means that the token has made an instance already, under other settings.
        is_unclear = error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500 or "Idempotent" in code
        raise CloudError("doubt" if is_unclear else "cloud", said) from None
    except (NoCredentialsError, ParamValidationError) as error:
        raise CloudError("cloud", str(error)) from None
    except BotoCoreError as error:
        raise CloudError("doubt", str(error)) from None
