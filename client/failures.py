"""Failed jobs, grouped by what the log says of them and by the last line of their stderr."""

import contextlib
import re
from collections import defaultdict

from roost.client import answers
from roost.client.answers import At, Source, moment_or_now
from roost.client.output_text import as_text
from roost.client.words import how_it_ended
from roost.events.errors import NotNowError
from roost.protocol.connection import Connection
from roost.protocol.diagnosis import AlikeFailures, Failure, GroupFailures, KeptTails, ReadTails, RunId
from roost.protocol.selection import JobRange, Selection

MAX_TAILS_COMPARED = 1000
MAX_EXAMPLES = 5
MAX_LINE_CHARS = 200

VARYING = re.compile(r"""(?<!\w)('[^']*'|"[^"]*")|\S*[/0-9]\S*""")


def cause(failure: Failure) -> str:
    """All that these jobs have in common, in a line."""
    text = failure.cause if failure.status == "completed" else f"{failure.status}: {failure.cause}"
    if failure.last_line:
        return f"{text}: {failure.last_line}"
    return text if failure.is_compared else f"{text} (the rest, whose stderr was not compared)"


async def by_cause(source: Source, named: JobRange, at: At = None) -> list[Failure]:
    """The failed jobs among these by cause, the commonest first."""
    groups = await answers.collect(
        source, GroupFailures(Selection((named,)), at=moment_or_now(at)), AlikeFailures
    )
    found = []
    for group in groups:
        found += await _by_last_line(source, group, MAX_TAILS_COMPARED // len(groups))
    return sorted(found, key=lambda each: (not each.is_compared, -each.jobs))


async def _by_last_line(source: Source, group: AlikeFailures, most: int) -> list[Failure]:
    cause = group.reason or how_it_ended(group.exit_code, group.exit_signal)

    def failure(last_line: str | None, count: int, runs: list[RunId], is_compared: bool = True) -> Failure:
        examples = [f"{cluster}.{proc}" for cluster, proc, _ in runs[:MAX_EXAMPLES]]
        return Failure(group.status, cause, last_line, count, examples, is_compared)

    # Where a job happened to be when it was stopped is no cause.
    if group.reason and not re.search("The job (exited|was killed)|OnExitHold", group.reason):
        return [failure(None, group.jobs, group.last_runs)]
    cause = re.sub(r", and its stderr ends: .*(?=\. It did not make )", "", cause)
    runs = [(cluster, proc, run) for cluster, proc, run in group.last_runs[:most]]
    if not (lines := await _last_lines(source, runs)):
        return [failure(None, group.jobs, runs)]
    alike = defaultdict(list)
    for run in runs:
        alike[VARYING.sub("#", lines.get(run) or "")].append(run)
    found = [failure(lines.get(some[0]), len(some), some) for some in alike.values()]
    return found + [failure(None, group.jobs - len(runs), [], False)] * (group.jobs > len(runs))


async def _last_lines(source: Source, runs: list[RunId]) -> dict[RunId, str | None]:
    """Of their stderr, where the pool has kept that. An exported log has none."""
    if not isinstance(source, Connection):
        return {}
    found = {}
    with contextlib.suppress(NotNowError):
        for record in await answers.all_lines(source, ReadTails(runs)):
            kept = KeptTails(**record)
            if "stderr" in kept.streams:
                (cluster, proc, run), (data, size_bytes) = kept.run_id, kept.streams["stderr"]
                text = as_text(data.encode("latin-1"), is_cut=len(data) < size_bytes)
                found[cluster, proc, run] = text.rstrip().rpartition("\n")[2].strip()[:MAX_LINE_CHARS] or None
    return found
