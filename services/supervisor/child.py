"""One supervised process."""

import asyncio
import contextlib
import logging
import signal
import subprocess
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import IO, NoReturn

from roost.services.platform import forking, processes
from roost.services.runtime import launch

FIRST_PAUSE_S = 0.05
LONGEST_PAUSE_S = 10.0
# A process that lived this long was not failing to start, so its next restart is prompt.
HEALTHY_AFTER_S = 2.0
RESTART_PATIENCE_S = 30
LOG_EXCERPT_CHARS = 1500

logger = logging.getLogger(__name__)


class Child:
    def __init__(
        self,
        services: Sequence[str],
        command: list[str],
        log_folder: Path,
        on_line: Callable[[str], None] | None = None,
    ) -> None:
        """With `on_line`, its output passes through this process, so that it is heard even on a full disk."""
        self._on_line = on_line
        self._began = 0.0
        self._is_replaced = False
        self.services = services
        self.name = services[0] if len(services) == 1 else f"process of the {', '.join(services)}"
        self.log_file = log_folder / f"{services[0]}.log"
        self.restarts = 0
        self.quick_deaths = 0
        # When this process was last heard for each service, and whether that stood by.
        self.heartbeats: dict[str, tuple[float, bool]] = {}
        self.is_preparing = False
        self.last_status: int | None = None
        # Before each start. If it raises, there is none, and `raise_failure` says why.
        self.prepare: Callable[[], Awaitable[None]] | None = None
        self.retired = asyncio.Event()
        self._died = asyncio.Event()
        self._command = command
        self._process: subprocess.Popen[bytes] | None = None
        self._forked: subprocess.Popen[bytes] | None = None
        self._keeping: asyncio.Task[None] | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self._process.poll() is None else None

    @property
    def is_steady(self) -> bool:
        return self.pid is not None and time.monotonic() - self._began >= HEALTHY_AFTER_S

    @property
    def is_kept(self) -> bool:
        return self._keeping is not None and not self._keeping.done()

    @property
    def is_heard(self) -> bool:
        return len(self.heartbeats) == len(self.services)

    def heard(self, service: str, is_standby: bool = False) -> None:
        self.heartbeats[service] = time.monotonic(), is_standby

    def fork(self, run: Callable[[], NoReturn]) -> None:
        """Have the first process be a copy of this one. `run` must wait until `start` ends its input."""
        with contextlib.suppress(OSError), self._open_log() as log:
            self._forked = forking.fork(self._command, log, run)

    def start(self) -> None:
        """Start the process, and again whenever it dies."""
        self._keeping = asyncio.create_task(self._keep_running())

    def revive(self) -> None:
        """Start one that has retired, or was not needed so far."""
        self.retired.clear()
        self.heartbeats.clear()
        self.start()

    def raise_failure(self) -> None:
        if self._keeping and self._keeping.done() and not self._keeping.cancelled():
            self._keeping.result()

    async def next_death(self) -> None:
        await self._died.wait()
        self._died.clear()

    def why_it_does_not_start(self) -> str:
        problem = f"the {self.name} does not start"
        # Such a death leaves nothing in the log.
        if self.last_status and (number := -self.last_status) > 0:
            problem += f": it was killed by signal {number} ({signal.strsignal(number)})"
        try:
            said = self.log_file.read_text(errors="replace")[-LOG_EXCERPT_CHARS:].partition("\n")[2]
        except OSError as error:
            return f"{problem}, and {self.log_file} cannot be read: {error.strerror}"
        return f"{problem}. {self.log_file} ends:\n{said}"

    def send_signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)

    async def restart(self, gently: bool) -> None:
        """End the process on purpose. Another is started."""
        if (process := self._process) and self.pid:
            self._is_replaced = True
            if gently:
                process.terminate()
            else:
                process.kill()
            deadline = time.monotonic() + RESTART_PATIENCE_S
            while self._is_replaced:
                await asyncio.sleep(FIRST_PAUSE_S)
                if time.monotonic() > deadline:
                    process.kill()

    async def stop(self, patience_s: float) -> None:
        if self._keeping:
            self._keeping.cancel()
        self._process = self._forked or self._process
        if self._process and self.pid:
            self._process.terminate()
            self._process.send_signal(signal.SIGCONT)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(processes.wait(self._process), patience_s)
            self._process.kill()
            await processes.wait(self._process)

    async def _keep_running(self) -> None:
        while True:
            self.heartbeats.clear()
            if self.prepare:
                self.is_preparing = True
                await self.prepare()
                self.is_preparing = False
            self._began = time.monotonic()
            try:
                self._process = self._start_process()
                if self._process.stdout:
                    await self._pass_lines(self._process.stdout)
                await processes.wait(self._process)
                if self._is_replaced:
                    self._is_replaced = False
                    continue
                if self._process.returncode == launch.RETIRED:
                    self.retired.set()
                    return
                self.last_status = self._process.returncode
                logger.warning("%s ended with status %s", self.name, self._process.returncode)
            except OSError as error:
                logger.warning("cannot start %s: %s", self.name, error)
            self.restarts += 1
            self._died.set()
            killed = self._process is not None and self._process.returncode == -signal.SIGKILL
            failed_to_start = time.monotonic() - self._began < HEALTHY_AFTER_S and not killed
            self.quick_deaths = self.quick_deaths + 1 if failed_to_start else 0
            await asyncio.sleep(min(LONGEST_PAUSE_S, FIRST_PAUSE_S * 2 ** min(self.quick_deaths, 10)))

    def _start_process(self) -> subprocess.Popen[bytes]:
        if forked := self._forked:
            assert forked.stdin
            self._forked = None
            forked.stdin.close()
            return forked
        with self._open_log() as log:
            return subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if self._on_line else log,
                stderr=subprocess.STDOUT,
                # So that the next `roost up` finds no half of a pool. Jobs are the keeper's, and live on.
                preexec_fn=forking.die_with_parent,
            )

    def _open_log(self) -> IO[bytes]:
        self.log_file.parent.mkdir(0o700, exist_ok=True)
        return self.log_file.open("ab")

    async def _pass_lines(self, pipe: IO[bytes]) -> None:
        """Returns at once. The lines are passed on until the pipe ends, also while the process is stopped."""
        unfinished, on_line, open_log = bytearray(), self._on_line, self._open_log

        class Lines(asyncio.Protocol):
            def data_received(self, data: bytes) -> None:
                with contextlib.suppress(OSError), open_log() as log:
                    log.write(data)
                *lines, unfinished[:] = (unfinished + data).split(b"\n")
                for line in lines:
                    assert on_line
                    on_line(line.decode(errors="replace"))

        await asyncio.get_running_loop().connect_read_pipe(Lines, pipe)
