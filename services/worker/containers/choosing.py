"""Which runtime a job's image goes to."""

from roost.formats.holds import INVALID_DOCKER_IMAGE, SINGULARITY_TEST_FAILED
from roost.services.platform.container_runtimes import Runtime, Runtimes
from roost.services.worker.containers.apptainer import Apptainer
from roost.services.worker.containers.container import Container, Wish
from roost.services.worker.containers.docker import Docker
from roost.services.worker.containers.podman import Podman
from roost.services.worker.plan import RunError


def container_of(runtime: Runtime, wish: Wish) -> Container:
    kinds: dict[str, type[Container]] = {"podman": Podman, "docker": Docker}
    return kinds.get(runtime.name, Apptainer)(runtime, wish)


def container_for(wish: Wish, runtimes: Runtimes, wants_engine: bool) -> Container:
    if runtime := runtimes.engine if wants_engine else runtimes.apptainer:
        return container_of(runtime, wish)
    code = INVALID_DOCKER_IMAGE if wants_engine else SINGULARITY_TEST_FAILED
    raise RunError(f"Cannot run the image {wish.image}: this machine has no runtime for it", code)
