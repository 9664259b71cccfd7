"""Where a pool's brokers are and who the holder is to them, as a file or as a token to hand on."""

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from roost.events.errors import RoostError

if TYPE_CHECKING:
    import logging
    import ssl

# A pool's own authority signs nothing but its brokers' certificates. So they all bear one name, and stay
# good at whatever address a broker is reached.
BROKER_NAME = "roost-broker"
TOKEN_PREFIX = "roost1-"
MAX_TOKEN_BYTES = 64 * 1024

TokenKind = Literal["user", "worker", "head"]
_TAKEN_BY = {"user": "roost login", "worker": "roost worker --join", "head": "roost up --join"}


class Address(NamedTuple):
    url: str
    user: str
    """The name known to the broker: a user's own, or `ROLE:NAME`."""
    password: str
    domain: str = ""
    """The name of the file system that holds the users' folders."""
    other_urls: Sequence[str] = ()
    authority: str = ""
    """The certificate that the brokers' are signed with. A personal pool has none, and no TLS."""

    @property
    def name(self) -> str:
        return self.user.rpartition(":")[2]

    def options(self) -> dict[str, Any]:
        """For nats-py's `connect`."""
        found = {"servers": [self.url, *self.other_urls], "user": self.user, "password": self.password}
        found |= {"dont_randomize": True, "inbox_prefix": inbox_prefix(self.user)}  # type: ignore[dict-item]
        if not self.authority:
            return found
        import logging

        logging.getLogger("asyncio").addFilter(_means_something)
        return {**found, "tls": self.tls_context(), "tls_hostname": BROKER_NAME}

    def tls_context(self) -> "ssl.SSLContext":
        import ssl

        return ssl.create_default_context(cadata=self.authority)

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode()


def _means_something(record: "logging.LogRecord") -> bool:
    """asyncio says this at the end of each connection that nats-py has upgraded to TLS."""
    return "eof_received() has no effect" not in str(record.msg)


def inbox_prefix(user: str) -> str:
    """In hexadecimal, since a dot in a name would put one user's inbox inside another's."""
    return f"_INBOX_{user.encode().hex()}"


def read_address(path: str | os.PathLike[str]) -> Address:
    with open(path, "rb") as file:
        return Address(**json.loads(file.read()))


def make_token(kind: TokenKind, content: dict[str, Any]) -> str:
    import base64
    import zlib

    packed = zlib.compress(json.dumps(content).encode(), 9)
    return f"{TOKEN_PREFIX}{kind}-{base64.urlsafe_b64encode(packed).decode().rstrip('=')}"


def read_token(kind: TokenKind, given: str) -> dict[str, Any]:
    """`given` is a token, which may have been wrapped on its way, or the name of a file that holds one."""
    import base64
    import zlib

    from roost.formats.text import read_text

    text = given.strip()
    if not text.startswith(TOKEN_PREFIX):
        try:
            text = read_text(os.path.join(os.curdir, given), MAX_TOKEN_BYTES)
        except ValueError:
            raise RoostError(
                f"that is neither a token, {TOKEN_PREFIX}..., nor a file that can be read"
            ) from None
    found, _, body = "".join(text.split()).removeprefix(TOKEN_PREFIX).partition("-")
    if found != kind and found in _TAKEN_BY:
        raise RoostError(f"that is a {found} token, which goes with `{_TAKEN_BY[found]}`")
    try:
        unpacker = zlib.decompressobj()
        content = json.loads(unpacker.decompress(base64.urlsafe_b64decode(body + "=="), MAX_TOKEN_BYTES))
        if found == kind and unpacker.eof and isinstance(content, dict):
            return content
    except (ValueError, zlib.error, RecursionError):
        pass
    raise RoostError("the token is damaged or cut short; copy the whole of it")


def address_in_token(kind: TokenKind, given: str) -> Address:
    try:
        return Address(**read_token(kind, given))
    except TypeError:
        raise RoostError("the token is damaged, or a newer Roost made it") from None
