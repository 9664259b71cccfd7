"""Whether the outputs of a run on a joined machine are to land where its job's may."""

import os
from functools import cached_property

from roost.protocol.outbox import Outbox
from roost.services.access.effects import OutputPlaces

# No path that a job names is deeper, and a longer one must cost no more.
MAX_DEPTH = 2048

Parts = tuple[str, ...]


class PlaceCheck:
    def __init__(self, places: OutputPlaces) -> None:
        self._places, self._trees = places, set(map(_parts, places.trees))

    def first_stray(self, outbox: Outbox) -> str | None:
        for _, target in outbox.files:
            if not self._takes_file(target):
                return target
        for target in (*outbox.folders, *(target for _, target in outbox.links)):
            if not _is_in_one(target, self._trees):
                return target
        for kept_as in outbox.kept_as.values():
            if not (self._places.replaced_folder and is_below(kept_as, self._places.replaced_folder)):
                return kept_as
        return None

    def holds_link(self, text: str, real_folder: str) -> bool:
        """Whether a link in that folder leads to one of the places.

        A later output, or a later job's input, would follow it. Past a name, `..` depends on other links.
        """
        names = [part for part in text.split("/") if part not in ("", ".")]
        if ".." in names[names.count("..") :]:
            return False
        reached = os.path.normpath(os.path.join(real_folder, text))
        return reached == os.devnull or _is_in_one(reached, self._real_trees)

    def _takes_file(self, target: str) -> bool:
        *folder, name = _parts(target)
        if self._places.flat_folder and tuple(folder) == _parts(self._places.flat_folder) and name != "..":
            return True
        return target in self._places.files or _is_in_one(target, self._trees)

    @cached_property
    def _real_trees(self) -> set[Parts]:
        return {_parts(os.path.realpath(tree)) for tree in self._places.trees}


def is_below(path: str, folder: str) -> bool:
    return _is_in_one(path, {_parts(folder)})


def _parts(path: str) -> Parts:
    """An absolute path's first is empty."""
    first, *rest = path.split("/")
    return first, *(part for part in rest if part not in ("", "."))


def _is_in_one(path: str, trees: set[Parts]) -> bool:
    parts = _parts(path)
    for length in range(min(len(parts), MAX_DEPTH), 0, -1):
        if parts[:length] in trees:
            return ".." not in parts[length:]
    return False
