"""Progress bars for long waits, in a terminal and in a notebook.

Every wait loads this and few draw anything, so all that draws is loaded late.
"""

import _thread
import contextlib
import os
import sys
import time
from typing import TYPE_CHECKING, Any, ClassVar, Self

if TYPE_CHECKING:
    from rich.progress import Progress

SHOW_AFTER_S = 2
DRAW_EVERY_S = 0.5
# These classes keep Jupyter from typesetting what stands between dollar signs.
NOT_MATH = "tex2jax_ignore mathjax_ignore"


class ProgressBar:
    """Shows nothing in a short wait, or where nobody watches. Call `update` every second or more often.

    A notebook puts it under the cell that runs at its first drawing, so the thread that waits should call.
    """

    def __init__(self, title: str = "", *, enabled: bool = True) -> None:
        self._title, self._began = title, time.monotonic()
        self._place = _find_place() if enabled else None
        self._due_at = self._began + SHOW_AFTER_S
        self._drawing: _InTerminal | _InNotebook | None = None
        self._latest = (0, 0, "")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_watched(self) -> bool:
        return self._place is not None

    @property
    def is_due(self) -> bool:
        """Whether an `update` would be drawn now, for a caller whose counts are costly to get."""
        return self._place is not None and time.monotonic() >= self._due_at

    @property
    def is_shown(self) -> bool:
        return self._drawing is not None

    def update(self, done: int, total: int, note: str = "") -> None:
        """A total of 0 is one that is not known."""
        self._latest = done, total, note
        if self.is_due:
            self._due_at = time.monotonic() + DRAW_EVERY_S
            self._draw()

    def close(self) -> None:
        """A terminal's bar goes, and a notebook's stays as last updated."""
        if self._drawing is not None:
            self._draw()
            with contextlib.suppress(OSError):
                self._drawing.close()
        self._place = self._drawing = None

    def _draw(self) -> None:
        done, total, note = self._latest
        text = ": ".join(filter(None, (self._title, note)))
        # A wait must outlast the terminal that showed it.
        with contextlib.suppress(OSError):
            if self._drawing is None and self._place is not None:
                self._drawing = self._place(self._began)
            if self._drawing is not None:
                self._drawing.draw(done, total, "".join(char if char.isprintable() else " " for char in text))


def terminal_bars(*, above_stdout: bool = False) -> "Progress":
    """Bars on standard error that are gone when they are done. What is printed there goes above them."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    return Progress(
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        # The program's own lines pass through this console, which must leave them as they are.
        console=Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True),
        refresh_per_second=4,
        get_time=time.monotonic,
        transient=True,
        redirect_stdout=above_stdout,
        disable=not sys.stderr.isatty(),
    )


class _InTerminal:
    """Waits that overlap, on threads or as tasks, each have a line of one display."""

    _lock = _thread.allocate_lock()
    _shared: ClassVar["Progress | None"] = None

    def __init__(self, began: float) -> None:
        with self._lock:
            self._bars = _InTerminal._shared = self._shared or terminal_bars(above_stdout=_is_tty(sys.stdout))
            self._task = self._bars.add_task("", total=None, visible=False)
            self._bars.tasks[-1].start_time = began
            self._bars.start()
            # A program that is killed could not bring it back.
            self._bars.console.show_cursor()

    def draw(self, done: int, total: int, text: str) -> None:
        self._bars.update(
            self._task, completed=done, total=total or None, description=text, visible=True, refresh=True
        )

    def close(self) -> None:
        with self._lock:
            self._bars.remove_task(self._task)
            if not self._bars.tasks:
                _InTerminal._shared = None
                self._bars.stop()


class _InNotebook:
    """Plain HTML, which needs no widgets and is saved with the notebook."""

    def __init__(self, began: float) -> None:
        self._began = began
        self._output: Any = None

    def draw(self, done: int, total: int, text: str) -> None:
        import html
        from datetime import timedelta

        elapsed = timedelta(seconds=int(time.monotonic() - self._began))
        line = f"{done}/{total or '?'} {elapsed} {text}".rstrip()
        amount = f' value="{done}" max="{total}"' if total else ""
        page = f'<div class="{NOT_MATH}"><progress{amount}></progress> {html.escape(line)}</div>'
        forms = {"text/plain": line, "text/html": page}
        if self._output is None:
            self._output = sys.modules["IPython.display"].display(forms, raw=True, display_id=True)
        else:
            self._output.update(forms, raw=True)

    def close(self) -> None:
        pass


def _find_place() -> type[_InTerminal | _InNotebook] | None:
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        return _InNotebook
    if _is_tty(sys.stderr) and os.environ.get("TERM") != "dumb" and not _is_in_background():
        return _InTerminal
    return None


def _is_tty(stream: Any) -> bool:
    """A program may have closed the stream, or put anything with a `write` in its place."""
    try:
        return bool(stream.isatty())
    except (AttributeError, ValueError):
        return False


def _is_in_background() -> bool:
    """The bar of a program that was started with `&` would run over the shell's prompt."""
    try:
        return os.tcgetpgrp(2) != os.getpgrp()
    except OSError:
        return False
