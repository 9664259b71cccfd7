"""How the state has changed since the first format, so that older checkpoints can be read.

A new field needs no entry: an older checkpoint gets its default. tests/upgrade/test_checkpoints.py fails when
that is not enough. Classes are named as in a checkpoint, like `services.model.run.Run`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Upgrade(NamedTuple):
    """Mends each object of a class, in checkpoints from before a version. Its new fields have defaults."""

    version: int
    kind: str
    mend: Callable[[Any], None]


# Rises whenever the same log comes to give another state.
VERSION = 1
UPGRADES: list[Upgrade] = []
# From this version on, an upgraded checkpoint is just what a replay gives. An older one is used only where
# history has been pruned, so that no replay can replace it.
EXACT_SINCE = 1

# Each class's present name, by a former one.
MOVED: dict[str, str] = {}
# Each field's present name, or None if it is gone, by its class's present name and its own former one.
RENAMED: dict[tuple[str, str], str | None] = {}
