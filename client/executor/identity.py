"""A digest of a value that is the same in another process, if and only if the value is.

A pickle will not do. It has the order of a set, which of two equal strings were one object, the file and
lines of a notebook's cell, and a random id for each class. So this follows the same reductions as the
pickler, and leaves those out. Whatever else differs between two runs makes a call run again, which is safe.
"""

import copyreg
import enum
import hashlib
import io
import marshal
import pickle
import types
import typing
from collections.abc import Iterable
from typing import Any

import cloudpickle

_ATOMS = {type(None), bool, int, float, complex, str, bytes}
_CODE = (
    *("co_name", "co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_flags"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_exceptiontable"),
)
_FUNCTION = ("__qualname__", "__defaults__", "__kwdefaults__", "__annotations__", "__doc__", "__dict__")
# Caches, and where a class stands in its file.
_NOT_OF_CLASS = {"__dict__", "__weakref__", "__slotnames__", "_abc_impl", "__firstlineno__"}
# The version of marshal's format that does not record which objects are one.
_PLAIN = 2
_CHUNK_BYTES = 2**20


def digest(value: object) -> str:
    walk = _Walk()
    walk.add(value)
    return walk.hash.hexdigest()


class _Walk:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        # Each object that has been met, so that its id is not used again, and its place in the order.
        self._met: dict[int, tuple[int, object]] = {}
        self._pickler = cloudpickle.Pickler(io.BytesIO())

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is bytes or kind is pickle.PickleBuffer or kind is bytearray:
            view = value.raw() if kind is pickle.PickleBuffer else memoryview(value)
            self._tag(kind.__name__, len(view))
            self.hash.update(view)
        elif kind in _ATOMS:
            self.hash.update(marshal.dumps(value, _PLAIN))
        elif kind is tuple:
            self._add_all("tuple", value)
        elif kind is types.CodeType:
            self._add_all("code", [getattr(value, name) for name in _CODE])
        elif kind is frozenset:
            self._add_unordered("frozenset", value)
        elif id(value) in self._met:
            self._tag("again", self._met[id(value)][0])
        else:
            self._met[id(value)] = len(self._met), value
            self._add_object(value, kind)

    def _add_object(self, value: Any, kind: type) -> None:
        if kind is list:
            self._add_all("list", value)
        elif kind is dict:
            self._add_all("keys", list(value))
            self._add_all("values", list(value.values()))
        elif isinstance(value, set | frozenset):
            self._add_unordered("set", value)
            self._add_all("of", (kind, value.__getstate__()))
        elif isinstance(value, type | types.FunctionType):
            self._add_definition(value)
        elif kind is types.ModuleType:
            # One that cannot be imported travels with its variables.
            self._add_all("module", self._pickler.dispatch_table[kind](value)[1])
        elif kind is typing.TypeVar:
            self._add_all("variable", (value.__name__, value.__bound__, value.__constraints__))
        elif isinstance(value, types.MemberDescriptorType | types.GetSetDescriptorType):
            self._add_all("slot", (value.__objclass__, value.__name__))
        elif isinstance(value, enum.Enum):
            self._add_all("member", (kind, value._name_, value._value_))
        elif not _is_idle_context(value, kind):
            self._add_reduced(value, kind)

    def _add_definition(self, value: Any) -> None:
        reduced = self._pickler.reducer_override(value)
        self._add_all("definition", (value.__module__, value.__qualname__))
        if reduced is NotImplemented or len(reduced) == 2:
            return  # It is imported, and its module counts as a whole.
        if isinstance(value, type):
            members = sorted((name, each) for name, each in vars(value).items() if name not in _NOT_OF_CLASS)
            self._add_all("class", (type(value), value.__bases__, *members))
        else:
            used = sorted(reduced[2][1]["__globals__"].items())
            self._add_all("function", [value.__code__, *(getattr(value, name) for name in _FUNCTION)])
            self._add_all("reaches", (value.__closure__, *used))

    def _add_reduced(self, value: Any, kind: type) -> None:
        reducer = self._pickler.dispatch_table.get(kind) or copyreg.dispatch_table.get(kind)
        reduced = reducer(value) if reducer else value.__reduce_ex__(5)
        if isinstance(reduced, str):
            module, wrapped = getattr(value, "__module__", None), getattr(value, "__wrapped__", None)
            self._add_all("global", (module, reduced, wrapped))
        else:
            items = [each if each is None else list(each) for each in reduced[3:5]]
            self._add_all("reduced", (*reduced[:3], *items))

    def _add_all(self, tag: str, values: list[Any] | tuple[Any, ...]) -> None:
        self._tag(tag, len(values))
        if len(values) > 16 and set(map(type, values)) <= _ATOMS - {bytes}:
            for first in range(0, len(values), _CHUNK_BYTES // 16):
                self.hash.update(marshal.dumps(values[first : first + _CHUNK_BYTES // 16], _PLAIN))
        else:
            for value in values:
                self.add(value)

    def _add_unordered(self, tag: str, values: Iterable[Any]) -> None:
        """Each member is digested as if it came first."""
        whole, known, digests = self.hash, len(self._met), []
        for value in values:
            self.hash = hashlib.sha256()
            self.add(value)
            digests.append(self.hash.hexdigest())
            while len(self._met) > known:
                self._met.popitem()
        self.hash = whole
        self._add_all(tag, sorted(digests))

    def _tag(self, tag: str, count: int) -> None:
        self.hash.update(f"<{tag} {count}>".encode())


def _is_idle_context(value: object, kind: type) -> bool:
    """scikit-learn gives each fit a context with a random id and the time, which only callbacks read."""
    is_context = kind.__name__ == "CallbackContext" and kind.__module__.startswith("sklearn.")
    return is_context and not getattr(value, "_callbacks", True)
