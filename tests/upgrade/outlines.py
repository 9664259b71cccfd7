"""Comparing two states, field by field."""

from array import array
from collections import deque

from roost.services.runtime.checkpoints.encoding import fields_of, name_of


def walk(item, path="", seen=None):
    """Each value within a state, with the way to it. One met before is given as the way to that place."""
    seen = {} if seen is None else seen
    if type(item).__module__.startswith("roost."):
        if id(item) in seen and not isinstance(item, tuple) and not hasattr(item, "model_dump"):
            yield path, seen[id(item)]
            return
        seen[id(item)] = path
        yield path, type(item)
        for name, value in sorted(fields_of(item).items()):
            yield from walk(value, f"{path}/{name_of(type(item))}:{name}", seen)
    elif isinstance(item, dict):
        yield path, (type(item), len(item))
        for number, (key, value) in enumerate(item.items()):
            yield from walk(key, f"{path}[key {number}]", seen)
            yield from walk(value, f"{path}[{number}]", seen)
    elif isinstance(item, list | tuple | deque | array | set | frozenset):
        yield path, (type(item), len(item))
        for number, value in enumerate(sorted(item, key=repr) if isinstance(item, set | frozenset) else item):
            yield from walk(value, f"{path}[{number}]", seen)
    else:
        yield path, item


def first_difference(one, other):
    return next((pair for pair in zip(walk(one), walk(other), strict=True) if pair[0] != pair[1]), None)


def classes_in(state):
    return {value for _, value in walk(state) if isinstance(value, type)}


def features(state):
    """Each field, with each sort of value that it has: enough to tell whether a state shows anything new."""
    return {
        (
            path.rpartition("/")[2].partition("[")[0],
            type(value),
            bool(value[1] if type(value) is tuple else value),
        )
        for path, value in walk(state)
    }
