"""Finds files that several jobs would write, so that the results of all but one are lost."""

import os
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from roost.formats.errors import show
from roost.formats.submit.columns import cells
from roost.formats.submit.draft import Draft
from roost.formats.submit.errors import Warnings
from roost.formats.submit.paths import absolute, local_path
from roost.formats.submit.values import file_list, remaps

# A shared name shows among the first jobs, and a large submission must not pay for the rest.
_MOST_JOBS_COMPARED = 20_000
_ATTRIBUTES = (
    "Iwd",
    "Out",
    "Err",
    "TransferOutput",
    "TransferOutputRemaps",
    "PreserveRelativePaths",
    "OutputDirectory",
    "OutputDestination",
)
_COMMANDS = {
    "Out": "output",
    "Err": "error",
    "TransferOutput": "transfer_output_files",
    "TransferOutputRemaps": "transfer_output_remaps",
}


class Written(NamedTuple):
    path: str
    attribute: str  # The one that names it.

    @property
    def is_stream(self) -> bool:
        return self.attribute in ("Out", "Err")

    def advice(self, macro: str) -> str:
        if self.attribute == "TransferOutput":
            return f"Give each a name with {macro} in transfer_output_remaps"
        return f"Put {macro} in {_COMMANDS[self.attribute]}"


class Overwrites:
    """Of one submission."""

    def __init__(self, warnings: Warnings) -> None:
        self._warnings = warnings
        self._first_writers: dict[str, int] = {}
        self._jobs_left = _MOST_JOBS_COMPARED

    def check(self, draft: Draft, first_proc: int, count: int) -> None:
        procs = range(first_proc, first_proc + min(count, self._jobs_left))
        self._jobs_left -= len(procs)
        rows = zip(*(cells(draft[name]) for name in _ATTRIBUTES), strict=False)
        is_alike = not any(isinstance(draft[name], list) for name in _ATTRIBUTES)
        for proc, row in islice(zip(procs, rows, strict=False), 2 if is_alike else None):
            for file in _written(*row):
                if (first := self._first_writers.setdefault(file.path, proc)) != proc:
                    self._warnings.add(
                        draft.place(file.attribute),
                        f"jobs {first} and {proc} both write {show(file.path)}, so one overwrites the other. "
                        + file.advice("$(Process)"),
                        topic=f"shared {file.attribute}",
                    )


def written_by(job: dict[str, Any]) -> list[Written]:
    """The files that a job's attributes say it writes. A user log is meant to be shared, and is left out."""
    return _written(*map(job.get, _ATTRIBUTES))


def _written(
    folder: Any, out: Any, err: Any, listed: Any, remapped: Any, keeps_paths: Any, moved: Any, url: Any
) -> list[Written]:
    named = [(out, "Out"), (err, "Err")]
    if listed or remapped:
        transferred = _transferred(listed or "", "" if url else remapped or "", keeps_paths is True)
        named += [(os.path.join(local_path(url or moved or ""), name), each) for name, each in transferred]
    files = (
        Written(name if "://" in name else absolute(folder, name), attribute)
        for name, attribute in named
        if name and name != os.devnull and "$$(" not in name
    )
    return [file for file in files if _is_one_file(file)]


@lru_cache(maxsize=16)
def _transferred(listed: str, remapped: str, keeps_paths: bool) -> list[tuple[str, str]]:
    targets = remaps(remapped)
    names = [(target.removeprefix("file://"), "TransferOutputRemaps") for target in targets.values()]
    for name in file_list(listed):
        arrival = name if keeps_paths else os.path.basename(name)
        if name not in targets and targets.keys().isdisjoint(_with_folders(arrival)):
            names.append((arrival, "TransferOutput"))
    return [(name, attribute) for name, attribute in names if not name.endswith("/")]


def _with_folders(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition("/")[0]


def _is_one_file(file: Written) -> bool:
    """Jobs can share a device, and fill one folder. An output with no suffix is taken for a folder."""
    if file.path.startswith("/dev/") and not file.path.startswith("/dev/shm/"):
        return False
    return file.is_stream or "." in os.path.basename(file.path)
