"""Putting a run's executable and inputs in its scratch folder, and readying its container."""

import io
import os
import re
import stat
import threading
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from roost.formats import holds, submit
from roost.formats.submit.paths import arrival_name, is_remote_url
from roost.protocol.transfers import Source
from roost.services.runtime.transfer import sources as reading
from roost.services.runtime.transfer import streams
from roost.services.worker.files import checkpoints
from roost.services.worker.files.local_plan import LocalPlan
from roost.services.worker.files.scratch import Scratch
from roost.services.worker.plan import HOSTFILE, TEMPORARY, RunError

# These two are used in place on a machine that sees them. Elsewhere they arrive here, and are moved away.
ARRIVED_IMAGE, ARRIVED_CHECKPOINT = ".roost-image", ".roost-checkpoint"
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


def sources_of(plan: LocalPlan) -> list[Source]:
    """All that comes from the user's folders, in the order in which it is put in place."""
    keeps_paths, found = plan.flag("PreserveRelativePaths"), []
    for listed in _listed(plan):
        if not _URL.match(listed):
            found.append(Source(plan.in_iwd(listed), arrival_name(listed, keeps_paths)))
        elif listed.lower().startswith("file://"):
            path = unquote(_path_in(listed))
            found.append(Source(path, arrival_name(path, False), url=listed))
    if plan.is_remote:
        found += _otherwise_in_place(plan, {each.name for each in found})
    # In place, it could count on a folder such as `results` being there.
    return [*found, Source(plan.iwd, ".", "folders")] if plan.as_in_place else found


def unpack(scratch: Scratch, bundles: list[io.BufferedReader], cancelled: threading.Event) -> None:
    with scratch.filling():
        for bundle in bundles:
            reading.unpack(bundle, scratch.path, cancelled)


def copy_in(plan: LocalPlan, cancelled: threading.Event, bundles: Sequence[io.BufferedReader] = ()) -> int:
    """Unpack the last bundles, and do all else that is left. Returns the size of the inputs."""
    with plan.scratch.filling():
        for bundle in bundles:
            reading.unpack(bundle, plan.scratch.path, cancelled)
        return _copy_in(plan, cancelled)


def _copy_in(plan: LocalPlan, cancelled: threading.Event) -> int:
    streams.begin([] if plan.is_remote else list(plan.streams().values()))
    if not plan.is_remote:
        for source in sources_of(plan):
            reading.copy(source, plan.scratch.path, cancelled)
    _check_size(plan)
    return 0 if urls_of(plan) else _finish(plan, cancelled)


def urls_of(plan: LocalPlan) -> list[str]:
    """The inputs that the machine fetches itself, between `copy_in` and `finish`."""
    listed = f"{plan.text('TransferInput')},{plan.text('JarFiles')}" if plan.transfers else ""
    return [*dict.fromkeys(filter(is_remote_url, submit.file_list(listed)))] if "://" in listed else []


def finish(plan: LocalPlan, cancelled: threading.Event) -> int:
    with plan.scratch.filling():
        return _finish(plan, cancelled)


def _finish(plan: LocalPlan, cancelled: threading.Event) -> int:
    folder = Path(plan.scratch.path)
    if cancelled.is_set():
        return 0
    # A program that came among the inputs, as from a URL, must be runnable too.
    has_arrived = plan.transfers and "/" not in plan.text("Cmd") and os.path.isfile(plan.executable)
    if plan.copies_executable or has_arrived:
        mode = os.stat(plan.executable).st_mode
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(plan.executable, mode | stat.S_IRWXU)
    if plan.match.hosts:
        (folder / HOSTFILE).write_text("".join(f"{host}\n" for host in plan.match.hosts))
    first_checkpoint = f"{plan.scratch.unpacked_image}/first" if plan.is_remote else plan.first_checkpoint
    for name, place in ((ARRIVED_IMAGE, plan.sent_image), (ARRIVED_CHECKPOINT, first_checkpoint)):
        if plan.is_remote and os.path.lexists(plan.scratch / name):
            os.makedirs(os.path.dirname(place), 0o700, exist_ok=True)
            os.rename(folder / name, place)
    if plan.as_in_place:
        (folder / TEMPORARY).mkdir(0o700, exist_ok=True)
    for mounted, _ in plan.scratch_mounts:
        os.makedirs(mounted, 0o700, exist_ok=True)
    if plan.transfers:
        size_bytes = plan.scratch.note_baseline()
        if not (plan.first_checkpoint or plan.image):
            return size_bytes
    if plan.first_checkpoint:
        checkpoints.unpack_first(plan, first_checkpoint)
        if plan.is_remote:
            os.unlink(first_checkpoint)
    if not cancelled.is_set() and plan.container:
        plan.container.prepare(plan.program_inside, cancelled)
    return plan.scratch.size_bytes()


def _check_size(plan: LocalPlan) -> None:
    most_mb = plan.number("MaxTransferInputMB")
    if (
        plan.transfers
        and most_mb is not None
        and 0 <= most_mb < (size_mb := plan.scratch.size_bytes() / 2**20)
    ):
        reason = (
            f"The job's inputs have {size_mb:,.1f} MB, more than its max_transfer_input_mb of {most_mb:,}"
        )
        raise RunError(reason, holds.MAX_TRANSFER_INPUT_SIZE_EXCEEDED)


def _listed(plan: LocalPlan) -> list[str]:
    listed = [plan.command] if plan.copies_executable else []
    if plan.transfers:
        if plan.is_transferred("In") and not plan.flag("StreamIn"):
            listed.append(plan.destination("In"))
        listed += submit.file_list(plan.text("TransferInput")) + submit.file_list(plan.text("JarFiles"))
        if proxy := plan.text("X509UserProxy"):
            listed.append(plan.in_iwd(proxy))
    return list(dict.fromkeys(listed))


def _path_in(url: str) -> str:
    with reading.blaming(Source("", "", url=url)):
        return urlsplit(url).path


def _otherwise_in_place(plan: LocalPlan, arriving: set[str]) -> list[Source]:
    """What a machine that sees the user's folders would use where it is."""
    found, image = [], plan.image.removeprefix("file://")
    if plan.is_transferred("In") and plan.flag("StreamIn"):
        found.append(Source(plan.destination("In"), os.path.basename(plan.stream_path("In")), "stdin"))
    if (checkpoint := plan.match.checkpoint) and checkpoint.object is None:
        state = [
            name for name in submit.file_list(plan.text("TransferCheckpoint")) if checkpoints.is_inside(name)
        ]
        found += [Source(plan.in_iwd(name), name, "state") for name in state]
        for stream in filter(plan.is_transferred, ("Out", "Err") if state else ()):
            found.append(
                Source(plan.destination(stream), os.path.basename(plan.stream_path(stream)), "state")
            )
    if plan.first_checkpoint:
        found.append(Source(plan.first_checkpoint, ARRIVED_CHECKPOINT, "first_checkpoint"))
    is_everywhere = image.startswith("/cvmfs/") or not plan.flag("TransferContainer", True)
    if image and "://" not in image and not is_everywhere and os.path.normpath(image) not in arriving:
        found.append(Source(plan.in_iwd(image), ARRIVED_IMAGE, "image"))
    return found
