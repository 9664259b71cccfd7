"""`client.app`: starting and steering apps. The views of the client show them."""

import contextlib
import json
import os
from typing import TYPE_CHECKING

from roost.client.blocking import Blocking, blocking
from roost.client.progress import ProgressBar
from roost.events.errors import WaitTimeoutError
from roost.formats.lazy_dataclasses import replace
from roost.protocol import waiting
from roost.protocol.apps import App, AppChange, ChangeApp

if TYPE_CHECKING:
    from roost.client.views import AsyncViews
    from roost.protocol.connection import Connection
    from roost.protocol.home import Home

# The events after which an app may have settled.
_NEWS = ("app_scaled", "app_update_done", "app_update_stalled", "app_deleted", "instance_changed")
REDRAW_EVERY_S = 1


class AsyncAppClient:
    """Only an app's owner, or an administrator, may change it. Each change returns once it is in the log."""

    def __init__(self, views: "AsyncViews", source: "Connection", home: "Home") -> None:
        self._views, self._source, self._home = views, source, home

    async def apply(self, file: str | os.PathLike[str]) -> AppChange:
        """Create the app that a TOML file describes, or update it to that.

        Raises `FormatError`, having changed nothing, with each fault and its key, one a line.
        """
        # Loaded here so that commands which only look at the pool start sooner.
        from roost.client.submitting import local_context
        from roost.formats import app

        found = app.load(file, local_context(1, home=self._home))
        if self._home.is_logged_in():
            from roost.client.laptop.submitting import require_seen

            await require_seen(self._source, os.path.dirname(os.path.abspath(file)), "an app's files")
        found.make_logs_folder()
        change = await self._change(ChangeApp("apply", found.name, found.instances, spec=found.spec))
        return replace(change, warnings=found.warnings)

    async def scale(self, name: str, instances: int) -> AppChange:
        """Set how many instances are wanted. With 0, the app stays, and runs nothing."""
        return await self._change(ChangeApp("scale", name, instances))

    async def restart(self, name: str) -> AppChange:
        """Replace every instance by a rolling update, as after a change to the program's files."""
        return await self._change(ChangeApp("restart", name))

    async def roll_back(self, name: str, version: int | None = None) -> AppChange:
        """Update to an earlier version: by default, the last other one that was wholly healthy."""
        return await self._change(ChangeApp("roll back", name, version=version))

    async def delete(self, name: str) -> AppChange:
        """Stop every instance. Once they are gone, the name is free."""
        return await self._change(ChangeApp("delete", name))

    async def wait(self, name: str, *, timeout_s: float | None = None, progress: bool = True) -> App:
        """Wait until the app has just the wanted instances, all healthy, or is stalled or deleted."""
        try:
            async with waiting.timeout(timeout_s):
                with ProgressBar(name, enabled=progress) as bar:
                    return await self._follow(name, bar)
        except TimeoutError:
            app = await self._views.app_status(name)
            raise WaitTimeoutError(
                f"after {timeout_s:g} s, {name} is {app.status}, with {app.healthy} of {app.wanted} healthy"
            ) from None

    async def _follow(self, name: str, bar: ProgressBar) -> App:
        while True:
            position = await self._views.position()
            app = await self._views.app_status(name)
            bar.update(min(app.healthy, app.wanted), app.wanted, app.status)
            if _has_settled(app):
                return app
            with contextlib.suppress(TimeoutError):
                async with waiting.timeout(REDRAW_EVERY_S if bar.is_watched else None):
                    async for _ in self._views.events(types=_NEWS, after=position, limit=1, follow=True):
                        pass

    async def _change(self, request: ChangeApp) -> AppChange:
        return AppChange(**json.loads(await self._source.ask(request)))


def _has_settled(app: App) -> bool:
    return app.status in ("stalled", "deleted") or (
        app.status in ("healthy", "off") and app.live == app.wanted
    )


class AppClient(Blocking[AsyncAppClient]):
    """`AsyncAppClient` for code that is not asynchronous."""

    apply = blocking(AsyncAppClient.apply)
    scale = blocking(AsyncAppClient.scale)
    restart = blocking(AsyncAppClient.restart)
    roll_back = blocking(AsyncAppClient.roll_back)
    delete = blocking(AsyncAppClient.delete)
    wait = blocking(AsyncAppClient.wait)
