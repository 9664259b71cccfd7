"""Who may connect to a shared pool: one value in a KV bucket, which each head turns into its broker's users.

It is kept out of the log, which every user can read, since it holds the hashes of their passwords.
"""

import time
from typing import Literal

from nats.aio.client import Client as Nats
from nats.js.errors import KeyNotFoundError
from nats.js.kv import KeyValue
from pydantic import BaseModel

from roost.events.retrying import insist
from roost.protocol import roster as requests

BUCKET = KEY = "roster"
CHANGED_SUBJECT = "roster.changed"
# Asks the scheduler to act on the roster now. It also does so unasked, in case the asker has died.
HEED_SUBJECT, HEED_EVERY_S = "roster.heed", 10.0
# How long a revoked machine stays connected, to report that its runs are dead.
EMPTYING_S = 8.0
# The log keeps a revocation once the scheduler has seen it.
REVOCATION_KEPT_S = 7 * 24 * 3600


class Entry(BaseModel):
    role: requests.Role
    password_hash: str
    added_by: str
    added_at: float
    expires_at: float | None = None
    only_machine: str | None = None
    is_used: bool = False
    """A token for one machine works once."""

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()


class Revocation(BaseModel):
    kind: Literal["user", "machine"]
    name: str
    by: str
    at: float


class Roster(BaseModel):
    entries: dict[str, Entry] = {}
    """By the name known to the broker."""
    revocations: list[Revocation] = []

    def standing(self) -> dict[tuple[Literal["user", "machine"], str], str | None]:
        """Who revoked each user and machine; None for one that has credentials."""
        found: dict[tuple[Literal["user", "machine"], str], str | None] = {
            ("machine" if entry.role == "machine" else "user", user.rpartition(":")[2]): None
            for user, entry in self.entries.items()
            if entry.role != "token"
        }
        return found | {(each.kind, each.name): each.by for each in self.revocations}


def broker_user(role: requests.Role, name: str) -> str:
    return name if role == "user" else f"{role}:{name}"


def bucket(connection: Nats) -> KeyValue:
    return KeyValue(BUCKET, f"KV_{BUCKET}", f"$KV.{BUCKET}.", connection.jetstream(), direct=False)


async def read(connection: Nats) -> tuple[Roster, int]:
    """With its revision, and without what has expired. Waits for the brokers if they are away."""

    async def ask() -> tuple[Roster, int]:
        try:
            stored = await bucket(connection).get(KEY)
        except KeyNotFoundError:
            return Roster(), 0
        roster = Roster.model_validate_json(stored.value or b"{}")
        current = {user: entry for user, entry in roster.entries.items() if not entry.has_expired}
        recent = [each for each in roster.revocations if time.time() - each.at < REVOCATION_KEPT_S]
        return Roster(entries=current, revocations=recent), stored.revision or 0

    return await insist(ask)
