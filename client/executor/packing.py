"""Turning a call into an item for a pack, and into the digest by which a named executor knows it again."""

import dis
import functools
import hashlib
import inspect
import operator
import pickle
import sys
import types
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cloudpickle

from roost.client.executor import identity, own_modules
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
        self._reached: dict[frozenset[str], tuple[dict[str, values.Parts], str]] = {}

    def pack(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        try:
            return self._pack(function, args, kwargs)
        except RefusalError as error:
            raise RefusedError(f"cannot send a call of {name_of(function)}: {error}") from None

    def _pack(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Packed:
        places: dict[int, int] = {}
        packed, pieces, room = list[_Value](), list[str](), values.CALL_INLINE_BYTES
        for value in (function, *args, *kwargs.values()):
            if id(value) not in places:
                places[id(value)] = len(packed)
                try:
                    packed.append(self._value(value, room, pieces))
                except (RefusalError, RoostError):
                    raise
                except Exception as error:
                    raise pickle.PicklingError(
                        f"cannot send {_culprit(value, function, args, kwargs)}: {error}"
                    ) from error
                room -= sum(map(len, packed[-1].parts))
                pieces += [part for part in packed[-1].parts if part[0] != "="]
        packages, of_modules = self._reach(frozenset().union(*(each.modules for each in packed)))
        item = {
            "interpreter": self._interpreter,
            "values": [*(each.parts for each in packed), *packages.values()],
            "args": [places[id(value)] for value in args],
            "kwargs": {name: places[id(value)] for name, value in kwargs.items()},
            "modules": {name: at for at, name in enumerate(packages, len(packed))},
            "classes": sorted({name for each in packed for name in each.classes}),
        }
        if len(values.pieces_of(item)) > values.MAX_PIECES:
            raise RefusalError(f"its arguments make more than {values.MAX_PIECES:,} pieces")
        if not self._is_named:
            return Packed(item, name_of(function), "")
        digests = [packed[places[id(value)]].digest for value in (function, *args, *kwargs.values())]
        whole = repr((self._interpreter, of_modules, list(kwargs), digests))
        return Packed(item, name_of(function), hashlib.sha256(whole.encode()).hexdigest()[:32])

    def _value(self, value: object, room: int, pieces: list[str]) -> _Value:
        if found := self._values.get(id(value)):
            return found
        (pickler := _Pickler(writer := values.Writer(self._store, room, pieces))).dump(value)
        digest = "" if not self._is_named else identity.digest(value)
        found = _Value(writer.finish(), frozenset(pickler.modules), pickler.classes, digest)
        if id(value) in self._steady:
            self._values[id(value)] = found
        return found

    def _reach(self, names: frozenset[str]) -> tuple[dict[str, values.Parts], str]:
        if names not in self._reached:
            own, installed = self._modules.reached_from(names)
            stamps = [f"{package.name} {package.digest}" for package in own]
            stamps += (
                [] if not self._is_named else sorted({v for n in installed for v in own_modules.versions(n)})
            )
            self._reached[names] = {each.name: self._send(each) for each in own}, " ".join(stamps)
        return self._reached[names]

    def _send(self, package: own_modules.Package) -> values.Parts:
        pickle.dump(package.modules, writer := values.Writer(self._store, room=0), protocol=5)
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
            self.modules.add(value.__name__.partition(".")[0])
        elif isinstance(value, _CACHED) and (
            value.__module__ == "__main__" or "<locals>" in value.__qualname__
        ):
            # Pickle would look for it by name.
            return operator.call, (_Decorator(**value.cache_parameters()), value.__wrapped__)
        elif isinstance(value, type) and _is_found_in_main(value):
            self.classes.add(value.__qualname__)
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            owner = (
                value
                if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType | _CACHED)
                else type(value)
            )
            self.modules.add(str(owner.__module__).partition(".")[0])
        elif isinstance(value, types.FunctionType) and _imports_any(value.__code__):
            self.modules.add(str(value.__module__).partition(".")[0])
        return reduced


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


def _culprit(value: object, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """Words for what cannot be pickled, down to the variable or attribute."""
    name = name_of(function)
    if value is function:
        words = f"the function {name}"
    elif keywords := [keyword for keyword, each in kwargs.items() if each is value]:
        words = f"the argument {keywords[0]} of {name}"
    else:
        at = next(at for at, each in enumerate(args) if each is value)
        try:
            parameter = list(inspect.signature(function).parameters.values())[at]
            label = parameter.name if parameter.kind < parameter.VAR_POSITIONAL else str(at + 1)
        except (TypeError, ValueError, IndexError):
            label = str(at + 1)
        words = f"the argument {label} of {name}"
    seen = {id(value)}
    while inner := next(((w, v) for w, v in _members(value) if id(v) not in seen and not _pickles(v)), None):
        words, value = f"{words}, {inner[0]}", inner[1]
        seen.add(id(value))
        if len(seen) > 8:
            break
    return words


def _members(value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, types.FunctionType):
        code, cells = value.__code__, value.__closure__ or ()
        yield from ((f"which uses {name}", cell) for name, cell in zip(code.co_freevars, cells, strict=True))
        used = cloudpickle.Pickler(_Nowhere()).reducer_override(value)
        names = {} if used is NotImplemented else used[2][1]["__globals__"]
        yield from ((f"which uses {name}", each) for name, each in names.items())
    elif isinstance(value, types.MethodType):
        yield "of its object", value.__self__
    elif isinstance(value, dict | list | tuple):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        yield from ((f"at [{key!r:.40}]", each) for key, each in pairs)
    elif not isinstance(value, type):
        yield from ((f"at .{name}", each) for name, each in getattr(value, "__dict__", {}).items())


class _Nowhere:
    def write(self, data: object) -> None:
        pass


def _pickles(value: object) -> bool:
    try:
        cloudpickle.dump(value, _Nowhere())
    except Exception:
        return False
    return True
