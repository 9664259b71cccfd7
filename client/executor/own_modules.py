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

from roost.client.executor.runner.modules import Sources

MAX_PACKAGE_BYTES = 64 * 2**20
# It finds a few too many, in strings and comments, which is harmless.
_IMPORTS = re.compile(rb"(?m)(?:^|[;:])[ \t]*(?:from[ \t]+(\w+)|import[ \t]+((?:\\\n|[^\n#;])+))")


class Package:
    def __init__(self, name: str, spec: importlib.machinery.ModuleSpec) -> None:
        self.name = name
        self.modules: Sources = {}
        self._stamps: dict[str, object] = {}
        self._size = 0
        if sent := getattr(spec.loader, "sent_package", None):
            # This process is a worker, whose machine may not have the files.
            self.modules = sent
        elif spec.submodule_search_locations is not None:
            for folder in spec.submodule_search_locations:
                self._add_folder(name, folder)
        elif spec.origin:
            self._add_file(name, spec.origin, None)
        contents: list[tuple[str, object]] = []
        self.imports: set[str] = set()
        for module, (path, source, _) in sorted(self.modules.items()):
            # What is compiled does not travel, and counts by its file's size and time.
            contents.append((module, _stamp(path or "") if source is None else source))
            self.imports.update(_imported(source or b""))
        self.digest = hashlib.sha256(repr(contents).encode()).hexdigest()

    def is_current(self) -> bool:
        return all(_stamp(path) == stamp for path, stamp in self._stamps.items())

    def _add_folder(self, name: str, folder: str) -> None:
        self._stamps[folder] = _stamp(folder)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            return  # Nothing can be imported from it either.
        before = len(self.modules)
        for entry in entries:
            stem, _, suffix = entry.name.partition(".")
            if entry.name == "__init__.py":
                self._add_file(name, entry.path, folder)
            elif suffix == "py" or f".{suffix}" in importlib.machinery.EXTENSION_SUFFIXES:
                self._add_file(f"{name}.{stem}", entry.path, None)
            elif entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir():
                is_link_back = Path(folder).resolve().is_relative_to(Path(entry.path).resolve())
                if not is_link_back:
                    self._add_folder(f"{name}.{stem}", entry.path)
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
        self._releases: dict[str, list[str]] = {}

    def reached_from(self, names: Iterable[str]) -> tuple[list[Package], list[str]]:
        """The own packages that these top-level modules are or import, and the installed ones."""
        own, installed = [], []
        waiting = list(names)
        seen = set(waiting)
        while waiting:
            name = waiting.pop()
            if package := self._find(name):
                own.append(package)
                waiting += package.imports - seen
                seen |= package.imports
            elif name in self._installed:
                installed.append(name)
        return sorted(own, key=lambda package: package.name), sorted(installed)

    def releases(self, installed: Iterable[str]) -> list[str]:
        """What tells these installed modules from other releases of them."""
        found: set[str] = set()
        for module in installed:
            if module not in self._releases:
                self._releases[module] = _releases(module)
            found.update(self._releases[module])
        return sorted(found)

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
            places = list(spec.submodule_search_locations or ())
            if spec.has_location and spec.origin:
                places.append(spec.origin)
            if not places or any(map(_is_installed, places)):
                self._installed.add(name)
                return None
            known = self._packages[name] = Package(name, spec)
        return known if known.modules else None


def _releases(module: str) -> list[str]:
    if module in sys.stdlib_module_names:
        return []
    if module not in _providers():
        _providers.cache_clear()  # It may have been installed since.
    found = []
    for name in _providers().get(module, ()):
        for distribution in importlib.metadata.distributions(name=name):
            found.append(f"{name} {distribution.version} {_digest_of_files(distribution)}")
    return found


def _digest_of_files(distribution: importlib.metadata.Distribution) -> str:
    """A package that is under development is installed again and again with one version."""
    lines = (distribution.read_text("RECORD") or "").splitlines()
    # Scripts, metadata and compiled Python tell where and how it was installed.
    files = [line for line in lines if not re.search(r"^\.\./|\.dist-info/|\.pyc,", line)]
    return hashlib.sha256("\n".join(sorted(files)).encode()).hexdigest()


_providers = functools.cache(importlib.metadata.packages_distributions)


def _is_installed(path: str) -> bool:
    """`path` is a top-level module or package."""
    if path.startswith(os.path.dirname(os.__file__) + os.sep):
        return True
    return not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep)) or _is_in_pip_target(path)


def _is_in_pip_target(path: str) -> bool:
    """As after `pip install --target`, into a folder that a worker's PYTHONPATH names too."""
    folder, name = os.path.split(path)
    if folder not in map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep)):
        return False
    records = (each.read_text("RECORD") or "" for each in importlib.metadata.distributions(path=[folder]))
    return any(re.search(rf"(?m)^{re.escape(name)}[/,]", record) for record in records)


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _imported(source: bytes) -> Iterable[str]:
    for package, listed in _IMPORTS.findall(source):
        yield from (name.decode() for name in re.findall(rb"(?:^|,)[\s\\]*(\w+)", package or listed))
