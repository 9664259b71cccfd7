"""The attributes of one queue statement's jobs while they are being worked out, and where each came from."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

from roost.formats.classad import Stored
from roost.formats.errors import FormatError, show
from roost.formats.submit.attributes import POOL_OWNED, WELL_KNOWN
from roost.formats.submit.columns import Column, combinations, each
from roost.formats.submit.commands import COMMANDS, SPELLINGS
from roost.formats.submit.errors import Place, Warnings, closest
from roost.formats.submit.macros import Macros
from roost.formats.submit.quoting import SPACE, split_old_environment, split_words, variables
from roost.formats.submit.syntax import Assignment
from roost.formats.submit.unsupported import REFUSED_ATTRIBUTES, UNSUPPORTED, asks_for_nothing
from roost.formats.submit.values import (
    amount,
    expression,
    first_and_further_sizes,
    mount_points,
    port_list,
    remaps,
    signal_number,
    source,
)

Values: TypeAlias = Column[Stored | None]

_ATTRIBUTE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RESOURCE = re.compile(r"request_(?!(?:cpu|gpu)$)[a-z][a-z0-9_]+")
UNDEFINED = {"expr": "undefined"}
PROCESS_CHECKPOINTS = "WantProcessCheckpoints"

# What a worker reads without evaluating it, so that +Name must give it as a literal.
_LITERAL_TYPES: dict[str, type] = {
    **dict.fromkeys(("Cmd", "Iwd", "In", "Out", "Err", "UserLog", "Args", "Arguments", "Environment"), str),
    **dict.fromkeys(
        ("Env", "TransferInput", "TransferOutput", "TransferOutputRemaps", "TransferCheckpoint"), str
    ),
    **dict.fromkeys(("ShouldTransferFiles", "WhenToTransferOutput", "JarFiles", "JavaVMArguments"), str),
    **dict.fromkeys(("ContainerImage", "DockerImage", "HostPorts", "StartFromCheckpoint"), str),
    **dict.fromkeys(("OutputDestination", "OutputDirectory", "X509UserProxy", "MountUnderScratch"), str),
    **dict.fromkeys(("CommonInputFiles", "PublicInputFiles", "RemoteIwd"), str),
    **dict.fromkeys(
        ("JobUniverse", "JobUmask", "JobPrio", "JobMaterializeLimit", "JobMaterializeMaxIdle"), int
    ),
}

# What the pool will do with a literal given by +Name. Trying it now reports a fault against its line.
_READERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("Arguments", "JavaVMArguments"), split_words),
    **dict.fromkeys(("KillSig", "RemoveKillSig", "HoldKillSig", "CheckpointSig"), signal_number),
    **dict.fromkeys(
        ("RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs", "RequestPorts"),
        lambda value: amount(source(value)),
    ),
    "Environment": lambda text: variables(split_words(text)),
    "Env": lambda text: variables(split_old_environment(text)),
    "TransferOutputRemaps": remaps,
    "HostPorts": port_list,
    "MountUnderScratch": mount_points,
}


class Draft:
    def __init__(self, queue_place: Place, warnings: Warnings, spellings: dict[str, str]) -> None:
        self.attributes: dict[str, Values] = {}
        self.settings: dict[str, Values] = {}
        self.forced: set[str] = set()  # Set by +Name, and therefore taken as they are.
        self.resources: list[str] = []  # The attributes of request_NAME commands for custom resources.
        self.given: list[Assignment] = []
        self.warnings = warnings
        self._queue_place = queue_place
        self._places: dict[str, Place] = {}
        self._spellings = spellings  # Of the user's own attributes, shared by all queue statements.

    def __getitem__(self, name: str) -> Values:
        return self._table(name).get(name)

    def place(self, *names: str) -> Place:
        """The line behind the first of these attributes or settings that has one."""
        return next((self._places[name] for name in names if name in self._places), self._queue_place)

    def compute(self, rule: Callable[..., Any], *names: str) -> Any:
        """Apply the rule to each job's values of these names. The first one given takes any blame."""
        with self.place(*names):
            return each(rule, *(self[name] for name in names))

    def derive(self, attribute: str, rule: Callable[..., Stored | None], *names: str) -> None:
        self.attributes[attribute] = self.compute(rule, *names)
        if (place := self.place(*names)) is not self._queue_place:
            self._places.setdefault(attribute, place)

    def default(self, attribute: str, value: Stored) -> None:
        given = self.attributes.get(attribute)
        if given is None or given == UNDEFINED:
            self.attributes[attribute] = value
        elif isinstance(given, list):
            self.attributes[attribute] = [value if own is None or own == UNDEFINED else own for own in given]

    def read(self, assignments: list[Assignment], macros: Macros) -> None:
        """Take in every assignment that is a command or an attribute. The rest are plain macros."""
        self.given = assignments
        # A command's usual name wins over its other spellings, and +Name wins over both.
        for assignment in sorted(assignments, key=lambda one: one.name.lower() not in COMMANDS):
            name = assignment.name.lower()
            if name in SPELLINGS:
                self._read_command(SPELLINGS[name], assignment, macros)
            elif _RESOURCE.fullmatch(name):
                self._read_resource(assignment, macros)
            # With any other value it is a macro, as in many files that name a model's checkpoint.
            elif name == "checkpoint" and assignment.value.strip().lower() == "process":
                macros.value(assignment.name, assignment.place)  # It then counts as used.
                self.attributes[PROCESS_CHECKPOINTS] = True
                self._places[PROCESS_CHECKPOINTS] = assignment.place
        for assignment in assignments:
            if assignment.name[:3].lower() == "my.":
                self._read_attribute(assignment, macros)

    def _read_command(self, name: str, assignment: Assignment, macros: Macros) -> None:
        attribute, read, _ = COMMANDS[name]
        if attribute in self._places:
            return
        text = _text(assignment, macros)
        if not text:
            return
        if name in UNSUPPORTED:
            self._decline(name, assignment, text)
        if attribute is None or name in UNSUPPORTED:
            return
        try:
            if name in ("request_memory", "request_disk"):
                text = self._read_further_sizes(f"retry_{name}", text, assignment.place)
            values: Values = each(lambda one: read(one) if one else None, text)
        except FormatError as fault:
            raise assignment.place.error(f"{assignment.name}: {fault}") from None
        self._table(attribute)[attribute] = values
        self._places[attribute] = assignment.place

    def _decline(self, name: str, assignment: Assignment, text: Column[str]) -> None:
        if not all(asks_for_nothing(one) for (one,) in combinations(text)):
            _, advice, is_refused = UNSUPPORTED[name]
            message = f"{name} is an HTCondor command that Roost does not honour. {advice}"
            if is_refused:
                raise assignment.place.error(message)
            self.warnings.add(assignment.place, message)

    def _read_further_sizes(self, retry: str, text: Column[str], place: Place) -> Column[str]:
        """Returns the first size."""
        if not any("," in one for (one,) in combinations(text)):
            return text
        read, sizes = COMMANDS[retry].read, each(first_and_further_sizes, text)
        if (further := each(lambda both: read(both[1]) if both[1] else None, sizes)) is not None:
            self.settings[retry], self._places[retry] = further, place
        return each(lambda both: both[0], sizes)

    def _read_resource(self, assignment: Assignment, macros: Macros) -> None:
        resource = assignment.name.partition("_")[2]
        attribute = self._spelling(f"Request{resource}")
        meant = closest(resource, ("cpus", "memory", "disk", "gpus", "ports"), cutoff=0.7)
        if unmet := next(
            (one for one in self.given if one.name.lower() == f"require_{resource.lower()}"), None
        ):
            raise unmet.place.error(f"only GPUs have properties. Move {unmet.name} into requirements")
        text = _text(assignment, macros)
        try:
            values = each(_custom_request, text)
        except FormatError as fault:
            advice = f". Did you mean request_{meant}?" if meant else ""
            raise assignment.place.error(f"{assignment.name}: {fault}{advice}") from None
        if values is not None:
            self.attributes[attribute], self._places[attribute] = values, assignment.place
            self.resources.append(attribute)
            if meant:
                self.warnings.add(
                    assignment.place,
                    f"{assignment.name} keeps the job idle until a machine has the resource {resource}. "
                    f"Did you mean request_{meant}?",
                )

    def _read_attribute(self, assignment: Assignment, macros: Macros) -> None:
        name, place = self._spelling(assignment.name[3:]), assignment.place
        if not _ATTRIBUTE_NAME.fullmatch(name):
            raise place.error(
                f"{show(name)} cannot name an attribute. Use a letter, then letters, digits or '_'"
            )
        text = _text(assignment, macros)
        try:
            values: Values = each(expression, text)
        except FormatError as fault:
            raise place.error(f"+{name}: {fault}") from None
        if values == UNDEFINED and (name in POOL_OWNED or name in _LITERAL_TYPES):
            return
        if name in POOL_OWNED:
            raise place.error(f"only the pool sets {name}. Remove this line, or choose another name")
        if (advice := REFUSED_ATTRIBUTES.get(name.lower())) and any(
            value and value != UNDEFINED for (value,) in combinations(values)
        ):
            raise place.error(f"HTCondor acts on +{name}, and Roost does not. {advice}")
        kind = _LITERAL_TYPES.get(name)
        if kind and any(
            type(value) is not kind for value in (values if isinstance(values, list) else [values])
        ):
            raise place.error(
                f"+{name} must be {'text in double quotes' if kind is str else 'a whole number'}"
            )
        if name in _READERS:
            with place:
                each(lambda value: isinstance(value, dict) or bool(_READERS[name](value)), values)
        self.attributes[name], self._places[name] = values, place
        self.forced.add(name)

    def _table(self, name: str) -> dict[str, Values]:
        return self.attributes if name[0].isupper() else self.settings

    def _spelling(self, name: str) -> str:
        return WELL_KNOWN.get(name.lower()) or self._spellings.setdefault(name.lower(), name)


def _custom_request(text: str) -> Stored | None:
    """An amount, or a string for the machine's attribute to match."""
    if not text:
        return None
    return value if isinstance(value := expression(text), str | bool) else amount(text)


def _text(assignment: Assignment, macros: Macros) -> Column[str]:
    return each(str.strip, macros.value(assignment.name, assignment.place), SPACE)
