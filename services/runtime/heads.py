"""A head is a host with a broker and the services. What the heads of a pool all know is its `Head`."""

import getpass
import hashlib
import ipaddress
import re
import secrets
import socket
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError

from roost.events.errors import RoostError
from roost.protocol.addresses import Address
from roost.protocol.home import Home

DEFAULT_PORT = 4222
HEAD_COUNTS = (1, 3, 5)
SERVICE_USER, SUPERVISOR_USER = "roost:services", "roost:supervisor"


class Head(BaseModel):
    """A personal pool makes one anew at each start, with no places and no authority."""

    places: list[tuple[str, int]] = []
    """Each head's host and port. Its broker meets the others on the next port."""
    number: int = 1
    domain: str = Field(default_factory=socket.gethostname)
    administrator: str = Field(default_factory=getpass.getuser)
    secret: str = Field(default_factory=lambda: secrets.token_hex(32), repr=False)
    authority: str = ""
    authority_key: str = Field(default="", repr=False)
    is_restored: bool = False
    """Whether the pool began from a backup, which must be taken in before any head starts a service."""

    @property
    def urls(self) -> list[str]:
        return [f"tls://{join_place(host, port)}" for host, port in self.places]

    @property
    def replicas(self) -> int:
        return max(1, len(self.places))

    @property
    def listens_on(self) -> str:
        """Loopback if it was named by a loopback address, and otherwise every address that it has."""
        host = self.places[self.number - 1][0] if self.places else "127.0.0.1"
        try:
            address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
        except ValueError:
            return "0.0.0.0"
        return str(address) if address.is_loopback else "::" if address.version == 6 else "0.0.0.0"

    @property
    def administrator_user(self) -> str:
        return f"admin:{self.administrator}"

    def password(self, user: str) -> str:
        return hashlib.sha256(f"{self.secret} {user}".encode()).hexdigest()

    def address(self, user: str, port: int) -> Address:
        """As seen from this head: its own broker first, on loopback."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.listens_on, self.listens_on)
        others = [url for number, url in enumerate(self.urls, 1) if number != self.number]
        url = f"{'tls' if self.authority else 'nats'}://{join_place(host, port)}"
        return Address(url, user, self.password(user), self.domain, others, self.authority)


def read_head(home: Home) -> Head:
    try:
        return Head.model_validate_json(home.head_file.read_bytes()) if home.head_file.exists() else Head()
    except ValidationError:
        raise RoostError(
            f"{home.head_file} is damaged. Delete it. One of several heads then joins again with "
            "`roost up --join`; a single one needs `roost up --shared`, and new tokens for everyone."
        ) from None


def supervisor_id(home: Home) -> str:
    """In the subject of heartbeats, so that each supervisor hears only its own services."""
    return hashlib.sha256(home.service_address_file.read_bytes()).hexdigest()[:16]


def parse_places(text: str) -> list[tuple[str, int]]:
    places = [_parse_place(each.strip()) for each in text.split(",")]
    if len(places) not in HEAD_COUNTS:
        raise RoostError(
            f"a pool has 1, 3 or 5 heads, so that most of them can agree; {text!r} names {len(places)}"
        )
    ports = [(host, port + step) for host, port in places for step in (0, 1)]
    if len(set(ports)) < len(ports):
        raise RoostError(f"two heads in {text!r} overlap; each uses its port and the next")
    return places


def join_place(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _parse_place(text: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text}")
        port = DEFAULT_PORT if parts.port is None else parts.port
        if re.fullmatch(r"[][A-Za-z0-9_.:-]+", text) and parts.hostname and 0 < port < 65535:
            return parts.hostname, port
    except ValueError:
        pass
    raise RoostError(f"{text!r} is not HOST or HOST:PORT, such as head.example.org:{DEFAULT_PORT}")
