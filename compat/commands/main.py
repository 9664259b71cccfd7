"""What every launcher calls."""

import gc
import importlib
import os
import sys
from typing import NoReturn

from roost.client import streams
from roost.compat.commands import COMMANDS
from roost.compat.commands.terminal import complain
from roost.events.errors import RoostError
from roost.formats.errors import FormatError

# As a shell reports SIGPIPE.
_BROKEN_PIPE = 128 + 13


def main(command: str, default_home: str) -> NoReturn:
    """Run a command on the process's arguments. Tools that clear the environment still find their pool."""
    if not os.environ.get("ROOST_HOME"):
        os.environ["ROOST_HOME"] = default_home
    streams.stand_in_for_closed()
    # Scripts call these commands in loops. Imports make no garbage, and an exit needs no tidying up.
    gc.disable()
    run = getattr(importlib.import_module(f"roost.compat.commands.{COMMANDS[command]}"), command)
    gc.freeze()
    # A large DAG or queue is many objects that all live to the end.
    gc.set_threshold(50_000)
    gc.enable()
    try:
        try:
            status = run(_arguments())
        finally:
            sys.stdout.flush()
    except (RoostError, FormatError) as error:
        for fault in getattr(error, "faults", [error]):
            complain(f"ERROR: {fault}")
        status = 1
    except BrokenPipeError:
        status = _BROKEN_PIPE
    except OSError as error:
        complain(f"ERROR: {error.strerror}" + (f": {error.filename}" if error.filename else ""))
        status = 1
    except KeyboardInterrupt:
        import signal

        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
        raise
    os._exit(status)


def _arguments() -> list[str]:
    try:
        return [os.fsencode(argument).decode() for argument in sys.argv[1:]]
    except UnicodeDecodeError as error:
        raise RoostError(f"the argument {error.object.decode(errors='replace')!r} is not UTF-8") from None
