"""Finding damage in a head's store, and cutting it out.

Each commit builds on all before it, so a damaged log is cut off where the damage begins. Any other stream
loses only its bad records.
"""

import contextlib
import math
import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from roost.events import log
from roost.events.errors import RoostError
from roost.protocol.home import Home, write_private
from roost.services.platform import syncing
from roost.services.runtime import objects, run_store
from roost.services.supervisor.broker import blocks
from roost.services.supervisor.broker.blocks import Block
from roost.services.supervisor.broker.find_broker import Broker
from roost.services.supervisor.history.archive_folder import ArchiveFolder

# Of each stream. More would make every start slower as the history grows.
CHECKED_AT_START_BYTES = 24 * 2**20
# As many commits as one page of a disk can hold. To lose more that were acknowledged needs consent.
MAX_TORN_COMMITS = 16


class LogDamage(NamedTuple):
    block: Path
    offset: int
    last_whole: int
    last_known: int
    """The last commit that is known to have been acknowledged."""
    is_followed: bool
    """Whether later commits are stored, as no torn write leaves them."""

    @property
    def is_torn_tail(self) -> bool:
        lost = self.last_known - self.last_whole
        return not self.is_followed and lost <= min(MAX_TORN_COMMITS, self.last_whole)

    @property
    def text(self) -> str:
        what = "has a torn tail" if self.is_torn_tail else "is damaged"
        of = f" of {self.last_known} or more" * (self.last_known > self.last_whole)
        return (
            f"the log {what} at commit {self.last_whole + 1} (byte {self.offset} of {self.block}); "
            f"its first {self.last_whole} commits{of} are before that"
        )


class Found(NamedTuple):
    log: LogDamage | None
    others: list[tuple[Path, bool]]
    """The damaged blocks of other streams, and whether each only ends in a torn record."""

    def beyond_writes_under_way(self) -> list[str]:
        """In words. While a broker runs, a record that it is writing looks torn."""
        end = self.log
        is_harmed = end and (not end.is_torn_tail or end.last_known > end.last_whole)
        others = [describe(path) for path, is_torn in self.others if not is_torn]
        return [end.text, *others] if end and is_harmed else others


def remedy(home: Home, replicas: int) -> str:
    if replicas > 1:
        return (
            f"With this head down, move {home.store} away and run `roost up`: it copies the other heads' log."
        )
    return (
        "With the pool down, `roost repair` keeps all that is whole and sets the rest aside. "
        "Or restore a backup."
    )


def describe(block: Path) -> str:
    stream = blocks.stream_of(block)
    return (
        f"{'the Object Store' if stream == objects.STREAM else f'the stream {stream}'} is damaged in {block}"
    )


def note_end(home: Home, sequence: int, sync: bool = False) -> None:
    """A log that has lost its end may otherwise look whole."""
    write_private(home.log_end_file, b"%d\n" % sequence, sync=sync)


def note_end_of_copy(home: Home) -> None:
    """For one of several heads, once its broker has stopped. Until then only the leader's end is known."""
    if (folder := blocks.streams(home.store).get(log.STREAM)) and (paths := blocks.newest(folder, 1)):
        stored = [each.sequence for each in blocks.read(paths[0]).records if not each.is_deletion]
        note_end(home, max(stored, default=0))


def _noted_end(home: Home) -> int:
    with contextlib.suppress(OSError, ValueError):
        return int(home.log_end_file.read_bytes())
    return 0


async def find(
    home: Home, broker: Broker, log_bytes: float = math.inf, other_bytes: float = math.inf
) -> Found:
    """Checks about so much of the newest part of each stream."""
    streams = blocks.streams(home.store)
    folder = streams.pop(log.STREAM, home.store / "jetstream/SERVICES/streams" / log.STREAM)
    of_log = blocks.newest(folder, log_bytes)
    of_others = [blocks.newest(each, other_bytes) for each in streams.values()]
    reading = _LogReading(folder, _noted_end(home), is_from_start=len(of_log) >= len(blocks.sizes(folder)))
    others, last_blocks = [], {each[-1] for each in of_others if each}
    async for block in blocks.checked([*of_log, *(path for each in of_others for path in each)], broker):
        if blocks.stream_of(block.path) == log.STREAM:
            # Read now: a broker that runs may have trimmed the block just before it was copied.
            reading.take(block, ArchiveFolder(home).archived_through())
        elif block.is_damaged:
            others.append((block.path, block.path in last_blocks and block.next_record() is None))
    return Found(reading.damage(ArchiveFolder(home).archived_through()), others)


async def mend_before_start(home: Home, broker: Broker, replicas: int) -> tuple[Found, list[str]]:
    """Cut what a power cut can leave, and say so. Raises if the log is damaged in another way."""
    log_bytes = math.inf if home.damaged_file.exists() else CHECKED_AT_START_BYTES
    # Several brokers mend their other streams from each other.
    found = await find(home, broker, log_bytes, CHECKED_AT_START_BYTES * (replicas == 1))
    # A copy that lacks commits which it once had could be elected, and would write others in their place.
    if found.log and (
        not found.log.is_torn_tail or (replicas > 1 and found.log.last_whole < _noted_end(home))
    ):
        # It may begin in an older block.
        raise refusal(home, (await find(home, broker, other_bytes=0)).log or found.log, replicas)
    if replicas > 1:
        home.log_end_file.unlink(missing_ok=True)
    return found, await mend(home, broker, found)


def refusal(home: Home, damage: LogDamage, replicas: int) -> RoostError:
    """Until it is mended, each start checks the whole log."""
    with contextlib.suppress(OSError):
        home.damaged_file.touch()
    return RoostError(f"{damage.text}. {remedy(home, replicas)}")


async def mend(home: Home, broker: Broker, found: Found) -> list[str]:
    """The broker must not be running. Returns what was done."""
    done = [_cut_log(home, found.log)] if found.log else []
    for path, is_torn in found.others:
        dropped_bytes = await _drop_bad_records(path, broker)
        cost = ". A job that needs what they held runs again, or is held with the reason"
        done.append(
            f"{describe(path)}; {dropped_bytes} bytes were cut {'off its end' if is_torn else 'out'}"
            + cost * (blocks.stream_of(path) == objects.STREAM)
        )
    if found.log and found.log.last_known > found.log.last_whole:
        # The ids of the forgotten runs will be given again.
        for name, folder in blocks.streams(home.store).items():
            if name in (run_store.TAILS.stream, run_store.SAMPLES.stream):
                shutil.rmtree(folder)
    home.damaged_file.unlink(missing_ok=True)
    return done


class _LogReading:
    def __init__(self, folder: Path, last_known: int, is_from_start: bool) -> None:
        self._last = 0 if is_from_start else None
        self._last_known = last_known
        # The end of the last commit that is whole and in order.
        self._place = folder / "msgs/1.blk", 0
        self._is_broken = self._is_followed = False

    def take(self, block: Block, archived: int) -> None:
        """Any commit through the sequence `archived` may be missing."""
        for record in block.records:
            self._last_known = max(self._last_known, record.sequence)
            if record.is_deletion:
                continue
            is_in_order = self._last in (None, record.sequence - 1) or record.sequence <= archived + 1
            if self._is_broken or not is_in_order:
                self._is_broken = self._is_followed = True
            else:
                self._last, self._place = record.sequence, (block.path, record.end)
        if block.is_damaged:
            # With no whole commit before it among the blocks that were read, it is far from the end.
            self._is_followed |= self._is_broken or self._last is None or block.next_record() is not None
            if not self._is_broken:
                self._is_broken, self._place = True, (block.path, block.whole_bytes)

    def damage(self, archived: int) -> LogDamage | None:
        last = max(self._last or 0, archived)
        if self._is_broken or last < self._last_known:
            return LogDamage(*self._place, last, self._last_known, self._is_followed)
        return None


def _cut_log(home: Home, damage: LogDamage) -> str:
    """Safe to repeat, should the power fail meanwhile."""
    stream, said = damage.block.parents[1], f"{damage.text}. The rest was cut off"
    later = [path for path in blocks.sizes(stream) if int(path.stem) >= int(damage.block.stem)]
    aside = home.store / time.strftime("cut-%Y%m%d-%H%M%S")
    blocks.forget_indexes(stream)
    if later and not damage.is_torn_tail:
        aside.mkdir(0o700, exist_ok=True)
        shutil.copy(later[0], aside)
        syncing.sync([str(aside / later[0].name), str(aside), str(home.store)])
        said += f", and is kept in {aside}"
    for path in reversed(later):
        if path == damage.block and damage.offset:
            os.truncate(path, damage.offset)
        elif damage.is_torn_tail:
            path.unlink()
        else:
            path.replace(aside / path.name)
    syncing.sync([str(damage.block), str(stream / "msgs")])
    if home.log_end_file.exists():
        note_end(home, damage.last_whole, sync=True)
    return said + ". What it recorded is forgotten" * (damage.last_known > damage.last_whole)


async def _drop_bad_records(path: Path, broker: Broker) -> int:
    size_bytes = path.stat().st_size
    blocks.forget_indexes(path.parents[1])
    while True:
        [block] = [each async for each in blocks.checked([path], broker)]
        if not block.is_damaged:
            return size_bytes - len(block.data)
        if (start := block.next_record()) is None:
            os.truncate(path, block.whole_bytes)
            syncing.sync([str(path)])
        else:
            # Not beside the block, where the broker would take a file that was left over for the block.
            mended = path.parents[1] / "mended"
            write_private(mended, block.data[: block.whole_bytes] + block.data[start:])
            mended.replace(path)
