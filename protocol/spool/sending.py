"""Sending a submission's files to a spool, and turning its jobs into jobs of that spool."""

import base64
import json
import os
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from roost.events.errors import RefusedError
from roost.formats import submit
from roost.formats.submit import Submission, mirror
from roost.formats.submit.columns import each
from roost.formats.submit.commands import LOCAL, SCHEDULER
from roost.formats.submit.needs import Needs, column, rows
from roost.formats.submit.submission import SPOOL_ATTRIBUTE, JobGroup, make_group
from roost.protocol import waiting
from roost.protocol.commands import MANAGER_COMMAND
from roost.protocol.connection import Connection
from roost.protocol.spool import walking
from roost.protocol.spool.pacing import Pace
from roost.protocol.spool.receipts import Known, Receipt
from roost.protocol.spool.requests import (
    ENTRY_BYTES,
    MAX_FILES_AT_ONCE,
    Entry,
    PutInSpool,
    Stored,
    from_wire,
    stamp_of,
    to_wire,
)

# No machine's, so that a job never runs in the spool, where a full path would mean one of the head's files.
DOMAIN = "spooled"


class Sent(NamedTuple):
    root: str
    keep_s: float
    files: int
    size_bytes: int


async def spool(
    connection: Connection, submission: Submission, receipt: Receipt, may_lack_inputs: bool = False
) -> tuple[Submission, Sent]:
    """All is on the head's disk when it returns."""
    async with receipt.held():
        await waiting.to_thread(_add_needs, receipt.needs, submission, may_lack_inputs)
        sent = await send(connection, receipt)
    groups = await waiting.to_thread(lambda: [_moved(group, sent.root) for group in submission.groups])
    return replace(submission, groups=groups, log_folders=[]), sent


async def send(connection: Connection, receipt: Receipt) -> Sent:
    """What the spool lacks of the receipt's needs, as they are now. The receipt must be held."""
    pace = Pace(connection)
    if receipt.known and (await _put(pace, PutInSpool(receipt.id, [], 0, is_last=True))).is_new:
        receipt.known, receipt.log_bytes = {}, {}
    try:
        found = await waiting.to_thread(walking.entries, receipt.needs, connection.home.folder)
        upload = _Upload([entry for entry in found if _is_to_send(entry, receipt)], receipt)
        passed_over: set[str] = set()
        while True:
            request = await waiting.to_thread(upload.next_request, pace.part_bytes)
            stored = await _put(pace, request)
            passed_over.update(map(from_wire, stored.passed_over))
            if request.is_last:
                break
    except OSError as error:
        raise RefusedError(f"cannot send {error.filename} to the pool: {error.strerror}") from None
    files = [entry for entry in upload.entries if entry.kind != "folder" and entry.path not in passed_over]
    receipt.known |= {entry.path: Known(entry.stamp) for entry in files}
    await waiting.to_thread(receipt.save)
    return Sent(stored.root, stored.keep_s, len(files), sum(entry.size_bytes for entry in files))


def is_manager(group: JobGroup) -> bool:
    is_scheduler_job = group.shared.get("JobUniverse") == SCHEDULER
    return is_scheduler_job and os.path.basename(str(group.shared.get("Cmd"))) == MANAGER_COMMAND


async def _put(pace: Pace, request: PutInSpool) -> Stored:
    return Stored(**json.loads(await pace.ask(request)))


def _is_to_send(entry: Entry, receipt: Receipt) -> bool:
    known = receipt.known.get(entry.path)
    return entry.path not in receipt.needs.logs and not (known and known.stamp == entry.stamp)


def _add_needs(needs: Needs, submission: Submission, may_lack_inputs: bool) -> None:
    earlier = set(needs.inputs)
    for group in submission.groups:
        needs.add(group)
        if is_manager(group):
            _add_workflow(needs, submission)
            return
        for universe, should in rows(group, "JobUniverse", "ShouldTransferFiles"):
            _require_transfer(universe, should)
    for path in sorted(needs.inputs - earlier):
        if "$$(" in path:
            raise RefusedError(f"the input {path} cannot be sent, as its name depends on the machine")
        if not (may_lack_inputs or os.path.exists(path)):
            raise RefusedError(
                f"the input {path} does not exist. The pool does not see your files, so inputs are sent now"
            )


def _add_workflow(needs: Needs, submission: Submission) -> None:
    from roost.formats import dag
    from roost.formats.dag.needs import add_workflow

    [ad], [group] = submission.ads(), submission.groups
    options, environ = dag.Options.from_arguments(submit.argv(ad)), group.inherited | submit.environment(ad)
    add_workflow(needs, options, str(ad["Iwd"]), environ)


def _require_transfer(universe: int | None, should: str | None) -> None:
    if universe in (LOCAL, SCHEDULER):
        raise RefusedError(
            "a local or scheduler job runs in its own folder, which the pool does not see. "
            "Remove the universe, or make the job a workflow's node"
        )
    if should == "NO":
        raise RefusedError(
            "a job with should_transfer_files = NO runs in its own folder, which the pool does not see. "
            "Remove that line, and list what the job reads in transfer_input_files"
        )


def _moved(group: JobGroup, root: str) -> JobGroup:
    moves = mirror.moves(root)
    changes = {name: each(rule, *(column(group, one) for one in taken)) for name, rule, taken in moves}
    changes[SPOOL_ATTRIBUTE] = None
    if not is_manager(group):
        changes["FileSystemDomain"] = DOMAIN
    attributes = {**group.shared, **group.columns, **changes}
    return make_group(group.first_proc, group.count, attributes, group.held, group.inherited, group.params)


class _Upload:
    """Cuts files into requests. Small ones share a request."""

    def __init__(self, entries: list[Entry], receipt: Receipt) -> None:
        self.entries, self._receipt = entries, receipt
        self._waiting, self._offset = deque(entries), 0
        self._left_bytes = sum(entry.size_bytes + ENTRY_BYTES for entry in entries)

    def next_request(self, room_bytes: int) -> PutInSpool:
        left_bytes = self._left_bytes
        parts = list(self._parts(room_bytes))
        return PutInSpool(self._receipt.id, parts, left_bytes, is_last=not self._waiting)

    def _parts(self, room_bytes: int) -> Iterator[tuple[Entry, int, str]]:
        for _ in range(MAX_FILES_AT_ONCE):
            if not self._waiting or room_bytes <= 0:
                return
            entry, offset = self._waiting[0], self._offset
            data = _read(entry, offset, room_bytes) if entry.kind == "file" else b""
            room_bytes -= len(data) + len(entry.path)
            self._left_bytes -= len(data) + (0 if offset else ENTRY_BYTES)
            self._offset += len(data)
            if self._offset == entry.size_bytes:
                self._waiting.popleft()
                self._offset = 0
            replaces = self._receipt.known.get(entry.path, Known("")).result
            sent = entry._replace(path=to_wire(entry.path), link=to_wire(entry.link), stamp=replaces)
            yield sent, offset, base64.b64encode(data).decode()


def _read(entry: Entry, offset: int, most_bytes: int) -> bytes:
    with open(entry.path, "rb") as file:
        data = os.pread(file.fileno(), wanted := min(most_bytes, entry.size_bytes - offset), offset)
        if stamp_of(os.fstat(file.fileno())) != entry.stamp or len(data) < wanted:
            raise RefusedError(f"{entry.path} changed while it was being sent to the pool. Submit again")
    return data
