"""Holding, releasing, removing, signalling and editing the jobs in the queue."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from roost.client import answers
from roost.client.blocking import blocking
from roost.client.sharing import AsyncSharing, Sharing
from roost.protocol import commands
from roost.protocol.commands import Action, ActionResult
from roost.protocol.connection import Connection
from roost.protocol.selection import JobIds, Selection

if TYPE_CHECKING:
    from roost.formats.classad import Expr, Value


class AsyncSteering(AsyncSharing):
    """The part of `AsyncClient` that changes queued jobs. Each call returns once their user logs show it."""

    _connection: Connection

    async def hold(
        self,
        jobs: JobIds | None,
        *,
        owner: str | None = None,
        constraint: str | None = None,
        reason: str | None = None,
        subcode: int = 0,
        checkpoint: bool = False,
    ) -> ActionResult:
        """Keep jobs from running until they are released. Running ones stop, or `checkpoint` and stop."""
        selection = await self._select(jobs, owner, constraint)
        return await self._change(
            commands.Act("hold", selection, reason, subcode, checkpoint_first=checkpoint)
        )

    async def release(
        self,
        jobs: JobIds | None,
        *,
        owner: str | None = None,
        constraint: str | None = None,
        reason: str | None = None,
    ) -> ActionResult:
        """Let held jobs run."""
        return await self._act("release", await self._select(jobs, owner, constraint), reason)

    async def remove(
        self,
        jobs: JobIds | None,
        *,
        owner: str | None = None,
        constraint: str | None = None,
        reason: str | None = None,
        force: bool = False,
    ) -> ActionResult:
        """End jobs. With `force` they are killed and leave the queue at once, despite `leave_in_queue`."""
        return await self._act("remove", await self._select(jobs, owner, constraint), reason, force=force)

    async def vacate(
        self,
        jobs: JobIds | None,
        *,
        owner: str | None = None,
        constraint: str | None = None,
        reason: str | None = None,
        fast: bool = False,
    ) -> ActionResult:
        """Evict running jobs, to run again from their last checkpoint. `fast` skips the soft signal."""
        return await self._act("vacate", await self._select(jobs, owner, constraint), reason, force=fast)

    async def suspend(
        self, jobs: JobIds | None, *, owner: str | None = None, constraint: str | None = None
    ) -> ActionResult:
        """Freeze running jobs. They keep their share of the machine."""
        return await self._act("suspend", await self._select(jobs, owner, constraint))

    async def resume(
        self, jobs: JobIds | None, *, owner: str | None = None, constraint: str | None = None
    ) -> ActionResult:
        """Let suspended jobs go on."""
        return await self._act("continue", await self._select(jobs, owner, constraint))

    async def signal(
        self, jobs: JobIds | None, number: int, *, owner: str | None = None, constraint: str | None = None
    ) -> ActionResult:
        """Send a signal to the main process of running jobs."""
        return await self._change(commands.Signal(await self._select(jobs, owner, constraint), int(number)))

    async def edit(
        self,
        jobs: JobIds | None,
        attributes: Mapping[str, "Value | Expr"],
        *,
        owner: str | None = None,
        constraint: str | None = None,
    ) -> ActionResult:
        """Set attributes of queued jobs. Make an expression with `classad.parse`.

        A `str` is a string, except in a request or a time limit, where it reads as in a submit file: `"4GB"`.
        """
        from roost.client import python_values

        stored = python_values.edits(attributes)
        return await self._change(commands.Edit(await self._select(jobs, owner, constraint), stored))

    async def _act(
        self, action: Action, selection: Selection, reason: str | None = None, *, force: bool = False
    ) -> ActionResult:
        return await self._change(commands.Act(action, selection, reason, force=force))

    async def _change(self, request: commands.Act | commands.Signal | commands.Edit) -> ActionResult:
        result = ActionResult(**json.loads(await self._source.ask(request)))
        if result.changed:
            logs = commands.SyncUserLogs(jobs=request.selection.ranges)
            answers.warn(
                *await answers.user_logs_caught_up(self._connection, logs, answers.USER_LOGS_PATIENCE_S)
            )
        return result


class Steering(Sharing):
    """`AsyncSteering` for code that is not asynchronous."""

    hold = blocking(AsyncSteering.hold)
    release = blocking(AsyncSteering.release)
    remove = blocking(AsyncSteering.remove)
    vacate = blocking(AsyncSteering.vacate)
    suspend = blocking(AsyncSteering.suspend)
    resume = blocking(AsyncSteering.resume)
    signal = blocking(AsyncSteering.signal)
    edit = blocking(AsyncSteering.edit)
