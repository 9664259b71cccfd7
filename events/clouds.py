"""What clients ask of the cloud service, and the answers. Times are seconds since 1970."""

from dataclasses import dataclass
from typing import Literal

from roost.events.calls import Request


@dataclass(frozen=True)
class EnableCloud(Request):
    """Allow new VMs, or forbid them. For administrators."""

    subject = "roost.cloud.enable"
    cloud: str
    enabled: bool
    reason: str | None = None


@dataclass(frozen=True)
class SetQuota(Request):
    """For administrators. None restores the quota of the settings. The answer names the VMs that retire."""

    subject = "roost.cloud.quota"
    cloud: str
    max_vms: int | None


@dataclass(frozen=True)
class EndVms(Request):
    """For administrators. The answer names the VMs concerned."""

    subject = "roost.cloud.end"
    name: str
    """A VM, or a cloud for all of its VMs."""
    how: Literal["retire", "evict", "kill", "forget"]
    reason: str | None = None


@dataclass(frozen=True)
class ListImages(Request):
    """The images of one cloud or of all, as the providers and the log know them."""

    subject = "roost.cloud.images"
    cloud: str | None


@dataclass(frozen=True)
class ListPrices(Request):
    """The providers' history of spot prices, for the types of one cloud or of all."""

    subject = "roost.cloud.prices"
    cloud: str | None
    last_s: float
