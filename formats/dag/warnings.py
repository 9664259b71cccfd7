"""The warnings of a workflow's submit descriptions, each once however many nodes earn it."""

import os
import re
from collections.abc import Iterable, Iterator

from roost.formats.errors import show
from roost.formats.submit import Submission
from roost.formats.submit.overwrites import written_by

MAX_WARNINGS = 200
MAX_WARNING_CHARS = 2000
_MOST_FILES_COMPARED = 200_000
_QUOTED = re.compile(r"'[^']*'")
_NODE = " (node "
# Where VARS and the workflow's own lines seem to come from.
_ADDED = "<command line>: "
_UNUSED = "is neither a command nor a macro that is used"


def topic_of(warning: str) -> str:
    """What stays the same whichever node earns it: all but the node's name and the paths in quotes."""
    return _QUOTED.sub("''", warning.rpartition(_NODE)[0] or warning)


class NodeWarnings:
    def __init__(self, folder: str, said: Iterable[str] = ()) -> None:
        """Submit files are named from `folder`."""
        self._folder = os.path.join(folder, "")
        self._said = set(map(topic_of, said))
        self._first_writers: dict[tuple[str, int | None], str] = {}
        self._shared_attributes: set[str] = set()

    def of(self, name: str, parents: Iterable[int], submission: Submission) -> list[str]:
        """Those of a node's submission that are new."""
        new = []
        for warning in (*submission.warnings, *self._overwrites(name, parents, submission)):
            # ALL_NODES gives its VARS to nodes that have no use for them.
            if warning.startswith(_ADDED) and warning.endswith(_UNUSED):
                continue
            text = warning.removeprefix(self._folder).replace(_ADDED, "VARS: ", 1)[: MAX_WARNING_CHARS - 300]
            text += f"{_NODE}{name[:200]})"
            if topic_of(text) not in self._said and len(self._said) < MAX_WARNINGS:
                self._said.add(topic_of(text))
                new.append(text)
        return new

    def _overwrites(self, name: str, parents: Iterable[int], submission: Submission) -> Iterator[str]:
        """A child may well replace a file of its parent's, but nobody means to replace a stream."""
        if len(self._first_writers) >= _MOST_FILES_COMPARED:
            return
        siblings = None
        for group in submission.groups[:1]:
            for file in written_by(group.shared | {key: cells[0] for key, cells in group.columns.items()}):
                if siblings is None and not file.is_stream:
                    siblings = hash(frozenset(parents))
                first = self._first_writers.setdefault(
                    (file.path, None if file.is_stream else siblings), name
                )
                if first != name and file.attribute not in self._shared_attributes:
                    self._shared_attributes.add(file.attribute)
                    advice = file.advice("$(JOB)")
                    yield f"several nodes write {show(file.path)}, so one overwrites another. {advice}"
