"""`roost up` and `roost down`: starting and stopping the supervisor of a folder."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from roost.events.errors import NoPoolError, RoostError
from roost.events.home import Home, is_locked, write_private
from roost.services import launch
from roost.services.deputies import accounts
from roost.services.heads import Head, read_head
from roost.services.settings import Settings
from roost.services.settings.clouds import require_reachable
from roost.services.supervisor import find_broker, reloading, sharing
from roost.services.supervisor.find_broker import Broker
from roost.services.supervisor.reloading import Outcome, Sources
from roost.services.worker import keeper

POLL_S = 0.02
STOP_PATIENCE_S = 300


class Started(NamedTuple):
    settings: Settings
    settings_file: Path | None
    broker: Broker | None
    """None if the pool was running already; `settings` are then those it runs with."""
    head: Head
    is_ready: bool = True
    """If not, it starts by itself once enough other heads are up."""


def up(
    home: Home,
    config: Path | None,
    flags: dict[str, Any],
    say: Callable[[str], None],
    shared: str | None = None,
    head_token: str | None = None,
) -> Started:
    """Start the pool, unless it runs, and return when it is ready."""
    sources = Sources.of(home, config, flags)
    wanted = sources.load()
    if home.login_file.exists():
        raise RoostError(
            f"{home.path} is logged in to a shared pool. Run `roost logout`, or set another ROOST_HOME."
        )
    with one_at_a_time(home):
        head = sharing.head_to_be(home, shared, head_token)
        if home.is_running():
            if head.places != read_head(home).places:
                raise RoostError(
                    f"the pool in {home.path} is running; to change its address, run `roost down` first"
                )
            return Started(launch.settings_in_use(home), None, None, head)
        for machine in (wanted, *wanted.machines.values()):
            accounts.keeps_users_apart(machine, is_shared=bool(head.authority))
        require_reachable(wanted.clouds, len(head.places))
        broker = find_broker.find(wanted.broker, say)
        if head.replicas > 1 and not broker.replicates_safely:
            raise RoostError(
                f"{broker.path} is version {broker.version_text}. Several heads need 2.10.23 or later: older "
                "brokers can lose the log when they crash. Name a newer one in `broker`."
            )
        for folder in (home.store, home.worker, home.logs):
            folder.mkdir(0o700, exist_ok=True)
        if head.places:
            write_private(home.head_file, head.model_dump_json().encode())
        write_private(home.settings_in_use_file, wanted.model_dump_json().encode())
        sources.save(home)
        return Started(wanted, sources.file, broker, head, _start_supervisor(home, broker))


def down(home: Home) -> bool:
    """Stop the pool, evicting its jobs, and return when all its processes are gone. False if none ran."""
    ended = [down(Home(folder)) for folder in home.joined.glob("*")]
    if home.run.is_dir():
        with one_at_a_time(home):
            ended += [_end_holder(home.lock_file), end_keepers(home)]
            if home.local_vms.is_dir():
                from roost.services.cloud.drivers import local

                ended.append(local.destroy_all(home))
    return any(ended)


def reload(home: Home) -> dict[Path, Outcome]:
    """Have the pool, and each worker that joined one from here, read its settings again."""
    outcomes = {}
    for each in (home, *map(Home, sorted(home.joined.glob("*")))):
        if each.is_running():
            with one_at_a_time(each):
                reloading.ask(each)
            outcomes[each.path] = reloading.outcome(each)
    if not outcomes:
        raise NoPoolError(f"no pool or worker is running in {home.path}; `roost up` reads the settings")
    return outcomes


def end_keepers(home: Home) -> bool:
    """A keeper outlives a worker that was killed."""
    ended = [_end_holder(folder / keeper.LOCK_NAME) for folder in (home.worker, *home.machines.glob("*"))]
    return any(ended)


def stay_with(home: Home) -> bool:
    """Wait while the pool runs, and stop it on SIGTERM or Ctrl-C. False if it ended in another way."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, lambda *_: reloading.ask(home))
    try:
        with home.lock_file.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
    except KeyboardInterrupt:
        return down(home)
    return False


@contextlib.contextmanager
def one_at_a_time(home: Home) -> Iterator[None]:
    try:
        home.path.mkdir(0o700, parents=True, exist_ok=True)
        home.run.mkdir(0o700, exist_ok=True)
        turn = (home.run / "turn.lock").open("wb")
    except OSError as error:
        raise RoostError(
            f"cannot use {home.path} for a pool: {error.strerror}. Set ROOST_HOME to another."
        ) from None
    with turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        yield


def _start_supervisor(home: Home, broker: Broker) -> bool:
    """Whether the pool is ready, as against waiting for other heads."""
    log_file = home.logs / "supervisor.log"
    for stale in (home.user_address_file, home.service_address_file):
        stale.unlink(missing_ok=True)
    # The supervisor inherits the lock, which then says for as long as it lives that the pool runs.
    with home.lock_file.open("w") as lock, log_file.open("ab") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        module = "roost.services.supervisor.process"
        supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(home.path), broker.path, broker.version_text],
            cwd=home.path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
        lock.write(str(supervisor.pid))
    assert supervisor.stdout
    with supervisor.stdout:
        said = supervisor.stdout.read().decode()
    if said not in (launch.READY, launch.WAITING):
        supervisor.wait()
        raise RoostError(said or f"the pool did not start; see {log_file}")
    return said == launch.READY


def _end_holder(lock_file: Path) -> bool:
    if not is_locked(lock_file):
        return False
    pid, began = int(lock_file.read_text()), time.monotonic()
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGCONT)
    while is_locked(lock_file):
        if time.monotonic() - began > STOP_PATIENCE_S:
            raise RoostError(f"process {pid} is still stopping; `roost down` again waits on")
        time.sleep(POLL_S)
    return True
