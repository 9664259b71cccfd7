"""`roost up` and `roost down`: starting and stopping the supervisor of a folder."""

import asyncio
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
from roost.projections.processor import require_duckdb_runs
from roost.protocol.home import Home, is_locked, try_lock, write_private
from roost.services.model.settings import Settings
from roost.services.model.settings.clouds import require_reachable
from roost.services.platform import accounts, syncing
from roost.services.runtime import launch, leftovers
from roost.services.runtime.heads import Head, read_head
from roost.services.supervisor import reloading, sharing, start_progress
from roost.services.supervisor.broker import find_broker
from roost.services.supervisor.broker.find_broker import Broker
from roost.services.supervisor.reloading import Outcome
from roost.services.supervisor.settings_sources import Remembered, Sources

POLL_S = 0.02
STOP_PATIENCE_S = 300
TURN_PATIENCE_S = 900
# For a supervisor to write `run/` again, or for the processes of one that was killed to end.
FOLDER_PATIENCE_S = 20
NOTE_AFTER_S = 20


class Started(NamedTuple):
    settings: Settings
    settings_file: Path | None
    broker: Broker | None
    """None if the pool was running already; `settings` are then those it runs with."""
    head: Head
    is_ready: bool = True
    """If not, it starts by itself once enough other heads are up."""
    remembered: Remembered | None = None


def up(
    home: Home,
    config: Path | None,
    flags: dict[str, Any],
    say: Callable[[str], None],
    shared: str | None = None,
    head_token: str | None = None,
    forget: bool = False,
) -> Started:
    """Start the pool, unless it runs, and return when it is ready."""
    sources = Sources.of(home, config, flags)
    sources = sources if forget else sources.remembering(home)
    wanted = sources.load()
    if home.login_file.exists():
        raise RoostError(
            f"{home.path} is logged in to a shared pool. Run `roost logout`, or set another ROOST_HOME."
        )
    require_duckdb_runs()
    with one_at_a_time(home), claim(home) as claimed:
        head = sharing.head_to_be(home, shared, head_token)
        if claimed is None:
            if head.places != read_head(home).places:
                raise RoostError(
                    f"the pool in {home.path} is running; to change its address, run `roost down` first"
                )
            return Started(launch.settings_in_use(home), None, None, head)
        sharing.require_new_pool_is_meant(home, head, head_token)
        for machine in (wanted, *wanted.machines.values()):
            accounts.keeps_users_apart(machine, is_shared=bool(head.authority))
        require_reachable(wanted.clouds, len(head.places))
        broker = find_broker.find(wanted.broker, say, has_several_heads=head.replicas > 1)
        require_broker_fits(head, broker)
        for folder in (home.store, home.worker, home.logs):
            folder.mkdir(0o700, exist_ok=True)
        syncing.sync([str(home.path), str(home.path.parent)])
        if head.places:
            write_private(home.head_file, head.model_dump_json().encode())
        launch.use_settings(home, wanted)
        sources.save(home)
        is_ready = start_supervisor(home, broker, claimed, say)
        return Started(wanted, sources.file, broker, head, is_ready, sources.to_remember())


def require_broker_fits(head: Head, broker: Broker) -> None:
    if head.replicas > 1 and not broker.replicates_safely:
        raise RoostError(
            f"{broker.path} is version {broker.version_text}. Several heads need 2.10.23 or later: older "
            "brokers can lose the log when they crash. Name a newer one in `broker`."
        )


def runs_at_work(home: Home) -> int:
    """How many runs have processes under this folder's workers, which `down` would evict."""
    homes = [home, *map(Home, home.joined.glob("*")), *leftovers.local_vms(home)]
    folders = [folder for each in homes for folder in (each.worker, *each.machines.glob("*"))]
    return sum(leftovers.count_runs(folder) for folder in folders if folder.is_dir())


def down(home: Home) -> bool:
    """Stop the pool, evicting its jobs, and return when all its processes are gone. False if none ran."""
    ended = [down(Home(folder)) for folder in home.joined.glob("*")]
    if home.run.is_dir() or home.worker.is_dir():
        # A `roost up` keeps its turn until the pool has started.
        ended.append(_end_holder(home.lock_file))
        with one_at_a_time(home), claim(home):
            ended += [_end_holder(home.lock_file), end_keepers(home)]
            # The cloud service destroys them as it stops, unless it had died.
            for vm in leftovers.local_vms(home):
                leftovers.destroy(vm)
                ended.append(True)
    return any(ended)


def repair(home: Home, say: Callable[[str], None]) -> list[str]:
    """Cut all damage out of the store of a pool that is down. Returns what was done."""
    # Here, since it loads all the events' models, which would slow every `roost up` and `roost down`.
    from roost.services.supervisor.broker import damage

    if not home.store.is_dir():
        raise NoPoolError(f"{home.path} holds no pool")
    if (replicas := read_head(home).replicas) > 1:
        raise RoostError(f"one of several heads is repaired from the others. {damage.remedy(home, replicas)}")
    with one_at_a_time(home), claim(home) as claimed:
        if claimed is None:
            raise RoostError(f"the pool in {home.path} is running; run `roost down` first")
        broker = find_broker.find(Sources.of(home, None, {}).remembering(home).load().broker, say)
        try:
            done = asyncio.run(damage.mend(home, broker, asyncio.run(damage.find(home, broker))))
        except OSError as error:
            raise RoostError(f"cannot repair {home.store}: {error}") from None
        home.failure_file.unlink(missing_ok=True)
        return done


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
    """A keeper outlives a worker that was killed, and jobs outlive a keeper. Their folder may be gone."""
    folders = {home.worker, *home.machines.glob("*")}
    with contextlib.suppress(OSError, ValueError):
        folders.update(home.machines / name for name in launch.settings_in_use(home).machines)
    ended = [_end_holder(lock) for folder in folders for lock in leftovers.keeper_locks(folder)]
    return any([*ended, *map(leftovers.kill_jobs, folders)])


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
        turn = (home.run / "command.lock").open("wb")
    except OSError as error:
        raise RoostError(
            f"cannot use {home.path} for a pool: {error.strerror}. Set ROOST_HOME to another."
        ) from None
    with turn:
        other = f"another `roost` command in {home.path}"
        if not wait_for(other, lambda: try_lock(turn.fileno()), TURN_PATIENCE_S):
            raise RoostError(f"{other} has not ended in {TURN_PATIENCE_S} s; stop it, and try again")
        yield


@contextlib.contextmanager
def claim(home: Home) -> Iterator[int | None]:
    """A lock on the folder itself, which nobody can delete from it. None if the pool runs."""
    folder = os.open(home.path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not wait_for("the supervisor", lambda: home.is_running() or try_lock(folder), FOLDER_PATIENCE_S):
            raise RoostError(f"a supervisor still runs in {home.path}, and does not answer; `kill -9` it")
        yield folder if try_lock(folder) and not home.is_running() else None
    finally:
        os.close(folder)


def wait_for(what: str, has_happened: Callable[[], bool], patience_s: float) -> bool:
    began, notes = time.monotonic(), 0
    while not has_happened():
        if (waited_s := time.monotonic() - began) > patience_s:
            return False
        if waited_s > NOTE_AFTER_S * 2**notes:
            notes += 1
            print(f"Still waiting for {what}, after {waited_s:.0f} s.", file=sys.stderr, flush=True)
        time.sleep(POLL_S)
    return True


def supervisor_command(home: Home, broker: Broker) -> list[str]:
    module = "roost.services.supervisor.process"
    return [sys.executable, "-P", "-m", module, str(home.path), broker.path, broker.version_text]


def worker_command(home: Home) -> list[str]:
    return [sys.executable, "-P", "-m", "roost.services.supervisor.joining", str(home.path)]


def start_supervisor(
    home: Home,
    broker: Broker,
    claimed: int,
    say: Callable[[str], None],
    environ: dict[str, str] | None = None,
) -> bool:
    """Whether the pool is ready, as against waiting for other heads."""
    log_file = home.logs / "supervisor.log"
    for stale in (home.user_address_file, home.service_address_file, home.failure_file):
        stale.unlink(missing_ok=True)
    # The supervisor inherits the lock, which then says for as long as it lives that the pool runs.
    with home.lock_file.open("w") as lock, log_file.open("ab") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        supervisor = subprocess.Popen(
            supervisor_command(home, broker),
            env=environ,
            cwd=home.path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=[lock.fileno(), claimed],
            start_new_session=True,
        )
        lock.write(str(supervisor.pid))
    assert supervisor.stdout
    with supervisor.stdout:
        outcome = start_progress.listen(supervisor.stdout.fileno(), say)
    kind, text = outcome or ("failed", f"the pool did not start; see {log_file}")
    if kind == "failed":
        if not outcome or not wait_for(
            "the pool to stop", lambda: supervisor.poll() is not None, STOP_PATIENCE_S
        ):
            supervisor.kill()
        supervisor.wait()
        raise RoostError(text)
    return kind == "ready"


def _end_holder(lock_file: Path) -> bool:
    def holder() -> str:
        with contextlib.suppress(FileNotFoundError):
            return lock_file.read_text()
        return ""

    # It writes its number just after it has the lock.
    wait_for("a process to start", lambda: not is_locked(lock_file) or bool(holder()), FOLDER_PATIENCE_S)
    if not is_locked(lock_file):
        return False
    if not (pid := holder()).isdecimal():
        raise RoostError(f"{lock_file} does not name the process that holds it")
    with contextlib.suppress(ProcessLookupError):
        os.kill(int(pid), signal.SIGTERM)
        os.kill(int(pid), signal.SIGCONT)
    if not wait_for(
        f"process {pid} to stop", lambda: not is_locked(lock_file) or holder() != pid, STOP_PATIENCE_S
    ):
        raise RoostError(f"process {pid} is still stopping; `roost down` again waits on")
    return True
