"""Listing what a finished run is to send back. Access lands it, once the scheduler accepts the exit."""

import contextlib
import errno
import os
import stat
import threading

from roost.events.outbox import Outbox, last_words
from roost.formats import submit
from roost.services.transfer import bundles
from roost.services.worker.inputs import arrival_name
from roost.services.worker.plan import Plan


def pack(
    plan: Plan,
    status: int,
    unstreamed: list[tuple[str, str]],
    bundle: bundles.Bundle | None,
    cancelled: threading.Event,
) -> bool:
    """Write the outbox beside the scratch folder, or in a bundle with its files. False if it is empty."""
    outbox = _outbox(plan, status)
    outbox.files += unstreamed
    if not (outbox.files or outbox.folders or outbox.missing):
        return False
    if bundle is None:
        outbox.write(plan.scratch.outbox)
        return True
    contents = {source: _content(bundle, source, cancelled) for source in dict(outbox.files)}
    bundles.seal(bundle, [vars(outbox), contents])
    return True


def _content(bundle: bundles.Bundle, source: str, cancelled: threading.Event) -> bundles.Content | int:
    """Or the number of the error that keeps this one file from being sent."""
    try:
        status = os.stat(source)
        bundles.require_plain_file(source, status)
    except OSError as error:
        return error.errno or 0
    with contextlib.suppress(PermissionError):
        return bundles.add(bundle, source, cancelled)
    if os.path.islink(source) or status.st_uid != os.geteuid():
        return errno.EACCES
    # The job made it unreadable, and it is to arrive so.
    os.chmod(source, status.st_mode | stat.S_IRUSR)
    try:
        return bundles.add(bundle, source, cancelled)._replace(mode=status.st_mode & 0o777)
    finally:
        os.chmod(source, status.st_mode)


def _outbox(plan: Plan, status: int) -> Outbox:
    umask = plan.number("JobUmask")
    outbox = Outbox(folder_mode=0o777 & ~int(0o022 if umask is None else umask))
    remaps = submit.remaps(plan.text("TransferOutputRemaps"))
    failed = status != (plan.number("JobSuccessExitCode") or 0)
    if failed and plan.text("WhenToTransferOutput").upper() == "ON_SUCCESS":
        listed = []
    elif "TransferOutput" in plan.job:
        listed = submit.file_list(plan.text("TransferOutput"))
    else:
        listed = [name for name in plan.made_names() if os.path.isfile(plan.scratch / name)]
    keeps_paths = plan.flag("PreserveRelativePaths")
    for name in listed:
        source = os.path.normpath(plan.scratch / name)
        if os.path.exists(source):
            arrival = remaps.get(name) or _remapped(arrival_name(name, keeps_paths), remaps)
            _add(outbox, plan, source, arrival, remaps)
        else:
            outbox.missing.append(name)
    streams = {
        plan.stream_path(each): plan.destination(each) for each in ("Out", "Err") if plan.is_transferred(each)
    }
    outbox.files += [(source, target) for source, target in streams.items() if os.path.exists(source)]
    if outbox.missing:
        outbox.last_words = _last_words(plan.stream_path("Err"))
    return outbox


def _last_words(path: str) -> str:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with open(path, "rb") as stderr:
        return last_words(stderr)


def _add(outbox: Outbox, plan: Plan, source: str, arrival: str, remaps: dict[str, str]) -> None:
    target = (
        arrival
        if "://" in arrival and not arrival.startswith("file://")
        else plan.in_iwd(arrival.removeprefix("file://"))
    )
    if not os.path.isdir(source):
        outbox.files.append(
            (source, os.path.join(target, os.path.basename(source)) if target.endswith("/") else target)
        )
        return
    outbox.folders.append(target)
    for entry in os.scandir(source):
        if entry.is_file() or entry.is_dir(follow_symlinks=False):
            inner = (
                os.path.normpath(os.path.join(arrival, entry.name))
                if arrival == "."
                else f"{arrival}/{entry.name}"
            )
            _add(outbox, plan, entry.path, remaps.get(inner, inner), remaps)


def _remapped(name: str, remaps: dict[str, str]) -> str:
    """A remap of a folder also moves what is in it."""
    if name in remaps:
        return remaps[name]
    folder, _, leaf = name.rpartition("/")
    return f"{_remapped(folder, remaps)}/{leaf}" if folder else name
