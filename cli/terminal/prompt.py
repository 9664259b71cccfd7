"""Reading from the user: the prompts of `roost sql` and `roost replay`, and text piped to them."""

import contextlib
import importlib
import sys
from collections.abc import Iterator

from roost.cli.terminal import output
from roost.events.errors import RoostError
from roost.formats.text import read_stream


def ask(label: str) -> str | None:
    """A line, with editing and recall. None at the end of input."""
    with contextlib.suppress(ImportError):
        importlib.import_module("readline")
    try:
        return input(label)
    except EOFError:
        output.say()
        return None


@contextlib.contextmanager
def carrying_on() -> Iterator[None]:
    """A mistake or Ctrl-C ends what was asked for, and not the prompt."""
    try:
        yield
    except RoostError as error:
        output.complain(str(error))
    except KeyboardInterrupt:
        output.say()


def piped_text() -> str:
    return read_stream(sys.stdin.buffer, "standard input")
