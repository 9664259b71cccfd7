"""The apps service's shell. It only commits: the scheduler acts on what it reads.

An internal error costs it its state, which it folds anew, while the other services of its process go on.
"""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from roost.events import models as ev
from roost.events.errors import RefusedError, RoostError
from roost.events.log import Entry
from roost.protocol.apps import ChangeApp
from roost.protocol.calls import Caller, Request
from roost.services.apps.core import AFTER_ERROR_S, Core
from roost.services.apps.state import State
from roost.services.runtime.core import Due
from roost.services.runtime.decider import Decider
from roost.services.runtime.host import Host

logger = logging.getLogger(__name__)


class Apps(Decider[State, Core]):
    """Keeps each app's instances running, and updates them."""

    name, threads = "apps", 1
    new_state = State

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.answer(ChangeApp, self.command)
        self._leads, self._can_answer = asyncio.Event(), asyncio.Event()
        self._fault: Exception | None = None

    def new_core(self, state: State) -> Core:
        return Core(state, self.now(), self.settings.scheduler if self.keeps_users_apart else None)

    def wants(self) -> frozenset[type[ev.Event]]:
        return State.wants if self.replica.state.apps else frozenset()

    async def start(self) -> None:
        """It catches up in the background, so that a state which it cannot fold stops no pool."""
        self._recovering = self.spawn(self._recover(0))
        await self.lead()
        self._leads.set()

    async def command(self, request: Request, caller: Caller) -> bytes:
        while not self._is_deciding:
            if self._fault:
                raise RefusedError(f"internal error, recorded in the pool's logs folder: {self._fault!r}")
            self._can_answer.clear()
            await self._can_answer.wait()
        return await super().command(request, caller)

    def take_in(self, entries: list[Entry]) -> None:
        with self._contained():
            super().take_in(entries)

    def time_has_come(self) -> None:
        with self._contained():
            super().time_has_come()

    def state_is_spoilt(self, error: Exception) -> None:
        self._start_over(None)

    @contextlib.contextmanager
    def _contained(self) -> Iterator[None]:
        """Roost's own errors, such as a takeover or a damaged log, concern the whole process."""
        try:
            yield
        except RoostError:
            raise
        except Exception as error:
            logger.exception("the apps service met an internal error, and starts over")
            self._start_over(error)

    def _start_over(self, fault: Exception | None) -> None:
        self._recovering.cancel()
        self.stop_following()
        self.forget_state()
        self._fault = fault
        self._can_answer.set()
        self._recovering = self.spawn(self._recover(AFTER_ERROR_S if fault else 0))

    async def _recover(self, pause_s: float) -> None:
        await asyncio.sleep(pause_s)
        if self._leads.is_set():
            await self.writer.flush()
        self._fault = None
        with self._contained():
            await self.catch_up()
            await self._leads.wait()
            await self.begin_deciding()
            self._can_answer.set()
            self.decide(Due())
