"""Which services share a process, and running them in this one, for the supervisor or for `roost serve`."""

import asyncio
import gc
import importlib
import logging
import os
import sys
from typing import TYPE_CHECKING, NoReturn

from roost.events.errors import RoostError
from roost.protocol import links
from roost.protocol.addresses import read_address
from roost.protocol.home import Home, write_private
from roost.services.model.settings import Settings
from roost.services.runtime import log_files

if TYPE_CHECKING:
    from roost.services.runtime.service import Service

SERVICES = ("scheduler", "worker", "access", "workflow", "apps", "projector")
# It runs only in a pool that has clouds, or VMs left of one.
CLOUD = "cloud"
# The exit status of a worker that an administrator stopped, and that is not to be started again.
RETIRED = 64
# That of a service that cannot read a commit.
LOG_DAMAGED = 65
REOPEN_LOG_S = 2
# After each call to the system, the event loop may wait this long for a thread that is busy in Python.
SWITCH_THREADS_S = 0.0005


def workers(settings: Settings) -> list[str]:
    """The names of the pool's workers as services."""
    return ["worker", *(f"worker.{machine}" for machine in settings.machines)]


def link_names(settings: Settings) -> list[str]:
    """Those of the first head's links as services. The one to Slurm runs only while it has work."""
    return [links.PREFIX + name for name in (*settings.flock, links.SLURM)]


def processes(settings: Settings, is_shared: bool) -> list[list[str]]:
    """The services of each of a head's processes.

    A busy worker needs a core of its own. The cloud service comes and goes, and its libraries are large.
    """
    apart = [[name] for name in (*workers(settings), CLOUD)]
    if is_shared if settings.split_services is None else settings.split_services:
        # The apps service has too little to do for a process of its own.
        return [["scheduler"], ["access"], ["workflow", "apps"], ["projector"], *apart]
    return [[name for name in SERVICES if name != "worker"], *apart]


def command(names: str, home: Home) -> list[str]:
    """The names have spaces between them."""
    return [sys.executable, "-P", "-m", "roost.services.runtime.launch", *names.split(), str(home.path)]


def settings_in_use(home: Home) -> Settings:
    return Settings.model_validate_json(home.settings_in_use_file.read_bytes())


def use_settings(home: Home, settings: Settings) -> None:
    write_private(home.settings_in_use_file, settings.model_dump_json().encode())


def service_class(name: str) -> "type[Service]":
    if name.startswith(links.PREFIX):
        link: type[Service] = importlib.import_module("roost.services.worker.link.shell").Link
        return link
    if name not in (known := (*SERVICES, CLOUD)):
        raise RoostError(f"there is no service {name!r}; there are {', '.join(known)}")
    found: type[Service] = getattr(importlib.import_module(f"roost.services.{name}.shell"), name.capitalize())
    return found


def import_common() -> None:
    """What every service needs, so that processes which are forked afterwards share one copy of it."""
    # FastStream would load it for an HTTP server that no service runs.
    sys.modules["uvicorn"] = None  # type: ignore[assignment]
    gc.disable()
    for module in ("uvloop", "roost.services.runtime.service", "roost.services.runtime.diagnostics"):
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


def serve(names: list[str], home: Home) -> NoReturn:
    """Run services in the foreground against the broker of the pool in `home`, until they stop or fail."""
    kinds = _service_classes(names)
    if len(set(kinds)) < len(kinds) or (len(names) > 1 and any("." in name for name in names)):
        raise RoostError("name each service once, and a further machine's worker by itself")
    if not home.service_address_file.exists():
        raise RoostError(f"no broker is running in {home.path}. Start one with `roost up`.")
    log_files.to_stderr()
    _run(kinds, names, home)


def serve_when_told(names: list[str], home: Home) -> NoReturn:
    """For the supervisor, which ends this process's input once the broker is ready."""
    log_files.to_folder(home, names)
    try:
        kinds = _service_classes(names)
        sys.stdin.buffer.read()
        _run(kinds, names, home)
    except Exception:
        logging.exception("%s cannot start", ", ".join(names))
    finally:
        # A fork must not go back into the supervisor's code.
        os._exit(1)


def _service_classes(names: list[str]) -> "list[type[Service]]":
    return [service_class("worker" if name.startswith("worker.") else name) for name in names]


def _run(kinds: "list[type[Service]]", names: list[str], home: Home) -> NoReturn:
    import uvloop

    from roost.events.errors import LogDamagedError
    from roost.services.runtime.diagnostics import Diagnostics
    from roost.services.runtime.host import Host

    settings = settings_in_use(home)
    if names[0].startswith(links.PREFIX):
        settings = settings.for_link(names[0])
    elif machine := names[0].partition(".")[2]:
        if machine not in settings.machines:
            raise RoostError(f"the pool's settings have no table [machines.{machine}]")
        settings = settings.for_machine(machine)
    # Most objects here are either modules, which never die, or events, which make no cycles.
    gc.freeze()
    gc.set_threshold(20_000)
    if len(kinds) > 1:
        sys.setswitchinterval(SWITCH_THREADS_S)

    async def run() -> NoReturn:
        diagnostics = Diagnostics([name.partition(".")[0] for name in names], home, settings)

        async def tell_of(host: Host) -> None:
            await host.has_connected.wait()
            await diagnostics.serve(host.bus.connection)

        async def keep_log() -> None:
            while True:
                await asyncio.sleep(REOPEN_LOG_S)
                log_files.reopen(home, names[0])

        try:
            host = Host(home, settings, read_address(home.service_address_file), name=",".join(names))
            for kind in kinds:
                kind(host)
            # Not the host's own tasks, so that they can still say why it failed.
            _beside = [asyncio.create_task(each) for each in (tell_of(host), keep_log())]
            await host.serve()
            status = RETIRED if host.is_retired else 0
        except Exception as error:
            logging.error(
                "%s failed: %s", ", ".join(names), error, exc_info=not isinstance(error, RoostError)
            )
            status = LOG_DAMAGED if isinstance(error, LogDamagedError) else 1
            await diagnostics.problems.last_words()
        # Not a normal exit, which would wait for threads that a hung mount may hold for ever.
        os._exit(status)

    uvloop.run(run())


if __name__ == "__main__":
    import_common()
    serve_when_told(sys.argv[1:-1], Home(sys.argv[-1]))
