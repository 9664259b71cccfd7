"""What the keeper is told about a session that it is to open."""

import re
from typing import Any

from roost.protocol import sessions
from roost.protocol.orders import RunId, Start
from roost.protocol.sessions import Size


def key(run_id: RunId, name: str) -> str:
    return "{}.{}.{}/{}".format(*run_id, name)


def session(run_id: RunId, name: str, owner: str, size: Size | None) -> dict[str, Any]:
    return {"key": key(run_id, name), "owner": owner, "size": size, "patience_s": sessions.PATIENCE_S}


def terminal_size(order: Start) -> Size | None:
    """None for a job that is attached to pipes, or to nothing."""
    size = re.fullmatch(r"(\d{1,5})x(\d{1,5})", str(order.job.get(sessions.ATTACHED_ATTRIBUTE)))
    return size and (int(size[1]), int(size[2]))
