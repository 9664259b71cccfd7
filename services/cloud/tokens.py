"""Letting a VM into a shared pool, and shutting it out again."""

import contextlib
import json
from collections.abc import Callable

from roost.events.errors import RefusedError
from roost.protocol import roster
from roost.protocol.addresses import Address, make_token
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.services.runtime.heads import read_head


class Tokens:
    def __init__(self, home: Home, make_client: type[Connection]) -> None:
        self._head = read_head(home)
        # As the pool's first administrator, whose credentials each head has.
        self._connection = make_client(home)

    async def issue(self, vm: str, lifetime_s: float) -> str:
        """It is the same each time, since EC2 refuses a repeated request whose user data differs."""
        head, password = self._head, self._head.password(f"token:{vm}")
        request = roster.Enrol("token", vm, password, lifetime_s, is_for_one_machine=True)
        user = roster.Enrolled(**json.loads(await self._connection.ask(request))).user
        # The brokers know it within moments, and a VM that is quicker tries again.
        address = Address(head.urls[0], user, password, head.domain, head.urls[1:], head.authority)
        return make_token("worker", address._asdict())

    async def revoke(self, is_spent: Callable[[str, str], bool]) -> None:
        """`is_spent` is given the role and the name of each token, and of each machine that had its own."""
        for each in json.loads(await self._connection.ask(roster.ListCredentials())):
            role, name = each["role"], each["name"]
            if (role == "token" or each["added_by"] == f"token:{name}") and is_spent(role, name):
                with contextlib.suppress(RefusedError):
                    await self._connection.ask(roster.Revoke(role, name))
