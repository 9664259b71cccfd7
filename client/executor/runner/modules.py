"""The caller's own modules, imported as they were sent."""

import functools
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Callable
from typing import Any

# By the name of each module of a package: its path, its source unless it is compiled, and its folder if it
# has one.
Sources = dict[str, tuple[str | None, bytes | None, str | None]]


class SentModules:
    """A finder for `sys.meta_path`. A process takes one version of each package."""

    def __init__(self) -> None:
        self._packages: dict[str, Sources] = {}
        self._with_variables: set[str] = set()

    def add(self, package: str, load: Callable[[], Sources]) -> None:
        if package not in self._packages:
            self._packages[package] = load()
            # An earlier call may have imported it from a disk, where it may have been another version.
            for name in self._packages[package]:
                sys.modules.pop(name, None)

    def set_variables(self, package: str, load: Callable[[], list[tuple[str, str, object]]]) -> None:
        if package not in self._with_variables:
            for module, variable, value in load():
                *classes, name = variable.split(".")
                setattr(functools.reduce(getattr, classes, importlib.import_module(module)), name, value)
            self._with_variables.add(package)

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        sources = self._packages.get(name.partition(".")[0], {})
        if name not in sources:
            return None
        origin, source, folder = sources[name]
        if source is None:
            is_here = origin is not None and os.path.exists(origin)
            return importlib.util.spec_from_file_location(name, origin) if is_here else None
        loader = _Loader(name, origin or f"{folder}/__init__.py", source, sources)
        spec = importlib.machinery.ModuleSpec(name, loader, origin=origin)
        spec.has_location = origin is not None
        spec.submodule_search_locations = [folder] if folder else None
        return spec


class _Loader(importlib.machinery.SourceFileLoader):
    """Only the code is what was sent. The path stays, so a machine that has the data beside it finds that."""

    def __init__(self, name: str, path: str, source: bytes, sent_package: Sources) -> None:
        super().__init__(name, path)
        self._source = source
        # For an executor that a call opens, to send on.
        self.sent_package = sent_package

    def get_code(self, fullname: Any) -> types.CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)

    def get_source(self, fullname: str) -> str:
        return importlib.util.decode_source(self._source)
