"""Running one service in this process, for the supervisor or for `roost serve NAME`."""

import asyncio
import contextlib
import gc
import importlib
import logging
import os
import stat
import sys
from typing import TYPE_CHECKING

from roost.events.errors import RoostError
from roost.events.log import LogDamagedError
from roost.protocol.addresses import read_address
from roost.protocol.home import Home
from roost.services.model.settings import Settings

if TYPE_CHECKING:
    from roost.services.runtime.service import Service

SERVICES = ("scheduler", "worker", "access", "workflow", "projector")
# It runs only in a pool that has clouds, or VMs left of one.
CLOUD = "cloud"
# The exit status of a worker that an administrator stopped, and that is not to be started again.
RETIRED = 64
# That of a service that cannot read a commit.
LOG_DAMAGED = 65
REOPEN_LOG_S = 2


def workers(settings: Settings) -> list[str]:
    """The names of the pool's workers as services."""
    return ["worker", *(f"worker.{machine}" for machine in settings.machines)]


def command(name: str, home: Home) -> list[str]:
    return [sys.executable, "-P", "-m", "roost.services.runtime.launch", name, str(home.path)]


def settings_in_use(home: Home) -> Settings:
    return Settings.model_validate_json(home.settings_in_use_file.read_bytes())


def service_class(name: str) -> "type[Service]":
    if name not in (known := (*SERVICES, CLOUD)):
        raise RoostError(f"there is no service {name!r}; there are {', '.join(known)}")
    found: type[Service] = getattr(importlib.import_module(f"roost.services.{name}.shell"), name.capitalize())
    return found


def serve(name: str, home: Home) -> None:
    """Run a service against the broker of the pool in `home`, until it is stopped or fails."""
    import uvloop

    from roost.services.runtime.diagnostics import Diagnostics

    kind = service_class("worker" if name.startswith("worker.") else name)
    if not home.service_address_file.exists():
        raise RoostError(f"no broker is running in {home.path}. Start one with `roost up`.")
    settings = settings_in_use(home)
    if machine := name.partition(".")[2]:
        if machine not in settings.machines:
            raise RoostError(f"the pool's settings have no table [machines.{machine}]")
        settings = settings.for_machine(machine)
    log_to_stderr()
    # Most objects here are either modules, which never die, or events, which make no cycles.
    gc.freeze()
    gc.set_threshold(20_000)

    async def run() -> None:
        diagnostics = Diagnostics(name.partition(".")[0], home, settings)

        async def tell_of(service: "Service") -> None:
            await service.has_connected.wait()
            await diagnostics.serve(service.connection)

        async def keep_log() -> None:
            while True:
                await asyncio.sleep(REOPEN_LOG_S)
                reopen_log(home, name)

        try:
            service = kind(home, settings, read_address(home.service_address_file))
            # Not the service's own task, so that it can still say why the service failed.
            _beside = [asyncio.create_task(each) for each in (tell_of(service), keep_log())]
            await service.serve()
            status = RETIRED if service.is_retired else 0
        except Exception as error:
            logging.error("%s failed: %s", name, error, exc_info=not isinstance(error, RoostError))
            status = LOG_DAMAGED if isinstance(error, LogDamagedError) else 1
            await diagnostics.problems.last_words()
        # Not a normal exit, which would wait for threads that a hung mount may hold for ever.
        os._exit(status)

    uvloop.run(run())


def reopen_log(home: Home, name: str) -> None:
    """If the file that this process logs to has been deleted."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG((status := os.fstat(2)).st_mode) and not status.st_nlink:
            with (home.logs / f"{name}.log").open("ab") as log:
                for stream in (1, 2):
                    if os.path.sameopenfile(stream, 2):
                        os.dup2(log.fileno(), stream)


def log_to_stderr() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")


if __name__ == "__main__":
    serve(sys.argv[1], Home(sys.argv[2]))
