"""Naming what cannot be pickled, down to the variable or attribute."""

import inspect
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import cloudpickle

MAX_DEPTH = 8


def describe(value: object, name: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """`value` is the function, which has that name, or one of its arguments."""
    if value is function:
        steps = [f"the function {name}"]
    else:
        steps = [f"the argument {_parameter(value, function, args, kwargs)} of {name}"]
    seen = {id(value)}
    for _ in range(MAX_DEPTH):
        for words, member in _members(value):
            if id(member) not in seen and not can_be_pickled(member):
                steps.append(words)
                seen.add(id(member))
                value = member
                break
        else:
            break
    return ", ".join(steps)


def can_be_pickled(value: object) -> bool:
    try:
        cloudpickle.dump(value, _Nowhere())
    except Exception:
        return False
    return True


def _parameter(value: object, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """Its name or, failing that, its place."""
    for keyword, each in kwargs.items():
        if each is value:
            return keyword
    place = next(place for place, each in enumerate(args) if each is value)
    try:
        parameter = list(inspect.signature(function).parameters.values())[place]
    except (TypeError, ValueError, IndexError):
        return str(place + 1)
    return parameter.name if parameter.kind < parameter.VAR_POSITIONAL else str(place + 1)


def _members(value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, types.FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        yield from ((f"which uses {name}", cell) for name, cell in cells)
        reduced = cloudpickle.Pickler(_Nowhere()).reducer_override(value)
        if reduced is not NotImplemented:
            yield from ((f"which uses {name}", each) for name, each in reduced[2][1]["__globals__"].items())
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
