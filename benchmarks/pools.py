"""A throwaway pool for a benchmark."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from roost import Client
from roost.events.home import Home
from roost.services.supervisor import control


@contextlib.contextmanager
def temporary_pool(cpus: int) -> Iterator[tuple[Client, Path]]:
    """A connected client, and a folder to work in, which is the current one."""
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        home = Home(Path(name, "pool"))
        control.up(home, None, {"cpus": cpus}, print)
        try:
            with Client(home.path) as client:
                client.queue()
                yield client, Path(name)
        finally:
            control.down(home)
