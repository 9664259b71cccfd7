"""Docker's containers are its daemon's children, in cgroups of their own, and inherit nothing."""

import contextlib
import os
import signal
from pathlib import Path
from typing import Any

from roost.services.platform import usage
from roost.services.worker.containers.container import Bounds, csv_line
from roost.services.worker.containers.engine import Engine


def ways() -> list[tuple[str, ...]]:
    """The options to try. Under a rootless daemon, root inside is the daemon's user outside."""
    groups = (f"--group-add={group}" for group in os.getgroups())
    return [(f"--user={os.getuid()}:{os.getgid()}", *groups, "--userns=host"), ("--user=0:0",)]


class Docker(Engine):
    # They cannot be turned off, and the usual ones would take Ctrl-P from a shell.
    detach_keys = "ctrl-^,ctrl-_,ctrl-^,ctrl-_"

    def _own_variables(self) -> dict[str, str]:
        return {**os.environ, "DOCKER_CLI_HINTS": "false"}

    def _image_names(self, name: str) -> list[str]:
        return [name]

    def _passed(self, variables: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in super()._passed(variables).items() if name != "ROOST_MARK_FD"}

    def _gpu_options(self) -> list[str]:
        return [f"--gpus={csv_line('device=' + ','.join(self.wish.gpus))}"] if self.wish.gpus else []

    def _run_options(self, variables: dict[str, str], bounds: Bounds | None) -> list[str]:
        options = [f"--cpu-shares={100 * max(1, self.wish.cpus)}"]
        if bounds:
            options.append(f"--ulimit=locks={bounds.tag}:-1")  # See `tags`.
        if bounds and bounds.memory_limit_mb:
            options += [f"--memory={bounds.memory_limit_mb}m", f"--memory-swap={bounds.memory_limit_mb}m"]
            with contextlib.suppress(OSError):
                self._kills_note.write_text(str(usage.out_of_memory_kills()))
        return options

    def _ran_out_of_memory(self, state: dict[str, Any]) -> bool:
        """Docker misses such a kill if the container ends at once, so the kernel's count is asked too."""
        with contextlib.suppress(OSError, ValueError):
            has_risen = usage.out_of_memory_kills() > int(self._kills_note.read_text())
            if has_risen and state.get("ExitCode") == 128 + signal.SIGKILL:
                return True
        return super()._ran_out_of_memory(state)

    @property
    def _kills_note(self) -> Path:
        """The count as the container started, if it has a memory limit."""
        return Path(self.wish.spare_folder, "out-of-memory-kills")
