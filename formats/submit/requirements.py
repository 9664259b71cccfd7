"""Adds to a job's own requirements the clauses that its requests imply."""

from functools import lru_cache

from roost.formats.classad import Stored, parse, to_stored
from roost.formats.errors import FormatError
from roost.formats.submit.commands import JAVA, LOCAL, SCHEDULER
from roost.formats.submit.draft import Draft
from roost.formats.submit.macros import architecture, operating_system
from roost.formats.submit.values import composed, source

_SAME_FILES = "(TARGET.FileSystemDomain == MY.FileSystemDomain)"
_TRANSFERS = "(TARGET.HasFileTransfer)"
_ON_TARGET_CLOUD = "stringListsIntersect(MY.TargetClouds, TARGET.CloudNames)"
_SYSTEM_NAMES = {"opsys", "opsysandver", "opsyslongname", "opsysshortname", "opsysname", "opsyslegacy"}


def add_requirements(draft: Draft) -> None:
    _add_implied(draft)
    if any(name.lower() == "targetclouds" for name in draft.forced):
        draft.derive("Requirements", lambda own: _with_clause(own, _ON_TARGET_CLOUD), "Requirements")


def _add_implied(draft: Draft) -> None:
    if "Requirements" in draft.forced:
        # +Requirements is taken as it is, but must not let a container's job run outside one.
        draft.derive("Requirements", _with_clause, "Requirements", "runtime_clause")
        return
    requests = ("RequestDisk", "RequestMemory", "RequestCpus", "RequestGPUs", *draft.resources)

    def requirements(
        own: Stored | None, universe: int, should: str, runtime: str | None, *amounts: Stored | None
    ) -> Stored:
        needs = tuple(filter(None, map(_need, requests, amounts)))
        return _combine(None if own is None else source(own), universe, should, runtime, needs)

    inputs = ("Requirements", "JobUniverse", "ShouldTransferFiles", "runtime_clause", *requests)
    draft.derive("Requirements", requirements, *inputs)


def _with_clause(own: Stored, clause: str | None) -> Stored:
    return composed(f"({source(own)}) && {clause}") if clause else own


def _need(attribute: str, request: Stored | None) -> str | None:
    resource = attribute.removeprefix("Request")
    if isinstance(request, str):
        return f"regexp({attribute}, TARGET.{resource})"
    every_machine_has = 1 if resource in ("Cpus", "Memory") else 0
    if request is None or request == {"expr": "undefined"}:
        return None
    is_met = not isinstance(request, dict) and request <= every_machine_has
    return None if is_met else f"(TARGET.{resource} >= {attribute})"


@lru_cache(maxsize=256)
def _combine(
    own: str | None, universe: int, should: str, runtime: str | None, needs: tuple[str, ...]
) -> Stored:
    references = () if own is None else parse(own).references()
    if ("", "requirements") in references or ("my", "requirements") in references:
        raise FormatError("requirements refers to itself. To extend the earlier value, write $(requirements)")
    named = {name for scope, name in references if scope != "my"}
    clauses = [] if own is None else [f"({own})"]
    if universe == JAVA:
        clauses.append("TARGET.HasJava")
    elif "arch" not in named:
        clauses.append(f'(TARGET.Arch == "{architecture()}")')
    if universe != JAVA and not runtime and not named & _SYSTEM_NAMES:
        clauses.append(f'(TARGET.OpSys == "{operating_system()}")')
    clauses += [runtime, *needs] if runtime else needs
    if universe not in (LOCAL, SCHEDULER):
        clauses += _file_access(should, named)
    return to_stored(parse(" && ".join(clauses)))


def _file_access(should: str, named: set[str]) -> list[str]:
    if should == "NO":
        return [] if "filesystemdomain" in named else [_SAME_FILES]
    if "hasfiletransfer" in named:
        return []
    return [
        _TRANSFERS if should == "YES" or "filesystemdomain" in named else f"({_SAME_FILES} || {_TRANSFERS})"
    ]
