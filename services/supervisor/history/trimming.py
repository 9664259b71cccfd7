"""Taking archived commits out of the stream.

Each purge names a subject and a sequence, so one that comes late or twice takes nothing more. Each writer's
last commit stays, since it is the writer's fence.
"""

from collections import defaultdict

from nats.aio.client import Client as Nats

from roost.events import jetstream, log, writer
from roost.events.commits import Entry
from roost.events.retrying import ANSWER_PATIENCE_S

# The broker syncs a record for each commit that it purges, and stores none meanwhile.
COMMITS_AT_ONCE = 128


async def trim(connection: Nats, archived: list[Entry]) -> None:
    by_writer = defaultdict(list)
    for entry in archived:
        by_writer[entry.writer].append(entry.sequence)
    for name, sequences in by_writer.items():
        if last := await log.stored_message(connection, subject=log.SUBJECT_PREFIX + name):
            for sequence in [*sequences[COMMITS_AT_ONCE::COMMITS_AT_ONCE], sequences[-1] + 1]:
                await _purge(connection, name, min(sequence, last.seq or 0))


async def trim_fence(connection: Nats, name: str, through: int) -> None:
    """Take out all of a writer's commits through an archived one, though that may be its last."""
    while (last := await writer.last_commit(connection, name)) and last.sequence <= through:
        body, headers = last.renewal(name)
        await jetstream.publish_if_expected(connection, log.SUBJECT_PREFIX + name, body, headers)
    await _purge(connection, name, through + 1)


async def skip_to(connection: Nats, archived_through: int) -> None:
    """A stream that is new, or was cut short, must not give out a sequence that the archive has."""
    if await log.last_sequence(connection) < archived_through:
        await connection.jetstream(timeout=ANSWER_PATIENCE_S).purge_stream(log.STREAM, archived_through + 1)


async def _purge(connection: Nats, name: str, before: int) -> None:
    # To the broker, a bound of 1 is no bound.
    if before > 1:
        streams = connection.jetstream(timeout=ANSWER_PATIENCE_S)
        await streams.purge_stream(log.STREAM, before, log.SUBJECT_PREFIX + name)
