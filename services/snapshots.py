"""Snapshots, so that a restart costs what is live. One is only a cache: any doubt means a replay."""

import hashlib
import logging
import pickle
from functools import cache
from pathlib import Path
from typing import Any

from nats.aio.client import Client as Nats

from roost.events import log
from roost.events.commits import Cursor
from roost.events.home import Home, write_private

EVERY_EVENTS = 100_000

logger = logging.getLogger(__name__)


def freeze(state: object) -> bytes:
    return pickle.dumps(state, pickle.HIGHEST_PROTOCOL)


def save(home: Home, name: str, frozen: bytes, proof: Cursor) -> None:
    """Keep a frozen state, good for as long as the log holds the commit at `proof`."""
    header = (
        f"{_code_fingerprint()} {hashlib.sha256(frozen).hexdigest()} {proof.sequence} {proof.commit_id}\n"
    )
    try:
        home.snapshots.mkdir(0o700, exist_ok=True)
        write_private(home.snapshots / name, header.encode() + frozen)
    except OSError as error:
        logger.warning("cannot save a snapshot: %s", error)


async def load(home: Home, name: str, connection: Nats) -> Any:
    """The saved state, or None."""
    # Taken now in any case: by the time of the first save, an upgrade may have replaced the files.
    expected = _code_fingerprint()
    try:
        header, _, frozen = (home.snapshots / name).read_bytes().partition(b"\n")
        fingerprint, digest, sequence, commit_id = header.decode().split(" ")
        proof = Cursor(sequence=int(sequence), commit_id=commit_id)
    except (OSError, ValueError):
        return None
    intact = (fingerprint, digest) == (expected, hashlib.sha256(frozen).hexdigest())
    if intact and await log.agrees_with(connection, proof):
        return pickle.loads(frozen)
    logger.info("the snapshot does not fit this code or this log; replaying from the start")
    return None


@cache
def _code_fingerprint() -> str:
    """A pickle is tied to the classes that made it, so it is not read by any other version of them."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for folder in ("events", "formats", "services"):
        for source in sorted((package / folder).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()
