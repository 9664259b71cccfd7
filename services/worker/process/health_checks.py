"""Asking the run of an app's instance whether it is well, through a port or a command."""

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
from roost.services.platform import switch_user
from roost.services.runtime import heads
from roost.services.worker.files.local_plan import LocalPlan
from roost.services.worker.process import programs, starting
from roost.services.worker.process.programs import ProgramError
from roost.services.worker.tools import Tools

MAX_BODY_BYTES = 1024 * 1024

_APP_VARIABLE = re.compile(r"\$(?:\{((?:PORT_|ROOST_APP)\w*)\}|((?:PORT_|ROOST_APP)\w*))")


class BadAnswerError(Exception):
    pass


def own_address(tools: Tools) -> str:
    """The one by which this machine reaches the pool, and so the one by which the pool reaches it."""
    head = heads.read_head(tools.home)
    # A head reaches its own broker on loopback.
    host = head.places[head.number - 1][0] if head.places else urlsplit(tools.address.url).hostname
    if (found := tools.system.address_towards(host)) is None:
        return socket.gethostname()
    is_misleading = ipaddress.ip_address(found).is_loopback and head.listens_on in ("0.0.0.0", "::")
    return str(host) if is_misleading else found


async def problem(
    tools: Tools, plan: LocalPlan, check: ev.HealthCheck, host: str, hook_tag: int
) -> str | None:
    ports = plan.match.ports or []
    if check.command:
        try:
            await _run_command(tools, plan, check.command, check.timeout_s, hook_tag + 2**53)
        except Exception as error:
            # Whatever is odd about one job must not end its checks, still less the worker.
            return f"the command {error}" if isinstance(error, ProgramError) else f"cannot check: {error}"
    elif check.port is not None:
        if check.port >= len(ports):
            return "the run has no such port"
        what = f"GET {check.path} on port" if check.path else "port"
        try:
            await ask_port(host, ports[check.port], check.path, check.timeout_s)
        except TimeoutError:
            return f"{what} {ports[check.port]}: no answer within {check.timeout_s:g} s"
        except (OSError, BadAnswerError) as error:
            said = os.strerror(number) if (number := getattr(error, "errno", 0) or 0) > 0 else error
            return f"{what} {ports[check.port]}: {said}"
    return None


async def _run_command(tools: Tools, plan: LocalPlan, command: list[str], timeout_s: float, tag: int) -> None:
    """As the job's owner, in its folder and with its variables."""
    system, deputies = tools.system, tools.deputies
    order = await deputies.call(plan.owner, starting.spawn_order, plan, {}, False)
    # An engine's client has a folder of its own.
    cwd = plan.cwd if plan.uses_engine else order["cwd"]
    # With the PATH of the job, not of the worker.
    argv = ["/usr/bin/env", "--", *(_with_variables(word, order["env"]) for word in command)]
    if (account := await deputies.account_of(plan.owner)) is None:
        await programs.run(system, argv, tag, timeout_s, cwd, order["env"], inherits=False)
        return
    tag = deputies.claim_tag(f"{plan.scratch.path} health")
    try:
        given = json.dumps([(*account.ids, tag), cwd, argv, order["env"]])
        await programs.run(
            system, [sys.executable, "-I", "-S", switch_user.__file__], tag, timeout_s, "/", {}, given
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
