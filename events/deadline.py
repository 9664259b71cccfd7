"""Letting work gather for as long as its most urgent piece allows."""

import asyncio
import math


class Deadline(asyncio.Event):
    """An event that is set at the earliest of the times that it has been given since it was cleared."""

    _timer: asyncio.TimerHandle | None = None
    _due_at = math.inf

    def set_within(self, delay_s: float) -> None:
        if not delay_s:
            self.set()
        elif (due_at := (loop := asyncio.get_running_loop()).time() + delay_s) < self._due_at:
            self._stop_timer()
            self._timer, self._due_at = loop.call_at(due_at, self.set), due_at

    def clear(self) -> None:
        super().clear()
        self._stop_timer()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._due_at = None, math.inf
