"""Cutting a submission into requests whose events each fit in a commit."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice

from roost.events.errors import RefusedError
from roost.formats.submit.submission import Submission
from roost.protocol import commands
from roost.protocol.calls import Request, encode
from roost.protocol.commands import MAX_JOB_BYTES, MAX_PART_BYTES, Stored

# Even if JSON spells each character with twelve bytes, this many fit in a part.
PIECE_CHARS = 32 * 1024
MAX_SMALL_BYTES = 64 * 1024

Columns = dict[str, list[Stored | None]]


def requests(cluster: int, submission: Submission) -> Iterator[Request]:
    """All that follows `Reserve`, in order."""
    environments: list[Mapping[str, str]] = []
    part = 0
    for group in submission.groups:
        if group.inherited and group.inherited not in environments:
            yield commands.StoreEnvironment(cluster, len(environments), json.dumps(group.inherited))
            environments.append(group.inherited)
        environment = environments.index(group.inherited) if group.inherited else None
        for count, shared, columns, pieces in _split(group.count, group.shared, group.columns):
            yield commands.Describe(cluster, part, count, shared, columns, group.held, environment)
            part += 1
            for name, text in pieces:
                yield commands.Extend(cluster, part, name, text)
                part += 1
    yield commands.Submit(cluster, submission.count, submission.max_materialize, submission.max_idle)


def small_submission(reserve: commands.Reserve, submission: Submission) -> commands.SmallSubmission | None:
    """None if it needs more than one small part."""
    match list(islice(requests(0, submission), 3)):
        case [commands.Describe() as part, commands.Submit() as end] if len(encode(part)) <= MAX_SMALL_BYTES:
            return commands.SmallSubmission(reserve, part, end)
    return None


def _split(
    count: int, shared: dict[str, Stored], columns: Columns
) -> Iterator[tuple[int, dict[str, Stored], Columns, list[tuple[str, str]]]]:
    """Runs of jobs whose attributes fit in a part, each with the rest of its long strings."""
    if count == 1:
        shared = shared | {name: column[0] for name, column in columns.items() if column[0] is not None}
        columns = {}
    head, pieces = _cut_long_strings(shared)
    room = MAX_PART_BYTES - len(encode(head))
    if room < 1024 or len(encode(shared)) > MAX_JOB_BYTES:
        name = max(shared, key=lambda name: len(encode(shared[name])))
        raise RefusedError(
            f"a job's attributes are too large, {name} above all: the limit is {MAX_JOB_BYTES // 2**20} MiB, "
            f"of which {MAX_PART_BYTES // 1024} KiB may be other than long strings"
        )
    size = len(encode(columns))
    if size <= room:
        yield count, head, columns, pieces
        return
    step = max(1, int(0.9 * count * room / size))
    for first in range(0, count, step):
        sliced = {name: column[first : first + step] for name, column in columns.items()}
        yield from _split(min(step, count - first), shared, sliced)


def _cut_long_strings(shared: dict[str, Stored]) -> tuple[dict[str, Stored], list[tuple[str, str]]]:
    long = {name: text for name, text in shared.items() if isinstance(text, str) and len(text) > PIECE_CHARS}
    pieces = [
        (name, text[start : start + PIECE_CHARS])
        for name, text in long.items()
        for start in range(0, len(text), PIECE_CHARS)
    ]
    return shared | dict.fromkeys(long, ""), pieces
