"""Looking at apps, in a pool or an exported log, now or as of any event."""

from roost.client import answers
from roost.client.answers import At, Row, Source
from roost.client.listings import Rows
from roost.events.errors import RefusedError
from roost.protocol.apps import App, AppTable, AppVersion, Endpoint, Instance, ListAppRows


class AsyncAppViews:
    """The part of `AsyncViews` that shows apps. Each raises `RefusedError` for a name that no app has had."""

    _source: Source

    async def apps(self, *, with_deleted: bool = False, at: At = None) -> Rows[App]:
        """The apps, by name."""
        return await self._app_rows("apps", App, None, with_deleted, at)

    async def app_status(self, name: str, *, at: At = None) -> App:
        """One app, even if it has been deleted."""
        for found in await self._app_rows("apps", App, name, True, at):
            return found
        raise RefusedError(f"there {'is' if at is None else 'was'} no app {name[:80]}")

    async def app_versions(self, name: str | None = None, *, at: At = None) -> Rows[AppVersion]:
        """The versions of one app or of all, oldest first."""
        return await self._app_rows("app_versions", AppVersion, name, True, at)

    async def instances(
        self, name: str | None = None, *, with_ended: bool = False, at: At = None
    ) -> Rows[Instance]:
        """The instances of one app or of all, oldest first."""
        return await self._app_rows("app_instances", Instance, name, with_ended, at)

    async def endpoints(self, name: str | None = None, *, at: At = None) -> Rows[Endpoint]:
        """Each port of each healthy instance, of one app or of all."""
        return await self._app_rows("app_endpoints", Endpoint, name, False, at)

    async def _app_rows(
        self, table: AppTable, kind: type[Row], name: str | None, with_ended: bool, at: At
    ) -> Rows[Row]:
        request = ListAppRows(table, name, with_ended, at=answers.moment_or_now(at))
        found = await answers.collect(self._source, request, kind)
        if not found and name is not None and table != "apps":
            await self.app_status(name, at=at)
        return found
