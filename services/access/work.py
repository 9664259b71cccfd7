"""Carrying out the core's effects. Whatever touches a user's folder is left to a deputy."""

import asyncio
import functools
import logging
import math
from collections.abc import Callable
from typing import Any

from roost.events.errors import RefusedError, RoostError
from roost.formats.submit import dataflow
from roost.services.access import effects
from roost.services.access.agenda import Effect, Pause
from roost.services.access.matched_runs import MatchedRuns
from roost.services.access.notifications import channels
from roost.services.access.spools import folders
from roost.services.access.transfers import job_files, landing
from roost.services.access.transfers.requests import Transfers
from roost.services.access.user_logs import appending
from roost.services.access.workflows import files, loading
from roost.services.access.workflows.manager import Manager
from roost.services.access.workflows.scripts import Scripts
from roost.services.platform import processes, system
from roost.services.runtime.batching import Batcher
from roost.services.runtime.deputies import Deputies
from roost.services.runtime.following import FollowingService
from roost.services.runtime.objects import ObjectError
from roost.services.runtime.transfer import sources, streams

DEPUTIES_WORK = (appending, dataflow, files, folders, job_files, landing, loading, sources, streams, system)

logger = logging.getLogger(__name__)


class Work:
    def __init__(self, service: FollowingService, matched: MatchedRuns) -> None:
        self._service, self._objects = service, service.host.make_objects(service.address)
        self.deputies = Deputies(service.settings, service.address, work=DEPUTIES_WORK)
        self.transfers = Transfers(service, matched, self.deputies, self._objects)
        self._scripts = Scripts(service, self.deputies)
        self._expansions = Batcher[tuple[str, int], effects.Expand, object](
            lambda key, asked: self._explaining(key[0], loading.expand_each, asked)
        )
        self._scheduler_for = functools.cache(lambda user: service.host.make_client(service.home, user))

    async def do(self, effect: Effect[Any]) -> object:
        match effect:
            case Pause(seconds):
                await asyncio.sleep(seconds)
            case effects.Flush():
                await self._service.writer.flush()
            case effects.Answer(call, warnings):
                call.put_nowait(warnings)
            case effects.KillScript():
                self._scripts.kill(effect)
            case effects.RunScript():
                return await self._scripts.run(effect)
            case _:
                return await self._do_as_leader(effect, await self._service.still_leading())
        return None

    async def _do_as_leader(self, effect: Effect[Any], until: float) -> object:
        service, call, notify = self._service, self.deputies.call, self._service.settings.notify
        match effect:
            case effects.Land():
                return await self.transfers.land(effect)
            case effects.DiscardOutbox():
                await self.transfers.discard(effect)
            case effects.Append(user, records, through, in_doubt, last_try):
                clock = service.system.monotonic
                return await call(user, appending.append, records, through, in_doubt, until, last_try, clock)
            case effects.PutOnDisk(user, paths):
                await call(user, appending.put_on_disk, paths)
            case effects.Expand(user):
                # One that needs its number may be of any size, so it goes alone.
                batch = effect.context.cluster if effect.is_numbered else effect.facts.manager_id
                if isinstance(found := await self._expansions.do((user, batch), effect), str):
                    raise RefusedError(self.deputies.explained(user, found))
                if found is True:
                    raise effects.HaltedError
                return found
            case effects.AskScheduler(user, request):
                # A service outlasts any absence of the scheduler.
                return await self._scheduler_for(user).ask(request, math.inf)
            case effects.WriteFiles(user, writer, arguments):
                return await self._explaining(user, getattr(files, writer), *arguments)
            case effects.LookFor(user, path):
                return await call(user, files.exists, path)
            case effects.OpenWorkflow():
                return await self._open(effect)
            case effects.Load(user, number, manager):
                found = await self._explaining(user, loading.read, number, service.system.time(), manager)
                return await asyncio.to_thread(loading.graph_events, *found[:4]), *found[3:]
            case effects.Compose(notice):
                return channels.compose(notice, notify)
            case effects.Send():
                return await asyncio.to_thread(channels.send, effect, notify, service.home.logs)
        return None

    async def _open(self, asked: effects.OpenWorkflow) -> Manager:
        inherited = {"PATH": processes.DEFAULT_PATH}
        try:
            inherited |= await self._objects.environment(asked.job.environment)
        except ObjectError as error:
            logger.warning("workflow %d goes on without its inherited environment: %s", asked.number, error)
        await self._scripts.end_earlier(asked.scripts)
        home = None if self._service.address.authority else str(self._service.home.path)
        return Manager(asked.job, inherited, home)

    async def _explaining(self, user: str, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return await self.deputies.call(user, function, *arguments)
        except (RoostError, ValueError, OSError) as error:
            raise RefusedError(self.deputies.explained(user, str(error))) from None
