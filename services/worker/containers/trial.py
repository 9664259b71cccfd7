"""Whether a runtime can start containers here. Being installed is not enough.

The trial needs no network: its image is empty, and is shown the machine's own programs.
"""

import contextlib
import dataclasses
import os
import subprocess
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from roost.services.platform import tags
from roost.services.platform.container_runtimes import Runtime
from roost.services.worker.containers import docker, podman
from roost.services.worker.containers.choosing import container_of
from roost.services.worker.containers.container import CANCEL_CHECK_S, Bounds, Container, Wish, last_words
from roost.services.worker.containers.engine import PATIENCE_S, Engine

_PROGRAM_FOLDERS = ("/bin", "/lib", "/lib64", "/usr")
# It waits for the end of its input, so that it can be looked at.
_SCRIPT = "echo > started; read line; exit 0"


class _FailedError(Exception):
    pass


def try_out(runtime: Runtime, place: str, store: str | None, cancelled: threading.Event) -> Runtime | str:
    """The runtime with the options that it needs, or why it does not work. It runs as a job's owner would."""
    with tempfile.TemporaryDirectory(prefix="trial-", dir=place, ignore_cleanup_errors=True) as folder:
        shown = [each for each in _PROGRAM_FOLDERS if os.path.isdir(each)]
        for each in ("scratch", "spare", *(f"image{each}" for each in shown)):
            os.makedirs(f"{folder}/{each}", 0o700 if each == "scratch" else 0o755)
        wish = Wish(
            image=f"{folder}/image",
            name=f"roost-trial-{os.urandom(6).hex()}",
            scratch=f"{folder}/scratch",
            spare_folder=f"{folder}/spare",
            mounts=[(each, each) for each in (f"{folder}/scratch", *shown)],
            cwd=f"{folder}/scratch",
            store=store,
        )
        problems = []
        try:
            with _image_for(container_of(runtime, wish)) as image:
                for options in _ways(runtime, are_users_apart=store is not None):
                    if cancelled.is_set():
                        break
                    tried = runtime._replace(options=options)
                    try:
                        _start(container_of(tried, dataclasses.replace(wish, image=image)), cancelled)
                    except _FailedError as error:
                        problems.append(str(error))
                    else:
                        return tried
        except (_FailedError, OSError) as error:
            problems.append(str(error))
        return "; or ".join(dict.fromkeys(problems))


def _ways(runtime: Runtime, are_users_apart: bool) -> list[tuple[str, ...]]:
    if runtime.name == "podman":
        return podman.ways(are_users_apart)
    return docker.ways() if runtime.name == "docker" else [(), ("--userns",)]


@contextlib.contextmanager
def _image_for(container: Container) -> Iterator[str]:
    """An engine takes only images of its own store."""
    folder = container.wish.image
    if not isinstance(container, Engine):
        yield folder
        return
    with tarfile.open(f"{folder}.tar", "w") as archive:
        archive.add(folder, ".")
    # By a name, since the trials of two workers could make one and the same image.
    name = f"localhost/{container.wish.name}"
    if (answer := container.ask("import", f"{folder}.tar", name)).status:
        raise _FailedError(answer.problem)
    try:
        yield name
    finally:
        container.ask("rmi", name)


def _start(container: Container, cancelled: threading.Event) -> None:
    wish, tag = container.wish, tags.new_tag()
    started = Path(wish.scratch, "started")
    started.unlink(missing_ok=True)
    argv, variables = container.command("/bin/sh", ["-c", _SCRIPT], {}, Bounds(tag))
    with tempfile.TemporaryFile(dir=wish.spare_folder) as said:
        process = subprocess.Popen(
            argv,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=said,
            stderr=said,
            preexec_fn=lambda: tags.take(tag),
        )
        try:
            deadline = time.monotonic() + PATIENCE_S
            while not started.exists() and process.poll() is None:
                if cancelled.wait(CANCEL_CHECK_S) or time.monotonic() > deadline:
                    raise _FailedError(f"it started no container in {PATIENCE_S} s")
            is_in_reach = not isinstance(container, Engine) or tags.find({tag})
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=PATIENCE_S)
        finally:
            process.kill()
            process.communicate()
            if isinstance(container, Engine):
                container.remove()
        if process.returncode or not started.exists():
            said.seek(0)
            raise _FailedError(last_words(said.read()) or f"it ended with status {process.returncode}")
    if started.stat().st_uid != os.getuid():
        raise _FailedError("the files that a job makes would not be its owner's")
    if not is_in_reach:
        raise _FailedError("the worker could neither measure nor stop the processes of its containers")
