"""Podman's containers descend from its client, so they also have the run's cgroup and its pipe for marks."""

import os
import re

from roost.services.worker.containers import stores
from roost.services.worker.containers.container import Bounds
from roost.services.worker.containers.engine import Engine

# Only crun can do these. They leave a container in the run's cgroup, and with its user's groups.
_STAYING_PUT = ("--cgroups=disabled", "--group-add=keep-groups")
# For an account that has no range in /etc/subuid. Group 0 inside is its own group.
_ONE_ID = ("--uidmap={uid}:0:1", "--gidmap=0:0:1", "--user={uid}:0")


def ways(are_users_apart: bool) -> list[tuple[str, ...]]:
    """The options to try, the best first."""
    if are_users_apart:
        # There a run's tag is a group.
        return [(*_ONE_ID, *_STAYING_PUT)]
    if os.getuid() == 0:
        return [("--user=0:0", "--cgroups=disabled"), ("--user=0:0",)]
    return [(*user, *more) for more in (_STAYING_PUT, ()) for user in (("--userns=keep-id",), _ONE_ID)]


def full_names(name: str) -> list[str]:
    """As Docker reads a name with no registry: an image that was built here, or else Docker Hub's."""
    first, has_slash, _ = name.partition("/")
    names_registry = has_slash and ("." in first or ":" in first or first == "localhost")
    if names_registry or re.fullmatch(r"(sha256:)?[0-9a-f]{64}", name):
        return [name]
    return [f"localhost/{name}", f"docker.io/{name}" if has_slash else f"docker.io/library/{name}"]


class Podman(Engine):
    # Its warnings would land in the job's `error` file. What ends it is still said.
    global_options = ("--log-level=fatal",)
    removal_options = ("--time=0",)
    detach_keys = ""

    def _own_variables(self) -> dict[str, str]:
        if not (store := self.wish.store):
            return dict(os.environ)
        return {
            **os.environ,
            "XDG_DATA_HOME": f"{store}/data",
            "XDG_CONFIG_HOME": f"{store}/config",
            "XDG_RUNTIME_DIR": stores.runtime_folder(store),
            # A spare uid has no home. Another account's has its logins to registries.
            **({} if os.access(os.environ["HOME"], os.W_OK) else {"HOME": store}),
            # Under this name it finds no range in /etc/subuid, so all that a job makes is its owner's.
            "USER": f"roost-{os.getuid()}",
            "STORAGE_OPTS": ".ignore_chown_errors=true",
        }

    def _image_names(self, name: str) -> list[str]:
        return full_names(name)

    def _gpu_options(self) -> list[str]:
        return [f"--device=nvidia.com/gpu={gpu}" for gpu in self.wish.gpus]

    def _run_options(self, variables: dict[str, str], bounds: Bounds | None) -> list[str]:
        return ["--preserve-fds=1"] if "ROOST_MARK_FD" in variables else []
