"""The Object Store: checkpoints and inherited environments, under names that are never reused."""

import asyncio
import base64
import io
import json
from collections.abc import Callable, Coroutine
from typing import Any

import nats.errors
from nats.aio.client import Client as Nats
from nats.js import api
from nats.js.errors import DigestMismatchError, NotFoundError, ObjectNotFoundError
from nats.js.object_store import ObjectStore

BUCKET = "roost"
STREAM = f"OBJ_{BUCKET}"
STALL_S = 10
MAX_CACHED_ENVIRONMENTS = 64
RETRY_PAUSE_S = 0.5
STORE_FULL_CODES = (10023, 10077)


class ObjectError(Exception):
    """An object is missing or damaged, or there is no room for it. Trying again will not help."""


def environment_name(cluster: int, number: int) -> str:
    return f"environment/{cluster}/{number}"


def checkpoint_name(cluster: int, proc: int, run: int, number: int) -> str:
    return f"checkpoint/{cluster}/{proc}/{run}/{number}"


def parse_name(name: str) -> tuple[str, list[int]]:
    kind, *numbers = name.split("/")
    return kind, [int(number) for number in numbers if number.isdecimal()]


async def create_bucket(
    connection: Nats, max_bytes: int | None, default_bytes: int, replicas: int = 1
) -> None:
    """The bucket has a limit of its own, so that it cannot fill the disk under the log."""
    streams = connection.jetstream()
    try:
        config = (await streams.stream_info(STREAM)).config
    except NotFoundError:
        await streams.create_object_store(BUCKET, max_bytes=max_bytes or default_bytes, replicas=replicas)
        return
    # A smaller limit than what is stored would make the broker drop the oldest chunks.
    wanted = max(max_bytes or 0, (await streams.stream_info(STREAM)).state.bytes)
    if max_bytes and wanted != config.max_bytes:
        await streams.update_stream(config, max_bytes=wanted)


class Objects:
    """Transfers wait out a broker that is away, and start again if they stall."""

    def __init__(self, connection: Nats) -> None:
        self._streams = connection.jetstream()
        self._store = ObjectStore(BUCKET, STREAM, self._streams)
        self._environments: dict[str, dict[str, str]] = {}

    async def put(self, name: str, source: io.BufferedIOBase) -> None:
        await self._transfer(source, lambda: self._store.put(name, source))

    async def get(self, name: str, target: io.BufferedIOBase) -> None:
        async def download() -> None:
            target.truncate()
            await self._store.get(name, writeinto=target)

        await self._transfer(target, download)
        target.seek(0)

    async def environment(self, name: str | None) -> dict[str, str]:
        """The inherited variables stored under a name. Many jobs share each, so they are cached."""
        if name is None:
            return {}
        if name not in self._environments:
            await self.get(name, text := io.BytesIO())
            if len(self._environments) >= MAX_CACHED_ENVIRONMENTS:
                del self._environments[next(iter(self._environments))]
            self._environments[name] = json.load(text)
        return self._environments[name]

    async def listing(self) -> list[api.ObjectInfo]:
        try:
            async with asyncio.timeout(STALL_S):
                return await self._store.list()
        except NotFoundError:
            return []

    async def delete(self, stored: api.ObjectInfo) -> None:
        # The library's delete leaves a marker for ever, and needs room in a bucket that may be full.
        encoded_name = base64.urlsafe_b64encode(stored.name.encode()).decode()
        await self._streams.purge_stream(STREAM, subject=f"$O.{BUCKET}.C.{stored.nuid}")
        await self._streams.purge_stream(STREAM, subject=f"$O.{BUCKET}.M.{encoded_name}")

    async def _transfer(
        self, file: io.BufferedIOBase, attempt: Callable[[], Coroutine[Any, Any, Any]]
    ) -> None:
        stalls = 0
        while True:
            file.seek(0)
            try:
                if await _finishes_without_stalling(file, attempt()):
                    return
                stalls += 1
                if stalls >= 3:
                    raise ObjectError("the Object Store stopped in the middle of it three times")
            except ObjectNotFoundError:
                raise ObjectError("it is not in the Object Store") from None
            except DigestMismatchError:
                raise ObjectError("its checksum is wrong") from None
            except nats.errors.Error as error:
                if getattr(error, "err_code", None) in STORE_FULL_CODES:
                    raise ObjectError("the Object Store is full; raise the `object_store` setting") from None
            await asyncio.sleep(RETRY_PAUSE_S)


async def _finishes_without_stalling(file: io.BufferedIOBase, transfer: Coroutine[Any, Any, Any]) -> bool:
    task = asyncio.create_task(transfer)
    try:
        offset = -1
        while not task.done() and offset != (offset := file.tell()):
            await asyncio.wait([task], timeout=STALL_S)
        if task.done():
            task.result()
        return task.done()
    finally:
        task.cancel()
