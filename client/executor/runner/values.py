"""Values on their way through the Object Store.

A value is a pickle, cut into *parts* as it is written. A small part travels inside its call's pack, as `=`
and base64. A large one is a *piece* of its own, named after its content. Pickle writes an array or a long
string in one go, and a part is cut there, so such a thing is stored once whatever else a value holds.
"""

import base64
import hashlib
import io
import json
import pickle
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from .relay import RefusalError

PIECE_BYTES = 4 * 2**20
LARGE_WRITE_BYTES = 128 * 1024
MAX_CUTS = 256
INLINE_BYTES, CALL_INLINE_BYTES, PACK_INLINE_BYTES = 32 * 1024, 256 * 1024, 2**20
MAX_PIECES = 4000
# The pool keeps a piece that no call refers to for two minutes, so room may also come that late.
REMIND_EVERY_S = 30
ROOM_PATIENCE_S = 150

Parts = list[str]
# It has `values`, a list of `Parts`, and whatever else JSON can hold.
Item = dict[str, Any]


class Store:
    """`ask` takes the last word of a request's subject, and its fields. Threads may share one."""

    def __init__(self, ask: Callable[..., bytes]) -> None:
        self._ask = ask
        # When the pool was last told that each piece is wanted.
        self._told_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def put(self, data: bytes | memoryview, earlier: Iterable[str] = ()) -> str:
        """`earlier` are pieces of the same value, which must not go meanwhile."""
        piece = f"{hashlib.sha256(data).hexdigest()[:32]}-{len(data)}"
        self.keep(earlier)
        is_cheap = len(data) <= INLINE_BYTES
        if self._is_stale(piece) and (is_cheap or json.loads(self._ask("find", pieces=[piece]))):
            self._upload(data)
        with self._lock:
            if self._is_stale(piece):
                self._told_at.pop(piece, None)
                self._told_at[piece] = time.monotonic()
            while self._told_at and self._is_stale(oldest := next(iter(self._told_at))):
                del self._told_at[oldest]
        return piece

    def keep(self, pieces: Iterable[str]) -> None:
        if stale := [piece for piece in pieces if self._is_stale(piece)]:
            asked_at = time.monotonic()
            if json.loads(self._ask("find", pieces=stale)):
                raise RefusalError("part of a value was deleted before a call came to refer to it")
            with self._lock:
                for piece in stale:
                    self._told_at.pop(piece, None)
                    self._told_at[piece] = asked_at

    def get(self, piece: str) -> bytes:
        return self._ask("get", piece=piece)

    def put_pack(self, items: list[Item]) -> tuple[str, list[str]]:
        """Returns its piece, and the others that it refers to. Equal parts are written once."""
        places: dict[str, int] = {}
        packed = []
        for item in items:
            numbered = [[places.setdefault(part, len(places)) for part in each] for each in item["values"]]
            packed.append(item | {"values": numbered})
        uses = list(filter(is_piece, places))
        return self.put(json.dumps({"parts": list(places), "items": packed}).encode(), uses), uses

    def get_pack(self, piece: str) -> list[Item]:
        return unpack(self.get(piece))

    def _is_stale(self, piece: str) -> bool:
        told_at = self._told_at.get(piece)
        return told_at is None or time.monotonic() - told_at > REMIND_EVERY_S

    def _upload(self, data: bytes | memoryview) -> None:
        text, deadline = base64.b64encode(data).decode(), time.monotonic() + ROOM_PATIENCE_S
        while True:
            try:
                self._ask("put", base64=text)
                return
            except RefusalError as error:
                if not error.may_pass or time.monotonic() > deadline:
                    raise
            time.sleep(2)


def unpack(data: bytes) -> list[Item]:
    pack = json.loads(data)
    parts = pack["parts"]
    return [
        item | {"values": [[parts[at] for at in each] for each in item["values"]]} for item in pack["items"]
    ]


def is_piece(part: str) -> bool:
    return not part.startswith("=")


def pieces_of(item: Item) -> set[str]:
    return {part for parts in item["values"] for part in parts if is_piece(part)}


def inline_bytes(item: Item) -> int:
    return sum(len(part) for parts in item["values"] for part in parts)


class Writer:
    """A file for a pickler. `room` is how much of the value may travel inside a pack.

    The pieces `beside` it are its call's too, and are kept for as long as this one takes.
    """

    def __init__(self, store: Store, room: int = CALL_INLINE_BYTES, beside: Iterable[str] = ()) -> None:
        self._store, self._room = store, room
        self._parts: Parts = []
        self._pieces = list(beside)
        self._unsent = bytearray()
        self._cuts = 0

    def write(self, data: Any) -> None:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else memoryview(data)
        is_apart = len(view) >= LARGE_WRITE_BYTES and self._cuts < MAX_CUTS
        if is_apart:
            self._cuts += 1
            self._cut()
        while len(self._unsent) + len(view) >= PIECE_BYTES:
            taken = PIECE_BYTES - len(self._unsent)
            self._unsent += view[:taken]
            view = view[taken:]
            self._cut()
        self._unsent += view
        if is_apart:
            self._cut()

    def finish(self) -> Parts:
        self._cut()
        return self._parts

    def _cut(self) -> None:
        data, self._unsent = self._unsent, bytearray()
        if 0 < len(data) <= min(INLINE_BYTES, self._room):
            self._room -= len(data)
            self._parts.append(f"={base64.b64encode(data).decode()}")
        elif len(self._pieces) >= MAX_PIECES and data:
            raise RefusalError(
                f"a call's values may have about {MAX_PIECES * PIECE_BYTES // 10**9} GB at most"
            )
        elif data:
            self._pieces.append(self._store.put(memoryview(data), self._pieces))
            self._parts.append(self._pieces[-1])


def load(parts: Parts, get: Callable[[str], bytes]) -> Any:
    """It holds one piece at a time besides the value."""
    if len(parts) == 1:
        return pickle.loads(_content(parts[0], get))
    return pickle.load(io.BufferedReader(_Reader(parts, get)))


def _content(part: str, get: Callable[[str], bytes]) -> bytes:
    return get(part) if is_piece(part) else base64.b64decode(part[1:])


class _Reader(io.RawIOBase):
    def __init__(self, parts: Parts, get: Callable[[str], bytes]) -> None:
        self._contents = (_content(part, get) for part in parts)
        self._current = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._current.readinto(buffer):
            return count
        self._current = io.BytesIO(next(self._contents, b""))
        return self._current.readinto(buffer)
