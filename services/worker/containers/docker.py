"""Docker's containers are its daemon's children, in cgroups of their own, and inherit nothing."""

import os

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
        return options
