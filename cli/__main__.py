"""Where the `roost` command starts. It imports next to nothing before it has made Ctrl-C quiet."""

import os
import signal
import sys
import warnings

INTERRUPTED = 128 + signal.SIGINT


def main() -> None:
    sys.unraisablehook = _unraisable
    try:
        try:
            from roost.cli import main as command
            from roost.client import streams

            streams.stand_in_for_closed()
            try:
                command.main()
            finally:
                # A warning that was logged may still be unwritten.
                streams.to_stderr("")
        finally:
            # What is left is tidying up, where nothing would catch an exception.
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
    except BaseException as error:
        if not _stems_from_ctrl_c(error):
            raise
        # Work that was cut short would be reported as never awaited.
        warnings.simplefilter("ignore")
        sys.exit(INTERRUPTED)


def _stems_from_ctrl_c(error: BaseException | None) -> bool:
    """Libraries turn it into other errors, above all while they load."""
    if isinstance(error, SystemExit) and error.code != INTERRUPTED:
        return False
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def _unraisable(fault: "sys.UnraisableHookArgs") -> None:
    """In a finalizer, Python would print the interrupt and carry on."""
    if _stems_from_ctrl_c(fault.exc_value):
        os._exit(INTERRUPTED)
    sys.__unraisablehook__(fault)


if __name__ == "__main__":
    main()
