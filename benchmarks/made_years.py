"""A synthetic pool with a year of history, built in minutes where running its jobs would take hours.

The history is made of equal blocks of jobs from `made_logs`. The first block is really archived and
projected, and the last really passes through the pool's broker, services and archivist. Those between are
copies of the first. In the projections' files their ids, positions and times are moved on, though not those
within an event's `data`. In the archive they are links to the first block's files: the catalog is as long as
a real one, but the pool could not be rebuilt from it.
"""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.made_logs import MadeLog, commit_id_of, restore
from benchmarks.measuring import SLOTS
from benchmarks.pools import Pool, pool_in
from roost.events.archive.catalog import Catalog, File, Segment
from roost.events.archive.segments import FULL_BYTES
from roost.events.commits import Cursor, Entry, Message, decode
from roost.projections import segments, statements
from roost.projections.copies import write_table
from roost.projections.manifest import Manifest
from roost.projections.projection import Projection
from roost.protocol.home import Home
from roost.services.runtime.checkpoints.states import States
from roost.services.supervisor.history.archive_folder import ArchiveFolder

YEAR_S = 365 * 86400
CLUSTER_SIZE = 1000
# About as many as a pool merges into one file.
JOBS_IN_A_FILE = 400_000
_POSITIONS = ("position", "description", "submitted_position", "left_position")


@contextlib.contextmanager
def pool_with_blocks(blocks: int, block_jobs: int, blocks_in_a_year: int) -> Iterator[Pool]:
    """With one block or at least three. It has taken in and archived all that is due."""
    block_s = YEAR_S / blocks_in_a_year
    # Submissions and user logs take a twentieth of the time, and no job may end in the future.
    log = MadeLog(ago_s=blocks * block_s, round_s=0.94 * block_s / (block_jobs / SLOTS))
    with tempfile.TemporaryDirectory() as name:
        home, made = Home(Path(name, "pool")), Home(Path(name, "made"))
        made.path.mkdir()
        beginning, catalog = list(log.begin()), Catalog()
        if blocks > 1:
            catalog, beginning = _older_blocks(made, log, beginning, blocks - 1, block_jobs), []
        restore(home, itertools.chain(beginning, log.finished(block_jobs, CLUSTER_SIZE)), catalog)
        for folder in filter(Path.exists, (made.store, made.projections)):
            folder.rename(home.path / folder.name)
        with pool_in(Path(name)) as pool:
            pool.rest()
            yield pool


def _older_blocks(home: Home, log: MadeLog, beginning: list[Message], blocks: int, jobs: int) -> Catalog:
    archive, projection, states = ArchiveFolder(home), Projection(home.projections, seal_events=1), States()
    for message in beginning:
        states.apply(decode(message, states.cursor))
    projection.ingest(beginning)
    listed, before = [archive.write_segment(_entries(beginning), 0)], log.place()
    for messages in _full_segments(log.finished(jobs, CLUSTER_SIZE)):
        listed.append(archive.write_segment(_entries(messages), 0))
        projection.ingest(messages)
    block = log.since(before)
    listed += _linked(archive, listed[1:], blocks - 1, block.commits)
    for _ in range(blocks - 1):
        log.skip(block)
    end = Cursor(log.place().commits, log.events, log.place().now)
    _copy_segments(projection.folder, blocks, block, end, max(1, JOBS_IN_A_FILE // jobs))

    # A real commit, so that the services and the projector find theirs in the archive.
    last = log.user_logs_written()
    listed.append(archive.write_segment(_entries([last]), 0))
    projection = Projection.resume(home.projections)
    projection.ingest([last])
    projection.save()
    states.apply(decode(last, end))
    data = states.encode()
    archive.write(state := File.of(data, last.sequence, 0, "state"), data)
    catalog = Catalog(segments=listed, state=state)
    return catalog.model_copy(update={"index": archive.write_index(catalog)})


def _entries(messages: Iterable[Message]) -> list[Entry]:
    return [Entry.of(*message, commit_id_of(message)) for message in messages]


def _full_segments(messages: Iterable[Message]) -> Iterator[list[Message]]:
    gathered, size_bytes = [], 0
    for message in messages:
        gathered.append(message)
        size_bytes += len(message.body)
        if size_bytes >= FULL_BYTES:
            yield gathered
            gathered, size_bytes = [], 0
    if gathered:
        yield gathered


def _linked(archive: ArchiveFolder, block: list[Segment], copies: int, commits: int) -> Iterator[Segment]:
    for copy, segment in itertools.product(range(1, copies + 1), block):
        last = segment.last + copy * commits
        name = f"{last:012}-{segment.file.name.partition('-')[2]}"
        os.link(archive.path / segment.file.name, archive.path / name)
        yield segment.model_copy(
            update={"last": last, "file": segment.file.model_copy(update={"name": name})}
        )


def _copy_segments(folder: Path, blocks: int, block: MadeLog.Place, end: Cursor, in_a_file: int) -> None:
    saved, database = Manifest.read(folder), statements.connect(folder.with_name("spill"))
    assert saved and saved.sealed_position == saved.cursor.position
    for table, found in saved.segments.items():
        if not found:
            continue
        source = statements.parquet(folder / each.name for each in found)
        database.execute(f"CREATE OR REPLACE TABLE block AS FROM {source}")
        columns = database.execute("SELECT column_name, column_type FROM (DESCRIBE block)").fetchall()
        saved.segments[table] = []
        for first in range(0, blocks, in_a_file):
            copies = range(first, min(blocks, first + in_a_file))
            rows = " UNION ALL ".join(_moved(columns, block, copy) for copy in copies)
            path, count = folder / f"{table}-{first}.parquet", len(copies) * sum(each.rows for each in found)
            count = write_table(database, f"({rows})", path, segments.rows_in_a_group(count))
            saved.segments[table].append(segments.describe(database, table, path, count, segments.LAST_LEVEL))
    saved.cursor, saved.sealed_position = end, end.position
    saved.write(folder)


def _moved(columns: list[tuple[str, str]], block: MadeLog.Place, copy: int) -> str:
    steps = {"cluster": copy * block.clusters, **dict.fromkeys(_POSITIONS, copy * block.events)}
    changes = [f"{name} + {steps[name]} AS {name}" for name, _ in columns if name in steps]
    for name, kind in columns:
        if kind.startswith("TIMESTAMP"):
            changes.append(
                f'make_timestamptz(epoch_us("{name}") + {round(copy * block.now * 1e6)}) AS "{name}"'
            )
        elif kind == "DATE":
            changes.append(f"{name} + {round(copy * block.now / 86400)} AS {name}")
    # The events with which the log begins are in the first block alone.
    of_jobs = "WHERE cluster IS NOT NULL OR position > 2" if copy and ("writer", "VARCHAR") in columns else ""
    return f"SELECT * REPLACE ({', '.join(changes)}) FROM block {of_jobs}"
