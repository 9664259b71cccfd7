"""What a driver brings back from its provider, for the core to judge."""

from typing import Literal, NamedTuple

from roost.events.errors import RoostError

Blame = Literal["cloud", "type", "image"]
State = Literal["pending", "running", "stopped", "going", "gone"]


class CloudError(RoostError):
    """`throttled`: nothing was done; ask later. `doubt`: it may have been done. Otherwise it was refused."""

    def __init__(self, fault: Blame | Literal["throttled", "doubt"], message: str) -> None:
        super().__init__(message)
        self.fault = fault


class Found(NamedTuple):
    """A VM with our tag. One that is `stopped` will not work again, and has yet to be destroyed."""

    vm: str
    provider_id: str
    state: State
    reason: str = ""
    is_reclaimed: bool = False
    blame: Blame | None = None
    """Set if the provider failed to boot it."""


class Price(NamedTuple):
    type: str
    zone: str
    at: float
    price: float
