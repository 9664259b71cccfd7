"""Checking the health of the run of an app's instance. Only changes are reported.

What counts is in the run's reports, so a restarted worker goes on where the last one was.
"""

import asyncio
import contextlib
import ipaddress
import json
import os
import re
import socket
import sys
from urllib.parse import urlsplit

from roost.events import models as ev
from roost.protocol.addresses import Address
from roost.protocol.home import Home
from roost.services.platform import switch_user
from roost.services.runtime import heads
from roost.services.worker.live_run import LiveRun
from roost.services.worker.process import hooks, programs, starting
from roost.services.worker.process.programs import ProgramError
from roost.services.worker.steering import Steering

# A run that is starting is checked sooner and more often, so that it is put to use at once.
FIRST_PAUSE_S, PAUSE_GROWTH, MAX_STAGING_PAUSE_S = 0.05, 1.5, 0.5
MAX_BODY_BYTES = 1024 * 1024
ADDRESS_ATTRIBUTE = "AppAddress"

_APP_VARIABLE = re.compile(r"\$(?:\{((?:PORT_|ROOST_APP)\w*)\}|((?:PORT_|ROOST_APP)\w*))")


class BadAnswerError(Exception):
    pass


def own_address(home: Home, address: Address) -> str:
    """The one by which this machine reaches the pool, and so the one by which the pool reaches it."""
    head = heads.read_head(home)
    # A head reaches its own broker on loopback.
    host = head.places[head.number - 1][0] if head.places else urlsplit(address.url).hostname
    with contextlib.suppress(OSError):
        family, kind, _, _, target = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            # It sends nothing, but has the kernel choose the route.
            probe.connect(target)
            found: str = probe.getsockname()[0]
            is_misleading = ipaddress.ip_address(found).is_loopback and head.listens_on in ("0.0.0.0", "::")
            return str(host) if is_misleading else found
    return socket.gethostname()


class Checker:
    def __init__(self, run: LiveRun, steering: Steering, check: ev.HealthCheck) -> None:
        self._run, self._steering, self._check = run, steering, check
        self._host = ""

    async def watch(self, home: Home, address: Address) -> None:
        """Until the run is given up or told to stop. Cancel it when the run ends."""
        checking = asyncio.create_task(self._keep_checking(home, address))
        try:
            await self._steering.stop_asked.wait()
        finally:
            checking.cancel()
        if isinstance(self._last_report(), ev.RunHealthy) and (stopping := self._run.story.stopping):
            self._report(ev.RunUnhealthy, reason=f"it is being stopped: {stopping.reason}")

    async def _keep_checking(self, home: Home, address: Address) -> None:
        run, check = self._run, self._check
        self._host = await asyncio.to_thread(own_address, home, address)
        failures, pause_s = 0, FIRST_PAUSE_S
        while not getattr(self._last_report(), "given_up", False):
            if run.is_executing and run.story.count(ev.RunStarted) and not self._steering.is_frozen:
                problem = await self._problem()
                if not self._steering.is_frozen:
                    failures = failures + 1 if problem else 0
                    self._conclude(problem, failures)
                if check.port is None and check.command is None:
                    return
                pause_s = check.interval_s if run.story.count(ev.RunHealthy) else pause_s * PAUSE_GROWTH
            elif pause_s < MAX_STAGING_PAUSE_S:
                pause_s *= PAUSE_GROWTH
            pause_s = min(pause_s, check.interval_s)
            await asyncio.sleep(pause_s)

    def _conclude(self, problem: str | None, failures: int) -> None:
        run, check, last = self._run, self._check, self._last_report()
        if problem is None:
            if not isinstance(last, ev.RunHealthy):
                told = run.host.machine_ad.evaluate(ADDRESS_ATTRIBUTE)
                self._report(ev.RunHealthy, host=told[:255] if isinstance(told, str) else self._host)
        elif run.story.count(ev.RunHealthy):
            if failures >= check.failures:
                reason = f"it failed its health check {failures} time(s) in a row: {problem}"
                self._report(ev.RunUnhealthy, reason=reason, given_up=True)
            elif not isinstance(last, ev.RunUnhealthy):
                self._report(ev.RunUnhealthy, reason=problem)
        elif (running_s := run.times().running_s) >= check.grace_s:
            reason = f"it passed no health check within its grace of {check.grace_s:g} s: {problem}"
            self._report(ev.RunUnhealthy, reason=reason, given_up=True)
        elif last is None and running_s >= check.interval_s:
            self._report(ev.RunUnhealthy, reason=problem)

    def _last_report(self) -> ev.Report | None:
        kinds = (ev.RunHealthy, ev.RunUnhealthy)
        return next((each for each in reversed(self._run.story.reports) if isinstance(each, kinds)), None)

    def _report(self, kind: type[ev.Report], **fields: object) -> None:
        if self._run.is_executing:
            self._run.report(kind, None, **fields)

    async def _problem(self) -> str | None:
        check, ports = self._check, self._run.match.ports or []
        if check.command:
            try:
                await self._run_command(check.command)
            except Exception as error:
                # Whatever is odd about one job must not end its checks, still less the worker.
                return f"the command {error}" if isinstance(error, ProgramError) else f"cannot check: {error}"
        elif check.port is not None:
            if check.port >= len(ports):
                return "the run has no such port"
            what = f"GET {check.path} on port" if check.path else "port"
            try:
                await ask_port(self._host, ports[check.port], check.path, check.timeout_s)
            except TimeoutError:
                return f"{what} {ports[check.port]}: no answer within {check.timeout_s:g} s"
            except (OSError, BadAnswerError) as error:
                said = os.strerror(number) if (number := getattr(error, "errno", 0) or 0) > 0 else error
                return f"{what} {ports[check.port]}: {said}"
        return None

    async def _run_command(self, command: list[str]) -> None:
        """As the job's owner, in its folder and with its variables."""
        run, deputies, timeout_s = self._run, self._run.host.deputies, self._check.timeout_s
        order = await deputies.call(run.owner, starting.spawn_order, run.plan, {}, False, False)
        # With the PATH of the job, not of the worker.
        argv = ["/usr/bin/env", "--", *(_with_variables(word, order["env"]) for word in command)]
        if (account := await deputies.account_of(run.owner)) is None:
            tag = hooks.tag_for(run) + 2**53
            await programs.run(argv, tag, timeout_s, order["cwd"], order["env"], inherits=False)
            return
        tag = deputies.claim_tag(f"{run.scratch.path} health")
        try:
            given = json.dumps([(*account.ids, tag), order["cwd"], argv, order["env"]])
            await programs.run(
                [sys.executable, "-I", "-S", switch_user.__file__], tag, timeout_s, "/", {}, given
            )
        finally:
            deputies.release_tag(tag)


def _with_variables(word: str, variables: dict[str, str]) -> str:
    """Only those that Roost sets for an app, as in the words of the app's own command."""
    return _APP_VARIABLE.sub(lambda found: variables.get(found[1] or found[2], found[0]), word)


async def ask_port(host: str, port: int, path: str | None, timeout_s: float) -> None:
    """One deadline covers it all. `http.client` has one for each read, so a trickle would hold a thread."""
    deadline = asyncio.get_running_loop().time() + timeout_s
    async with asyncio.timeout_at(deadline):
        reader, writer = await asyncio.open_connection(host, port)
    with contextlib.closing(writer):
        if path is None:
            return
        head = f"Host: {heads.join_place(host, port)}\r\nUser-Agent: roost-health\r\nConnection: close"
        writer.write(f"GET {path} HTTP/1.1\r\n{head}\r\n\r\n".encode())
        try:
            async with asyncio.timeout_at(deadline):
                status = re.match(rb"HTTP/\d\.\d (\d{3})", await reader.readline())
        except ValueError:
            status = None
        # A server that is hung up on would log an error for each check.
        with contextlib.suppress(OSError, EOFError):
            async with asyncio.timeout_at(deadline):
                await reader.readexactly(MAX_BODY_BYTES if status else 0)
    if status is None:
        raise BadAnswerError("the answer is not HTTP")
    if not 200 <= int(status[1]) < 400:
        raise BadAnswerError(f"status {int(status[1])}")
