"""A stand-in for access's shell, for tests that carry out the effects in their own way."""

import asyncio
import time

from roost.services.access.agenda import Agenda, Now, Pause
from roost.services.access.core import Done


class Driver:
    def __init__(self, core, do, append=None):
        self.core, self._do, self._append = core, do, append
        self.tasks, self.effects = [], []

    def handle(self, given):
        decision = self.core.handle(given, Now(time.time(), time.monotonic()))
        if decision.events:
            self._append(decision.events)
        self.effects += decision.effects
        self.tasks += [asyncio.create_task(self._carry_out(effect)) for effect in decision.effects]

    async def stop(self):
        for task in self.tasks:
            task.cancel()
        results = await asyncio.gather(*self.tasks, return_exceptions=True)
        assert not [result for result in results if isinstance(result, Exception)]

    async def _carry_out(self, effect):
        try:
            result = await (asyncio.sleep(effect.seconds) if isinstance(effect, Pause) else self._do(effect))
        except Exception as error:
            result = error
        self.handle(Done(effect, result))


class Part(Agenda):
    """In place of the core, for one of its parts. An input other than `Done` is a function to call."""

    def handle(self, given, now):
        self.now = now
        self.finish(*given) if isinstance(given, Done) else given()
        return self.decide()


async def outcome_of(plan, driver):
    """What the plan returns or raises."""

    def watched():
        try:
            ended.set_result((yield from plan))
        except Exception as error:
            ended.set_exception(error)

    ended = asyncio.get_running_loop().create_future()
    driver.handle(lambda: driver.core.begin(watched()))
    return await ended
