"""What runs use: now, and over their time."""

import contextlib
import json

from roost.client import answers
from roost.client.listings import Rows
from roost.client.views import AsyncViews
from roost.events.errors import NoPoolError, RefusedError
from roost.protocol import waiting
from roost.protocol.connection import Connection
from roost.protocol.diagnosis import (
    CurrentUse,
    ListCurrentUse,
    ReadLiveSamples,
    ReadSamples,
    RunId,
    UsageSample,
)
from roost.protocol.rows import Job
from roost.protocol.selection import JobRange, Selection

WORKER_PATIENCE_S = 2


async def current(connection: Connection, selection: Selection, timeout_s: float | None) -> Rows[CurrentUse]:
    try:
        async with waiting.timeout(timeout_s):
            rows = json.loads(await connection.ask(ListCurrentUse(selection)))
            return Rows([CurrentUse(**row) for row in rows], CurrentUse)
    except TimeoutError:
        raise NoPoolError(f"the pool's scheduler has not answered for {timeout_s} s") from None


async def samples(
    connection: Connection, views: AsyncViews, named: str, run: int | None
) -> Rows[UsageSample]:
    first = JobRange.parse(named)
    for job in await views.jobs(job_id := f"{first.first_cluster}.{first.first_proc}"):
        return await samples_of(connection, job, run)
    raise RefusedError(f"there is no job {job_id}")


async def samples_of(connection: Connection, job: Job, run: int | None = None) -> Rows[UsageSample]:
    run_id = job.cluster, job.proc, job.runs if run is None else run
    if job.status in ("running", "suspended") and job.machine and run_id[2] == job.runs:
        # The stored series is some minutes old, and stands in for a machine that is away.
        with contextlib.suppress(NoPoolError):
            answer = await connection.ask(ReadLiveSamples.at(job.machine)(run_id), WORKER_PATIENCE_S)
            if live := json.loads(answer):
                return _samples(live)
    return (await stored_samples(connection, [run_id]))[0]


async def stored_samples(connection: Connection, runs: list[RunId]) -> list[Rows[UsageSample]]:
    found = await answers.all_lines(connection, ReadSamples(runs))
    return list(map(_samples, found))


def _samples(records: list[dict[str, float]]) -> Rows[UsageSample]:
    return Rows([UsageSample(**each) for each in records], UsageSample)
