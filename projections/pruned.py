"""Where a pruned history begins, and the usage that it carries over."""

import json
from datetime import datetime

from roost.events.errors import RoostError
from roost.projections import usage
from roost.projections.snapshot import Snapshot
from roost.protocol.queries import Moment

_MARK = """
    SELECT ((data ->> 'through')::BIGINT, (data ->> 'through_at')::DOUBLE)
    FROM store.events WHERE type = 'history_pruned'
"""


def first_position(snapshot: Snapshot) -> int:
    """The first to which one can rewind."""
    return int((snapshot.value(_MARK) or (0,))[0])


def locate_kept(snapshot: Snapshot, moment: Moment | None) -> int:
    """The position that a moment names. Raises if the tables cannot be shown as they were then."""
    position = snapshot.locate(moment)
    if position < snapshot.position and (mark := snapshot.value(_MARK)) and position < mark[0]:
        time = datetime.fromtimestamp(mark[1]).astimezone().isoformat(" ", "seconds")
        raise RoostError(f"that moment was pruned: history now begins at position {mark[0]}, {time}")
    return position


def usage_rows(snapshot: Snapshot) -> list[dict[str, str | int | None]]:
    """The daily totals of all runs, as `usage_carried` has them."""
    keys = "day, owner, account, machine"
    totals = f"""
        SELECT {keys}, sum(COLUMNS(* EXCLUDE ({keys})))::BIGINT
        FROM (FROM store.usage UNION ALL BY NAME ({usage.of_live_tables("FROM memory.live.runs")}))
        GROUP BY {keys} ORDER BY {keys}
    """
    return [json.loads(row) for (row,) in snapshot.rows(f"SELECT to_json(total) FROM ({totals}) AS total")]
