"""`roost restart`: moving a head's services, and joined workers, to the Roost that runs this command."""

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
from pydantic import ValidationError

from roost.events.commits import first_fault
from roost.events.errors import NoPoolError, RoostError
from roost.protocol.home import Home, write_private
from roost.services.model.settings import Settings
from roost.services.platform import processes, systemd
from roost.services.runtime import launch
from roost.services.runtime.heads import read_head
from roost.services.supervisor import control, handover, start_progress
from roost.services.supervisor.broker import find_broker
from roost.services.supervisor.housekeeping import hold_lock

PATIENCE_S = 120
_GOING_ON = "Jobs run on for their lease"

Say = Callable[[str], None]


class Restarted(NamedTuple):
    folder: Path
    machine: str | None
    """That of a joined worker."""
    is_ready: bool = True
    """If not, it waits for the other heads."""


def restart(home: Home, say: Say) -> Iterator[Restarted]:
    workers = [each for each in map(Home, sorted(home.joined.glob("*"))) if each.is_running()]
    if not home.is_running() and not workers:
        raise NoPoolError(
            f"no pool or worker is running in {home.path}; `roost up` starts the installed version"
        )
    if home.is_running():
        yield _restart_head(home, say)
    for each in workers:
        yield _restart_worker(each, say)


def _restart_head(home: Home, say: Say) -> Restarted:
    settings, head = _checked_settings(home, launch.SERVICES), read_head(home)
    broker = find_broker.find(settings.broker, say, has_several_heads=head.replicas > 1)
    control.require_broker_fits(head, broker)
    with _asking(home, control.supervisor_command(home, broker)) as (supervisor, turn):
        if processes.catches(supervisor.pid, handover.SIGNAL):
            return Restarted(home.path, None, _hand_over(home, supervisor, say))
        environ, unit = _end_first_release(home, supervisor)
        if unit is None:
            with control.claim(home) as claimed:
                assert claimed is not None
                return Restarted(
                    home.path, None, control.start_supervisor(home, broker, claimed, say, environ)
                )
        turn.close()
        _wait_for_systemd(home, unit)
        # The unit's `roost up` has the turn until the pool has started.
        with control.one_at_a_time(home):
            if not home.is_running():
                raise RoostError(f"{home.why_not_running()}\n{_GOING_ON}.")
        return Restarted(home.path, None)


def _restart_worker(home: Home, say: Say) -> Restarted:
    machine = _checked_settings(home, ("worker",)).machine
    command = control.worker_command(home)
    with _asking(home, command) as (supervisor, turn):
        if processes.catches(supervisor.pid, handover.SIGNAL):
            supervisor.send_signal(handover.SIGNAL)
        else:
            environ, unit = _end_first_release(home, supervisor)
            if unit:
                turn.close()
                _wait_for_systemd(home, unit)
            else:
                _start_in_background(home, command, environ)
                say(f"The `roost worker` of {machine} has ended. Its successor runs in the background.")
        asked = handover.request_file(home)
        control.wait_for(machine, lambda: not asked.exists() or not home.is_running(), PATIENCE_S)
        if asked.exists():
            raise RoostError(f"the worker of {machine} does not start; see {home.logs}. {_GOING_ON}.")
    return Restarted(home.path, machine)


def _checked_settings(home: Home, services: tuple[str, ...]) -> Settings:
    """What would keep this version from starting is found while the old one still runs."""
    try:
        for name in services:
            launch.service_class(name)
        return launch.settings_in_use(home)
    except ImportError as error:
        raise RoostError(f"this installation is incomplete, so nothing was restarted: {error}") from None
    except ValidationError as error:
        raise RoostError(
            f"this version cannot take the settings in use, so nothing was restarted: {first_fault(error)}"
        ) from None


@contextlib.contextmanager
def _asking(home: Home, command: list[str]) -> Iterator[tuple[psutil.Process, contextlib.ExitStack]]:
    """Gives the process that runs in the folder, and the turn at the folder, which may be given up early."""
    with contextlib.ExitStack() as turn:
        turn.enter_context(control.one_at_a_time(home))
        if not home.is_running():
            raise NoPoolError(home.why_not_running())
        write_private(handover.request_file(home), json.dumps({"command": command}).encode())
        try:
            yield psutil.Process(int(home.lock_file.read_text())), turn
        except psutil.AccessDenied:
            raise RoostError(f"another user runs what is in {home.path}; only they can restart it") from None
        finally:
            handover.request_file(home).unlink(missing_ok=True)


def _hand_over(home: Home, supervisor: psutil.Process, say: Say) -> bool:
    """Whether the pool is ready, as against waiting for other heads."""
    path = handover.progress_pipe(home)
    path.unlink(missing_ok=True)
    os.mkfifo(path, 0o600)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        supervisor.send_signal(handover.SIGNAL)
        outcome = start_progress.listen(pipe.fileno(), say)
    path.unlink()
    kind, text = outcome or ("failed", f"the pool did not start again; see {home.logs / 'supervisor.log'}")
    if kind == "failed":
        raise RoostError(f"{text}\n{_GOING_ON}, and the next `roost up` takes them over.")
    return kind == "ready"


def _end_first_release(home: Home, supervisor: psutil.Process) -> tuple[dict[str, str], str | None]:
    """It cannot hand over, but its jobs outlive a crash. Returns its variables and its unit."""
    environ, unit, children = supervisor.environ(), systemd.unit_of(supervisor.pid), supervisor.children()
    with contextlib.suppress(psutil.Error):
        if supervisor.pid == 1 or "--foreground" in psutil.Process(supervisor.ppid()).cmdline():
            raise RoostError(
                "the first release runs here under `roost up --foreground`, which would end with it. "
                "Nothing was restarted. Drain this machine, and then stop it and start it again."
            )
    supervisor.send_signal(signal.SIGKILL)
    pids = [each.pid for each in (supervisor, *children)]
    if not control.wait_for("the old services to end", lambda: not processes.living(pids), PATIENCE_S):
        raise RoostError(f"the old services do not end: processes {processes.living(pids)}")
    return environ, unit


def _wait_for_systemd(home: Home, unit: str) -> None:
    if not control.wait_for(f"systemd to start {unit}", home.is_running, PATIENCE_S):
        raise RoostError(f"systemd has not started {unit} again. {_GOING_ON}: run `systemctl start {unit}`.")


def _start_in_background(home: Home, command: list[str], environ: dict[str, str]) -> None:
    with (home.logs / "supervisor.log").open("ab") as log:
        subprocess.Popen(
            command,
            cwd=home.path,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            close_fds=False,
            preexec_fn=lambda: hold_lock(home),
        )
