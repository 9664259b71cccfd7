"""Looking at a pool, or at an exported log, now or as of any event."""

import json
import os
from collections.abc import AsyncIterator, Iterable
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING

from roost.client import answers
from roost.client.answers import At, moment_or_now
from roost.client.app_views import AsyncAppViews
from roost.client.blocking import Blocking, blocking, blocking_iterator
from roost.client.job_views import AsyncJobViews
from roost.client.listings import Rows, SqlResult
from roost.client.workflow_views import AsyncWorkflowViews
from roost.events.errors import RefusedError, RoostError
from roost.protocol import queries
from roost.protocol.queries import Grouping, SqlFormat, Weight
from roost.protocol.rows import (
    Column,
    Goodput,
    LoggedEvent,
    Machine,
    RebuildProgress,
    Run,
    Table,
)
from roost.protocol.selection import JobIds, JobRange, Selection

if TYPE_CHECKING:
    from roost.client.replay import AsyncReplay, Replay
    from roost.protocol.diagnosis import Failure
    from roost.protocol.usage import Usage, UsageGrouping


class AsyncViews(AsyncJobViews, AsyncAppViews, AsyncWorkflowViews):
    """The views of a log. Each sees every command that was acknowledged before it was asked for.

    `jobs`, `owner` and `constraint` (a ClassAd expression) name jobs, which must meet all that are given.
    `at` is a position in the log or a time, and shows things as they were then.
    For runs, goodput, events and replay, a workflow's id also names its nodes' jobs, sub-DAGs included.
    """

    async def runs(
        self,
        jobs: JobIds | None = None,
        *,
        owner: str | None = None,
        constraint: str | None = None,
        machine: str | None = None,
        live: bool = False,
        limit: int | None = None,
        since: At = None,
        at: At = None,
    ) -> Rows[Run]:
        """The jobs' runs, by job and number. `live` leaves out closed ones; `since`, those closed by then."""
        selection = await self._select(jobs, owner, constraint)
        request = queries.ListRuns(
            selection, machine, live, limit, moment_or_now(since), at=moment_or_now(at)
        )
        return await answers.collect(self._source, request, Run)

    async def machines(self, *, at: At = None) -> Rows[Machine]:
        """Every machine that has joined, present or not, by name."""
        return await answers.collect(self._source, queries.ListMachines(at=moment_or_now(at)), Machine)

    async def goodput(
        self,
        jobs: JobIds | None = None,
        *,
        owner: str | None = None,
        constraint: str | None = None,
        machine: str | None = None,
        by: Grouping = "pool",
        weight: Weight = "time",
        since: At = None,
        at: At = None,
    ) -> Rows[Goodput]:
        """Where the time of the jobs' runs went. By `pool` there is always exactly one row.

        With a `weight`, a run's time counts once for each of its cpus or GPUs. One with none is left out.
        `since` leaves out the runs that had ended by then.
        """
        selection = await self._select(jobs, owner, constraint)
        request = queries.SumGoodput(
            selection, machine, by, weight, moment_or_now(since), at=moment_or_now(at)
        )
        return await answers.collect(self._source, request, Goodput)

    async def usage(
        self, *, since: date | None = None, until: date | None = None, by: "UsageGrouping" = "owner"
    ) -> "Rows[Usage]":
        """A row for each owner, group, machine, month or day, or one for the pool. Pruned history counts too.

        It covers whole days in UTC, from `since` to the one before `until`. A time stands for its day.
        """
        # Here, so that other commands start no later for it.
        from roost.protocol.usage import SumUsage, Usage

        first, end = _day(since), _day(until)
        if first and end and first >= end:
            raise RoostError(f"there is no day from {first} until before {end}")
        return await answers.collect(self._source, SumUsage(by, first, end), Usage)

    async def events(
        self,
        jobs: JobIds | None = None,
        *,
        types: Iterable[str] = (),
        machine: str | None = None,
        after: int | datetime = 0,
        until: At = None,
        limit: int | None = None,
        last: int | None = None,
        follow: bool = False,
    ) -> AsyncIterator[LoggedEvent]:
        """Events in order: the first `limit`, or the `last` so many. `follow` goes on with each new one."""
        if follow and until is not None:
            raise RoostError("events can be followed or listed until a moment, but not both")
        wanted = queries.EventFilter(Selection.of(jobs).ranges, answers.names(types), machine)
        end = await self.position() if follow else moment_or_now(until)
        count = seen = 0
        request = queries.ListEvents(wanted, answers.moment(after), end, limit, last)
        try:
            async for rows in answers.stream(self._source, request, LoggedEvent):
                count, seen = count + len(rows), rows[-1].position
                for row in rows:
                    yield row
        except RefusedError:
            if not (follow and seen):
                raise
            # The projector restarted in the middle of its answer.
            end = seen
        while follow and isinstance(end, int) and count != limit:
            answer = await self._source.ask(queries.AwaitEvents(wanted, end))
            end, *records = map(json.loads, answer.splitlines())
            for record in records[: None if limit is None else limit - count]:
                count += 1
                yield answers.to_row(LoggedEvent, record)

    async def position(self, at: At = None) -> int:
        """The position of the log's last event, or of the last one at or before a time."""
        [position] = await answers.all_lines(self._source, queries.Locate(moment_or_now(at)))
        return int(position)

    def replay(self, jobs: JobIds | None = None) -> "AsyncReplay":
        """A replay of the pool's events, or of those of some jobs. It stands before the first."""
        from roost.client.replay import AsyncReplay

        return AsyncReplay(self._source, jobs)

    async def sql(self, query: str, *, limit: int | None = None, at: At = None) -> SqlResult:
        """Run one read-only statement in DuckDB's SQL. `limit` keeps only the first so many rows."""
        return await self._sql_result(queries.RunSql(query, None, limit, at=moment_or_now(at)))

    async def stream_sql(self, query: str, format: SqlFormat, *, at: At = None) -> AsyncIterator[bytes]:
        """The same result as the bytes of a file: one JSON array of objects, CSV or Parquet."""
        async for page in self._source.pages(queries.RunSql(query, format, at=moment_or_now(at))):
            yield page

    async def results(
        self,
        jobs: JobIds,
        *,
        owner: str | None = None,
        constraint: str | None = None,
        where: str | None = None,
        sort: Iterable[str] = (),
        limit: int | None = None,
        at: At = None,
    ) -> SqlResult:
        """The latest attempt at each job, with its parameters, last metrics and outcome as columns.

        `where` is a condition on those in SQL. `sort` names some, and `-score` puts the highest first.
        """
        selection = await self._select(jobs, owner, constraint)
        return await self._sql_result(_results(selection, where, sort, None, limit, at))

    async def stream_results(
        self,
        jobs: JobIds,
        format: SqlFormat,
        *,
        owner: str | None = None,
        constraint: str | None = None,
        where: str | None = None,
        sort: Iterable[str] = (),
        limit: int | None = None,
        at: At = None,
    ) -> AsyncIterator[bytes]:
        """The same as the bytes of a file: one JSON array of objects, CSV or Parquet."""
        selection = await self._select(jobs, owner, constraint)
        async for page in self._source.pages(_results(selection, where, sort, format, limit, at)):
            yield page

    async def failures(self, jobs: str | int | JobRange, *, at: At = None) -> Rows["Failure"]:
        """The failed jobs of a cluster, a workflow or a range by cause, the commonest first."""
        from roost.client import failures

        return Rows(await failures.by_cause(self._source, JobRange.parse(str(jobs)), at))

    async def tables(self) -> Rows[Table]:
        """The tables that SQL can read, and their columns."""
        return Rows(
            Table(table["name"], table["description"], Rows(Column(**each) for each in table["columns"]))
            for table in await answers.all_lines(self._source, queries.ListTables())
        )

    async def rebuild(self) -> AsyncIterator[RebuildProgress]:
        """Make every view again from the log. The old ones answer until the new ones are complete."""
        async for rows in answers.stream(self._source, queries.Rebuild(), RebuildProgress):
            for row in rows:
                yield row

    async def export(self, path: str | os.PathLike[str]) -> int:
        """Write the log to a file, gzipped if its name ends in `.gz`. Returns the number of events."""
        import gzip

        from roost.client.files import replacing

        header = b""
        # It holds the environments that its maker may see.
        with replacing(path, 0o600) as plain:
            is_gzipped = os.path.splitext(path)[1] == ".gz"
            with gzip.GzipFile("", "wb", 3, plain) if is_gzipped else plain as file:
                async for page in self._source.pages(queries.ExportLog()):
                    header = header or page.partition(b"\n")[0]
                    file.write(page)
        return int(json.loads(header)["events"])

    async def _sql_result(self, request: queries.RunSql) -> SqlResult:
        head, *records = await answers.all_lines(self._source, request)
        columns = [Column(**column) for column in head]
        return SqlResult(columns, answers.to_sql_rows(columns, records))


def _day(day: date | None) -> str | None:
    if isinstance(day, datetime):
        day = day.astimezone(UTC).date()
    return None if day is None else day.isoformat()


def _results(
    selection: Selection,
    where: str | None,
    sort: Iterable[str],
    format: SqlFormat | None,
    limit: int | None,
    at: At,
) -> queries.QueryResults:
    keys = (
        '"{}" {}, '.format(
            name.removeprefix("-").replace('"', '""'), "DESC" if name.startswith("-") else "ASC"
        )
        for name in answers.names(sort)
    )
    query = f"FROM results WHERE (\n{where or 'true'}\n) ORDER BY {''.join(keys)}rowid"
    return queries.QueryResults(query, format, limit, selection=selection, at=moment_or_now(at))


class Views(Blocking[AsyncViews]):
    """`AsyncViews` for code that is not asynchronous."""

    queue = blocking(AsyncViews.queue)
    history = blocking(AsyncViews.history)
    jobs = blocking(AsyncViews.jobs)
    stream_jobs = blocking_iterator(AsyncViews.stream_jobs)
    stream_ads = blocking_iterator(AsyncViews.stream_ads)
    ads = blocking(AsyncViews.ads)
    summary = blocking(AsyncViews.summary)
    runs = blocking(AsyncViews.runs)
    machines = blocking(AsyncViews.machines)
    goodput = blocking(AsyncViews.goodput)
    usage = blocking(AsyncViews.usage)
    workflows = blocking(AsyncViews.workflows)
    workflow = blocking(AsyncViews.workflow)
    nodes = blocking(AsyncViews.nodes)
    edges = blocking(AsyncViews.edges)
    critical_path = blocking(AsyncViews.critical_path)
    graph = blocking(AsyncViews.graph)
    apps = blocking(AsyncViews.apps)
    app_status = blocking(AsyncViews.app_status)
    app_versions = blocking(AsyncViews.app_versions)
    instances = blocking(AsyncViews.instances)
    endpoints = blocking(AsyncViews.endpoints)
    events = blocking_iterator(AsyncViews.events)
    position = blocking(AsyncViews.position)
    sql = blocking(AsyncViews.sql)
    stream_sql = blocking_iterator(AsyncViews.stream_sql)
    results = blocking(AsyncViews.results)
    stream_results = blocking_iterator(AsyncViews.stream_results)
    failures = blocking(AsyncViews.failures)
    tables = blocking(AsyncViews.tables)
    rebuild = blocking_iterator(AsyncViews.rebuild)
    export = blocking(AsyncViews.export)

    def replay(self, jobs: JobIds | None = None) -> "Replay":
        """A replay of the pool's events, or of those of some jobs. It stands before the first."""
        from roost.client.replay import Replay

        return Replay(self._inner.replay(jobs), self._runner)
