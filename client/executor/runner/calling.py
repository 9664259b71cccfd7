"""The process in which calls run, one after another. Only here, as their owner, is anything unpickled."""

import contextlib
import copyreg
import faulthandler
import importlib.machinery
import importlib.util
import os
import pickle
import pkgutil
import sys
import traceback
import types
from collections.abc import Container
from typing import IO, Any

import cloudpickle

from . import relay, values
from .values import Item

# Pieces that the current call does not use stay on disk up to this size, for the next ones.
SPARE_CACHE_BYTES = 512 * 2**20
MAX_TRACEBACK_CHARS = 64 * 1024

# The outcome, a reason that the log may have, and what goes into the pack.
Outcome = tuple[str, str | None, Item]


def serve(orders: IO[bytes], outcomes: IO[bytes], folder: str, crash_file: IO[bytes]) -> None:
    faulthandler.enable(crash_file)
    store, modules, pid = values.Store(relay.ask), _SentModules(), os.getpid()
    cache = _Cache(store, folder)
    sys.meta_path.insert(0, modules)
    while orders.peek(1):  # type: ignore[attr-defined]
        outcome = _call(pickle.load(orders), store, cache, modules)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        # A call may have forked.
        if os.getpid() != pid:
            return
        pickle.dump(outcome, outcomes)
        outcomes.flush()


def _call(item: Item, store: values.Store, cache: "_Cache", modules: "_SentModules") -> Outcome:
    if item["interpreter"] != os.environ["ROOST_INTERPRETER"]:
        return "failed", "Its executor was opened again with another interpreter or image", {"values": []}
    try:
        cache.prune(values.pieces_of(item))
        for package, at in item["modules"].items():
            modules.add(package, lambda at=at: values.load(item["values"][at], cache.get))
        places = dict.fromkeys([0, *item["args"], *item["kwargs"].values()])
        given = {at: values.load(item["values"][at], cache.get) for at in places}
        arguments = [given[at] for at in item["args"]]
        result = given[0](*arguments, **{name: given[at] for name, at in item["kwargs"].items()})
        del given, arguments
        try:
            return "returned", None, {"values": [_dump(result, store, item["classes"])]}
        except relay.RefusalError:
            raise
        except Exception as error:
            raise pickle.PicklingError(f"cannot send back a {type(result).__name__}: {error}") from error
    except relay.RefusalError as error:
        return "failed", f"Its values could not travel: {error}", {"values": []}
    except BaseException as error:
        return _raised(error, store, item["classes"])


def _raised(error: BaseException, store: values.Store, classes: list[str]) -> Outcome:
    if isinstance(error, ModuleNotFoundError):
        error.add_note(f"The interpreter {sys.executable} on {os.uname().nodename} lacks {error.name}.")
    trace = error.__traceback__
    text = "".join(traceback.format_exception(type(error), error, trace and trace.tb_next))
    item: Item = {"values": [], "traceback": text[-MAX_TRACEBACK_CHARS:]}
    # If it cannot be pickled, its traceback must do.
    with contextlib.suppress(Exception):
        item["values"] = [_dump(error, store, classes)]
    return "raised", type(error).__name__[:100], item


def _dump(value: object, store: values.Store, classes: Container[str]) -> values.Parts:
    _ResultPickler(writer := values.Writer(store), classes).dump(value)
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
            excess -= self._sizes.pop(piece := spare.pop(0))
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(self._folder, piece))


class _SentModules:
    """Imports the caller's modules as they were sent. `__file__` stays, so files beside them are found."""

    def __init__(self) -> None:
        self._packages: set[str] = set()
        # Each one's path, its source unless it is compiled, and its folder if it is a package.
        self._modules: dict[str, tuple[str | None, bytes | None, str | None]] = {}

    def add(self, package: str, load: Any) -> None:
        if package not in self._packages:
            self._modules |= load()
            self._packages.add(package)

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in self._modules:
            return None
        origin, source, folder = self._modules[name]
        if source is None:
            return (
                importlib.util.spec_from_file_location(name, origin) if os.path.exists(origin or "") else None
            )
        spec = importlib.machinery.ModuleSpec(name, self, origin=origin)  # type: ignore[arg-type]
        spec.has_location, spec.submodule_search_locations = origin is not None, [folder] if folder else None
        return spec

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        origin, source, _ = self._modules[module.__name__]
        exec(compile(source or b"", origin or module.__name__, "exec", dont_inherit=True), vars(module))

    def get_source(self, name: str) -> str:
        return importlib.util.decode_source(self._modules[name][1] or b"")
