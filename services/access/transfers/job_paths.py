"""The files that a job's ad names, which are all that a joined machine may read or write for its run.

The worker works out the same from the same ad, and says what it wants. Here that is checked. No file is
looked at.
"""

import contextlib
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import unquote, urlsplit

from roost.events.errors import RefusedError
from roost.formats import submit
from roost.formats.classad import ClassAd
from roost.formats.errors import FormatError
from roost.formats.submit import launch
from roost.formats.submit.paths import arrival_name, is_url, local_path
from roost.protocol.job_requests import UseFile
from roost.protocol.outbox import REPLACED_FOLDER
from roost.protocol.transfers import Source, Stream
from roost.services.access.effects import OutputPlaces
from roost.services.access.matched_runs import MatchedRuns
from roost.services.access.transfers.output_places import is_below
from roost.services.model.run import Run
from roost.services.model.slots import job_attributes, slot_attributes

# With one of these in a value for `$$()`, a machine could add a path to a list, or climb out of a folder.
_ADDS_A_PATH = re.compile(r"[,;=]|\.\.")
# Each of these can make a link that leads anywhere.
_MOVING = ("symlink", "link", "rename")


class JobPaths:
    def __init__(self, matched: MatchedRuns, run: Run) -> None:
        self._job, self._offer, self._run = matched.ad_at_match(run), matched.offer_at_match(run), run
        self._iwd = self._text("Iwd") or "/"
        self._mode = self._text("ShouldTransferFiles").upper() if run.match.slot else "NO"

    def check_inputs(self, sources: list[Source]) -> None:
        named = set(self._inputs()) if self._mode != "NO" else set()
        for source in sources:
            # Of these, only the names of folders are sent.
            is_layout = source.role == "folders" and source.path == self._iwd and self._is_as_in_place
            if source.path not in named and not is_layout:
                raise RefusedError(f"{source.path[:200]} is not one of the job's inputs")

    def check_streams(self, streams: list[Stream]) -> None:
        for stream in streams:
            if stream.path not in self._streams("Out", "Err"):
                raise RefusedError(f"{stream.path[:200]} is not the job's output or error file")

    def check_chirp(self, request: UseFile) -> None:
        """A parallel job has chirp unasked, and so only within its own folder."""
        if flag(self._job, "WantIOProxy", False):
            return
        if "WantIOProxy" in self._job or not self._run.match.hosts:
            raise RefusedError("the job lacks want_io_proxy = true")
        paths = [posixpath.join(self._iwd, word) for word in request.words[:1]]
        if request.operation in _MOVING or not all(is_below(path, self._iwd) for path in paths):
            raise RefusedError(
                "on a joined machine, a job needs want_io_proxy = true to reach outside its folder, "
                "to rename or to link"
            )

    def output_places(self) -> OutputPlaces:
        if self._mode == "NO":
            return OutputPlaces([], [], None, None)
        destination = self._text("OutputDestination")
        folder = self._in_iwd(local_path(destination) or self._text("OutputDirectory"))
        remaps = {} if destination else submit.remaps(self._text("TransferOutputRemaps"))
        listed = self._list("TransferOutput") + self._list("FailureFiles")
        keeps_paths = flag(self._job, "PreserveRelativePaths", False)
        arrivals = [arrival_name(name, keeps_paths) for name in listed if name not in remaps]
        arrivals += [local_path(each) for each in remaps.values()]
        trees = [posixpath.join(folder, each) for each in arrivals if not is_url(each)]
        streams = self._streams("Out", "Err")
        if self._is_as_in_place:
            return OutputPlaces(streams, [folder, *trees], None, self._in_iwd(REPLACED_FOLDER))
        return OutputPlaces(streams, trees, None if "TransferOutput" in self._job else folder, None)

    @property
    def _is_as_in_place(self) -> bool:
        return self._mode not in ("YES", "NO") and "TransferOutput" not in self._job

    def _inputs(self) -> Iterator[str]:
        listed = self._list("TransferInput") + self._list("JarFiles") + [self._text("X509UserProxy")]
        if flag(self._job, "TransferExecutable", True):
            listed.append(self._text("Cmd"))
        if flag(self._job, "TransferContainer", True):
            listed.append(local_path(self._text("ContainerImage") or self._text("SingularityImage")))
        if (checkpoint := self._run.match.checkpoint) is None:
            listed.append(self._text("StartFromCheckpoint"))
        elif checkpoint.object is None:
            listed += self._list("TransferCheckpoint") + self._streams("Out", "Err")
        yield from self._streams("In")
        for name in filter(None, listed):
            if name.lower().startswith("file://"):
                with contextlib.suppress(ValueError):
                    yield unquote(urlsplit(name).path)
            elif not is_url(name):
                yield self._in_iwd(name)

    def _streams(self, *names: str) -> list[str]:
        sent = (name for name in names if self._mode != "NO" and flag(self._job, f"Transfer{name}", True))
        return [self._in_iwd(path) for path in map(self._text, sent) if path]

    def _in_iwd(self, path: str) -> str:
        return posixpath.join(self._iwd, path)

    def _list(self, name: str) -> list[str]:
        return submit.file_list(self._text(name))

    def _text(self, name: str) -> str:
        value = self._job.get(name)
        if value is None or (isinstance(value, str) and "$$(" not in value):
            return value or ""
        try:
            if isinstance(value, str):
                return launch.substitute(name, value, self._as_given, self._slot)
        except FormatError as error:
            raise RefusedError(f"the pool cannot tell which files {name} names: {error}") from None
        found = self._as_given.evaluate(name, self._slot)
        return found if isinstance(found, str) else ""

    @cached_property
    def _as_given(self) -> ClassAd:
        return ClassAd.from_stored(job_attributes(self._run.match), self._job)

    @cached_property
    def _slot(self) -> ClassAd:
        """Without expressions, by which a machine could make any value."""
        said = {**self._offer.attributes, **slot_attributes(self._run.match)}
        plain = {name: value for name, value in said.items() if not isinstance(value, dict)}
        return ClassAd({name: value for name, value in plain.items() if not _ADDS_A_PATH.search(str(value))})


def flag(job: ClassAd, name: str, default: bool) -> bool:
    value = job.evaluate(name)
    return bool(value) if isinstance(value, int | float) else default
