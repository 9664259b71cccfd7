"""Files that a job made and that were not sent back: which there are, and fetching them from its machine."""

import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath
from typing import Any

from roost.client import answers, words
from roost.client.answers import Source
from roost.client.files import replacing
from roost.client.listings import Rows
from roost.client.views import AsyncViews
from roost.events.errors import RoostError
from roost.formats.lazy_dataclasses import dataclass
from roost.protocol.connection import Connection
from roost.protocol.kept import KeptFile, ListKept, ReadKept
from roost.protocol.selection import JobIds

WHY_REPLACED = (
    "A job on a machine that does not see your folder cannot add to a file there. "
    "If it is meant to, give it should_transfer_files = NO."
)


@dataclass(frozen=True)
class LeftBehind:
    """The files that one run made and that its machine keeps."""

    job: str
    run: int
    machine: str
    files: int
    size_bytes: int
    largest: list[tuple[str, int]]
    """Names at the top of the job's folder, with their sizes. A folder's ends in a slash."""
    names: int
    """How many such names there are in all."""
    until: datetime
    """They go sooner if the machine's disk needs the room."""

    def listing(self) -> str:
        named = [f"{name} ({words.byte_size(size)})" for name, size in self.largest]
        more = self.names - len(named)
        return ", ".join(named) + (
            f" and {more} more, {words.byte_size(self.size_bytes)} in all" if more else ""
        )


async def left_behind(views: AsyncViews, jobs: JobIds | None) -> Rows[LeftBehind]:
    found = Rows([], LeftBehind)
    async for event in views.events(jobs, types=["files_kept"]):
        facts = {name: event.data[name] for name in ("run", "files", "size_bytes", "names")}
        found.append(
            LeftBehind(
                f"{event.cluster}.{event.proc}",
                machine=event.machine or "",
                largest=[(name, size) for name, size in event.data["largest"]],
                until=event.at + timedelta(seconds=event.data["kept_s"]),
                **facts,
            )
        )
    return found


async def notes_for_why(views: AsyncViews, job: str) -> list[str]:
    notes, found = [], await left_behind(views, job)
    for each in found[:-4:-1]:
        if each.until < datetime.now(UTC):
            fate = f"{each.machine} kept them until {each.until.astimezone():%Y-%m-%d %H:%M}."
        else:
            command = f"roost fetch {job}" + ("" if each is found[-1] else f" --run {each.run}")
            fate = (
                f"{each.machine} keeps them until {each.until.astimezone():%Y-%m-%d %H:%M}, "
                f"while it has room: `{command}` brings them here."
            )
        notes += [f"Run {each.run} made files that were not sent back: {each.listing()}.", fate]
    replaced = [event async for event in views.events(job, types=["files_replaced"])]
    notes += [f"Run {event.run} {replacement(event.data)}." for event in replaced[-3:]]
    return notes + [WHY_REPLACED] * bool(replaced)


def replacement(facts: dict[str, Any]) -> str:
    """What a `files_replaced` event says."""
    from roost.formats.submit import mirror

    more = f", and {facts['files'] - 1} more beside it" if facts["files"] > 1 else ""
    return f"replaced a file of yours, which is kept for a week as {mirror.original(facts['kept_as'])}{more}"


async def _last_kept(
    views: AsyncViews, jobs: JobIds, run: int | None
) -> dict[tuple[int, int], tuple[int, str]]:
    """For each job, the last run of which files are kept, and its machine."""
    found: dict[tuple[int, int], tuple[int, str]] = {}
    async for event in views.events(jobs, types=["files_kept", "outputs_failed"]):
        if event.machine and run in (None, event.run):
            found[event.data["cluster"], event.data["proc"]] = event.data["run"], event.machine
    return found


async def fetch(
    connection: Connection, views: AsyncViews, jobs: JobIds, to: Path | None, run: int | None, overwrite: bool
) -> list[Path]:
    from roost.client.laptop import results

    if not (connection.address.authority and (spools := await results.spools_of(views, jobs))):
        return await _fetch_kept(connection, views, jobs, to or Path("."), run, overwrite)
    paths = [] if run else await results.fetch(connection, spools, to, overwrite)
    if run or await _last_kept(views, jobs, None):
        # They may have any name, so they go only where the user says.
        if to is None:
            answers.warn(
                "these jobs also left files on their machines. `roost fetch --to FOLDER` brings those"
            )
        else:
            paths += await _fetch_kept(connection, views, jobs, to, run, overwrite)
    return paths


async def _fetch_kept(
    source: Source, views: AsyncViews, jobs: JobIds, to: Path, run: int | None, overwrite: bool
) -> list[Path]:
    found = await _last_kept(views, jobs, run)
    if not found:
        named = await views.jobs(jobs, limit=2)
        raise RoostError(
            "there is no such job" if not named else "no files are kept: all that was made came back"
        )
    present = {each.machine for each in await views.machines() if each.present}
    wanted = []
    is_one = len(await views.jobs(jobs, limit=2)) == 1
    for (cluster, proc), (number, machine) in found.items():
        if machine not in present:
            raise RoostError(
                f"the files of job {cluster}.{proc} are on {machine}, whose worker is not running"
            )
        run_id, folder = (cluster, proc, number), to if is_one else to / f"{cluster}.{proc}"
        for line in (await source.ask(ListKept.at(machine)(run_id))).splitlines():
            file = KeptFile(*json.loads(line))
            wanted.append((machine, run_id, file, _path_for(folder, file.name)))
    for _, _, file, path in wanted:
        if not overwrite and os.path.lexists(path) and not _is_there(file, path):
            raise RoostError(
                f"{path} exists, so nothing was fetched. Name another folder with --to, or add --force"
            )
    # Links last, so that no file is written through one of them.
    for machine, run_id, file, path in sorted(wanted, key=lambda each: each[2].kind == "link"):
        if not path.parent.resolve().is_relative_to(to.resolve()):
            raise RoostError(f"{path} is outside {to}, by way of a link. Name another folder with --to")
        if not _is_there(file, path):
            await _bring(source, ReadKept.at(machine), run_id, file, path)
    return [path for *_, path in wanted]


def _path_for(folder: Path, name: str) -> Path:
    if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
        raise RoostError(f"the machine lists {name!r}, which is outside the job's folder")
    return folder / name


def _is_there(file: KeptFile, path: Path) -> bool:
    """From an earlier fetch."""
    if file.kind == "link" or path.is_symlink() or not path.is_file():
        return path.is_symlink() and os.readlink(path) == file.link
    return (path.stat().st_size, path.stat().st_mtime_ns) == (file.size_bytes, file.modified_ns)


async def _bring(
    source: Source, read: type[ReadKept], run_id: tuple[int, int, int], file: KeptFile, path: Path
) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if file.kind == "link":
            path.unlink(missing_ok=True)
            path.symlink_to(file.link)
            return
    except OSError as error:
        raise RoostError(f"cannot write {path}: {error.strerror}") from None
    with replacing(path, 0o600) as copy:
        while copy.tell() < file.size_bytes:
            if not copy.write(await source.ask(read(run_id, os.fsencode(file.name).hex(), copy.tell()))):
                raise RoostError(f"{file.name} has become shorter on its machine; fetch it again")
        copy.flush()
        os.chmod(copy.fileno(), file.mode & 0o777)
        os.utime(copy.fileno(), ns=(file.modified_ns, file.modified_ns))
        os.fsync(copy.fileno())
