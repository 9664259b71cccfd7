"""`client.clouds`: the pool's clouds and VMs. Listing them needs no cloud service."""

import json
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any

from roost.client import answers
from roost.client.answers import At
from roost.client.blocking import Blocking, blocking
from roost.client.listings import Rows
from roost.events.errors import RefusedError
from roost.formats.lazy_dataclasses import dataclass
from roost.protocol import clouds
from roost.protocol.calls import Request
from roost.protocol.clouds import Cloud as Cloud
from roost.protocol.clouds import Vm as Vm
from roost.protocol.commands import ServiceInfo
from roost.protocol.connection import Connection


@dataclass(frozen=True)
class CloudImage:
    cloud: str
    image: str
    name: str | None
    status: str
    """The provider's word, or `missing` for one that the settings name and the provider does not have."""
    vm_types: list[str]
    """The types that boot from it."""
    failures: int
    """Since a VM last joined from it."""
    backed_off_until: datetime | None


@dataclass(frozen=True)
class SpotPrice:
    """The hourly price of a type in a zone, from `at` until the next."""

    cloud: str
    vm_type: str
    zone: str
    at: datetime
    price: float


class AsyncClouds:
    """Only an administrator may change anything."""

    def __init__(self, connection: Connection, services: Callable[[], Awaitable[list[ServiceInfo]]]) -> None:
        self._connection = connection
        self._services = services

    async def status(self, *, at: At = None) -> Rows[Cloud]:
        """Each cloud that is in the settings or still has VMs, the most preferred first."""
        request = clouds.ListCloudRows("clouds", False, at=answers.moment_or_now(at))
        return await answers.collect(self._connection, request, Cloud)

    async def vms(self, cloud: str | None = None, *, ended: bool = False, at: At = None) -> Rows[Vm]:
        """The live VMs, oldest first, and with `ended` the others too."""
        request = clouds.ListCloudRows("vms", ended, at=answers.moment_or_now(at))
        found = await answers.collect(self._connection, request, Vm)
        found = Rows([vm for vm in found if cloud in (None, vm.cloud)], Vm)
        if cloud is not None and not found and all(each.cloud != cloud for each in await self.status(at=at)):
            raise RefusedError(f"there is no cloud {cloud}; `roost cloud status` lists them")
        return found

    async def enable(self, cloud: str) -> None:
        """Let a cloud start VMs, and end its back-offs."""
        await self._ask(clouds.EnableCloud(cloud, True))

    async def disable(self, cloud: str, *, reason: str | None = None) -> None:
        """Let a cloud start no VMs. Those that it has stay."""
        await self._ask(clouds.EnableCloud(cloud, False, reason))

    async def set_quota(self, cloud: str, max_vms: int | None) -> list[str]:
        """Returns the VMs that retire as the excess. `None` restores the quota of the settings."""
        return list((await self._ask(clouds.SetQuota(cloud, max_vms)))["vms"])

    async def retire(self, name: str, *, evict: bool = False, reason: str | None = None) -> list[str]:
        """Destroy a VM, or each of a cloud's, once its runs have ended or, with `evict`, have left."""
        return list((await self._ask(clouds.EndVms(name, "evict" if evict else "retire", reason)))["vms"])

    async def kill(self, name: str, *, reason: str | None = None) -> list[str]:
        """Destroy a VM, or each of a cloud's, now. Their jobs run again."""
        return list((await self._ask(clouds.EndVms(name, "kill", reason)))["vms"])

    async def forget(self, name: str, *, reason: str | None = None) -> list[str]:
        """Take a VM, or each of a cloud's, as gone without the provider's word, and shut it out."""
        return list((await self._ask(clouds.EndVms(name, "forget", reason)))["vms"])

    async def images(self, cloud: str | None = None) -> Rows[CloudImage]:
        """The images that the settings name, and the others that the account has."""
        rows = await self._ask(clouds.ListImages(cloud))
        return Rows([answers.from_service(CloudImage, row) for row in rows], CloudImage)

    async def prices(self, cloud: str | None = None, *, last_s: float = 86400) -> Rows[SpotPrice]:
        """The spot prices of the types in the settings, oldest first."""
        rows = await self._ask(clouds.ListPrices(cloud, last_s))
        return Rows([answers.from_service(SpotPrice, row) for row in rows], SpotPrice)

    async def _ask(self, request: Request) -> Any:
        # A pool with no clouds runs no such service, and the call would wait for one.
        if all(service.name != "cloud" for service in await self._services()):
            raise RefusedError(
                "the pool has no clouds. Add [clouds.NAME] to its settings, then `roost reload`."
            )
        return json.loads(await self._connection.ask(request))


class Clouds(Blocking[AsyncClouds]):
    """`AsyncClouds` for code that is not asynchronous."""

    status = blocking(AsyncClouds.status)
    vms = blocking(AsyncClouds.vms)
    enable = blocking(AsyncClouds.enable)
    disable = blocking(AsyncClouds.disable)
    set_quota = blocking(AsyncClouds.set_quota)
    retire = blocking(AsyncClouds.retire)
    kill = blocking(AsyncClouds.kill)
    forget = blocking(AsyncClouds.forget)
    images = blocking(AsyncClouds.images)
    prices = blocking(AsyncClouds.prices)
