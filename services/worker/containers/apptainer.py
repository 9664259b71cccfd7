"""Apptainer's containers are the run's descendants, so signals, limits and measurements just work."""

import os
import threading

from roost.formats.holds import SINGULARITY_TEST_FAILED
from roost.services.worker.containers.container import Bounds, Command, Container


class Apptainer(Container):
    hold_code = SINGULARITY_TEST_FAILED

    def prepare(self, program: str, cancelled: threading.Event) -> None:
        if "://" not in self.wish.image and not os.path.exists(self.wish.image):
            raise self._fault("there is no such file or folder")
        os.makedirs(self.wish.spare_folder, 0o700, exist_ok=True)
        start = [*self._options("exec"), "/bin/sh"]
        self._try_shell(start, self._needed_to_start(program), program, cancelled)

    def command(
        self, program: str, arguments: list[str], variables: dict[str, str], bounds: Bounds | None = None
    ) -> Command:
        prefix = f"{self.runtime.name.upper()}ENV_"
        # Apptainer takes HOME from --home alone.
        passed = {prefix + name: value for name, value in variables.items() if name != "HOME"}
        start = self._options("exec" if program else "run", variables.get("HOME"))
        argv = [self.runtime.path, *start, *filter(None, [program]), *arguments]
        return argv, self._own_variables() | passed

    def _own_variables(self) -> dict[str, str]:
        prefix = self.runtime.name.upper()
        # Where it cannot mount an image file it unpacks it, and if killed it leaves the copy behind.
        variables = {**os.environ, f"{prefix}_TMPDIR": self.wish.spare_folder}
        if self.wish.store:
            variables[f"{prefix}_CACHEDIR"] = f"{self.wish.store}/apptainer"
        return variables

    def _options(self, verb: str, home: str | None = None) -> list[str]:
        wish = self.wish
        return [
            "--silent",
            verb,
            *self.runtime.options,
            "--cleanenv",
            "--no-eval",
            f"--home={wish.scratch}:{home}" if home else f"--home={wish.scratch}",
            f"--pwd={wish.cwd}",
            *self._mounts(),
            *(["--nv"] if wish.gpus else []),
            wish.image,
        ]
