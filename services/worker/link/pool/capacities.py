"""Checking what another pool says of its machines. It goes into this pool's log, and is replayed for ever."""

import json
from typing import Any

from roost.events.models import Capacity
from roost.formats.classad import Stored
from roost.protocol import attributes

MAX_BYTES = 256 * 1024
MAX_AMOUNT = 2**50


def checked(machines: dict[str, dict[str, Any]], pool: str) -> dict[str, Capacity]:
    """As many as are within the limit. Raises `ValueError` or `RefusedError` for one that is unsound."""
    found, left_bytes = {}, MAX_BYTES
    for name, fields in machines.items():
        left_bytes -= len(name) + len(text := json.dumps(fields))
        if left_bytes < 0:
            break
        told = Capacity.model_validate_json(text)
        amounts = told.cpus, told.memory_mb, told.disk_kb, *told.resources.values(), *(told.ports or ())
        if not all(0 <= each < MAX_AMOUNT for each in amounts) or not all("Id" in gpu for gpu in told.gpus):
            raise ValueError(f"the offer of {name[:80]} is unsound")
        attributes.check_names(told.resources, frozenset())
        # No machine there sees this pool's folders, whatever its domain is called.
        own = _literals(told.attributes) | {"FileSystemDomain": f"{pool}.alone", "LinkedPool": pool}
        found[name] = told.model_copy(update={"attributes": own, "gpus": list(map(_literals, told.gpus))})
    return found


def _literals(named: dict[str, Stored]) -> dict[str, Stored]:
    """Its policy depends on the moment and on who asks, so only its own pool can judge that."""
    plain: dict[str, Stored] = {
        name: value for name, value in named.items() if not isinstance(value, dict) and name != "Requirements"
    }
    attributes.check_names(plain, frozenset())
    for name, value in plain.items():
        attributes.check_values(name, [value])
    return plain
