"""A script that adds attributes to the machine's ad. Its last good output stands, across restarts too."""

import contextlib
import logging
import zlib
from pathlib import Path

from roost.formats.classad import ClassAd, ClassAdError, parse_long
from roost.protocol.home import write_private
from roost.services.model.settings import Settings
from roost.services.platform.system import System
from roost.services.worker.process import programs
from roost.services.worker.process.programs import ProgramError

logger = logging.getLogger(__name__)


class AttributeScript:
    def __init__(self, settings: Settings, folder: Path, system: System) -> None:
        self.attributes = ClassAd()
        self._settings, self._system = settings, system
        self._last_good = folder / "attributes.ad"
        # The same after a restart, so that a copy left hanging is found, and below the tags of runs.
        self.tag = 2**39 + zlib.crc32(bytes(folder))
        if settings.attribute_script:
            with contextlib.suppress(OSError, ClassAdError):
                self.attributes = _parse(self._last_good.read_bytes())

    async def refresh(self) -> None:
        settings = self._settings
        command, variables = settings.attribute_script, {"ROOST_MACHINE_NAME": settings.machine}
        try:
            output = await programs.run(
                self._system, command, self.tag, settings.attribute_script_every, ".", variables
            )
            if len(output) >= programs.MAX_OUTPUT_BYTES:
                raise ProgramError(f"printed {programs.MAX_OUTPUT_BYTES // 1024} KB or more")
            self.attributes = _parse(output)
            write_private(self._last_good, output)
        except (ProgramError, ClassAdError, OSError) as error:
            logger.warning("the attribute script %s failed, so nothing changes: %r", command[0], str(error))


def _parse(output: bytes) -> ClassAd:
    # Scripts written for HTCondor end each ad with a line that starts with a dash.
    lines = [
        "" if line.startswith("-") else line for line in output.decode("utf-8-sig", "replace").split("\n")
    ]
    return ClassAd({name: value for ad in parse_long("\n".join(lines)) for name, value in ad.items()})
