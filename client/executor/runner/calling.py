"""The process in which calls run, one after another. Only here, as their owner, is anything unpickled."""

import contextlib
import copyreg
import faulthandler
import functools
import io
import os
import pickle
import pkgutil
import sys
import traceback
import types
from collections.abc import Container
from typing import IO, Any, NamedTuple

import cloudpickle

from . import relay, values
from .modules import SentModules
from .values import Item

# Pieces that the current call does not use stay on disk up to this size, for the next ones.
SPARE_CACHE_BYTES = 512 * 2**20
MAX_TRACEBACK_CHARS = 64 * 1024


class Outcome(NamedTuple):
    status: str
    reason: str | None
    """The log may have this, so it tells nothing of a value."""
    item: Item
    """What goes into the pack."""


def failure(reason: str, trace: str = "") -> Outcome:
    return Outcome("failed", reason, {"values": [], "traceback": trace})


def serve(orders: io.BufferedReader, outcomes: IO[bytes], folder: str, crash_file: IO[bytes]) -> None:
    faulthandler.enable(crash_file)
    store, modules, pid = values.Store(relay.ask), SentModules(), os.getpid()
    cache = _Cache(store, folder)
    sys.meta_path.insert(0, modules)
    while orders.peek(1):
        outcome = _run(pickle.load(orders), store, cache, modules)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        # A call may have forked.
        if os.getpid() != pid:
            return
        pickle.dump(outcome, outcomes)
        outcomes.flush()


def _run(item: Item, store: values.Store, cache: "_Cache", modules: SentModules) -> Outcome:
    if item["interpreter"] != os.environ["ROOST_INTERPRETER"]:
        return failure("Its executor was opened again with another interpreter or image")
    try:
        return _returned(_call(item, cache, modules), store, item["classes"])
    except relay.RefusalError as error:
        return failure(f"Its values could not travel: {error}")
    except BaseException as error:
        return _raised(error, store, item["classes"])


def _call(item: Item, cache: "_Cache", modules: SentModules) -> object:
    def load(place: int) -> Any:
        return values.load(item["values"][place], cache.get)

    cache.prune(values.pieces_of(item))
    for package, (source, *_) in item["modules"].items():
        modules.add(package, functools.partial(load, source))
    for package, (_, *variables) in item["modules"].items():
        if variables:
            modules.set_variables(package, functools.partial(load, *variables))
    places = dict.fromkeys([0, *item["args"], *item["kwargs"].values()])
    given = {place: load(place) for place in places}
    args = [given[place] for place in item["args"]]
    kwargs = {name: given[place] for name, place in item["kwargs"].items()}
    return given[0](*args, **kwargs)


def _returned(result: object, store: values.Store, classes: list[str]) -> Outcome:
    try:
        return Outcome("returned", None, {"values": [_dump(result, store, classes)]})
    except relay.RefusalError:
        raise
    except Exception as error:
        raise pickle.PicklingError(f"cannot send back a {type(result).__name__}: {error}") from error


def _raised(error: BaseException, store: values.Store, classes: list[str]) -> Outcome:
    if isinstance(error, ModuleNotFoundError):
        error.add_note(f"The interpreter {sys.executable} on {os.uname().nodename} lacks {error.name}.")
    trace = error.__traceback__
    # The runner's own frames say nothing to the user.
    while trace and trace.tb_frame.f_globals is globals():
        trace = trace.tb_next
    text = "".join(traceback.format_exception(type(error), error, trace))
    item: Item = {"values": [], "traceback": text[-MAX_TRACEBACK_CHARS:]}
    # If it cannot be pickled, its traceback must do.
    with contextlib.suppress(Exception):
        item["values"] = [_dump(error, store, classes)]
    return Outcome("raised", type(error).__name__[:100], item)


def _dump(value: object, store: values.Store, classes: Container[str]) -> values.Parts:
    writer = values.Writer(store)
    _ResultPickler(writer, classes).dump(value)
    return writer.finish()


class _ResultPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: values.Writer, classes: Container[str]) -> None:
        super().__init__(file, protocol=5)
        self._classes = classes

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        # By name, so that a stored result is of the class that a later program has defined anew.
        if isinstance(value, type) and value.__module__ == "__main__" and value.__qualname__ in self._classes:
            return pkgutil.resolve_name, (f"__main__:{value.__qualname__}",)
        # Pickle would call `__init__` with `args`, which need not be what that takes.
        is_plain = issubclass(kind, BaseException) and kind.__reduce__ is BaseException.__reduce__
        if is_plain and isinstance(kind.__init__, types.FunctionType):
            return copyreg.__newobj__, (kind,), {**vars(value), "args": value.args}  # type: ignore[attr-defined]
        return super().reducer_override(value)


class _Cache:
    """Each call unpickles its own copy of a shared value, but the machine fetches it once."""

    def __init__(self, store: values.Store, folder: str) -> None:
        self._store, self._folder = store, folder
        self._sizes = {name: int(name.rpartition("-")[2]) for name in os.listdir(folder)}

    def get(self, piece: str) -> bytes:
        path = os.path.join(self._folder, piece)
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if len(data := file.read()) == self._sizes.get(piece):
                return data
        data = self._store.get(piece)
        self._sizes[piece] = len(data)
        # With no room on the disk, it is fetched again.
        with contextlib.suppress(OSError), open(path, "wb") as file:
            file.write(data)
        return data

    def prune(self, wanted: set[str]) -> None:
        spare = [piece for piece in self._sizes if piece not in wanted]
        excess = sum(self._sizes[piece] for piece in spare) - SPARE_CACHE_BYTES
        while excess > 0:
            piece = spare.pop(0)
            excess -= self._sizes.pop(piece)
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(self._folder, piece))
