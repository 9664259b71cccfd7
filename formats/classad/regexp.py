"""Regular expressions in PCRE's syntax, over bytes, with a bound on the work.

Python's matcher cannot be interrupted and may take exponential time, which would let one job's expression
stop the scheduler. It is used where the pattern's worst case on the given text is small, as it nearly always
is. Otherwise `_Program` does the same backtracking, but never tries a choice twice at one position, and is
charged for each step.
"""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

from roost.formats.classad.run import LimitExceeded, Run
from roost.formats.classad.values import MAX_PATTERN_SIZE, to_bytes

Spans = Sequence[tuple[int, int]]

_MOST_NATIVE_WORK = 50_000_000
_NATIVE_WORK_PER_STEP = 1_000
_FLAGS = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
_REPEATS = ("MAX_REPEAT", "MIN_REPEAT", "POSSESSIVE_REPEAT")

_PCRE_ONLY = re.compile(
    r"(?s)\\Q(.*?)(?:\\E|\Z)|\\.|\[\^?+\]?+(?:\[:\w+:\]|\\.|[^]])*+\]?|\(\?<(?![=!])|\A\^\(\?[imsx]+\)"
)
_MEMBER_OR_RANGE = re.compile(r"(?s)(\[:\w+:\]|\\.|.)(?:-(\[:\w+:\]|\\.|[^]]))?")
_SPELLINGS = {r"\z": r"\Z", r"\Z": r"(?=\n?\Z)", r"\h": r"[ \t]", r"\e": r"\x1b", "(?<": "(?P<"}
_POSIX_CLASSES = {
    "[:alnum:]": "a-zA-Z0-9",
    "[:alpha:]": "a-zA-Z",
    "[:blank:]": r" \t",
    "[:cntrl:]": r"\x00-\x1f\x7f",
    "[:digit:]": "0-9",
    "[:graph:]": "!-~",
    "[:lower:]": "a-z",
    "[:print:]": " -~",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:space:]": r"\s",
    "[:upper:]": "A-Z",
    "[:word:]": r"\w",
    "[:xdigit:]": "0-9a-fA-F",
}


class Regex:
    def __init__(self, source: bytes, flags: int) -> None:
        self._native = re.compile(source, flags)
        self._tree = _parser.parse(source, flags)

    def occurs_in(self, data: bytes, run: Run) -> bool:
        return next(self.matches(data, run), None) is not None

    def matches(self, data: bytes, run: Run) -> Iterator[Spans]:
        """For each match, where it and each of its groups lie; (-1, -1) for a group that took no part."""
        ways, length = _worst_case(self._tree, len(data))
        work = ways * length * (len(data) + 1)
        if work > _MOST_NATIVE_WORK:
            return self._program.matches(data, run)
        run.spend(int(work) // _NATIVE_WORK_PER_STEP)
        return (match.regs for match in self._native.finditer(data))

    @cached_property
    def _program(self) -> "_Program":
        return _Program(self._tree, self._tree.state.flags)


@lru_cache(maxsize=256)
def compile_regex(pattern: str, options: str) -> Regex | None:
    """None for a faulty pattern. Letters that are not options are ignored."""
    if len(pattern) > MAX_PATTERN_SIZE:
        return None
    flags = sum(flag for letter, flag in _FLAGS.items() if letter in options.lower())
    try:
        return Regex(to_bytes(_PCRE_ONLY.sub(_respell, pattern)), flags)
    except (re.error, OverflowError, ValueError):
        return None


def _respell(piece: re.Match[str]) -> str:
    text = piece[0]
    if piece[1] is not None:
        return re.escape(piece[1])
    if text.startswith("["):
        opening = "[^" if text.startswith("[^") else "["
        return opening + _MEMBER_OR_RANGE.sub(_respell_in_class, text.removeprefix(opening))
    if text.startswith("^"):
        return text[1:] + "^"  # Python wants flags first.
    return _SPELLINGS.get(text, text)


def _respell_in_class(piece: re.Match[str]) -> str:
    # Python warns of unescaped punctuation that it may one day take for set operations.
    ends = filter(None, piece.groups())
    return "-".join("\\" + end if end in "[&|~-" else _POSIX_CLASSES.get(end, end) for end in ends)


def _worst_case(tree: Any, size: int) -> tuple[float, float]:
    """How many ways a match may be tried from one position, and the steps that each way must take."""
    ways, length = 1.0, 1.0
    for operation, argument in tree:
        name = str(operation)
        inner_ways, inner_length = 1.0, 1.0
        if name == "BRANCH":
            cases = [_worst_case(branch, size) for branch in argument[1]]
            inner_ways, inner_length = sum(case[0] for case in cases), max(case[1] for case in cases)
        elif name in ("SUBPATTERN", "ASSERT", "ASSERT_NOT"):
            inner_ways, inner_length = _worst_case(argument[-1], size)
        elif name in _REPEATS:
            fewest, most, body = argument
            inner_ways, inner_length = _worst_case(body, size)
            if inner_ways > 1 and most > 1:
                return math.inf, 1.0
            inner_ways *= min(most - fewest, size) + 1
            inner_length *= max(fewest, 1)
        elif name in ("ATOMIC_GROUP", "GROUPREF", "GROUPREF_EXISTS"):
            return math.inf, 1.0
        ways *= inner_ways
        length += inner_length
    return ways, length


class _Program:
    """A pattern as a list of instructions, with counted repeats written out."""

    def __init__(self, tree: Any, flags: int) -> None:
        self.state = tree.state
        self.code: list[list[Any]] = []
        self.emit(tree, flags)
        self.add("accept")
        # With back references, what follows a choice depends on more than the position.
        self.remembers = not any(instruction[0] in ("same", "unless") for instruction in self.code)

    def add(self, *instruction: Any) -> list[Any]:
        if len(self.code) > MAX_PATTERN_SIZE:
            raise LimitExceeded
        self.code.append(list(instruction))
        return self.code[-1]

    def emit(self, tree: Any, flags: int) -> None:
        for operation, argument in tree:
            match str(operation), argument:
                case "SUBPATTERN", (group, on, off, body):
                    self.add("mark", group and 2 * group)
                    self.emit(body, (flags | on) & ~off)
                    self.add("mark", group and 2 * group + 1)
                case "BRANCH", (_, branches):
                    self.emit_branches(branches, flags)
                case "GROUPREF_EXISTS", (group, then, otherwise):
                    test = self.add("unless", group, None)
                    self.emit(then, flags)
                    leave = self.add("jump", None)
                    test[2] = len(self.code)
                    self.emit(otherwise or (), flags)
                    leave[1] = len(self.code)
                case "GROUPREF", group:
                    self.add("same", group, bytes.lower if flags & re.IGNORECASE else bytes)
                case "ATOMIC_GROUP", body:
                    self.emit_inner("ATOMIC_GROUP", 0, body, flags)
                case "POSSESSIVE_REPEAT", _:
                    self.emit_inner("ATOMIC_GROUP", 0, [("MAX_REPEAT", argument)], flags)
                case ("ASSERT" | "ASSERT_NOT") as kind, (direction, body):
                    self.emit_inner(kind, body.getwidth()[0] if direction < 0 else 0, body, flags)
                case ("MAX_REPEAT" | "MIN_REPEAT") as kind, (fewest, most, body):
                    self.emit_repeat(fewest, most, body, flags, greedy=kind == "MAX_REPEAT")
                case _:
                    single = _parser.SubPattern(_parser.State(), [(operation, argument)])
                    self.add("test", _compiler.compile(single, flags).match)

    def emit_branches(self, branches: list[Any], flags: int) -> None:
        exits = []
        for branch in branches[:-1]:
            choice = self.add("choose", len(self.code) + 1, None)
            self.emit(branch, flags)
            exits.append(self.add("jump", None))
            choice[2] = len(self.code)
        self.emit(branches[-1], flags)
        for leave in exits:
            leave[1] = len(self.code)

    def emit_repeat(self, fewest: int, most: int, body: Any, flags: int, greedy: bool) -> None:
        if fewest > MAX_PATTERN_SIZE:
            raise LimitExceeded
        for _ in range(fewest):
            self.emit(body, flags)
        endless, start, choices = most == _parser.MAXREPEAT, len(self.code), []
        for _ in range(1 if endless else most - fewest):
            choices.append(self.add("choose", len(self.code) + 1))
            self.emit(body, flags)
        if endless:
            self.add("jump", start)
        for choice in choices:
            choice.insert(2 if greedy else 1, len(self.code))

    def emit_inner(self, kind: str, behind: int, body: Any, flags: int) -> None:
        inner = self.add("inner", kind, behind)
        self.emit(body, flags)
        self.add("accept")
        inner.append(len(self.code))

    def matches(self, data: bytes, run: Run) -> Iterator[Spans]:
        start, tried = 0, set[tuple[int, int]]()
        while start <= len(data):
            found = self.follow(0, start, (-1,) * (2 * self.state.groups), data, tried, run)
            if found:
                end, marks = found
                yield [(start, end), *zip(marks[2::2], marks[3::2], strict=True)]
                tried.clear()
            start = max(start + 1, found[0] if found else 0)

    def follow(
        self,
        counter: int,
        at: int,
        marks: tuple[int, ...],
        data: bytes,
        tried: set[tuple[int, int]],
        run: Run,
    ) -> tuple[int, tuple[int, ...]] | None:
        """Where the first match from this instruction and position ends, and the bounds of its groups."""
        pending = [(counter, at, marks)]
        while pending:
            counter, at, marks = pending.pop()
            run.spend(1)
            match self.code[counter]:
                case ["test", test]:
                    if match := test(data, at):
                        pending.append((counter + 1, match.end(), marks))
                case ["choose", first, second]:
                    if not (self.remembers and (counter, at) in tried):
                        tried.add((counter, at))
                        pending += [(second, at, marks), (first, at, marks)]
                case ["jump", to]:
                    pending.append((to, at, marks))
                case ["mark", slot]:
                    pending.append(
                        (counter + 1, at, (*marks[:slot], at, *marks[slot + 1 :]) if slot else marks)
                    )
                case ["unless", group, to]:
                    pending.append((to if marks[2 * group + 1] < 0 else counter + 1, at, marks))
                case ["same", group, fold]:
                    text = data[marks[2 * group] : marks[2 * group + 1]]
                    if marks[2 * group + 1] >= 0 and fold(data[at : at + len(text)]) == fold(text):
                        pending.append((counter + 1, at + len(text), marks))
                case ["inner", kind, behind, after]:
                    found = (
                        self.follow(counter + 1, at - behind, marks, data, set(), run)
                        if at >= behind
                        else None
                    )
                    if found and kind != "ASSERT_NOT":
                        pending.append((after, found[0] if kind == "ATOMIC_GROUP" else at, found[1]))
                    elif not found and kind == "ASSERT_NOT":
                        pending.append((after, at, marks))
                case _:
                    return at, marks
        return None
