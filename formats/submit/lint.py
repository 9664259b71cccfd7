"""Warnings about lines that do nothing, and about names that nothing defines."""

import re
from collections.abc import Iterable
from itertools import pairwise

from roost.formats.classad import parse
from roost.formats.errors import show
from roost.formats.submit.attributes import FROM_MATCHES, NEVER_SET, WELL_KNOWN
from roost.formats.submit.commands import COMMANDS, SPELLINGS
from roost.formats.submit.draft import Draft
from roost.formats.submit.errors import Place, Warnings, closest
from roost.formats.submit.items import Items
from roost.formats.submit.macros import Definitions, Session
from roost.formats.submit.syntax import Assignment
from roost.formats.submit.unsupported import is_without_effect
from roost.formats.submit.values import duration

# Suggestions are slow to find, and no one reads more than this many.
_MOST_REPORTED = 30

# DAGs define these for every node, whether or not it uses them.
_NODE_MACROS = {
    "job",
    "node_name",
    "retry",
    "dag_status",
    "failed_count",
    "dag_parent_names",
    "dag_node_name",
}
_JOB_MACROS = ("Process", "ProcId", "Cluster", "ClusterId", "ItemIndex")

# Common mistakes whose nearest spelling is not the command that was meant.
_HABITS = {
    "checkpoint": "checkpoint = process",
    "num_retries": "max_retries",
    "retries": "max_retries",
    "when_to_transfer_files": "when_to_transfer_output",
}

# Evaluated against the job ad alone, so every name in them must be a job attribute.
_POLICIES = {
    command.attribute: name
    for name, command in COMMANDS.items()
    if command.attribute
    and (
        command.read is duration
        or re.match("periodic_|on_exit_|allowed_|deferral_|leave_in|retry_until|retry_request|request_", name)
    )
}


def undefined_attributes(draft: Draft) -> None:
    own = {name.lower(): name for name in draft.attributes}
    for attribute, command in _POLICIES.items():
        values = draft[attribute]
        value = values[0] if isinstance(values, list) else values
        if not isinstance(value, dict):
            continue
        for scope, name in sorted(parse(value["expr"]).references())[:_MOST_REPORTED]:
            is_kept = (name in WELL_KNOWN and name not in NEVER_SET) or name.startswith(FROM_MATCHES)
            if scope == "target" or name in own or is_kept:
                continue
            if name in NEVER_SET:
                instead = NEVER_SET.get(name)
                fault = "which HTCondor sets and Roost does not" + (f". Use {instead}" if instead else "")
            else:
                meant = closest(name, [*WELL_KNOWN.values(), *own.values()])
                fault = f"which nothing defines{_suggest(meant)}"
            typed = re.search(rf"\b{re.escape(name)}\b", value["expr"], re.IGNORECASE)
            draft.warnings.add(
                draft.place(attribute), f"{command} names {typed[0] if typed else name}, {fault}"
            )


def unused_lines(
    assignments: Iterable[Assignment], variables: Iterable[Assignment], session: Session, warnings: Warnings
) -> None:
    latest = {assignment.name.lower(): assignment for assignment in assignments}
    unused = [one for name, one in latest.items() if not _is_read(name, session)]
    for place, name, _ in unused[:_MOST_REPORTED]:
        if not is_without_effect(name):
            meant = _HABITS.get(name.lower()) or closest(name, COMMANDS, cutoff=0.7)
            warnings.add(place, f"{name} is neither a command nor a macro that is used{_suggest(meant)}")
    for place, name, _ in list(variables)[:_MOST_REPORTED]:
        latest[name.lower()] = Assignment(place, name, "")
        if not _is_read(name.lower(), session) and (meant := closest(name, COMMANDS, cutoff=0.85)):
            warnings.add(place, f"{name} is neither a command nor a variable that is used{_suggest(meant)}")
    known = [*_JOB_MACROS, *(one.name for name, one in latest.items() if not _is_read(name, session))]
    for name, place in list(session.undefined.items())[:_MOST_REPORTED]:
        if name.lower() in latest:
            advice = ". Define it above the first queue statement that needs it"
        else:
            meant = closest(name, known)
            advice = _suggest(meant and f"$({meant})") or f". Define it, or write $({name}:) to allow that"
        # A node with no parents has none to name.
        if name.lower() != "dag_parent_names":
            warnings.add(place, f"$({name}) is not defined, so it is empty{advice}")
    for name, place in list(session.unset.items())[:_MOST_REPORTED]:
        warnings.add(
            place, f"$ENV({name}) is not set, so it reads UNDEFINED. Set it, or write $ENV({name}:default)"
        )


def require_columns(undefined: list[tuple[str, Place]], items: Items) -> None:
    """With a table, an undefined macro is a misspelt column, and every job would run without its value."""
    for name, place in undefined:
        if name.lower() not in _NODE_MACROS:
            meant = closest(name, items.variables)
            raise place.error(
                f"$({name}) names no macro, and no column of {items.table}, which has "
                + show(", ".join(items.variables))
                + (
                    _suggest(meant and f"$({meant})")
                    or f". Add the column, or write $({name}:) to allow that"
                )
            )


def changed_executable(at_each_queue: list[Definitions], session: Session, warnings: Warnings) -> None:
    """HTCondor 23 numbers jobs from 0 again there, so a file written for it would get other arguments."""
    lines = [definitions["executable"] for definitions in at_each_queue if "executable" in definitions]
    changed = next((later for earlier, later in pairwise(lines) if earlier.value != later.value), None)
    if changed and session.used & {"process", "procid"}:
        warnings.add(
            changed.place,
            "a new executable starts no new cluster, so $(Process) goes on counting. "
            "$(Step) counts from 0 in each queue statement",
        )


def _is_read(name: str, session: Session) -> bool:
    return name in session.used or name in SPELLINGS or name in _NODE_MACROS or name.startswith("my.")


def _suggest(meant: str | None) -> str:
    return f". Did you mean {meant}?" if meant else ""
