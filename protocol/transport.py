"""What carries a request to a broker and its reply back: on an event loop, or in place."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeVar

from roost.events.errors import CredentialsError, NoPoolError
from roost.protocol import waiting
from roost.protocol.addresses import Address

# How long a broker has to take the connection before the next is tried, and then to find a service.
HEAD_START_S = 0.5
STAY_S = 1.0
REFUSALS_DOUBTED, REFUSAL_PAUSE_S = 4, 0.2

# Its status and its body.
Reply = tuple[str, bytes]
T = TypeVar("T")


class NoServiceError(OSError):
    """The broker knows of nobody who answers this request, so it has not arrived."""


class Transport(Protocol):
    """It connects when it must, and turns to the pool's next broker when one fails.

    A failure that is worth another try is an `OSError`.
    """

    async def link(self, locate: Callable[[], Address], /) -> Any:
        """A connection for one request. Raises `NoPoolError` if the pool will not have the caller."""

    async def request(
        self, link: Any, subject: str, body: bytes, headers: dict[str, str], silence_s: float, /
    ) -> Reply:
        """Raises `TimeoutError` if no reply has begun to arrive after `silence_s`."""

    async def close(self) -> None: ...


async def despite_reloads(connect: Callable[[], Awaitable[T]]) -> T:
    """Credentials count as refused only if that happens several times.

    A broker reloads its users whenever one comes or goes, and then refuses each connection that is half made.
    """
    for _ in range(REFUSALS_DOUBTED):
        try:
            return await connect()
        except CredentialsError:
            await waiting.sleep(REFUSAL_PAUSE_S)
    return await connect()


def why_unreached(address: Address, faults: Sequence[Exception]) -> Exception:
    """The error for when no broker took the connection."""
    # A personal pool makes new secrets at each start, and its old ones may just have been read.
    if address.authority and any("authorization" in str(fault).lower() for fault in faults):
        return CredentialsError(
            f"the pool at {address.url} does not know {address.name}'s credentials, which may have been "
            "revoked or have expired; ask its administrator for a new token"
        )
    # Only ssl's error for a certificate has this.
    if doubt := getattr(faults[0], "verify_message", None):
        return NoPoolError(f"{address.url} is not the pool that made the token: {doubt}")
    return OSError(str(faults[0]) or "it does not answer")
