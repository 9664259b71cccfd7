"""`roost replay`: stepping through the log, at a prompt or from a script."""

import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any

import typer

from roost.cli import options
from roost.cli.history.log import describe
from roost.cli.terminal import output, prompt, tables, words
from roost.cli.terminal.output import Styled
from roost.cli.workflows import tables as dag_tables
from roost.client.replay import Replay, State
from roost.events.errors import RoostError
from roost.protocol.rows import Step

ROWS_IN_TEXT = 10
FARTHEST = 10**15
MOVES = "forward N (f), back N (b), goto POSITION|TIME (g), start, end, quit (q)"

Move = Callable[[Replay], Step]


def replay(
    jobs: options.Jobs = None,
    goto: Annotated[str | None, typer.Option(metavar="WHEN", help="Go to a position or time.")] = None,
    forward: Annotated[int | None, typer.Option(min=0, metavar="N", help="Then go forward.")] = None,
    back: Annotated[int | None, typer.Option(min=0, metavar="N", help="Then go back.")] = None,
    limit: options.Limit = None,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """Step through the events of the pool or of some jobs, and see the state at each.

    Moves come from the options, else from standard input: a prompt on a terminal, or one move a line.
    They are `forward N`, `back N`, `goto WHEN`, `start` and `end`. `--at` says where to begin.
    """
    start = options.moment(at)
    given = {"goto": goto, "forward": forward, "back": back}
    lines = [f"{move} {amount}" for move, amount in given.items() if amount is not None]
    is_interactive = not lines and sys.stdin.isatty()
    if is_interactive and as_json:
        raise RoostError("--json needs its moves as options or on standard input, as in --goto 12")
    with options.views(file) as source:
        options.require_known(source, jobs)
        place = source.replay(jobs)
        first = place.current() if start is None else place.goto(start)
        rows = ROWS_IN_TEXT if limit is None else limit
        if is_interactive:
            _converse(place, first, rows)
            return
        moves = _script(lines or re.split("[;\n]", prompt.piped_text()))
        if moves:
            steps: Iterable[Step] = (move(place) for move in moves)
        else:
            steps = [first] if start is not None else (place.forward() for _ in range(first.total))
        if as_json:
            output.json_array([{**vars(step), **vars(place.state(limit))}] for step in steps)
            return
        for step in steps:
            _show(step, place.state(rows))


def _script(lines: Iterable[str]) -> list[Move]:
    """All moves are read before any is made, so that a fault leaves no half of an answer."""
    moves = []
    for line in lines:
        if line.strip() and not line.lstrip().startswith("#"):
            if (move := _parse(line)) is None:
                break
            moves.append(move)
    return moves


def _parse(line: str) -> Move | None:
    """None for `quit`."""
    word, *rest = line.split()
    match word.lower(), rest:
        case "forward" | "f" | "next" | "n", [] | [_]:
            steps = _count(rest)
            return lambda place: place.forward(steps)
        case "back" | "b", [] | [_]:
            steps = _count(rest)
            return lambda place: place.back(steps)
        case "goto" | "g", [_, *_]:
            target = options.position_or_time(" ".join(rest))
            return lambda place: place.goto(target)
        case "start", []:
            return lambda place: place.goto(0)
        case "end", []:
            return lambda place: place.forward(FARTHEST)
        case "quit" | "q" | "exit", []:
            return None
    raise RoostError(f"{line.strip()!r} is not a move. The moves are {MOVES}")


def _count(given: list[str]) -> int:
    if given and not re.fullmatch("[0-9]{1,15}", given[0]):
        raise RoostError(f"{given[0]!r} is not a number of steps")
    return int(given[0]) if given else 1


def _converse(place: Replay, step: Step, rows: int) -> None:
    output.say(f"Moves: {MOVES}")
    output.say("An empty line goes forward one event.")
    output.say()
    _show(step, place.state(rows))
    while True:
        with prompt.carrying_on():
            line = prompt.ask(f"replay {step.count}/{step.total}> ")
            if line is None or (move := _parse(line.strip() or "forward")) is None:
                return
            step = move(place)
            _show(step, place.state(rows))


def _show(step: Step, state: State) -> None:
    heading = f"Event {step.count} of {step.total}"
    if step.event is None:
        output.say(Styled(heading, "bold"), ": nothing has happened yet.")
        output.say()
        return
    output.say(Styled(heading, "bold"), f", position {step.position}, {words.timestamp(step.event.at)}")
    output.say(*describe(step.event))
    counted = words.totals(
        state.summary, "idle", "running", "suspended", "held", "succeeded", "failed", "removed"
    )
    unlisted = sum(counted.values()) - len(state.queue) - len(state.history)
    more = f" ({unlisted} not listed; see --limit)" if unlisted > 0 else ""
    output.say(f"Jobs: {words.counts(counted) or 'none'}{more}.")
    now = step.event.at
    sections: list[tuple[list[Any], Callable[[Any], None]]] = [
        (state.workflows, partial(dag_tables.show_workflows, now=now)),
        (state.nodes, partial(dag_tables.show_nodes, now=now)),
        ([tables.queue_row(job, now) for job in state.queue], tables.queue_table().show),
        ([tables.history_row(job) for job in state.history], tables.history_table().show),
        (state.runs, tables.show_runs),
        (state.machines, tables.show_machines),
    ]
    for rows, show in sections:
        if rows:
            output.say()
            show(rows)
    output.say()
