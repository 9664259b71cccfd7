"""Running one of the machine owner's programs, which may hang, flood or leave processes behind."""

import asyncio
import contextlib
import os
import subprocess
import tempfile

from roost.services.platform.system import System

MAX_OUTPUT_BYTES = 64 * 1024
EXCERPT_CHARS = 500


class ProgramError(Exception):
    """The text goes on from the program's name: "exited with 3"."""

    def __init__(self, problem: str, status: int = 0) -> None:
        super().__init__(problem)
        self.status = status


async def run(
    system: System,
    command: list[str],
    tag: int,
    timeout_s: float,
    cwd: str,
    variables: dict[str, str],
    given: str = "",
    inherits: bool = True,
) -> bytes:
    """The end of its output. Whatever carries `tag` is killed before and after, so a crash leaves no copy."""
    await system.kill_all({tag})
    try:
        with tempfile.TemporaryFile() as stdin:
            stdin.write(given.encode(errors="replace"))
            stdin.seek(0)
            process = system.start(
                command,
                tag,
                cwd=cwd,
                env=os.environ | variables if inherits else variables,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
    except OSError as error:
        raise ProgramError(f"cannot be started: {error.strerror}") from None
    assert process.stdout and process.stderr
    loop, output, errors = asyncio.get_running_loop(), bytearray(), bytearray()
    pipes = {process.stdout.fileno(): output, process.stderr.fileno(): errors}
    with process:
        for fd, kept in pipes.items():
            os.set_blocking(fd, False)
            loop.add_reader(fd, _read, fd, kept)
        try:
            async with asyncio.timeout(timeout_s):
                status = await system.wait(process)
        except TimeoutError:
            raise ProgramError(f"did not end within {timeout_s:g} s") from None
        finally:
            for fd, kept in pipes.items():
                _read(fd, kept)
                loop.remove_reader(fd)
            process.kill()
            await system.kill_all({tag})
    if status:
        how = f"exited with {status}" if status > 0 else f"was killed by signal {-status}"
        said = " ".join((errors or output).decode(errors="replace").split())[-EXCERPT_CHARS:]
        raise ProgramError(f"{how}: {said}" if said else how, status)
    return bytes(output)


def _read(fd: int, kept: bytearray) -> None:
    with contextlib.suppress(BlockingIOError):
        if data := os.read(fd, MAX_OUTPUT_BYTES):
            kept += data
            del kept[:-MAX_OUTPUT_BYTES]
        else:
            asyncio.get_running_loop().remove_reader(fd)
