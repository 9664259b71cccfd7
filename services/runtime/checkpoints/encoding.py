"""A state as bytes, in which classes and fields are known by name.

Pickle's protocol 5 carries the plain data, since it is quick and keeps what objects share: a million idle
jobs have one record. But no class pickles itself. Each object is written as its *shape*, which is the names
of its class and fields, and then the values. So a reader can fit it to classes that have changed.
"""

import dataclasses
import importlib
import inspect
import io
import pickle
from array import array
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NoReturn

from roost.events import models as ev
from roost.events.errors import RoostError
from roost.services.runtime.checkpoints import changes

_PROTOCOL = 5
_CONTAINERS = (Counter, OrderedDict, defaultdict, deque, array, range)
_STANDARD = {
    *((kind.__module__, kind.__name__) for kind in (*_CONTAINERS, dict, list, set, int, float)),
    ("array", "_array_reconstructor"),
}
# Other classes are made with their fields of the same names as their parameters.
_SAMPLE_ARGUMENTS: dict[str, Callable[[], object]] = {
    "services.model.cluster.Part": lambda: ev.JobsDescribed(
        occurred_at=0, cluster=0, part=0, first_proc=0, count=0, shared={}, columns={}
    ),
    "services.model.columns.Texts": list,
}

Values = tuple[Any, ...]


class CheckpointError(RoostError):
    pass


def encode(state: object) -> bytes:
    _Writer(file := io.BytesIO(), _PROTOCOL).dump(state)
    return file.getvalue()


def decode(data: bytes | memoryview, version: int) -> Any:
    """The state in today's classes, from the bytes of that version of the format."""
    reader = _Reader(io.BytesIO(data))
    try:
        state = reader.load()
        reader.upgrade(version)
    except CheckpointError:
        raise
    except Exception as error:
        raise CheckpointError(f"it does not fit this version of Roost: {error!r}") from error
    return state


@cache
def name_of(kind: type) -> str:
    if getattr(ev, kind.__name__, None) is kind and issubclass(kind, ev.Model):
        return f"events.models.{kind.__name__}"
    return f"{kind.__module__.removeprefix('roost.')}.{kind.__qualname__}"


def fields_of(item: Any) -> dict[str, Any]:
    """All that is saved of an object. What it can work out again is not."""
    kind: type = type(item)
    if (names := _declared_fields(kind)) is not None:
        return {name: getattr(item, name) for name in names}
    cached = _cached_properties(kind)
    return {name: value for name, value in vars(item).items() if name not in cached}


# The three steps that a checkpoint is made of. Only their names are written: a reader has its own.
def make_value(shape: str, values: Values) -> NoReturn:
    raise NotImplementedError


def make_object(shape: str) -> NoReturn:
    raise NotImplementedError


def fill_object(item: object, contents: tuple[str, Values]) -> NoReturn:
    raise NotImplementedError


class _Writer(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        """Pickle asks this about all but its own plain types."""
        kind: type = type(item)
        if shape := _tuple_shape(kind):
            return make_value, (shape, tuple(item))
        if kind in _CONTAINERS or item is make_value or item is make_object or item is fill_object:
            return NotImplemented
        if callable(item) and (item.__module__, getattr(item, "__name__", "")) in _STANDARD:
            return NotImplemented
        if not kind.__module__.startswith("roost."):
            raise CheckpointError(f"a state cannot hold a {kind.__qualname__}")
        fields = fields_of(item)
        shape, values = _shape(kind, *fields), tuple(fields.values())
        if _is_immutable(kind):
            return make_value, (shape, values)
        # In two steps, since its fields may lead back to it.
        return make_object, (shape,), (shape, values), None, None, fill_object


class _Shape:
    """One class as it was written, and how its objects are made today."""

    def __init__(self, text: str) -> None:
        name, *fields = text.split()
        self.name = changes.MOVED.get(name, name)
        self.kind = _state_class(self.name)
        self.fields = [changes.RENAMED.get((self.name, field), field) for field in fields]
        self.is_same_tuple = bool(self.fields) and self.fields == list(getattr(self.kind, "_fields", ()))
        self.objects: list[Any] = []

    def named(self, values: Values) -> dict[str, Any]:
        return {name: value for name, value in zip(self.fields, values, strict=True) if name}

    def add_new_fields(self) -> None:
        """Each gets the value that it has in a new object."""
        written, wanted = set(filter(None, self.fields)), fields_of(_new_like(self.objects[0])).keys()
        if unknown := written - wanted:
            raise CheckpointError(f"a new {self.name} has no {', '.join(sorted(unknown))}")
        if missing := wanted - written:
            for item in self.objects:
                new = _new_like(item)
                for name in missing:
                    setattr(item, name, getattr(new, name))


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._shapes: dict[str, _Shape] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _STANDARD:
            return super().find_class(module, name)
        return {"make_value": self._value, "make_object": self._object, "fill_object": self._fill}[name]

    def upgrade(self, version: int) -> None:
        shapes = [shape for shape in self._shapes.values() if shape.objects]
        for shape in shapes:
            shape.add_new_fields()
        for upgrade in changes.UPGRADES:
            for shape in shapes:
                if version < upgrade.version and shape.name == upgrade.kind:
                    for item in shape.objects:
                        upgrade.mend(item)

    def _shape(self, text: str) -> _Shape:
        return self._shapes.get(text) or self._shapes.setdefault(text, _Shape(text))

    def _value(self, text: str, values: Values) -> Any:
        shape = self._shape(text)
        if shape.is_same_tuple:
            return tuple.__new__(shape.kind, values)
        make = shape.kind.model_construct if issubclass(shape.kind, ev.Model) else shape.kind
        return make(**shape.named(values))

    def _object(self, text: str) -> Any:
        shape = self._shape(text)
        shape.objects.append(item := object.__new__(shape.kind))
        return item

    def _fill(self, item: object, contents: tuple[str, Values]) -> None:
        text, values = contents
        for name, value in zip(self._shapes[text].fields, values, strict=True):
            if name:
                setattr(item, name, value)


def _state_class(name: str) -> Any:
    module, _, own_name = name.rpartition(".")
    found = None
    if module.startswith(("events.", "formats.", "protocol.", "services.")):
        found = getattr(importlib.import_module(f"roost.{module}"), own_name, None)
    if not isinstance(found, type) or not found.__module__.startswith("roost."):
        raise CheckpointError(f"this version of Roost has no class {name}")
    return found


def _new_like(item: Any) -> Any:
    kind: type = type(item)
    if sample := _SAMPLE_ARGUMENTS.get(name_of(kind)):
        return kind(sample())
    names = _required_parameters(kind)
    return kind(**{name: getattr(item, name if hasattr(item, name) else f"_{name}") for name in names})


@cache
def _required_parameters(kind: type) -> list[str]:
    return [name for name, each in inspect.signature(kind).parameters.items() if each.default is each.empty]


@cache
def _shape(kind: type, *fields: str) -> str:
    """Always the same string, so that it is written once."""
    return " ".join((name_of(kind), *fields))


@cache
def _tuple_shape(kind: Any) -> str | None:
    return _shape(kind, *kind._fields) if issubclass(kind, tuple) else None


@cache
def _is_immutable(kind: Any) -> bool:
    return issubclass(kind, ev.Model) or (dataclasses.is_dataclass(kind) and _is_frozen(kind))


def _is_frozen(dataclass: Any) -> bool:
    return bool(dataclass.__dataclass_params__.frozen)


@cache
def _declared_fields(kind: Any) -> tuple[str, ...] | None:
    """None for a class whose objects have whatever fields its methods set."""
    if issubclass(kind, tuple):
        return tuple(kind._fields)
    if issubclass(kind, ev.Model):
        return tuple(kind.model_fields)
    if _is_immutable(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "__slots__", None) or None


@cache
def _cached_properties(kind: type) -> set[str]:
    return {name for name, member in inspect.getmembers(kind) if isinstance(member, cached_property)}
