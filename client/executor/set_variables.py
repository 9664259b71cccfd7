"""The variables that a program has set in its own modules, as with `config.RATE = 0.5`.

A worker imports a module afresh, and so must be told of these. It must not be told of what the import itself
works out, such as whether the machine has a GPU. So a variable is watched only if the source shows what an
import gives it: it is assigned once, by an expression that is harmless to evaluate again. Names that begin
with an underscore are a module's own state, such as a cache, and stay in their process.
"""

import abc
import argparse
import ast
import dataclasses
import importlib.machinery
import logging
import os
import pathlib
import sys
import types
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from roost.client.executor import unpicklable
from roost.client.executor.own_modules import Package

_HARMLESS_CALLS = (
    *(bool, int, float, str, list, tuple, dict, set, frozenset, range),
    *(pathlib.Path, os.path.join, os.getenv, os.environ.get, types.SimpleNamespace, argparse.Namespace),
)
_HARMLESS_NODES = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Call, ast.keyword, ast.Tuple, ast.List, ast.Set, ast.Dict),
    *(ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Load, ast.JoinedStr, ast.FormattedValue),
)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MISSING = object()

logger = logging.getLogger("roost")

# A module, the name of a variable in it, such as `RATE` or `Settings.rate`, and its value.
Setting = tuple[str, str, object]


class _Watched(NamedTuple):
    name: str
    holder: Any
    """The module, or a class in it."""
    default: object
    uses: frozenset[str] = frozenset()
    """The names in its expression."""

    def value(self) -> object:
        return vars(self.holder).get(self.name.rpartition(".")[2], self.default)


class _Function:
    """Stands for the default of a function: any that its module defines."""

    def __init__(self, module: str) -> None:
        self._module = module

    def matches(self, value: object) -> bool:
        return getattr(value, "__module__", None) == self._module


def find(packages: Iterable[Package]) -> dict[str, list[Setting]]:
    """By package."""
    modules: dict[str, _Defaults] = {}
    for package in packages:
        for name, (path, source, _) in package.modules.items():
            if path and source and isinstance(module := sys.modules.get(name), types.ModuleType):
                modules[name] = _defaults_of(name, module, path, source)
    changed = {(name, each): value for name in modules for each, value in modules[name].changed()}
    # What is worked out from a variable may have been so before it was set, or after.
    known: set[str] = set()
    while new := {variable.rpartition(".")[2] for _, variable in changed} - known:
        known |= new
        changed |= {(name, each): value for name in modules for each, value in modules[name].using(new)}
    # `from config import RATE` makes a second name for the value.
    for (_, variable), value in list(changed.items()):
        for name, defaults in modules.items():
            if vars(defaults.module).get(variable, _MISSING) is value:
                changed[name, variable] = value
    found: dict[str, list[Setting]] = {}
    for (name, variable), value in changed.items():
        found.setdefault(name.partition(".")[0], []).append((name, variable, value))
    return found


class _Defaults:
    """What one import of a module gave its variables."""

    def __init__(self, module: types.ModuleType, path: str, source: bytes) -> None:
        self.spec, self.module = module.__spec__, module
        self._path, self._source = path, source
        self._is_source_checked = False
        try:
            self._watched = list(_watch(ast.parse(source).body, module, module, prefix=""))
        except (SyntaxError, ValueError):
            self._watched = []

    def changed(self) -> list[tuple[str, object]]:
        differing = (each for each in self._watched if not _is_same(each.value(), each.default))
        found = _to_send(differing)
        if found and not self._is_source_checked:
            self._is_source_checked = True
            if self._has_other_code():
                # The values may be those of the earlier source, and must not be mixed with the new code.
                logger.warning(
                    "%s was edited after it was imported. Until you reload it, calls use it as it is on "
                    "disk, without the variables that this program has set in it",
                    self._path,
                )
                self._watched, found = [], []
        return found

    def using(self, names: set[str]) -> list[tuple[str, object]]:
        return _to_send(each for each in self._watched if each.uses & names)

    def _has_other_code(self) -> bool:
        # Another loader may have rewritten it.
        if self.spec is None or type(self.spec.loader) is not importlib.machinery.SourceFileLoader:
            return False
        compiled = compile(self._source, self._path, "exec", dont_inherit=True).co_consts
        names = vars(self.module)
        for name, value in list(names.items()):
            is_defined_here = isinstance(value, types.FunctionType) and value.__globals__ is names
            if is_defined_here and value.__code__.co_qualname == name and value.__code__ not in compiled:
                return True
        return False


_defaults: dict[str, _Defaults] = {}


def _defaults_of(name: str, module: types.ModuleType, path: str, source: bytes) -> _Defaults:
    """A later edit on disk does not change what an import gave. A reload does, and makes a new spec."""
    if name not in _defaults or _defaults[name].spec is not module.__spec__:
        _defaults[name] = _Defaults(module, path, source)
    return _defaults[name]


def _watch(body: list[ast.stmt], module: types.ModuleType, holder: Any, prefix: str) -> Iterator[_Watched]:
    bindings = Counter(name for statement in body for name in _names_bound(statement))
    for statement in body:
        for name, definition in _definitions(statement):
            if bindings[name] > 1 or name.startswith("_"):
                continue
            current = vars(holder).get(name)
            match definition:
                case ast.ClassDef() if _is_plain_class(current) and current.__module__ == module.__name__:
                    yield from _watch(definition.body, module, current, f"{prefix}{name}.")
                case ast.FunctionDef(decorator_list=[]):
                    yield _Watched(prefix + name, holder, _Function(module.__name__))
                # In a class with slots, the name stands for the slot.
                case ast.expr() if not isinstance(current, types.MemberDescriptorType):
                    for default in _evaluate_if_harmless(definition, module, holder):
                        yield _Watched(prefix + name, holder, default, _names_used(definition))


def _is_plain_class(value: object) -> bool:
    """An enum, a named tuple or a library's model makes something else of what its body assigns."""
    return isinstance(value, type) and type(value) in (type, abc.ABCMeta) and not issubclass(value, tuple)


def _definitions(statement: ast.stmt) -> Iterator[tuple[str, ast.AST]]:
    """The names that a statement binds outright, each with its expression, function or class."""
    match statement:
        case ast.ClassDef() | ast.FunctionDef():
            yield statement.name, statement
        case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
            yield name, value
        case ast.Assign(targets=[ast.Name(id=name)]):
            yield name, statement.value
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            if not any(isinstance(each, ast.Starred) for each in (*targets, *values)):
                pairs = zip(targets, values, strict=False)
                yield from ((target.id, value) for target, value in pairs if isinstance(target, ast.Name))


def _names_bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    else:
        for child in ast.iter_child_nodes(node):
            yield from _names_bound(child)


def _names_used(expression: ast.expr) -> frozenset[str]:
    nodes = [node for node in ast.walk(expression) if isinstance(node, ast.Name | ast.Attribute)]
    return frozenset(node.id if isinstance(node, ast.Name) else node.attr for node in nodes)


def _evaluate_if_harmless(expression: ast.expr, module: types.ModuleType, holder: Any) -> list[object]:
    """Its value, or nothing."""

    def evaluate(node: ast.expr) -> Any:
        return eval(compile(ast.Expression(node), "<default>", "eval"), vars(module), vars(holder))

    nodes = list(ast.walk(expression))
    if not all(isinstance(node, _HARMLESS_NODES) for node in nodes):
        return []
    try:
        # The innermost come first, so no call is made before it is known to be harmless.
        called = (evaluate(node.func) for node in reversed(nodes) if isinstance(node, ast.Call))
        return [evaluate(expression)] if all(map(_is_harmless, called)) else []
    except Exception:
        return []


def _is_harmless(function: Any) -> bool:
    is_record = isinstance(function, type) and dataclasses.is_dataclass(function)
    return (is_record and not hasattr(function, "__post_init__")) or function in _HARMLESS_CALLS


def _is_same(value: object, default: object) -> bool:
    if value is default:
        return True
    if isinstance(default, _Function):
        return default.matches(value)
    try:
        return type(value) is type(default) and bool(value == default)
    except Exception:
        return False


def _to_send(watched: Iterable[_Watched]) -> list[tuple[str, object]]:
    return [(each.name, each.value()) for each in watched if _can_travel(each.value(), each.default)]


def _can_travel(value: object, default: object) -> bool:
    """A worker's own import fills a registry of functions, and it must open its own connections."""
    if isinstance(default, dict | list | set) and isinstance(value, dict | list | set) and not default:
        members = value.values() if isinstance(value, dict) else value
        if any(map(callable, members)):
            return False
    return unpicklable.can_be_pickled(value)
