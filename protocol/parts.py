"""Cutting a submission into requests whose events each fit in a commit."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, TypeVar

from roost.events.errors import RefusedError
from roost.formats.submit.submission import Params, Submission
from roost.protocol import commands
from roost.protocol.calls import Request, encode
from roost.protocol.commands import MAX_JOB_BYTES, MAX_PART_BYTES, Stored

# Even if JSON spells each character with twelve bytes, this many fit in a part.
PIECE_CHARS = 32 * 1024
MAX_SMALL_BYTES = 64 * 1024
_SAMPLE_JOBS = 500

T = TypeVar("T")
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
        for count, shared, columns, params, pieces in _split(
            group.count, group.shared, group.columns, group.params
        ):
            yield commands.Describe(cluster, part, count, shared, columns, group.held, environment, params)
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


def addition(first_proc: int, submission: Submission, first_environment: int) -> list[Request]:
    """The requests that add a submission's jobs to its cluster."""
    cluster, described = submission.cluster, []
    environments: dict[str, int] = {}
    for group in submission.groups:
        number = (
            environments.setdefault(json.dumps(group.inherited), first_environment + len(environments))
            if group.inherited
            else None
        )
        described.append(
            commands.Describe(
                cluster, 0, group.count, group.shared, group.columns, group.held, number, group.params
            )
        )
    request = commands.AddJobs(cluster, first_proc, described)
    if (size := len(encode(request))) > MAX_PART_BYTES:
        fitting = max(1, int(0.9 * submission.count * MAX_PART_BYTES / size))
        raise RefusedError(
            f"these jobs take {size // 1024:,} KiB to describe, and an addition to a cluster may take "
            f"{MAX_PART_BYTES // 1024}. Add {fitting:,} at a time, "
            "with a slice such as from [:1000], or submit a new cluster"
        )
    return [
        *(commands.StoreEnvironment(cluster, number, text) for text, number in environments.items()),
        request,
    ]


def _split(
    count: int, shared: dict[str, Stored], columns: Columns, params: Params
) -> Iterator[tuple[int, dict[str, Stored], Columns, Params, list[tuple[str, str]]]]:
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
    # A sample is enough to tell that many jobs need several parts, each of which is then measured in full.
    every = max(1, count // _SAMPLE_JOBS)
    size = every * _size(_sliced(columns, slice(0, None, every)), _sliced(params, slice(0, None, every)))
    if size <= room and every > 1:
        size = _size(columns, params)
    if size <= room:
        yield count, head, columns, params, pieces
        return
    if count == 1:
        raise RefusedError(f"a job's parameters and attributes may have {MAX_PART_BYTES // 1024} KiB at most")
    step = max(1, int(0.9 * count * room / size))
    for first in range(0, count, step):
        rows = slice(first, first + step)
        yield from _split(min(step, count - first), shared, _sliced(columns, rows), _sliced(params, rows))


def _size(columns: Columns, params: Params) -> int:
    return sum(
        len(encode(name)) + _list_size(values) + 2
        for each in (columns, params)
        for name, values in each.items()
    )


def _list_size(values: list[Any]) -> int:
    """Its size as JSON. One long string is encoded much faster than many short ones."""
    try:
        return len(encode("".join(values))) + 3 * len(values)
    except TypeError:
        return len(encode(values))


def _sliced(columns: dict[str, list[T]], rows: slice) -> dict[str, list[T]]:
    return {name: column[rows] for name, column in columns.items()}


def _cut_long_strings(shared: dict[str, Stored]) -> tuple[dict[str, Stored], list[tuple[str, str]]]:
    long = {name: text for name, text in shared.items() if isinstance(text, str) and len(text) > PIECE_CHARS}
    pieces = [
        (name, text[start : start + PIECE_CHARS])
        for name, text in long.items()
        for start in range(0, len(text), PIECE_CHARS)
    ]
    return shared | dict.fromkeys(long, ""), pieces
