"""Running tasks in child processes, within the limits on time and memory."""

import asyncio
import contextlib
import json
import math
import os
import pickle
import shutil
import sys
import time
from asyncio.subprocess import PIPE, Process
from pathlib import Path

import psutil

from roost.events.errors import RoostError
from roost.projections.sandbox import SPILL_FACTOR, Task
from roost.protocol.queries import RunSql
from roost.services.model.settings import Settings

# So many for SQL, and as many again for listings of the past, which must not wait for it.
MAX_CHILDREN = 4
# A child takes half a second to start, and 40 MB to keep. So it is kept long only while tasks keep coming.
KEEP_WARM_S, KEEP_WARM_IN_SERIES_S = 3, 60
WATCH_EVERY_S = 0.05
# Python and DuckDB take this much before any query.
OVERHEAD_MB = 200
MAX_FAILURE_BYTES = 16 * 1024 * 1024
# What Python needs to find its libraries. The head's other variables may hold its secrets.
_INHERITED = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH")


class Child:
    def __init__(self, process: Process, spill_folder: Path) -> None:
        assert process.stdin and process.stdout
        self.process, self.tasks, self.answers = process, process.stdin, process.stdout
        self.spill_folder = spill_folder

    def end(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()
        self.tasks.close()
        shutil.rmtree(self.spill_folder, ignore_errors=True)


class Children:
    def __init__(self, root: Path, settings: Settings) -> None:
        self._root = root
        self._settings = settings
        self._room = {is_sql: asyncio.Semaphore(MAX_CHILDREN) for is_sql in (False, True)}
        self._last_ended = -math.inf
        self._warm: dict[Child, asyncio.TimerHandle] = {}

    async def run(self, task: Task) -> None:
        """Have the answer written to the task's output file. If this is cancelled, the work ends too."""
        async with self._room[isinstance(task.request, RunSql)]:
            child = self._take_warm() or await self._start()
            try:
                failure = await self._watch(child, task)
            except BaseException:
                child.end()
                raise
            loop = asyncio.get_running_loop()
            is_in_series = loop.time() - self._last_ended < KEEP_WARM_IN_SERIES_S
            self._last_ended = loop.time()
            keep_s = KEEP_WARM_IN_SERIES_S if is_in_series else KEEP_WARM_S
            self._warm[child] = loop.call_later(keep_s, self._retire, child)
        if failure is not None:
            raise RoostError(failure)

    def close(self) -> None:
        for child in list(self._warm):
            self._retire(child)

    def _retire(self, child: Child) -> None:
        self._warm.pop(child).cancel()
        child.end()

    def _take_warm(self) -> Child | None:
        while self._warm:
            child, expiry = self._warm.popitem()
            expiry.cancel()
            if child.process.returncode is None:
                return child
            child.end()
        return None

    async def _start(self) -> Child:
        spill_folder = self._root / f"spill-{os.urandom(6).hex()}"
        python = [sys.executable, "-P", "-Xutf8", "-m", "roost.services.projector.child"]
        process = await asyncio.create_subprocess_exec(
            *python,
            *map(str, (self._root, spill_folder, self._settings.sql_memory)),
            stdin=PIPE,
            stdout=PIPE,
            limit=MAX_FAILURE_BYTES,
            env={name: os.environ[name] for name in _INHERITED if name in os.environ},
        )
        return Child(process, spill_folder)

    async def _watch(self, child: Child, task: Task) -> str | None:
        deadline = time.monotonic() + self._settings.sql_timeout
        child.tasks.write(pickle.dumps(task))
        answer = asyncio.create_task(child.answers.readline())
        try:
            while not (await asyncio.wait([answer], timeout=WATCH_EVERY_S))[0]:
                self._check_limits(child, task, deadline)
        finally:
            answer.cancel()
        if not answer.result():
            raise RoostError(f"the process that ran the query died with status {await child.process.wait()}")
        failure: str | None = json.loads(answer.result())
        return failure

    def _check_limits(self, child: Child, task: Task, deadline: float) -> None:
        seconds, megabytes = self._settings.sql_timeout, self._settings.sql_memory
        if time.monotonic() > deadline:
            raise RoostError(f"the query was stopped after {seconds:g} s, the limit that `sql_timeout` sets")
        # DuckDB's own limit leaves out single large values.
        with contextlib.suppress(psutil.NoSuchProcess):
            if psutil.Process(child.process.pid).memory_info().rss > (megabytes + OVERHEAD_MB) * 2**20:
                raise RoostError(f"the query needs over {megabytes:,} MB, the limit that `sql_memory` sets")
        with contextlib.suppress(FileNotFoundError):
            if task.output.stat().st_size > megabytes * SPILL_FACTOR * 2**20:
                raise RoostError(
                    f"the result is over {SPILL_FACTOR} times the {megabytes:,} MB of `sql_memory`"
                )
