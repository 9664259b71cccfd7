"""`roost worker`: joining a shared pool, and keeping this machine's worker running in the foreground."""

import asyncio
import json
import os
import secrets
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from roost.events.errors import CredentialsError, RoostError
from roost.formats.submit.paths import SEES_SPOOLS_ATTRIBUTE
from roost.protocol.addresses import Address, address_in_token, read_address
from roost.protocol.connection import Connection
from roost.protocol.home import Home, write_private
from roost.protocol.loop_transport import NEW_CREDENTIALS_PATIENCE_S, until_accepted
from roost.protocol.roster import Enrolled, Join
from roost.services.model.settings import Settings
from roost.services.platform import accounts, cgroups, syncing
from roost.services.runtime import launch, log_files
from roost.services.supervisor import control
from roost.services.supervisor.child import Child
from roost.services.supervisor.handover import Handover, leave_runs_to_keeper
from roost.services.supervisor.housekeeping import Housekeeping, hold_lock
from roost.services.supervisor.reloading import Reloader
from roost.services.supervisor.settings_sources import Sources

UNNAMED = "worker"
STOP_PATIENCE_S = 30


def work(
    outer: Home,
    token: str | None,
    config: Path | None,
    flags: dict[str, Any],
    forget: bool = False,
    holds_runs: Callable[[Path], bool] = Path.exists,
) -> NoReturn:
    """Join with the token, or else go on as a machine that has joined before.

    `holds_runs` says whether a worker's folder has runs, which it must not take to another pool.
    """
    sources = Sources.of(outer, config, flags)
    wanted = sources.load()
    is_named = "machine" in wanted.model_fields_set
    home = Home(outer.joined / (wanted.machine if is_named else UNNAMED))
    sources = sources if forget else sources.remembering(home)
    wanted = sources.load()
    accounts.keeps_users_apart(wanted, is_shared=True)
    invitation = None if token is None else address_in_token("worker", token)
    if invitation is None and not home.service_address_file.exists():
        raise RoostError("this machine has not joined a pool. Add --join TOKEN; `roost token` prints one.")
    outer.path.mkdir(0o700, parents=True, exist_ok=True)
    with control.one_at_a_time(home):
        if home.is_running():
            raise RoostError(f"a worker runs in {home.path} already; give a second one a --name")
        if invitation:
            address = asyncio.run(_join(home, invitation, wanted.machine, is_named, holds_runs))
            write_private(home.service_address_file, address.encode())
        launch.use_settings(home, _as_joined(home, wanted))
        sources.save(home)
        syncing.sync(map(str, (outer.joined, outer.path, outer.path.parent, home.path)))
        # Until the next program is ready for it.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        home.logs.mkdir(0o700, exist_ok=True)
        hold_lock(home)
    # A new program, since every job could read the token in the arguments of this one.
    os.execv(sys.executable, control.worker_command(home))


def _as_joined(home: Home, wanted: Settings) -> Settings:
    own: dict[str, object] = {"machine": read_address(home.service_address_file).name, "machines": {}}
    if wanted.shared_files:
        own["attributes"] = {SEES_SPOOLS_ATTRIBUTE: False, **wanted.attributes}
    return wanted.model_copy(update=own | ({"shared_files": False} if wanted.shared_files is None else {}))


async def _join(
    home: Home, invitation: Address, machine: str, is_named: bool, holds_runs: Callable[[Path], bool]
) -> Address:
    known = read_address(home.service_address_file) if home.service_address_file.exists() else None
    if known and known.authority == invitation.authority:
        # The token may have expired since, or be a new one that gives the pool's new address.
        moved = known._replace(url=invitation.url, other_urls=invitation.other_urls)
        if not await _is_refused(moved, 0):
            return moved
    elif known and home.worker.exists() and holds_runs(home.worker):
        raise RoostError(f"{home.path} holds runs of another pool. Delete it, or set another ROOST_HOME.")
    password, connection = secrets.token_hex(24), Connection(home, address=invitation)
    try:
        enrolled = Enrolled(**json.loads(await connection.ask(Join(machine, password, not is_named))))
    finally:
        await connection.close()
    address = invitation._replace(user=enrolled.user, password=password)
    await _is_refused(address)
    return address


async def _is_refused(address: Address, patience_s: float = NEW_CREDENTIALS_PATIENCE_S) -> bool:
    """A pool that cannot be reached has refused nothing."""
    try:
        await until_accepted(address, patience_s)
    except (OSError, RoostError) as error:
        return isinstance(error, CredentialsError)
    return False


async def _supervise(home: Home) -> int:
    address, used = read_address(home.service_address_file), launch.settings_in_use(home)
    if used.limits == "auto":
        cgroups.step_aside()
    worker = Child(["worker"], launch.command("worker", home), home.logs)
    stopped = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    handover = Handover(home, stopped)
    reloader = Reloader(home, [worker], heard=False, adjust=lambda new: _as_joined(home, new))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    worker.start()
    handover.confirm_once_steady(worker)
    housekeeping = Housekeeping(home, lambda: reloader.settings).run(", so its runs are lost. Join again.")
    upkeep = [asyncio.create_task(each) for each in (reloader.run(), housekeeping)]
    print(
        f"{used.machine} works for the pool at {address.url}, with {used.cpus} cpu(s).",
        f"Its log is {worker.log_file}.",
        flush=True,
    )
    refusal = asyncio.create_task(_until_refused(worker, address))
    endings = [refusal, *upkeep, *(asyncio.create_task(event.wait()) for event in (stopped, worker.retired))]
    await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
    failure = next((task.exception() for task in upkeep if task.done()), None)
    for task in upkeep:
        task.cancel()
    if handover.command:
        await leave_runs_to_keeper(worker)
        handover.become_successor()
    await worker.stop(0 if refusal.done() else reloader.settings.shutdown_grace + STOP_PATIENCE_S)
    await asyncio.to_thread(control.end_keepers, home)
    if failure:
        print(f"error: {used.machine} has stopped: {failure}", file=sys.stderr)
        return 1
    if refusal.done():
        print(f"error: the pool has revoked {used.machine}. Join again with a new token.", file=sys.stderr)
        return 1
    print(
        f"{used.machine} has stopped{', as an administrator asked' if worker.retired.is_set() else ''}.",
        flush=True,
    )
    return 0


async def _until_refused(worker: Child, address: Address) -> bool:
    while not await _is_refused(address):
        await worker.next_death()
    return True


if __name__ == "__main__":
    log_files.to_stderr()
    os._exit(asyncio.new_event_loop().run_until_complete(_supervise(Home(sys.argv[1]))))
