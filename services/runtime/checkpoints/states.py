"""Every service's state at one commit. Its checkpoint can stand for all the history before that."""

import importlib
from collections.abc import Callable
from typing import Any

from roost.events.commits import Batch, Cursor
from roost.services.model.erasing import erase_from_healths, erase_from_pool
from roost.services.model.pool import Pool
from roost.services.model.workflows import Workflows
from roost.services.runtime.checkpoints import changes, encoding
from roost.services.runtime.checkpoints.files import Checkpoint

# The module with each one's `State`. Services may not import each other, so these are found by name.
_MODULES = {
    "scheduler": "model.world",
    "access": "access.state",
    "workflow": "workflow.core",
    "apps": "apps.state",
}


class States:
    def __init__(self, by_service: dict[str, Any] | None = None) -> None:
        """Without any, those of an empty log."""
        self.by_service = by_service or {
            name: importlib.import_module(f"roost.services.{module}").State()
            for name, module in _MODULES.items()
        }

    @classmethod
    def decode(cls, data: bytes) -> "States":
        return cls(Checkpoint.from_bytes(data).state())

    def encode(self) -> bytes:
        checkpoint = Checkpoint(changes.VERSION, self.cursor, encoding.encode(self.by_service))
        # History may be deleted on the strength of it.
        checkpoint.state()
        return checkpoint.to_bytes()

    @property
    def cursor(self) -> Cursor:
        cursor: Cursor = self.by_service["access"].cursor
        return cursor

    @property
    def pool(self) -> Pool:
        pool: Pool = self.by_service["scheduler"].pool
        return pool

    @property
    def workflows(self) -> Workflows:
        workflows: Workflows = self.by_service["workflow"].workflows
        return workflows

    def of(self, service: str) -> Any:
        """The cloud service decides from the same state as the scheduler."""
        return self.by_service["scheduler" if service == "cloud" else service]

    def apply(self, batch: Batch) -> None:
        """The commit that follows `cursor`."""
        for name, state in self.by_service.items():
            if name == "access":
                state.apply(batch)
            else:
                for event in batch.events:
                    state.apply(event, batch.end.at)

    def forget(self, cluster: int, proc: int, kept: Callable[[str], bool], with_shared: bool = False) -> None:
        """Erase a job's reasons, and its attributes but for the `kept`. It may have ended only later.

        What it shares with the jobs that were described with it goes only `with_shared`.
        """
        scheduler, access = self.by_service["scheduler"], self.by_service["access"]
        erase_from_healths(scheduler.healths, (cluster, proc))
        for pool in (scheduler.pool, access.pool):
            erase_from_pool(pool, (cluster, proc), kept, with_shared)
        access.forget(cluster, proc)
