"""Making a folder a head of a shared pool."""

import contextlib
import socket

from pydantic import ValidationError

from roost.events.errors import RoostError
from roost.protocol.addresses import make_token, read_token
from roost.protocol.home import Home
from roost.services.runtime.heads import Head, join_place, parse_places, read_head

GREETING_PATIENCE_S = 3
HOW_TO_REJOIN = "run `roost token --head {number}` on another head, and then `roost up --join TOKEN` here"


def head_to_be(home: Home, places: str | None, token: str | None) -> Head:
    """What `roost up` with these options makes of the folder. Nothing is written yet."""
    now = wanted = read_head(home)
    # Its store says that it is one of several, and only they know the pool's secrets.
    is_orphan = not home.head_file.exists() and any(home.store.glob("jetstream/$SYS/_js_"))
    if is_orphan and token is None:
        raise RoostError(
            f"{home.head_file} is gone, and this is one of several heads. To rejoin as head N, "
            + HOW_TO_REJOIN.format(number="N")
        )
    if token is not None:
        try:
            wanted = Head.model_validate(read_token("head", token))
        except ValidationError:
            raise RoostError("the token is damaged, or a newer Roost made it") from None
        now = wanted if is_orphan else now
        if has_log(home) and (wanted.secret, wanted.number) != (now.secret, now.number):
            raise RoostError(
                f"{home.path} holds another pool, or another head's copy. Set ROOST_HOME to a new folder."
            )
        if home.restore_file.exists():
            raise RoostError(f"{home.path} holds a backup, which only the first head takes in")
    if home.restore_file.exists():
        wanted = wanted.model_copy(update={"is_restored": True})
    if places is not None:
        wanted = wanted.model_copy(update={"places": parse_places(places)})
    if wanted.replicas != now.replicas and (has_log(home) or now.number > 1):
        raise RoostError(
            f"the pool in {home.path} has {now.replicas} head(s), and that cannot change in place. "
            "Make a new pool from a backup: see `roost restore --help`."
        )
    if wanted.places and not wanted.authority:
        from roost.services.supervisor.broker import certificates

        wanted.authority, wanted.authority_key = certificates.make_authority()
    return wanted


def require_new_pool_is_meant(home: Home, head: Head, token: str | None) -> None:
    """A new pool's other heads need tokens from its first, so one that runs already is an older pool's."""
    if token is None and not home.head_file.exists():
        for number, (host, port) in enumerate(head.places[1:], 2):
            if f'"server_name":"head-{number}"'.encode() in _greeting(host, port):
                raise RoostError(
                    f"head {number} of a pool runs at {join_place(host, port)} already, and {home.path} "
                    f"is not part of that pool. To rejoin it, {HOW_TO_REJOIN.format(number=1)}. "
                    "To make a new pool, stop the other heads first."
                )


def _greeting(host: str, port: int) -> bytes:
    """A broker sends it in the clear, before TLS begins."""
    with contextlib.suppress(OSError), socket.create_connection((host, port), GREETING_PATIENCE_S) as link:
        return link.recv(4096)
    return b""


def has_log(home: Home) -> bool:
    return any(home.store.glob("jetstream/*/streams/*"))


def head_token(home: Home, number: int) -> str:
    """It holds all the pool's secrets."""
    head = read_head(home)
    if head.replicas == 1:
        raise RoostError(
            f"{home.path} is not one of several heads; `roost up --shared A,B,C` makes such a pool"
        )
    if not 1 <= number <= head.replicas:
        raise RoostError(f"the pool's heads are numbered from 1 to {head.replicas}")
    return make_token("head", head.model_copy(update={"number": number}).model_dump())
