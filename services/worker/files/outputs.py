"""Listing what a run that has ended is to send back, and what it leaves behind. Access lands the first."""

import contextlib
import errno
import os
import re
import stat
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from roost.formats import holds, submit
from roost.formats.submit import urls
from roost.formats.submit.paths import arrival_name, is_remote_url, local_path
from roost.protocol.outbox import REPLACED_FOLDER, Outbox, last_words
from roost.services.runtime.transfer import bundles, trees
from roost.services.worker.files.local_plan import LocalPlan
from roost.services.worker.plan import SCRATCH_STREAMS, RunError
from roost.services.worker.runs.run import LeftBehind

MAX_NAMED, MAX_NAME_CHARS = 10, 200


class Packed(NamedTuple):
    has_outbox: bool
    left_behind: LeftBehind
    scratch_bytes: int


def are_few(plan: LocalPlan) -> bool:
    """Whether `pack` will look at a few files of the scratch folder, and at nothing that might hang."""
    listed = plan.text("TransferOutput") + plan.text("FailureFiles")
    return "/" not in listed and ".." not in listed and plan.scratch.has_few_files()


def pack(
    plan: LocalPlan,
    status: int | None,
    streams_only: bool,
    unstreamed: list[tuple[str, str]],
    bundle: bundles.Bundle | None,
    cancelled: threading.Event,
) -> Packed:
    """Write the outbox beside the scratch folder, or in a bundle. A stopped run has no `status`."""
    scratch_bytes = plan.scratch.size_bytes()
    listing = _Listing(plan, status, streams_only, cancelled)
    outbox = listing.outbox
    if not streams_only:
        _check_size(plan, outbox.files)
    outbox.files += unstreamed
    plan.scratch.note_left_behind(list(left := listing.left_behind()))
    if not outbox.is_empty and bundle is None:
        outbox.write(plan.scratch.outbox)
    elif not outbox.is_empty and bundle is not None:
        contents = {source: _content(bundle, source, cancelled) for source in dict(outbox.files)}
        bundles.seal(bundle, [vars(outbox), contents])
    return Packed(not outbox.is_empty, _summary(left), scratch_bytes)


def urls_of(plan: LocalPlan) -> list[str]:
    return urls.of_outputs(plan.text("OutputDestination"), plan.text("TransferOutputRemaps"))


def uploads(plan: LocalPlan, status: int, cancelled: threading.Event) -> list[tuple[str, str, str]]:
    """For each output that goes to one of those: that URL, its file, and what is added to the URL's path."""
    listing, found = _Listing(plan, status, False, cancelled), []
    _check_size(plan, listing.outbox.files + listing.uploads)
    longest_first = sorted(urls_of(plan), key=len, reverse=True)
    for source, target in listing.uploads:
        url = next(each for each in longest_first if target.startswith(each))
        below = re.sub(r"(^|/)(\./)+", r"\1", target.removeprefix(url))
        has_slash = url.partition("?")[0].endswith("/")
        found.append((url, source, below.removeprefix("/") if has_slash else below))
    return found


def leave_all(plan: LocalPlan) -> LeftBehind:
    """For a run of which nothing can be sent, not even the streams."""
    found = (plan.scratch.made() | plan.scratch.made_at_home()).items()
    is_empty_stream = {name: not status.st_size for name, status in found if name in SCRATCH_STREAMS.values()}
    made = {
        name: status for name, status in found if _is_worth_keeping(status) and not is_empty_stream.get(name)
    }
    plan.scratch.note_left_behind(list(made))
    return _summary(made)


def _check_size(plan: LocalPlan, files: list[tuple[str, str]]) -> None:
    if (most_mb := plan.number("MaxTransferOutputMB")) is None or most_mb < 0:
        return
    if (size_mb := sum(os.path.getsize(source) for source, _ in files) / 2**20) > most_mb:
        reason = (
            f"The job's outputs have {size_mb:,.1f} MB, more than its max_transfer_output_mb of {most_mb:,}"
        )
        raise RunError(f"{reason}. `roost fetch` brings them", holds.MAX_TRANSFER_OUTPUT_SIZE_EXCEEDED)


def _summary(left: dict[str, os.stat_result]) -> LeftBehind:
    sizes: Counter[str] = Counter()
    for name, status in left.items():
        top, slash, _ = name.partition("/")
        sizes[top + slash] += status.st_size
    largest = [
        (name[:MAX_NAME_CHARS].encode(errors="replace").decode(), size)
        for name, size in sizes.most_common(MAX_NAMED)
    ]
    return LeftBehind(len(left), sizes.total(), largest, len(sizes))


def _is_worth_keeping(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)


def _content(bundle: bundles.Bundle, source: str, cancelled: threading.Event) -> bundles.Content:
    with bundles.made_readable(source) as mode:
        return bundles.add(bundle, source, cancelled)._replace(mode=mode)


class _Listing:
    def __init__(
        self, plan: LocalPlan, status: int | None, streams_only: bool, cancelled: threading.Event
    ) -> None:
        self._plan, self._cancelled = plan, cancelled
        self._made = plan.made()
        destination = plan.text("OutputDestination")
        self._remaps = {} if destination else submit.remaps(plan.text("TransferOutputRemaps"))
        self._folder = local_path(destination) or plan.text("OutputDirectory")
        self._sent: set[str] = set()
        # Only a run that has exited uploads, and it does so before it packs the rest.
        self.uploads: list[tuple[str, str]] = []
        self._has_exited = status is not None
        self.outbox = outbox = Outbox(folder_mode=0o777 & ~plan.umask)
        is_failure = status != (plan.number("JobSuccessExitCode") or 0)
        if streams_only:
            pass
        elif is_failure and plan.text("WhenToTransferOutput").upper() == "ON_SUCCESS":
            # Most likely it failed before it had made them all, which is no reason to hold it.
            listed = submit.file_list(plan.text("FailureFiles")) if status is not None else []
            self._add_listed([name for name in listed if os.path.exists(plan.scratch / name)])
        elif plan.as_in_place:
            self._add_all()
        elif status is not None:
            self._add_listed(self._listed())
        for source, stream in plan.streams().items():
            if not stream.is_live and os.path.exists(source):
                outbox.files.append((source, stream.path))
        if outbox.missing:
            outbox.last_words = _last_words(plan.stream_path("Err"))

    def left_behind(self) -> dict[str, os.stat_result]:
        scratch = self._plan.scratch
        return {
            name: status
            for name, status in (self._made | scratch.made_at_home()).items()
            if _is_worth_keeping(status) and scratch / name not in self._sent
        }

    def _add_all(self) -> None:
        top = self._plan.scratch.path
        for name, status in self._made.items():
            path, arrival = os.path.join(top, name), self._remapped(name)
            with self._noting_faults(arrival):
                if name.endswith("/"):
                    raise OSError(errno.ENAMETOOLONG, "a folder cannot be listed")
                if stat.S_ISLNK(status.st_mode):
                    for entry in trees.walk_inside(top, name, self._cancelled):
                        self._add(entry, self._remapped(entry.name))
                else:
                    kind: Literal["folder", "file"] = "folder" if stat.S_ISDIR(status.st_mode) else "file"
                    self._add(trees.Entry(kind, path, name, status), arrival)
                if not is_remote_url(arrival):
                    self._sent.add(path)
        match = self._plan.match
        day, run = time.strftime("%F", time.gmtime(match.occurred_at)), "{}.{}.{}".format(*match.run_id)
        folder = self._plan.in_iwd(f"{REPLACED_FOLDER}/{day}/{run}")
        for _, target in self.outbox.files:
            name = os.path.normpath(target).removeprefix(f"{self._plan.iwd}/").lstrip("/")
            self.outbox.kept_as[target] = f"{folder}/{name}"

    def _listed(self) -> list[str]:
        plan = self._plan
        if "TransferOutput" in plan.job:
            return submit.file_list(plan.text("TransferOutput"))
        return [name for name in self._made if "/" not in name and os.path.isfile(plan.scratch / name)]

    def _add_listed(self, listed: list[str]) -> None:
        plan = self._plan
        for name in listed:
            source = os.path.normpath(plan.scratch / name)
            try:
                status = os.stat(source)
            except (OSError, ValueError):
                self.outbox.missing.append(name)
                continue
            top = arrival_name(name, plan.flag("PreserveRelativePaths"))
            top = self._remaps.get(name) or self._remapped(top)
            with self._noting_faults(top):
                if not stat.S_ISDIR(status.st_mode):
                    bundles.require_plain_file(source, status)
                for entry in trees.walk(source, top, self._cancelled):
                    with self._noting_faults(arrival := self._remapped(entry.name.removeprefix("./"), top)):
                        self._add(entry, arrival)
                self._sent.add(source)

    def _add(self, entry: trees.Entry, arrival: str) -> None:
        outbox, target = self.outbox, self._target(arrival)
        if is_remote_url(target):
            self._add_upload(entry, target)
            return
        if not os.path.isabs(target):
            raise OSError(errno.EPROTONOSUPPORT, "it is a URL")
        if entry.kind == "folder":
            outbox.folders.append(target)
            if (mode := entry.status.st_mode & 0o777) != outbox.folder_mode:
                outbox.folder_modes[target] = mode
        elif entry.kind == "link":
            outbox.links.append((entry.link, target))
        # A pipe or a socket holds nothing, and an output that is linked to /dev/null is empty.
        elif stat.S_ISREG(entry.status.st_mode) or os.path.islink(entry.path):
            with bundles.made_readable(entry.path):
                os.close(os.open(entry.path, os.O_RDONLY | os.O_NONBLOCK))
            name = os.path.basename(entry.path) if target.endswith("/") else ""
            outbox.files.append((entry.path, target + name))
        self._sent.add(entry.path)

    def _add_upload(self, entry: trees.Entry, target: str) -> None:
        """A URL takes only files. A link to a folder, or to nothing, stays behind."""
        if self._has_exited and entry.kind != "folder" and os.path.isfile(entry.path):
            is_folder = target.endswith("/") or re.search(r"/\?[^/]*$", target)
            name = os.path.basename(entry.path) if is_folder else ""
            self.uploads.append((entry.path, target + name))
            self._sent.add(entry.path)

    def _remapped(self, name: str, done: str = "") -> str:
        """A remap of a folder also moves what is in it. The beginning that is `done` has been remapped."""
        head = name
        while self._remaps and head and head not in (done, done.removeprefix("./")):
            if head in self._remaps:
                return self._remaps[head] + name.removeprefix(head)
            head = head.rpartition("/")[0]
        return name

    def _target(self, arrival: str) -> str:
        if "://" not in (target := local_path(arrival)):
            target = os.path.join(self._folder, target)
        return target if "://" in target else self._plan.in_iwd(target)

    @contextlib.contextmanager
    def _noting_faults(self, arrival: str) -> Iterator[None]:
        """One odd file must not keep the others from landing."""
        try:
            yield
        except InterruptedError:
            raise
        except OSError as error:
            self.outbox.unsendable.append((self._target(arrival), error.errno or 0))


def _last_words(path: str) -> str:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with open(path, "rb") as stderr:
        return last_words(stderr)
