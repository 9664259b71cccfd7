"""What a starting supervisor tells `roost up`, through a pipe: any number of notes, and then how it went."""

import asyncio
import contextlib
import json
import logging
import os
import select
import sys
from collections.abc import Callable
from typing import Literal

import psutil

from roost.services.supervisor.child import Child

NOTE_EVERY_S = 20
# Processes that work less than this in so long are waiting for something, not catching up.
STALL_S, MIN_CPU_S = 80, 2.0
SILENCE_S = 2 * STALL_S

Kind = Literal["note", "ready", "waiting", "failed"]

logger = logging.getLogger(__name__)


def tell(kind: Kind, text: str = "") -> None:
    """Only what comes before the first outcome is heard."""
    if not os.path.sameopenfile(pipe := sys.stdout.fileno(), sys.stderr.fileno()):
        try:
            os.write(pipe, json.dumps([kind, text]).encode() + b"\n")
        except OSError:
            logger.info("nobody waits for the pool to start")
        if kind != "note":
            os.dup2(sys.stderr.fileno(), pipe)


def report(text: str) -> None:
    """Something that the operator must hear of, now or in the problem log."""
    logger.warning("%s", text)
    tell("note", f"warning: {text}.")


def listen(pipe: int, say: Callable[[str], None]) -> tuple[Kind, str] | None:
    """How it went. None if the supervisor ended, or fell silent, without saying."""
    unread = b""
    while select.select([pipe], [], [], SILENCE_S)[0] and (more := os.read(pipe, 2**16)):
        *lines, unread = (unread + more).split(b"\n")
        for kind, text in map(json.loads, lines):
            if kind != "note":
                return kind, text
            say(text)
    return None


async def until_stalled(awaited: Callable[[], list[Child]]) -> list[Child]:
    """Say now and then what the start waits for. Returns those, once they have long done no work."""
    waited_s, worked_at_s, before = 0, 0, dict[int, float]()
    while True:
        await asyncio.sleep(NOTE_EVERY_S)
        waited_s, children = waited_s + NOTE_EVERY_S, awaited()
        names = " and ".join(f"the {each.name}" for each in children)
        tell("note", f"Still waiting for {names}, after {waited_s} s.")
        now = _cpu_s(children)
        if sum(used - before.get(pid, 0) for pid, used in now.items()) >= MIN_CPU_S or any(
            each.is_preparing for each in children
        ):
            worked_at_s, before = waited_s, now
        elif waited_s - worked_at_s >= STALL_S:
            return children


def _cpu_s(children: list[Child]) -> dict[int, float]:
    used = {}
    for pid in filter(None, (each.pid for each in children)):
        with contextlib.suppress(psutil.Error):
            used[pid] = sum(psutil.Process(pid).cpu_times()[:2])
    return used
