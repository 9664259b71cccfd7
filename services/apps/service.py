"""The apps service's door. It lodges in the workflow service's process, and leads when that does.

Until a pool has had an app, this is all of it that is loaded, and it reads nothing.
"""

from typing import TYPE_CHECKING

from roost.protocol.apps import ChangeApp
from roost.services.runtime.answering import Caller
from roost.services.runtime.service import Service

if TYPE_CHECKING:
    from roost.services.apps.shell import Shell


class Apps:
    def __init__(self, host: Service) -> None:
        self._host = host
        self._take_over_log = host.declare_writer("apps")
        host.answer(ChangeApp, self._change)
        self._shell: Shell | None = None

    async def start(self) -> None:
        """Call once the host leads. It catches up in the background, so that workflows need not wait."""
        self._writer = await self._take_over_log()
        if self._writer.sequence:
            self._loaded()

    async def stop(self) -> None:
        if self._shell:
            await self._shell.save_snapshot()

    async def _change(self, request: ChangeApp, caller: Caller) -> bytes:
        return await self._loaded().command(request, caller)

    def _loaded(self) -> "Shell":
        from roost.services.apps.shell import Shell

        self._shell = self._shell or Shell(self._host, self._writer)
        return self._shell
