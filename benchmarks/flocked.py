"""The jobs of `transfers`, flocked to another pool, beside the same jobs on a joined machine.

The other pool is that of `joined`: a head with no slots, and a joined machine that sees no user's files.
The jobs are first submitted there, and then to a personal pool that has no slots and flocks to it at once,
as the same user. Both pools share this host's cpus. Keeping users apart needs root.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.joined import not_run, shared_pool, warm_rate
from benchmarks.measuring import Bench, Row, Target
from benchmarks.transfers import JOBS
from roost import Client
from roost.protocol.addresses import make_token, read_address
from roost.protocol.home import Home
from roost.services.supervisor import control


def flocked_rate(token: str, jobs: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        home = Home(Path(name, "home"))
        control.up(home, None, {"cpus": 0, "flock": {"other": {"token": token, "after": 0}}}, print)
        try:
            with Client(home.path) as client:
                return warm_rate(client, Path(name), jobs)
        finally:
            control.down(home)


def measure(bench: Bench) -> Iterator[Row]:
    jobs = bench.size(JOBS)
    work = f"{jobs:,} script jobs flocked to another pool"
    if row := not_run(work):
        yield row
        return
    with shared_pool() as (client, folder):
        joined = warm_rate(client, folder, jobs)
        login = read_address(Home(folder.parent / "login").login_file)
        rate = flocked_rate(make_token("user", login._asdict()), jobs)
    yield Row(work, rate, "jobs/s", {"joined": joined}, (Target("at least", 0.5, "joined"),))
