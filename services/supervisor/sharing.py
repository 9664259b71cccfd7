"""Making a folder a head of a shared pool."""

from pydantic import ValidationError

from roost.events.addresses import make_token, read_token
from roost.events.errors import RoostError
from roost.events.home import Home
from roost.services.heads import Head, parse_places, read_head


def head_to_be(home: Home, places: str | None, token: str | None) -> Head:
    """What `roost up` with these options makes of the folder. Nothing is written yet."""
    now = wanted = read_head(home)
    if token is not None:
        try:
            wanted = Head.model_validate(read_token("head", token))
        except ValidationError:
            raise RoostError("the token is damaged, or a newer Roost made it") from None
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
        from roost.services.supervisor import certificates

        wanted.authority, wanted.authority_key = certificates.make_authority()
    return wanted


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
