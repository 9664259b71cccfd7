"""Listing jobs, in a pool or an exported log, now or as of any event."""

import contextlib
from collections.abc import AsyncIterator, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from roost.client import answers
from roost.client.answers import At, Source, moment_or_now
from roost.client.listings import Rows
from roost.events.errors import RoostError
from roost.protocol import queries, waiting
from roost.protocol.queries import Order, Scope
from roost.protocol.rows import (
    Job,
    Summary,
)
from roost.protocol.selection import JobIds, Selection

if TYPE_CHECKING:
    from roost.formats.classad import ClassAd

LOOK_FOR_NAMES_S = 5


class OwnConstraint(str):
    """One that Roost wrote, whose names need no check."""


class AsyncJobViews:
    """The part of `AsyncViews` that lists jobs, as rows or as ClassAds."""

    _source: Source

    async def queue(
        self,
        jobs: JobIds | None = None,
        *,
        owner: str | None = None,
        constraint: str | None = None,
        limit: int | None = None,
        at: At = None,
    ) -> Rows[Job]:
        """The jobs in the queue, by id."""
        return await self._jobs(await self._select(jobs, owner, constraint), "queue", "id", limit, at)

    async def history(
        self,
        jobs: JobIds | None = None,
        *,
        owner: str | None = None,
        constraint: str | None = None,
        order: Order = "newest",
        limit: int | None = None,
        at: At = None,
        failed: bool = False,
        since: At = None,
    ) -> Rows[Job]:
        """The jobs that have left the queue, by default the last to leave first.

        `failed` keeps those that completed without success or that their own policy removed, and `since`
        those that left after a position or a time.
        """
        selection = await self._select(jobs, owner, constraint)
        request = queries.ListJobs(
            selection,
            "history",
            order,
            limit,
            failed=failed,
            since=moment_or_now(since),
            at=moment_or_now(at),
        )
        return await answers.collect(self._source, request, Job)

    async def jobs(
        self,
        jobs: JobIds | None = None,
        *,
        owner: str | None = None,
        constraint: str | None = None,
        limit: int | None = None,
        at: At = None,
    ) -> Rows[Job]:
        """The queue and the history at one moment, by id, so that no job is missed or seen twice."""
        return await self._jobs(await self._select(jobs, owner, constraint), "all", "id", limit, at)

    async def stream_jobs(
        self,
        jobs: JobIds | None = None,
        *,
        owner: str | None = None,
        constraint: str | None = None,
        scope: Scope = "queue",
        order: Order = "id",
        limit: int | None = None,
        at: At = None,
        failed: bool = False,
        since: At = None,
    ) -> AsyncIterator[Rows[Job]]:
        """The jobs of the queue, the history or both, in batches as they arrive.

        `newest` and `oldest` order them by when they left the queue; those still in it count as newest.
        `failed` and `since` are as for `history`; in the queue, a job that the pool held has failed too.
        """
        selection = await self._select(jobs, owner, constraint)
        request = queries.ListJobs(
            selection, scope, order, limit, failed=failed, since=moment_or_now(since), at=moment_or_now(at)
        )
        async for rows in answers.stream(self._source, request, Job):
            yield rows

    async def stream_ads(
        self,
        jobs: JobIds | None = None,
        *,
        owner: str | None = None,
        constraint: str | None = None,
        scope: Scope = "queue",
        order: Order = "id",
        limit: int | None = None,
        attributes: Iterable[str] | None = None,
        at: At = None,
    ) -> AsyncIterator[Rows["ClassAd"]]:
        """The same jobs as ClassAds. `attributes` keeps only those named, and those that they refer to."""
        # Imported late, since most commands need no ClassAds.
        from roost.formats.classad import ClassAd

        selection = await self._select(jobs, owner, constraint)
        names = None if attributes is None else answers.names(attributes)
        request = queries.ListAds(selection, scope, order, limit, names, at=moment_or_now(at))
        shared = ClassAd()
        async for records in answers.lines(self._source, request):
            ads = Rows[ClassAd]()
            for record in records:
                if "shared" in record:
                    shared = ClassAd.from_stored(record["shared"])
                else:
                    ads.append(ClassAd.from_stored(record["job"], shared))
            if ads:
                yield ads

    async def ads(
        self,
        jobs: JobIds | None = None,
        *,
        owner: str | None = None,
        constraint: str | None = None,
        scope: Scope = "queue",
        order: Order = "id",
        limit: int | None = None,
        attributes: Iterable[str] | None = None,
        at: At = None,
    ) -> Rows["ClassAd"]:
        """All that `stream_ads` yields, as one list."""
        batches = self.stream_ads(
            jobs,
            owner=owner,
            constraint=constraint,
            scope=scope,
            order=order,
            limit=limit,
            attributes=attributes,
            at=at,
        )
        return Rows([ad async for batch in batches for ad in batch])

    async def summary(
        self,
        jobs: JobIds | None = None,
        *,
        owner: str | None = None,
        constraint: str | None = None,
        scope: Scope = "queue",
        at: At = None,
    ) -> Rows[Summary]:
        """The jobs counted by status, with a row for each cluster and batch name."""
        request = queries.Summarize(await self._select(jobs, owner, constraint), scope, at=moment_or_now(at))
        return await answers.collect(self._source, request, Summary)

    @cached_property
    def _names_looked_for(self) -> set[str]:
        return set()

    async def _select(self, jobs: JobIds | None, owner: str | None, constraint: str | None) -> Selection:
        """Warns, once for each, of attributes in the constraint that no job has."""
        selection = Selection.of(jobs, owner, constraint)
        if constraint is None or isinstance(constraint, OwnConstraint):
            return selection
        from roost.client import constraints

        # A command must work while the views are away.
        with contextlib.suppress(TimeoutError, RoostError):
            async with waiting.timeout(LOOK_FOR_NAMES_S):
                for name in constraints.names_to_look_for(constraint):
                    if name not in self._names_looked_for:
                        self._names_looked_for.add(name)
                        having = Selection(constraint=f"{name} isnt undefined")
                        found = await self._jobs(having, "all", "id", 1, None)
                        if not found and (doubt := constraints.doubt(name, constraint)):
                            answers.warn(doubt)
        return selection

    async def _jobs(
        self, selection: Selection, scope: Scope, order: Order, limit: int | None, at: At
    ) -> Rows[Job]:
        request = queries.ListJobs(selection, scope, order, limit, at=moment_or_now(at))
        return await answers.collect(self._source, request, Job)
