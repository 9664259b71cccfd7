"""Virtual time, and processes that can be killed or paused between any two of their steps.

Each process is an event loop of its own, and one kernel runs the callbacks of all of them. Time stands still
while any is ready, and then leaps to the next timer. Every choice comes from one seeded generator.
"""

import asyncio
import heapq
import itertools
import random
import traceback
from collections import deque

START = 1_800_000_000.0
STEP_S = 1e-5


class Host:
    """Its clocks agree with no other's."""

    def __init__(self, kernel, name):
        self.name = name
        self.wall_offset = START + kernel.random.uniform(-600, 600)
        self.monotonic_offset = kernel.random.uniform(100, 10_000)
        self.cut_until = self.deaf_until = self.echo_until = 0.0
        self.programs = {}
        self._kernel = kernel

    async def reachable(self):
        while (left_s := self.cut_until - self._kernel.now) > 0:
            await asyncio.sleep(left_s)


class _Task(asyncio.Task):
    """A set of tasks has the same order in every replay."""

    def __init__(self, work, loop, **options):
        self._number = len(loop.kernel.tasks)
        super().__init__(work, loop=loop, **options)
        self._log_destroy_pending = False

    def __hash__(self):
        return self._number


class Process(asyncio.AbstractEventLoop):
    def __init__(self, kernel, host, name):
        self.kernel, self.host, self.name = kernel, host, f"{name}@{host.name}"
        self.alive = True
        self.awake_since = kernel.now
        self.parked = None
        self.signal_handlers = {}
        self.on_death = []
        kernel.processes.append(self)

    def kill(self):
        """As `kill -9` does: no `finally` runs."""
        if self.alive:
            self.alive = False
            self.pause()
            for callback in self.on_death:
                callback()

    def pause(self):
        self.parked = self.parked or []

    def resume(self):
        if self.alive:
            self.unpark()

    def unpark(self):
        parked, self.parked, self.awake_since = self.parked, None, self.kernel.now
        self.kernel.ready.extendleft(reversed(parked or ()))

    def time(self):
        return self.kernel.now + self.host.monotonic_offset

    def call_soon(self, callback, *args, context=None):
        self.kernel.ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        heapq.heappush(
            self.kernel.timers, (when - self.host.monotonic_offset, next(self.kernel.order), handle)
        )
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, work, **options):
        # Kept, or a dead process's `finally` clauses would run whenever they are collected.
        self.kernel.tasks.append(task := _Task(work, self, **options))
        return task

    def run_in_executor(self, executor, function, *args):
        """A thread does its work in one step, a little later, whether or not it is still wanted."""
        future, random = self.create_future(), self.kernel.random

        def work():
            try:
                settle, outcome = future.set_result, function(*args)
            except Exception as error:
                settle, outcome = future.set_exception, error
            self.kernel.after_thread()
            self.call_soon(lambda: future.done() or settle(outcome))

        self.call_later(random.expovariate(2 if random.random() < 0.05 else 500), work)
        return future

    def add_signal_handler(self, number, callback):
        self.signal_handlers[number] = callback

    def call_exception_handler(self, context):
        if (error := context.get("exception")) and "handle" in context:
            self.kernel.violated(f"{self.name} raised\n{''.join(traceback.format_exception(error))}")

    def get_task_factory(self):
        return None

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def set_default_executor(self, executor):
        pass

    def _timer_handle_cancelled(self, handle):
        pass


class Kernel:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.now = 0.0
        self.steps = 0
        self.ready, self.timers, self.tasks, self.order = deque(), [], [], itertools.count()
        self.processes, self.story = [], []
        self.violation = None
        self.finished = False
        # It plays the network, the brokers and fate, and is never killed.
        self.current = self.nature = Process(self, Host(self, "nowhere"), "nature")
        self.after_step = self.after_thread = lambda: None

    def after(self, delay_s, callback, *args):
        return self.nature.call_later(delay_s, callback, *args)

    def tell(self, what):
        self.story.append((self.now, what))

    def violated(self, what):
        """Not an exception, which the code under test might catch."""
        self.violation = self.violation or what

    def require(self, condition, what):
        if not condition:
            self.violated(what)

    def run(self):
        try:
            while not (self.finished or self.violation):
                self._step()
        finally:
            self._end_tasks()
            asyncio._set_running_loop(None)

    def _step(self):
        if self.ready:
            handle = self.ready.popleft()
        else:
            due, _, handle = heapq.heappop(self.timers)
            self.now = max(self.now, due)
        process = handle._loop
        if handle._cancelled:
            return
        if process.parked is not None:
            process.parked.append(handle)
            return
        if process is not self.current or not self.steps:
            self.current = process
            asyncio._set_running_loop(process)
        self.now += STEP_S
        self.steps += 1
        handle._run()
        self.after_step()

    def _end_tasks(self):
        """The dead too are let unwind, here, so that nothing of them is left to run in the next seed."""
        verdict, length = self.violation, len(self.story)
        for process in self.processes:
            process.unpark()
        while waiting := [task for task in self.tasks if task.cancel()]:
            assert self.ready, f"these do not end: {waiting}"
            while self.ready:
                handle = self.ready.popleft()
                self.current = handle._loop
                asyncio._set_running_loop(self.current)
                if not handle._cancelled:
                    handle._run()
        self.violation, self.story = verdict, self.story[:length]
