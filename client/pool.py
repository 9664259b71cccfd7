"""`Client` and `AsyncClient`: submit jobs to a running pool, steer them, and look at it."""

import json
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Self

from roost.client import answers
from roost.client.blocking import blocking, blocking_iterator
from roost.client.listings import Rows
from roost.client.steering import AsyncSteering, Steering
from roost.events.errors import NotNowError, RefusedError
from roost.protocol import commands, waiting
from roost.protocol.commands import Progress, ServiceInfo
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.protocol.selection import NO_JOBS, JobIds, JobRange, Selection

if TYPE_CHECKING:
    from pathlib import Path

    from roost.client.advising import Advice
    from roost.client.apps import AppClient, AsyncAppClient
    from roost.client.clouds import AsyncClouds, Clouds
    from roost.client.credentials import AsyncCredentials, Credentials
    from roost.client.fetching import LeftBehind
    from roost.client.job_output import OutputEnd
    from roost.client.job_reruns import RerunResult
    from roost.client.laptop.results import Spool
    from roost.client.loop_thread import LoopThread
    from roost.client.operations import AsyncOperations, Operations
    from roost.client.submitting import Submitted
    from roost.client.workflows import AsyncDagClient, DagClient
    from roost.formats.classad import Expr, Value
    from roost.formats.submit import Description
    from roost.protocol.diagnosis import CurrentUse, Explanation, UsageSample
    from roost.protocol.executors import Call, ExecutorInfo


class AsyncClient(AsyncSteering):
    """The pool in `home`, by default that of `ROOST_HOME`.

    Jobs are named as `12`, `"12.3"`, `"12.3-7"`, `"12-15"` or a list of those; `None` names every job.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._connection = Connection(Home(home), tell=answers.tell)
        super().__init__(self._connection)

    # Each of these is loaded at its first use, so that commands which need none start sooner.
    @cached_property
    def dag(self) -> "AsyncDagClient":
        from roost.client.workflows import AsyncDagClient

        return AsyncDagClient(self, self._connection, self.submit, self.wait)

    @cached_property
    def app(self) -> "AsyncAppClient":
        from roost.client.apps import AsyncAppClient

        return AsyncAppClient(self, self._connection, self._connection.home)

    @cached_property
    def credentials(self) -> "AsyncCredentials":
        from roost.client.credentials import AsyncCredentials

        return AsyncCredentials(self._connection)

    @cached_property
    def clouds(self) -> "AsyncClouds":
        from roost.client.clouds import AsyncClouds

        return AsyncClouds(self._connection, self.services)

    @cached_property
    def operations(self) -> "AsyncOperations":
        from roost.client.operations import AsyncOperations

        return AsyncOperations(self._connection, self)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    @property
    def user(self) -> str:
        """Who the pool takes the caller to be."""
        return self._connection.user

    async def submit(
        self,
        description: "Description | Mapping[str, object] | str | os.PathLike[str]",
        *,
        count: int = 1,
        items: Iterable[Mapping[str, object] | str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        environ: Mapping[str, str] | None = None,
        after: JobIds = (),
        into: int | None = None,
    ) -> "Submitted":
        """Queue a submit file, or a mapping of submit commands `count` times for each of `items`.

        Either every job is queued or none is. They wait until the jobs `after` have all succeeded, and are
        held if one does not. `into` adds them to a cluster that is still in the queue.
        """
        # Loaded here so that commands which only look at the pool start sooner.
        from roost.client import submitting
        from roost.formats.submit import Description

        if isinstance(description, Mapping):
            from roost.client import python_values

            description = python_values.describe(description, count, items)
        elif count != 1 or items is not None:
            raise TypeError("count and items go with a mapping; a submit file has its own queue statement")
        elif not isinstance(description, Description):
            description = Description.from_file(os.path.join(cwd or "", description))
        awaited = tuple(jobs for jobs in Selection.of(after).ranges if jobs != NO_JOBS)
        if into is None:
            return await submitting.submit(self._connection, description, cwd, environ, awaited)
        if awaited:
            raise RefusedError("only a new cluster can run after other jobs")
        return await submitting.add(self._connection, description, cwd, environ, into)

    async def rerun(
        self,
        jobs: JobIds,
        *,
        failed: bool = False,
        constraint: str | None = None,
        attributes: Mapping[str, "Value | Expr"] | None = None,
        environ: Mapping[str, str] | None = None,
    ) -> "RerunResult":
        """Queue the latest attempt at each job again, or only those that `failed`, with new `attributes`.

        A held one is removed. Jobs that use `getenv` take it anew, from `environ` or this process.
        """
        from roost.client import job_reruns, python_values

        changes = python_values.edits(attributes or {})
        selection = await self._select(jobs, None, constraint)
        return await job_reruns.rerun(self._connection, self.remove, selection, failed, changes, environ)

    async def collect_spooled(self, jobs: JobIds | None = None, *, constraint: str | None = None) -> int:
        """Bring the outputs of own jobs that have `spool_files` to their folders. Counts the jobs."""
        from roost.client import spool

        return await spool.collect(self._connection, jobs, constraint, self.edit)

    async def wait(
        self,
        jobs: JobIds | None = None,
        *,
        timeout_s: float | None = None,
        through_holds: bool = False,
        progress: bool = True,
    ) -> Progress:
        """Wait until the jobs, by default all of the caller's, are completed or removed.

        It also returns when only held jobs are left that no `periodic_release` can free, unless
        `through_holds` is set; `held` in the result counts them. The same goes for a workflow that can
        go no further until held jobs of its nodes are released.

        If the pool does not see the caller's files, their results have come home when it returns.

        A long wait shows a bar in a terminal or a notebook, unless `progress` is false.
        """
        from roost.client import wait_bar

        jobs = None if jobs is None else Selection.of(jobs).ranges
        updates = self.watch(jobs, timeout_s=timeout_s, through_holds=through_holds)
        return await wait_bar.follow(self, jobs, updates, progress)

    async def watch(
        self, jobs: JobIds | None = None, *, timeout_s: float | None = None, through_holds: bool = False
    ) -> AsyncIterator[Progress]:
        """As `wait`, yielding the progress a few times a second. The last one is `settled`."""
        from roost.client import watching

        async for progress in watching.watch(self._connection, jobs, timeout_s, through_holds):
            yield progress

    async def why(self, job: str | int) -> "Explanation":
        """Why a job, a workflow, a node (`"12:name"`), an app or an instance (`"web:3"`) is as it is.

        For a cluster, its first job in the queue or else one that failed, and all its failures by cause.
        """
        from roost.client import explaining

        return await explaining.why(self._connection, self, str(job))

    async def tail(
        self, job: str, *, file: str = "stdout", offset: int | None = None, max_bytes: int = 4096
    ) -> tuple[bytes, int]:
        """Bytes of a running job's `stdout`, `stderr` or a file in its folder, and the offset after them.

        With no `offset`, they are the file's last `max_bytes`.
        """
        named = JobRange.parse(job)
        cluster, proc = named.first_cluster, named.first_proc
        found = await self.jobs(f"{cluster}.{proc}")
        if not found or found[0].status not in ("running", "suspended") or not found[0].machine:
            raise NotNowError(f"job {cluster}.{proc} is not running")
        request = commands.Tail.at(found[0].machine)(cluster, proc, file, offset, max_bytes)
        end, _, data = (await self._connection.ask(request)).partition(b"\n")
        return data, int(end)

    async def last_output(
        self, job: str, *, file: str = "stdout", run: int | None = None, max_bytes: int = 4096
    ) -> "OutputEnd":
        """The end of `stdout`, `stderr` or a file of a job that has ended or is held.

        The pool keeps the end of both streams of each run that does not succeed. All else is read from files.
        """
        from roost.client import job_output

        return await job_output.last_output(self._connection, self, job, file, run, max_bytes)

    async def current_use(
        self, jobs: JobIds | None = None, *, owner: str | None = None, timeout_s: float | None = None
    ) -> Rows["CurrentUse"]:
        """What running jobs use now, and whether they have stalled."""
        from roost.client import usage

        return await usage.current(self._connection, Selection.of(jobs, owner), timeout_s)

    async def samples(self, job: str, *, run: int | None = None) -> Rows["UsageSample"]:
        """What a run, by default the job's last, has used over its time, in at most 120 intervals."""
        from roost.client import usage

        return await usage.samples(self._connection, self, job, run)

    async def advise(self, jobs: JobIds) -> Rows["Advice"]:
        """For each executable of these jobs, their requests, what they used, and what to ask for next."""
        from roost.client import advising

        return await advising.advise(self._connection, self, jobs)

    async def left_behind(self, jobs: JobIds | None = None) -> Rows["LeftBehind"]:
        """The files that runs made and did not send back, and how long their machines keep them."""
        from roost.client import fetching

        return await fetching.left_behind(self, jobs)

    async def fetch(
        self,
        jobs: JobIds,
        *,
        to: str | os.PathLike[str] | None = None,
        run: int | None = None,
        overwrite: bool = False,
    ) -> list["Path"]:
        """Bring those files, or outputs that could not land, from the machine that keeps them.

        They are of the last run that left any, unless `run` says which. Several jobs get a folder each.

        Of jobs whose files were sent to the pool, it brings the results, to their own places or else `to`.
        """
        from pathlib import Path

        from roost.client import fetching

        folder = None if to is None else Path(to)
        return await fetching.fetch(self._connection, self, jobs, folder, run, overwrite)

    async def sees_folder(self, folder: str | os.PathLike[str] = ".") -> bool:
        """Whether the pool has this very folder. If not, `submit` sends it the files that jobs need."""
        if not self._connection.home.is_logged_in():
            return True
        from roost.client.laptop import probing

        return await probing.sees_folder(self._connection, os.path.abspath(folder))

    async def spools(self) -> Rows["Spool"]:
        """The caller's submissions whose files were sent to the pool, and until when it keeps them."""
        from roost.client.laptop import results

        return await results.listing(self._connection)

    async def drop_spools(self, jobs: JobIds) -> int:
        """Delete the pool's copy of these jobs' files, results included. Counts the submissions."""
        from roost.client.laptop import results

        return await results.drop(self._connection, jobs)

    async def executors(self) -> Rows["ExecutorInfo"]:
        """The caller's executors that the pool keeps, or everybody's for an administrator."""
        from roost.client.executor import listing

        return await listing.kept(self._connection)

    async def calls(self, name: str) -> Rows["Call"]:
        """The calls of the last executor of that name."""
        from roost.client.executor import listing

        return await listing.calls(self, name, self.user)

    async def drop_executor(self, name: str, *, owner: str | None = None) -> None:
        """Delete an executor's stored results, and stop its calls and workers."""
        from roost.protocol.executors import DropExecutor

        await self._connection.ask(DropExecutor(name, owner))

    async def services(self) -> Rows[ServiceInfo]:
        """The pool's processes."""
        rows = json.loads(await self._connection.ask(commands.ListServices()))
        return Rows([ServiceInfo(**row) for row in rows], ServiceInfo)


class Client(Steering):
    """`AsyncClient`, for code that is not asynchronous. Threads may share one."""

    _inner: AsyncClient
    _asynchronous = AsyncClient

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._in_place = waiting.InPlace()
        super().__init__(self._asynchronous(home), self._in_place)

    @cached_property
    def _loop(self) -> "LoopThread":
        from roost.client.loop_thread import LoopThread

        return LoopThread()

    @cached_property
    def dag(self) -> "DagClient":
        from roost.client.workflows import DagClient

        return DagClient(self._inner.dag, self._runner)

    @cached_property
    def app(self) -> "AppClient":
        from roost.client.apps import AppClient

        return AppClient(self._inner.app, self._runner)

    @cached_property
    def credentials(self) -> "Credentials":
        from roost.client.credentials import Credentials

        return Credentials(self._inner.credentials, self._loop)

    @cached_property
    def clouds(self) -> "Clouds":
        from roost.client.clouds import Clouds

        return Clouds(self._inner.clouds, self._runner)

    @cached_property
    def operations(self) -> "Operations":
        from roost.client.operations import Operations

        return Operations(self._inner.operations, self._loop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._in_place.is_stopped = True
        self._in_place.run(self._inner.close())
        if "_loop" in vars(self):
            self._loop.stop(self._inner.close)

    @property
    def user(self) -> str:
        """Who the pool takes the caller to be."""
        return self._inner.user

    submit = blocking(AsyncClient.submit)
    rerun = blocking(AsyncClient.rerun)
    collect_spooled = blocking(AsyncClient.collect_spooled)
    wait = blocking(AsyncClient.wait)
    watch = blocking_iterator(AsyncClient.watch)
    why = blocking(AsyncClient.why)
    tail = blocking(AsyncClient.tail)
    last_output = blocking(AsyncClient.last_output)
    current_use = blocking(AsyncClient.current_use)
    samples = blocking(AsyncClient.samples)
    advise = blocking(AsyncClient.advise)
    left_behind = blocking(AsyncClient.left_behind)
    fetch = blocking(AsyncClient.fetch)
    sees_folder = blocking(AsyncClient.sees_folder)
    spools = blocking(AsyncClient.spools)
    drop_spools = blocking(AsyncClient.drop_spools)
    executors = blocking(AsyncClient.executors)
    calls = blocking(AsyncClient.calls)
    drop_executor = blocking(AsyncClient.drop_executor)
    services = blocking(AsyncClient.services)
