"""Halting a DAG as DAGMan does: it starts nothing more, and fails once nothing is under way."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from roost.events.errors import RoostError
from roost.protocol.rows import Workflow

if TYPE_CHECKING:
    from roost.client.pool import Client


def is_halted(flow: Workflow) -> bool:
    return flow.ended_at is None and os.path.exists(f"{flow.dag_file}.halt")


def halt(flow: Workflow, reason: str | None) -> None:
    with open(_halt_file(flow), "w", encoding="utf-8") as file:
        file.write(f"{reason}\n" if reason else "")


def resume(client: "Client", flow: Workflow) -> None:
    """It also ends a pause."""
    with suppress(FileNotFoundError):
        os.remove(_halt_file(flow))
    client.dag.resume(flow.id)


def _halt_file(flow: Workflow) -> str:
    if flow.ended_at or not flow.dag_file:
        raise RoostError(f"DAG {flow.id} {'has ended' if flow.ended_at else 'has not been read yet'}")
    return f"{flow.dag_file}.halt"
