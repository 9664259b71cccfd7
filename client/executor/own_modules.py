"""The caller's own modules: those that are neither Python's nor installed. They travel with the calls.

The unit is a top-level module or a whole package, as it is on disk. Workers import that copy and a call's
identity has its digest, so the two always agree.
"""

import functools
import hashlib
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import pickle
import re
import sys
from collections.abc import Iterable
from pathlib import Path

MAX_PACKAGE_BYTES = 64 * 2**20
# It finds a few too many, in strings and comments, which is harmless.
_IMPORTS = re.compile(rb"(?m)(?:^|[;:])[ \t]*(?:from[ \t]+(\w+)|import[ \t]+((?:\\\n|[^\n#;])+))")


class Package:
    def __init__(self, name: str, spec: importlib.machinery.ModuleSpec) -> None:
        self.name = name
        # As the runner's `_SentModules` has them.
        self.modules: dict[str, tuple[str | None, bytes | None, str | None]] = {}
        self._stamps: dict[str, object] = {}
        self._size = 0
        for folder in spec.submodule_search_locations or ():
            self._add_folder(name, folder)
        if spec.submodule_search_locations is None and spec.origin:
            self._add_file(name, spec.origin, None)
        found = sorted(self.modules.items())
        # What is compiled does not travel, and counts by its file's size and time.
        contents = [
            (each, self._stamps[path or ""] if text is None else text) for each, (path, text, _) in found
        ]
        self.digest = hashlib.sha256(repr(contents).encode()).hexdigest()
        self.imports = {each for _, (_, text, _) in found for each in _imported(text or b"")}

    def is_current(self) -> bool:
        return all(_stamp(path) == stamp for path, stamp in self._stamps.items())

    def _add_folder(self, name: str, folder: str) -> None:
        self._stamps[folder], before = _stamp(folder), len(self.modules)
        for entry in (
            sorted(os.scandir(folder), key=lambda entry: entry.name) if os.path.isdir(folder) else ()
        ):
            stem, _, suffix = entry.name.partition(".")
            if entry.name == "__init__.py":
                self._add_file(name, entry.path, folder)
            elif suffix == "py" or f".{suffix}" in importlib.machinery.EXTENSION_SUFFIXES:
                self._add_file(f"{name}.{stem}", entry.path, None)
            elif entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir():
                is_above = Path(folder).resolve().is_relative_to(Path(entry.path).resolve())
                self._add_folder(f"{name}.{stem}", entry.path) if not is_above else None
        if len(self.modules) > before:
            self.modules.setdefault(name, (None, b"", folder))

    def _add_file(self, name: str, path: str, folder: str | None) -> None:
        self._stamps[path] = _stamp(path)
        if os.path.isfile(path):
            source = Path(path).read_bytes() if path.endswith(".py") else None
            self.modules[name] = path, source, folder
            self._size += len(source or b"")
        if self._size > MAX_PACKAGE_BYTES:
            limit = f"{MAX_PACKAGE_BYTES // 2**20} MB"
            raise pickle.PicklingError(
                f"the package {self.name} has over {limit} of source; install it instead"
            )


class OwnModules:
    def __init__(self) -> None:
        self._packages: dict[str, Package] = {}
        self._installed: set[str] = set()

    def reached_from(self, names: Iterable[str]) -> tuple[list[Package], list[str]]:
        """The own packages that these top-level modules are or import, and the installed ones."""
        own, installed, seen = [], [], set(waiting := list(names))
        while waiting:
            name = waiting.pop()
            if package := self._find(name):
                own.append(package)
                waiting += package.imports - seen
                seen |= package.imports
            elif name in self._installed:
                installed.append(name)
        return sorted(own, key=lambda package: package.name), sorted(installed)

    def _find(self, name: str) -> Package | None:
        if name in self._installed or name in ("__main__", "roost") or name in sys.builtin_module_names:
            return None
        if (known := self._packages.get(name)) is None or not known.is_current():
            try:
                spec = importlib.util.find_spec(name)
            except (ImportError, ValueError):
                spec = None
            if spec is None:
                return None
            places = [*(spec.submodule_search_locations or ()), *([spec.origin or ""] * spec.has_location)]
            if not places or any(map(_is_installed, places)):
                self._installed.add(name)
                return None
            known = self._packages[name] = Package(name, spec)
        return known if known.modules else None


@functools.cache
def versions(module: str) -> list[str]:
    """Of the distributions that provide a top-level module."""
    if module in sys.stdlib_module_names:
        return []
    return [
        f"{name} {importlib.metadata.version(name)}" for name in sorted(set(_providers().get(module, ())))
    ]


_providers = functools.cache(importlib.metadata.packages_distributions)


def _is_installed(path: str) -> bool:
    standard = os.path.dirname(os.__file__) + os.sep
    return path.startswith(standard) or not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _imported(source: bytes) -> Iterable[str]:
    for package, listed in _IMPORTS.findall(source):
        yield from (name.decode() for name in re.findall(rb"(?:^|,)[\s\\]*(\w+)", package or listed))
