"""A worker's dealings with access and the Object Store, for files that cannot be copied directly."""

import asyncio
import contextlib
import io
import json
import os
import random
import threading
from collections.abc import Callable
from pathlib import Path

from roost.events.errors import NoPoolError
from roost.formats import holds
from roost.protocol import calls
from roost.protocol.object_names import sources_name
from roost.protocol.transfers import AboutRun, MakeRoom, Source, StoredInputs, StoreInputs, Stream
from roost.services.runtime.deputies import Deputies
from roost.services.runtime.host import Host
from roost.services.runtime.objects import ObjectError, StoreFullError
from roost.services.runtime.transfer.sources import LARGE_BYTES, TransferError
from roost.services.worker.files import inputs
from roost.services.worker.files.input_cache import InputCache
from roost.services.worker.files.local_plan import LocalPlan

# A request is sent again each second until it is answered, so it must be small.
MAX_LISTED_BYTES = 8 * 1024
FETCH_TRIES = 4
RETRY_PAUSE_S = 1.0
MAX_BUNDLES_AT_ONCE = 8


class RemoteFiles:
    def __init__(self, host: Host, folder: Path, deputies: Deputies) -> None:
        settings, address = host.settings, host.address
        self.objects = host.make_objects(address)
        # Access cannot read this worker's disk if it may be on another host.
        is_joined = address.user.startswith("machine:")
        self.carries_outputs = bool(address.other_urls) or is_joined or settings.shared_files is False
        self._access = host.make_client(host.home, settings.machine, address)
        self.cache = InputCache(folder / "inputs", settings.input_cache * 2**20, self.objects)
        self._deputies = deputies

    async def ask(self, request: AboutRun) -> bytes:
        """Wait for as long as access is away."""
        while True:
            with contextlib.suppress(NoPoolError):
                return await self._access.ask(request)
            await asyncio.sleep(RETRY_PAUSE_S)

    async def is_up_to_date(self, plan: LocalPlan) -> bool:
        """Access is asked on every machine, since it sees the folders in which outputs land."""
        request = StoreInputs(plan.match.run_id, [], [], [], [], only_checks_dataflow=True)
        return StoredInputs(**json.loads(await self.ask(request))).is_up_to_date

    async def fetch_inputs(self, plan: LocalPlan, sources: list[Source], streams: list[Stream]) -> int:
        """Put them in place, as `inputs.copy_in` does, and return their size."""
        run_id, owner, listed = plan.match.run_id, plan.owner, calls.encode(sources)
        if is_long := len(listed) > MAX_LISTED_BYTES:
            await self.put(plan, sources_name(*run_id), io.BytesIO(listed), "the list of inputs")
        cached, damaged = self.cache.worth_offering(owner), list[str]()
        tries_left = FETCH_TRIES
        while True:
            tries_left -= 1
            request = StoreInputs(run_id, None if is_long else sources, streams, cached, damaged)
            stored = StoredInputs(**json.loads(await self.ask(request)))
            if stored.hold:
                raise TransferError(*stored.hold)
            try:
                async with contextlib.AsyncExitStack() as held:
                    bundles: list[io.BufferedReader] = []
                    for name in stored.objects:
                        if _are_enough(bundles):
                            await self._deputies.call(
                                owner, inputs.unpack, plan.scratch, bundles, threading.Event()
                            )
                            await held.aclose()
                            bundles = []
                        bundles.append(await held.enter_async_context(self.cache.opened(name, owner)))
                    return await self._deputies.call(owner, inputs.copy_in, plan, threading.Event(), bundles)
            except ObjectError as error:
                # It may only have left the cache since it was offered, or been lost in a failover.
                cached, damaged = [], [name]
                if not tries_left:
                    raise TransferError(
                        f"Cannot fetch the inputs: {error}", holds.TRANSFER_INPUT_ERROR, 0
                    ) from None

    async def put(
        self,
        plan: LocalPlan,
        name: str,
        source: io.BufferedIOBase,
        what: str,
        gives_up: Callable[[], bool] = lambda: False,
    ) -> None:
        """If the store is full, have access make room, and then wait for more unless it `gives_up`."""
        delay = None
        while True:
            try:
                return await self.objects.put(name, source)
            except StoreFullError as error:
                if delay and gives_up():
                    raise
                size_mb = source.seek(0, io.SEEK_END) / 2**20
                has_asked, delay = delay is not None, f"Cannot transfer {what}, of {size_mb:,.1f} MB: {error}"
            if has_asked:
                # Two that each took half of the room must not meet again.
                await asyncio.sleep(RETRY_PAUSE_S * random.uniform(0.5, 2))
            await self.ask(MakeRoom(plan.match.run_id, delay if has_asked else None))


def _are_enough(bundles: list[io.BufferedReader]) -> bool:
    """Small ones share a call. A large one goes at once, since it takes up disk for as long as it is open."""
    if len(bundles) == MAX_BUNDLES_AT_ONCE:
        return True
    return bool(bundles) and os.fstat(bundles[-1].fileno()).st_size >= LARGE_BYTES
