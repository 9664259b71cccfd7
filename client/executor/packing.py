"""Turning a call into an item for a pack, and into the digest by which a named executor knows it again."""

import dis
import functools
import hashlib
import operator
import pickle
import sys
import types
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import cloudpickle

from roost.client.executor import identity, own_modules, set_variables, unpicklable
from roost.client.executor.runner import values
from roost.client.executor.runner.relay import RefusalError
from roost.events.errors import RefusedError, RoostError

_NO_FILE = "<dynamic-code>"
_CACHED = type(functools.cache(id))


class Packed(NamedTuple):
    item: values.Item
    function: str
    digest: str


class _Value(NamedTuple):
    parts: values.Parts
    modules: frozenset[str]
    classes: set[str]
    digest: str


class _Modules(NamedTuple):
    values: dict[str, list[values.Parts]]
    """Of each own package: its source and, if the program has set any, its variables."""
    digest: str


class Packer:
    """For one `submit` or `map`. The objects that are `steady`, by id, do not change meanwhile."""

    def __init__(
        self,
        store: values.Store,
        modules: own_modules.OwnModules,
        interpreter: str,
        is_named: bool,
        steady: Container[int] = (),
    ) -> None:
        self._store, self._modules, self._steady = store, modules, steady
        self._interpreter, self._is_named = interpreter, is_named
        self._values: dict[int, _Value] = {}
        self._reached: dict[frozenset[str], _Modules] = {}

    def pack(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        try:
            return self._pack(function, args, kwargs)
        except RefusalError as error:
            raise RefusedError(f"cannot send a call of {name_of(function)}: {error}") from None

    def _pack(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        pickled = self._pickle_each(function, args, kwargs)
        modules = self._modules_for(frozenset().union(*(each.modules for each in pickled.values())))
        # An item names each of its values by its place in this list. The function is the first.
        listed = [each.parts for each in pickled.values()]
        places = {key: place for place, key in enumerate(pickled)}
        item: values.Item = {
            "interpreter": self._interpreter,
            "values": listed,
            "args": [places[id(value)] for value in args],
            "kwargs": {name: places[id(value)] for name, value in kwargs.items()},
            "modules": {},
            "classes": sorted({name for each in pickled.values() for name in each.classes}),
        }
        for package, of_package in modules.values.items():
            item["modules"][package] = list(range(len(listed), len(listed) + len(of_package)))
            listed += of_package
        if len(values.pieces_of(item)) > values.MAX_PIECES:
            raise RefusalError(f"its arguments make more than {values.MAX_PIECES:,} pieces")
        if not self._is_named:
            return Packed(item, name_of(function), "")
        digests = [pickled[id(value)].digest for value in (function, *args, *kwargs.values())]
        whole = repr((self._interpreter, modules.digest, list(kwargs), digests))
        return Packed(item, name_of(function), hashlib.sha256(whole.encode()).hexdigest()[:32])

    def _pickle_each(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> dict[int, _Value]:
        """By their ids, so that an object which is given twice arrives as one."""
        pickled: dict[int, _Value] = {}
        pieces: list[str] = []
        room = values.CALL_INLINE_BYTES
        for value in (function, *args, *kwargs.values()):
            if id(value) in pickled:
                continue
            try:
                found = pickled[id(value)] = self._pickle(value, room, pieces)
            except (RefusalError, RoostError):
                raise
            except Exception as error:
                culprit = unpicklable.describe(value, name_of(function), function, args, kwargs)
                raise pickle.PicklingError(f"cannot send {culprit}: {error}") from error
            room -= sum(map(len, found.parts))
            pieces += filter(values.is_piece, found.parts)
        return pickled

    def _pickle(self, value: object, room: int, pieces: list[str]) -> _Value:
        if found := self._values.get(id(value)):
            return found
        writer = values.Writer(self._store, room, pieces)
        pickler = _Pickler(writer)
        pickler.dump(value)
        digest = identity.digest(value) if self._is_named else ""
        found = _Value(writer.finish(), frozenset(pickler.modules), pickler.classes, digest)
        if id(value) in self._steady:
            self._values[id(value)] = found
        return found

    def _modules_for(self, names: frozenset[str]) -> _Modules:
        """`names` are the top-level modules that a call's values need."""
        if names not in self._reached:
            self._reached[names] = self._pack_modules(names)
        return self._reached[names]

    def _pack_modules(self, names: frozenset[str]) -> _Modules:
        own, installed = self._modules.reached_from(names)
        variables = {
            package: self._pickle(settings, values.INLINE_BYTES, [])
            for package, settings in set_variables.find(own).items()
        }
        with_theirs = names.union(*(each.modules for each in variables.values()))
        if with_theirs != names:
            return self._modules_for(with_theirs)
        sent = {package.name: [self._send_source(package)] for package in own}
        digests = [f"{package.name} {package.digest}" for package in own]
        for package, value in variables.items():
            sent[package].append(value.parts)
            digests.append(value.digest)
        if self._is_named:
            digests += self._modules.releases(installed)
        return _Modules(sent, " ".join(digests))

    def _send_source(self, package: own_modules.Package) -> values.Parts:
        writer = values.Writer(self._store, room=0)
        pickle.dump(package.modules, writer, protocol=5)
        return writer.finish()


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = str(getattr(function, "__qualname__", type(function).__qualname__)).rpartition("<locals>.")[2]
    return name.encode(errors="replace").decode()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It notes the top-level modules that a value needs, and the classes that it has from `__main__`."""

    def __init__(self, file: values.Writer) -> None:
        super().__init__(file, protocol=5)
        self.modules: set[str] = set()
        self.classes: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            self.modules |= _imports(value)
            # cloudpickle leaves the file's name out, and a traceback needs it.
            make, fields = self.dispatch_table[types.CodeType](value)
            return make, tuple(value.co_filename if each == _NO_FILE else each for each in fields)
        if isinstance(value, types.ModuleType):
            self._note(value.__name__)
        elif isinstance(value, _CACHED) and not _is_importable(value):
            # Pickle would look for it by name.
            return operator.call, (_Decorator(**value.cache_parameters()), value.__wrapped__)
        elif isinstance(value, type) and _is_found_in_main(value):
            self.classes.add(value.__qualname__)
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            # What a decorator makes of a function has the function's module, and not that of its class.
            self._note(getattr(value, "__module__", None))
            self._note(type(value).__module__)
        elif isinstance(value, types.FunctionType) and _imports_any(value.__code__):
            self._note(value.__module__)
        return reduced

    def _note(self, module: object) -> None:
        if isinstance(module, str):
            self.modules.add(module.partition(".")[0])


def _is_importable(function: Any) -> bool:
    return bool(function.__module__ != "__main__" and "<locals>" not in function.__qualname__)


def _is_found_in_main(kind: type) -> bool:
    if kind.__module__ != "__main__":
        return False
    found: object = sys.modules["__main__"]
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kind


class _Decorator(NamedTuple):
    maxsize: int | None
    typed: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.lru_cache, tuple(self)


@functools.lru_cache(maxsize=1024)
def _imports(code: types.CodeType) -> set[str]:
    found = (each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME")
    return {name.partition(".")[0] for name in found}


def _imports_any(code: types.CodeType) -> bool:
    """A relative import reaches the function's own package."""
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return bool(_imports(code)) or any(map(_imports_any, inner))
