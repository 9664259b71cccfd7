"""Following jobs until they have ended, or until only holds are left."""

import contextlib
import json
import time
from collections.abc import AsyncIterator

from roost.client import answers
from roost.events.errors import WaitTimeoutError
from roost.protocol import commands, queries, waiting
from roost.protocol.commands import Progress
from roost.protocol.connection import Connection
from roost.protocol.selection import JobIds, Selection

PROGRESS_EVERY_S = 0.25
HOLD_UP_EVERY_S = 1
# Each look makes the projector fold what is new, which takes cpu from the jobs.
HOLD_UP_WHILE_BUSY_S = 5
# After a wait, access has the time to restart.
USER_LOGS_AFTER_WAIT_S = 20


async def watch(
    connection: Connection, jobs: JobIds | None, timeout_s: float | None, through_holds: bool
) -> AsyncIterator[Progress]:
    selection = Selection.of(jobs, connection.user if jobs is None else None)
    deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
    looked_at, last_sequence = time.monotonic(), None
    while True:
        patience_s = max(0.0, min(PROGRESS_EVERY_S, deadline - time.monotonic()))
        progress, sequence = await progress_of(
            connection, commands.Wait(selection, patience_s, through_holds)
        )
        may_be_held_up = not (through_holds or progress.settled or progress.idle)
        pause_s = HOLD_UP_EVERY_S if sequence == last_sequence else HOLD_UP_WHILE_BUSY_S
        last_sequence = sequence
        if may_be_held_up and time.monotonic() - looked_at > pause_s:
            if held := await _held_up_by(connection, selection):
                sequence, progress = None, Progress(0, progress.running, held, settled=True)
            looked_at = time.monotonic()
        if progress.settled:
            logs = commands.SyncUserLogs(sequence, jobs=selection.ranges)
            answers.warn(*await answers.user_logs_caught_up(connection, logs, USER_LOGS_AFTER_WAIT_S))
            await _bring_results(connection, None if jobs is None else selection.ranges)
            yield progress
            return
        yield progress
        if time.monotonic() >= deadline:
            raise WaitTimeoutError(f"{progress.remaining} job(s) had not ended after {timeout_s:g} s")


async def _bring_results(connection: Connection, jobs: JobIds | None) -> None:
    if connection.home.is_logged_in():
        from roost.client.laptop import results

        await results.after_wait(connection, jobs)


async def progress_of(connection: Connection, wait: commands.Wait) -> tuple[Progress, int | None]:
    """With the last commit that it stands on."""
    answer = json.loads(await connection.ask(wait))
    sequence = answer.pop("sequence")
    return Progress(**answer), sequence


async def _held_up_by(connection: Connection, selection: Selection) -> int:
    """How many held jobs the selection's workflows wait for, if nothing else is left to happen."""
    # Waiting must work while the views are being rebuilt.
    with contextlib.suppress(TimeoutError):
        async with waiting.timeout(HOLD_UP_EVERY_S):
            if clusters := await answers.all_lines(connection, queries.FindHoldUp(selection)):
                progress, _ = await progress_of(connection, commands.Wait(Selection.of(clusters), 0.0))
                return progress.held if progress.settled else 0
    return 0
