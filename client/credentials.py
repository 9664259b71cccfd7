"""Letting users and machines into a shared pool, and shutting them out."""

import json
import secrets
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from roost.client.answers import from_service
from roost.client.blocking import Blocking, blocking
from roost.client.listings import Rows
from roost.events.errors import RoostError
from roost.protocol import roster, waiting
from roost.protocol.addresses import Address, address_in_token, make_token
from roost.protocol.commands import ListServices
from roost.protocol.connection import Connection
from roost.protocol.home import Home, write_private
from roost.protocol.loop_transport import until_accepted

JOIN_TOKEN_LIFETIME_S = 24 * 3600


@dataclass(frozen=True)
class Credential:
    """Someone or something that may connect."""

    role: roster.Role
    name: str
    added_by: str
    added_at: datetime
    expires_at: datetime | None


class AsyncCredentials:
    """`client.credentials`. All of it is for administrators."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def add_user(self, name: str, *, administrator: bool = False) -> str:
        """The token for that user's `roost login`. Any earlier one stops working."""
        address = await self._enrol("admin" if administrator else "user", name, None)
        return make_token("user", address._asdict())

    async def join_token(self, *, name: str | None = None, lifetime_s: float = JOIN_TOKEN_LIFETIME_S) -> str:
        """A token with which any number of machines can join, until it expires. They stay after that."""
        address = await self._enrol("token", name or secrets.token_hex(3), lifetime_s)
        return make_token("worker", address._asdict())

    async def revoke(self, kind: Literal["user", "token", "machine"], name: str) -> None:
        """Its connections are cut. A user's jobs are held, and a machine's runs are evicted first."""
        await self._connection.ask(roster.Revoke(kind, name))

    async def list(self) -> Rows[Credential]:
        rows = json.loads(await self._connection.ask(roster.ListCredentials()))
        return Rows([from_service(Credential, row) for row in rows], Credential)

    async def _enrol(
        self, role: Literal["user", "admin", "token"], name: str, lifetime_s: float | None
    ) -> Address:
        password, own = secrets.token_hex(24), self._connection.address
        answer = await self._connection.ask(roster.Enrol(role, name, password, lifetime_s))
        enrolled = roster.Enrolled(**json.loads(answer))
        # So that the token works by the time anyone has it.
        await until_accepted(own._replace(user=enrolled.user, password=password))
        return Address(
            enrolled.urls[0], enrolled.user, password, own.domain, enrolled.urls[1:], own.authority
        )


class Credentials(Blocking[AsyncCredentials]):
    """`AsyncCredentials` for code that is not asynchronous."""

    add_user = blocking(AsyncCredentials.add_user)
    join_token = blocking(AsyncCredentials.join_token)
    revoke = blocking(AsyncCredentials.revoke)
    list = blocking(AsyncCredentials.list)


def log_in(home: Home, token: str) -> Address:
    """Keep a user's token, once the pool has accepted it."""
    address = address_in_token("user", token)
    if home.is_running():
        raise RoostError(
            f"a pool of your own runs in {home.path}. Run `roost down`, or set another ROOST_HOME."
        )

    async def try_it() -> None:
        connection = Connection(home, address=address)
        try:
            await connection.ask(ListServices())
        finally:
            await connection.close()

    waiting.InPlace().run(try_it())
    home.path.mkdir(0o700, parents=True, exist_ok=True)
    write_private(home.login_file, address.encode())
    return address
