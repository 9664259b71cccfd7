"""Answering the calls that change who may connect to a shared pool."""

import asyncio
import contextlib
import itertools
import re
import time
from collections.abc import Awaitable, Callable

import bcrypt
import nats.errors
from nats.aio.client import Client as Nats
from nats.js.errors import KeyWrongLastSequenceError

from roost.events.errors import RefusedError
from roost.events.retrying import RETRY_PAUSE_S
from roost.protocol import roster as requests
from roost.protocol.calls import Caller, encode
from roost.protocol.commands import Tail
from roost.services.runtime import roster
from roost.services.runtime.heads import Head
from roost.services.runtime.roster import Entry, Revocation, broker_user

# Passwords are random and long, so the cheapest hash is as good as any.
BCRYPT_ROUNDS = 4
PASSWORD_CHARS = range(32, 65)
# Events name these as their author.
RESERVED_NAMES = ("pool", "policy")
_NAMES = {"user": r"[A-Za-z_][A-Za-z0-9_.@-]{0,63}", "other": r"(?=.{1,200}$)[\w-]+(\.[\w-]+)*"}


class Registrar:
    """Answers the calls about the roster. Any head's may, and each call is safe to repeat."""

    def __init__(self, connection: Nats, head: Head, own_machines: list[str]) -> None:
        self._connection = connection
        self._head = head
        self._own_machines = own_machines

    async def enrol(self, request: requests.Enrol, caller: Caller) -> bytes:
        self._require_shared()
        caller.require_administrator()
        _check_name(request.name, "other" if request.role == "token" else "user")
        if request.role != "token" and request.name in (*RESERVED_NAMES, self._head.administrator):
            raise RefusedError(f"the name {request.name} is the pool's own")
        if request.lifetime_s is not None and not 0 < request.lifetime_s < 1e10:
            raise RefusedError("a token's lifetime must be above 0, and under 300 years")
        entry = _entry(request.role, request.password, caller, request.lifetime_s)
        entry.only_machine = request.name if request.is_for_one_machine else None

        async def change(entries: dict[str, Entry]) -> str:
            for user in _users_named("token" if request.role == "token" else "user", request.name):
                entries.pop(user, None)
            entries[user := broker_user(request.role, request.name)] = entry
            return user

        user = await self._update(change)
        await self._have_heeded()
        return encode(requests.Enrolled(user, self._head.urls))

    async def join(self, request: requests.Join, caller: Caller) -> bytes:
        self._require_shared()
        _check_name(request.machine, "other")
        entry = _entry("machine", request.password, caller, None)

        async def change(entries: dict[str, Entry]) -> str:
            if caller.user not in entries or entries[caller.user].role != "token":
                raise RefusedError(
                    "joining needs a join token that has not expired; `roost token` prints one"
                )
            if (only := entries[caller.user].only_machine) and (
                request.may_rename or request.machine != only
            ):
                raise RefusedError(f"this token is for one machine, which must join with --name {only}")
            for number in itertools.count(1):
                name = request.machine if number == 1 else f"{request.machine}-{number}"
                known = entries.get(user := broker_user("machine", name))
                if known and bcrypt.checkpw(request.password.encode(), known.password_hash.encode()):
                    break
                if only and (known or entries[caller.user].is_used):
                    raise RefusedError("this token works once, and has been used")
                # Only a name that was asked for is taken from a machine that is away.
                if not (known and request.may_rename) and not await self._is_in_use(name):
                    entries[user] = entry
                    entries[caller.user].is_used = bool(only)
                    break
                if not request.may_rename:
                    raise RefusedError(f"a machine named {name} is in the pool now; choose another name")
            return user

        user = await self._update(change)
        await self._have_heeded()
        return encode(requests.Enrolled(user, self._head.urls))

    async def revoke(self, request: requests.Revoke, caller: Caller) -> bytes:
        self._require_shared()
        caller.require_administrator()
        users = _users_named(request.kind, request.name)
        if (await roster.read(self._connection))[0].entries.keys().isdisjoint(users):
            raise RefusedError(
                f"there is no {request.kind} {request.name[:200]}; `roost credentials` lists them"
            )

        async def change(entries: dict[str, Entry]) -> str:
            for user in users:
                entries.pop(user, None)
            return users[0]

        async def keep(entries: dict[str, Entry]) -> str:
            return users[0]

        if request.kind == "token":
            await self._update(change)
            return encode(request.name)
        revocation = Revocation(kind=request.kind, name=request.name, by=caller.user, at=time.time())
        if request.kind == "machine":
            await self._update(keep, revocation)
            await self._have_heeded(request.name)
        await self._update(change, revocation)
        await self._have_heeded()
        return encode(request.name)

    async def credentials(self, request: requests.ListCredentials, caller: Caller) -> bytes:
        self._require_shared()
        caller.require_administrator()
        return encode(
            [
                requests.Credential(
                    each.role, user.rpartition(":")[2], each.added_by, each.added_at, each.expires_at
                )
                for user, each in sorted((await roster.read(self._connection))[0].entries.items())
            ]
        )

    async def _have_heeded(self, emptying: str = "") -> None:
        """Nobody keeps their credentials because the scheduler is away. It catches up when it is back."""
        with contextlib.suppress(nats.errors.Error):
            await self._connection.request(
                roster.HEED_SUBJECT, emptying.encode(), timeout=roster.EMPTYING_S + 2
            )

    async def _update(
        self, change: Callable[[dict[str, Entry]], Awaitable[str]], revocation: Revocation | None = None
    ) -> str:
        """`change` returns whom it concerns. Any earlier revocation of theirs ends."""
        while True:
            current, revision = await roster.read(self._connection)
            user = await change(current.entries)
            others = [each for each in current.revocations if user not in _users_named(each.kind, each.name)]
            current.revocations = [*others, revocation] if revocation else others
            try:
                await roster.bucket(self._connection).update(
                    roster.KEY, current.model_dump_json().encode(), last=revision
                )
                await self._connection.publish(roster.CHANGED_SUBJECT)
            except KeyWrongLastSequenceError:
                continue
            except nats.errors.Error:
                await asyncio.sleep(RETRY_PAUSE_S)
            else:
                return user

    async def _is_in_use(self, machine: str) -> bool:
        try:
            await self._connection.request(Tail.at(machine).subject, timeout=1)
        except nats.errors.NoRespondersError:
            return machine in self._own_machines
        except TimeoutError:
            pass
        return True

    def _require_shared(self) -> None:
        if not self._head.authority:
            raise RefusedError(
                "this pool is personal. To let other users and machines in: "
                "`roost down`, then `roost up --shared HOST`"
            )


def _users_named(kind: requests.Role, name: str) -> list[str]:
    return [broker_user(kind, name), *([broker_user("admin", name)] if kind == "user" else [])]


def _check_name(name: str, kind: str) -> None:
    if not re.fullmatch(_NAMES[kind], name, re.ASCII):
        raise RefusedError(f"{name[:80]!r} is not a name like {'ada' if kind == 'user' else 'node-1'}")


def _entry(role: requests.Role, password: str, caller: Caller, lifetime_s: float | None) -> Entry:
    if not password.isascii() or len(password) not in PASSWORD_CHARS:
        raise RefusedError("a password has from 32 to 64 ASCII characters")
    now, hashed = time.time(), bcrypt.hashpw(password.encode(), bcrypt.gensalt(BCRYPT_ROUNDS)).decode()
    return Entry(
        role=role,
        password_hash=hashed,
        added_by=caller.user,
        added_at=now,
        expires_at=lifetime_s and now + lifetime_s,
    )
