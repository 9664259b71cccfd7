"""What jobs need of their submitter's files, and where among those their outputs may land."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from roost.formats.submit import mirror
from roost.formats.submit.columns import combinations
from roost.formats.submit.paths import arrival_name, is_url, local_path
from roost.formats.submit.submission import JobGroup
from roost.formats.submit.values import file_list, remaps

_OF_OUTPUTS = (
    *("Iwd", "ShouldTransferFiles", "TransferOutput", "FailureFiles", "TransferOutputRemaps"),
    *("OutputDirectory", "OutputDestination", "PreserveRelativePaths"),
)
_MATCH_MACRO = r"\$\$\((?:\[.*?\]|[^)]*)\)"


@dataclass
class Places:
    """Full paths, at which outputs may land."""

    files: set[str] = field(default_factory=set)
    tops: set[str] = field(default_factory=set)
    """Any file directly in one of these folders."""
    trees: set[str] = field(default_factory=set)
    """Each of these, and anything below it."""
    folders: set[str] = field(default_factory=set)
    """As `trees`, for jobs that name no outputs, and so may replace a file that they meant to add to."""
    patterns: set[str] = field(default_factory=set)
    """Regular expressions, for the names that are not known at submit."""

    def allow(self, path: str) -> bool:
        if path in self.files or os.path.dirname(path) in self.tops or self.tree_of(path):
            return True
        return any(re.fullmatch(pattern, path) for pattern in self.patterns)

    def tree_of(self, path: str) -> str | None:
        """The highest that holds it."""
        return next(
            (each for each in _from_the_top(path) if each in self.trees or each in self.folders), None
        )

    def unnamed_in(self, path: str) -> str | None:
        """Its job's folder, if only that job's having no list of outputs lets it land."""
        if path in self.files or not self.trees.isdisjoint(_from_the_top(path)):
            return None
        return next((each for each in _from_the_top(path) if each in self.folders), None)


@dataclass
class Needs:
    inputs: set[str] = field(default_factory=set)
    """Files and folders."""
    workflow_folders: set[str] = field(default_factory=set)
    """They are sent but for what is hidden."""
    empty_folders: set[str] = field(default_factory=set)
    logs: set[str] = field(default_factory=set)
    places: Places = field(default_factory=Places)

    def add(self, group: JobGroup, stand_in: str = "") -> None:
        """`stand_in` is what a trial has in the place of its cluster's number."""
        self.inputs |= {path for path in _inputs(group) if not mirror.is_device(path)}
        self.empty_folders |= {mirror.resolved(folder) for (folder,) in rows(group, "Iwd")}
        for kind, path in _outputs(group):
            if not mirror.is_device(path):
                self._add_output(kind, path, stand_in)

    def _add_output(self, kind: str, path: str, stand_in: str) -> None:
        parts = re.split(f"{_MATCH_MACRO}|{stand_in}" if stand_in else _MATCH_MACRO, path)
        if kind in ("logs", "files") and os.path.dirname(path) in parts[0]:
            self.empty_folders.add(os.path.dirname(path))
        if len(parts) > 1:
            below = {"tops": "/[^/]+", "trees": "(/.+)?", "folders": "(/.+)?"}.get(kind, "")
            self.places.patterns.add("[^/]*".join(map(re.escape, parts)) + below)
        else:
            (self.logs if kind == "logs" else getattr(self.places, kind)).add(path)


def column(group: JobGroup, name: str) -> Any:
    return group.columns.get(name) or group.shared.get(name)


def rows(group: JobGroup, *names: str) -> Iterator[tuple[Any, ...]]:
    """Each distinct row of these attributes. An expression names no file, and so counts as missing."""
    columns = [column(group, name) for name in names]
    return iter(
        combinations(*([*map(_plain, one)] if isinstance(one, list) else _plain(one) for one in columns))
    )


def _plain(value: object) -> object:
    return None if isinstance(value, dict) else value


def _inputs(group: JobGroup) -> Iterator[str]:
    for attribute, switch in (("Cmd", "TransferExecutable"), ("In", "TransferIn")):
        for folder, name, is_sent in rows(group, "Iwd", attribute, switch):
            if name and is_sent is not False and not is_url(name):
                yield _path(folder, name)
    for attribute in ("TransferInput", "JarFiles", "X509UserProxy", "StartFromCheckpoint"):
        for folder, text in rows(group, "Iwd", attribute):
            for name in file_list(text or ""):
                if path := mirror.path_in_url(name) if is_url(name) else name:
                    yield _path(folder, path)
    for attribute in mirror.IMAGES:
        for folder, image, is_transferred in rows(group, "Iwd", attribute, "TransferContainer"):
            if mirror.is_image_sent(image, is_transferred, folder):
                yield _path(folder, image)


def _outputs(group: JobGroup) -> Iterator[tuple[str, str]]:
    """Each place, with the name of its kind."""
    for attribute in ("UserLog", "DAGManNodesLog"):
        yield from (("logs", _path(folder, name)) for folder, name in rows(group, "Iwd", attribute) if name)
    for stream in ("Out", "Err"):
        for folder, name, is_sent in rows(group, "Iwd", stream, f"Transfer{stream}"):
            if name and is_sent is not False and not is_url(local_path(name)):
                yield "files", _path(folder, name)
    for folder, should, listed, failures, remapped, directory, url, keeps_paths in rows(group, *_OF_OUTPUTS):
        if url and is_url(local_path(url)):
            continue
        top, targets = _path(folder, url or directory or "."), {} if url else remaps(remapped or "")
        if listed is None:
            yield "tops" if should == "YES" else "folders", top
        for name in file_list(f"{listed or ''},{failures or ''}"):
            arrival = arrival_name(name, bool(keeps_paths))
            if name not in targets and arrival not in targets:
                yield "trees", _path(top, arrival)
        for target in targets.values():
            if not is_url(local_path(target)):
                yield "trees", _path(top, target)


def _path(folder: str, name: str) -> str:
    return mirror.resolved(os.path.join(folder, local_path(name)))


def _from_the_top(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:end]) or "/" for end in range(1, len(parts) + 1)]
