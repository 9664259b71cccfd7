"""OpenStack's compute service, through openstacksdk.

It has no client tokens, so a request whose answer is lost is never repeated: the VM is found by its metadata.
"""

import base64
import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import openstack
from keystoneauth1.exceptions import ClientException
from openstack.exceptions import DuplicateResource, HttpException, NotFoundException, SDKException
from openstack.utils import supports_microversion

from roost.services.cloud.driver_results import Blame, CloudError, Found, State
from roost.services.cloud.drivers import CALL_TIMEOUT_S, POOL_TAG, VM_TAG, Driver, Image, Launch, nova_volumes

# In any other status it runs, or will again: rebooting, migrating, paused, unknown.
_STATES: dict[str, State] = {
    "BUILD": "pending",
    **dict.fromkeys(("ERROR", "SHUTOFF", "SHELVED", "SHELVED_OFFLOADED"), "stopped"),
    **dict.fromkeys(("DELETED", "SOFT_DELETED"), "gone"),
}
# Before this, Nova knows no "auto", and picks the network if none is named.
AUTO_NETWORKS_SINCE = "2.37"
CONSOLE_LINES = 200


class Openstack(Driver):
    repeats_safely = False
    # A request that we gave up on may still be at work in the server.
    settle_s = 2 * CALL_TIMEOUT_S

    @cached_property
    def _cloud(self) -> Any:
        settings = self.settings
        given: dict[str, Any] = {"region_name": settings.region} if settings.region else {}
        if settings.auth:
            is_application = "application_credential_secret" in settings.auth
            given["auth"] = dict(settings.auth)
            if is_application:
                given["auth_type"] = "v3applicationcredential"
        return openstack.connect(
            cloud=settings.profile,
            load_yaml_config=settings.profile is not None,
            load_envvars=False,
            api_timeout=CALL_TIMEOUT_S,
            # A profile's own retries would repeat a request for a VM.
            compute_connect_retries=0,
            compute_status_code_retries=0,
            **given,
        )

    def create(self, launch: Launch) -> str:
        settings, kind = self.settings, launch.kind
        with _faults(asks_for_vm=False):
            flavor = _the_one(self._cloud.compute.find_flavor, kind.type, "flavor", "type")
            image = _the_one(self._cloud.image.find_image, kind.image, "image", "image")
            any_network = "auto" if supports_microversion(self._cloud.compute, AUTO_NETWORKS_SINCE) else None
        if image.status != "active":
            raise CloudError("image", f"the image {kind.image} is {image.status}, and not active")
        request: dict[str, Any] = {
            "key_name": settings.key_name,
            "availability_zone": settings.zone,
            "security_groups": [{"name": name} for name in settings.security_groups],
            "networks": [{"uuid": settings.network}] if settings.network else any_network,
        }
        request = {key: value for key, value in request.items() if value} | settings.options
        request |= nova_volumes.request_for(image, flavor, kind.disk, request.pop("block_device_mapping", []))
        request |= {
            "name": launch.vm,
            "flavor_id": flavor.id,
            "user_data": base64.b64encode(launch.script.encode()).decode(),
            "metadata": request.get("metadata", {}) | {POOL_TAG: self.place.tag, VM_TAG: launch.vm},
            "min_count": 1,
            "max_count": 1,
        }
        with _faults(asks_for_vm=True):
            return str(self._cloud.compute.create_server(**request).id)

    def find(self) -> list[Found]:
        with _faults(asks_for_vm=False):
            servers = list(self._cloud.compute.servers(name=f"^{self.place.cloud}-"))
        return [
            _found(server)
            for server in servers
            if (server.metadata or {}).get(POOL_TAG) == self.place.tag
            and server.metadata.get(VM_TAG) == server.name
        ]

    def destroy(self, provider_id: str) -> None:
        with _faults(asks_for_vm=False):
            self._cloud.compute.delete_server(provider_id, ignore_missing=True)

    def images(self, named: Sequence[str]) -> list[Image]:
        with _faults(asks_for_vm=False):
            return [Image(each.id, each.name, each.status) for each in self._cloud.image.images()]

    def console(self, provider_id: str) -> str:
        with _faults(asks_for_vm=False):
            return str(
                self._cloud.compute.get_server_console_output(provider_id, CONSOLE_LINES)["output"] or ""
            )


def _the_one(find: Callable[..., Any], name_or_id: str | None, noun: str, blame: Blame) -> Any:
    try:
        return find(name_or_id, ignore_missing=False)
    except NotFoundException:
        raise CloudError(blame, f"the cloud has no {noun} {name_or_id}") from None
    except DuplicateResource:
        raise CloudError(blame, f"more than one {noun} is called {name_or_id}; give its id") from None


def _blame(said: str) -> Blame:
    """Nova's refusals have no codes. A flavor that is too small for its image is the type's fault."""
    if re.search("(?i)flavor|^No valid host", said):
        return "type"
    return "image" if re.search(r"(?i)\b(image|snapshot)\b", said) else "cloud"


def _found(server: Any) -> Found:
    state = "going" if server.task_state == "deleting" else _STATES.get(server.status, "running")
    said = (server.fault or {}).get("message") or f"OpenStack says it is {server.status}"
    return Found(
        server.name, server.id, state, said, blame=_blame(said) if server.status == "ERROR" else None
    )


@contextlib.contextmanager
def _faults(asks_for_vm: bool) -> Iterator[None]:
    try:
        yield
    except (SDKException, ClientException) as error:
        is_answer = isinstance(error, HttpException)
        status = getattr(error, "status_code" if is_answer else "http_status", None) or 0
        said = f"{status}: {error.details}" if isinstance(error, HttpException) else str(error)
        # Quotas are 403, and were 413, which is also an older way to throttle.
        is_over_quota = status in (403, 413) and re.search("(?i)quota|is over a limit for", said)
        if status == 429 or (status == 413 and not is_over_quota and "rate" in said.lower()):
            raise CloudError("throttled", said) from None
        if is_over_quota and not re.search("instances|Resource servers", said):
            # A smaller flavor may still fit.
            raise CloudError("type", said) from None
        if asks_for_vm and status in (400, 403) and not is_over_quota:
            raise CloudError(_blame(said), said) from None
        is_unclear = asks_for_vm and not 400 <= status < 500
        raise CloudError("doubt" if is_unclear else "cloud", said) from None
