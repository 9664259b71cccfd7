"""The jobs of `transfers` on a joined machine of a shared pool, as a user who is not the pool's.

The head has no slots. The machine joins it over TLS on loopback and shares its cpus, but is not given the
user's files: they go by way of the Object Store. Keeping users apart needs root.
"""

import contextlib
import os
import pwd
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import SLOTS, Bench, Row, Target, wait_until
from benchmarks.transfers import JOBS, run_jobs, xargs_rate
from roost import Client
from roost.client.credentials import log_in
from roost.protocol.home import Home
from roost.services.supervisor import control

# An account that every Linux has.
USER = "daemon"


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return "{}:{}".format(*server.getsockname())


@contextlib.contextmanager
def joined_machine(administrator: Client, folder: Path) -> Iterator[None]:
    token = administrator.credentials.join_token()
    command = [Path(sys.executable).with_name("roost"), "worker", "--join", token, "--cpus", str(SLOTS)]
    variables = os.environ | {"ROOST_HOME": str(folder / "machine"), "ROOST_SCRATCH": str(folder / "scratch")}
    with subprocess.Popen([*command, "--name", "joined"], env=variables, stdout=subprocess.DEVNULL) as worker:
        try:
            wait_until(
                lambda: (
                    worker.poll() is not None
                    or any(each.machine == "joined" and each.present for each in administrator.machines())
                )
            )
            if worker.returncode is not None:
                raise RuntimeError(f"`roost worker` ended with status {worker.returncode}")
            yield
        finally:
            worker.terminate()


@contextlib.contextmanager
def shared_pool() -> Iterator[tuple[Client, Path]]:
    """Gives the user's client, and a folder of theirs."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (own := folder / USER).mkdir(0o700)
        os.chown(own, (account := pwd.getpwnam(USER)).pw_uid, account.pw_gid)
        home, settings = Home(folder / "head"), {"cpus": 0, "scratch": str(folder / "scratch")}
        control.up(home, None, settings, print, free_address())
        try:
            with Client(home.path) as administrator, joined_machine(administrator, folder):
                log_in(Home(folder / "login"), administrator.credentials.add_user(USER))
                with Client(folder / "login") as client:
                    yield client, own
        finally:
            control.down(home)


def warm_rate(client: Client, folder: Path, jobs: int) -> float:
    """In jobs a second, once each slot has run one."""
    run_jobs(client, folder, SLOTS)
    return jobs / run_jobs(client, folder, jobs)


def not_run(work: str) -> Row | None:
    """What is said in place of a rate where users cannot be kept apart."""
    return Row(work, None, "jobs/s", note="not run, since it needs root") if os.geteuid() != 0 else None


def measure(bench: Bench) -> Iterator[Row]:
    jobs = bench.size(JOBS)
    work = f"{jobs:,} script jobs on a joined machine of a shared pool, as another user"
    if row := not_run(work):
        yield row
        return
    before = xargs_rate(jobs)
    with shared_pool() as (client, folder):
        rate = warm_rate(client, folder, jobs)
    yield Row(
        work, rate, "jobs/s", {"xargs": max(before, xargs_rate(jobs))}, (Target("at least", 0.15, "xargs"),)
    )
