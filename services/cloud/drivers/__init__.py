"""What the service asks of a provider. Each call blocks, and runs on a thread."""

import importlib
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from roost.protocol.addresses import TOKEN_PREFIX
from roost.protocol.home import Home
from roost.services.cloud.driver_results import Found, Price
from roost.services.model.settings import Settings
from roost.services.model.settings.clouds import CloudSettings, TypeSettings

POOL_TAG, VM_TAG = "roost-pool", "roost-vm"
CALL_TIMEOUT_S = 60
MAX_REASON_CHARS = 500


class Launch(NamedTuple):
    vm: str
    kind: TypeSettings
    worker: dict[str, Any]
    """The worker's settings."""
    script: str
    """Shell lines that start it with those, and a token."""


class Image(NamedTuple):
    id: str
    name: str | None
    status: str


class Place(NamedTuple):
    """All that a driver is made from."""

    cloud: str
    tag: str
    settings: CloudSettings
    home: Home
    pool: Settings


class Driver(ABC):
    repeats_safely: ClassVar[bool]
    """Whether asking twice for one VM makes one."""
    settle_s: ClassVar[float]
    """For how long a new VM may be missing from the list."""

    def __init__(self, place: Place) -> None:
        self.place, self.settings = place, place.settings

    @abstractmethod
    def create(self, launch: Launch) -> str:
        """Returns the provider's id. The VM must bear the tag from its first moment."""

    @abstractmethod
    def find(self) -> list[Found]:
        """Every VM that bears the tag, and no other. Part of the list is an error."""

    @abstractmethod
    def destroy(self, provider_id: str) -> None:
        """It is no error if there is no such VM."""

    def images(self, named: Sequence[str]) -> list[Image]:
        """Those of the named ones that exist, and the account's others."""
        return [Image(name, None, "unknown") for name in named]

    def console(self, provider_id: str) -> str:
        """What the VM has written to its console, if the provider keeps that."""
        return ""

    def prices(self, types: Sequence[str], since: float) -> list[Price]:
        """Spot prices, with the one in force at `since`."""
        return []


def driver_class(name: str) -> type[Driver]:
    found: type[Driver] = getattr(importlib.import_module(f"{__name__}.{name}"), name.capitalize())
    return found


def is_vm_of(cloud: str, name: str) -> bool:
    return re.fullmatch(rf"{re.escape(cloud)}-[0-9]+-[0-9a-f]{{4}}", name) is not None


def scrubbed(text: str, settings: CloudSettings) -> str:
    """A provider's words, fit for a log that every user reads. It may quote the request."""
    for secret in settings.secrets:
        text = text.replace(secret, "[hidden]")
    # A token, or user data in base64, which begins with `#!/bin/sh`.
    text = re.sub(rf"({TOKEN_PREFIX}|IyEvYmluL3No)[\w+/=-]*", "[hidden]", text)
    return " ".join(text.split())[:MAX_REASON_CHARS].encode(errors="replace").decode()
