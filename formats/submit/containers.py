"""Which container a job wants, and what a machine must have to run it."""

import re
from functools import partial
from typing import Literal

from roost.formats.classad import Stored
from roost.formats.errors import FormatError, show
from roost.formats.submit.commands import JAVA, LOCAL, SCHEDULER
from roost.formats.submit.draft import UNDEFINED, Draft

ImageKind = Literal["DockerURL", "SIF", "SandboxImage"]

_WANTS = {"WantDockerImage": "DockerURL", "WantSIF": "SIF", "WantSandboxImage": "SandboxImage"}
IMAGE_ATTRIBUTES = ("ContainerImage", "DockerImage", "SingularityImage")


def image_kind(image: str) -> ImageKind:
    """A machine that can run it has the attribute `Has` + this."""
    if image.startswith("docker://"):
        return "DockerURL"
    return "SIF" if image.endswith(".sif") or "://" in image else "SandboxImage"


def add_container(draft: Draft) -> None:
    """Leaves the setting `runtime_clause` for the job's requirements."""
    if all(draft[name] is None for name in (*IMAGE_ATTRIBUTES, "universe", "WantDocker", "WantContainer")):
        return
    draft.derive("DockerImage", _docker_name, "DockerImage")
    draft.derive(
        "WantContainer", _wants_container, "ContainerImage", "DockerImage", "universe", "WantContainer"
    )
    draft.derive("WantDocker", _wants_docker, "DockerImage", "WantContainer", "universe", "WantDocker")
    for attribute, kind in _WANTS.items():
        draft.derive(attribute, partial(_is_kind, kind), "ContainerImage")
    draft.settings["runtime_clause"] = draft.compute(_clause, *IMAGE_ATTRIBUTES, "WantContainer")
    draft.compute(_check_universe, "JobUniverse", "runtime_clause")
    draft.compute(_check_target, "ContainerTargetDir")
    draft.derive("TransferExecutable", _is_sent, "TransferExecutable", "Cmd", "WantContainer", "WantDocker")


def _docker_name(image: str | None) -> str | None:
    if image is None:
        return None
    name = image.removeprefix("docker://")
    if not re.fullmatch(r"[\w$]\S*", name):
        raise FormatError(f"{show(image)} cannot name a Docker image. One reads like debian:13")
    return name


def _wants_container(
    image: str | None, docker: str | None, universe: str | None, forced: Stored | None
) -> bool | None:
    if image and docker:
        raise FormatError("container_image cannot go with docker_image. Remove one of them")
    if image and image_kind(image) == "DockerURL":
        _docker_name(image)
    is_wanted = universe == "container" or forced is True
    if is_wanted and not (image or docker):
        raise FormatError("a container job needs an image. Add container_image = IMAGE")
    return bool(image or is_wanted) or None


def _wants_docker(
    image: str | None, container: bool | None, universe: str | None, forced: Stored | None
) -> bool | None:
    if (universe == "docker" or forced is True) and not (image or container):
        raise FormatError("a docker job needs an image. Add docker_image = IMAGE")
    return bool(image and not container) or None


def _is_kind(kind: str, image: str | None) -> bool | None:
    return bool(image and image_kind(image) == kind) or None


def _clause(
    image: str | None, docker: str | None, singularity: Stored | None, container: bool | None
) -> str | None:
    if container:
        return f"TARGET.HasContainer && TARGET.Has{image_kind(image) if image else 'DockerURL'}"
    if docker:
        return "TARGET.HasDocker"
    return "TARGET.HasSingularity" if singularity and singularity != UNDEFINED else None


def _check_universe(universe: int, clause: str | None) -> None:
    if clause and universe in (LOCAL, SCHEDULER, JAVA):
        raise FormatError(
            "a local, scheduler or java job cannot run in a container. Remove the image or the universe"
        )


def _check_target(folder: Stored | None) -> None:
    if isinstance(folder, str) and not (folder.startswith("/") and folder.strip("/")):
        raise FormatError(f"container_target_dir is {show(folder)}. Give a full path, such as /srv")


def _is_sent(given: Stored | None, program: str | None, *wants: bool | None) -> Stored | None:
    """Unless the job says otherwise, a full path names a program in the image."""
    if any(wants) and (not program or (given is None and program.startswith("/"))):
        return False
    return given
