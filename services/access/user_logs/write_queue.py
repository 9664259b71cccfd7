"""Taking turns to write one account's user logs, such that a stuck mount gets only a few of the threads."""

from collections import Counter
from collections.abc import Callable, Collection

from roost.services.access.agenda import Agenda, Plan, Slots, Timer, Waiting

AT_ONCE = 4
# A write that takes longer gives up its turn.
SLOW_S = 0.5
# With this many slow entries, a folder is taken to be on a stuck mount.
MAX_SLOW_IN_FOLDER = 8
MAX_SLOW = 32


class WriteQueue:
    def __init__(self, agenda: Agenda) -> None:
        self._agenda, self._turns, self._aside = agenda, Slots(agenda, AT_ONCE), Waiting()
        self._slow: list[str] = []
        self._stuck_folders: tuple[str, ...] = ()

    def run(self, path: str, write: Plan[None], stalled: Callable[[], None]) -> Plan[None]:
        """`stalled` is told if the write is slow, or must stand aside."""

        def give_up_turn() -> None:
            self._slow.append(path)
            self._stuck_folders = stuck_folders(self._slow)
            self._turns.give()
            stalled()

        yield from self._turns.take()
        while path.startswith(self._stuck_folders):
            self._turns.give()
            stalled()
            yield self._aside
            yield from self._turns.take()
        (timer := Timer(self._agenda)).set(SLOW_S, give_up_turn)
        yield from write
        if timer.is_set:
            timer.cancel()
            self._turns.give()
        else:
            self._slow.remove(path)
            was_stuck, self._stuck_folders = self._stuck_folders, stuck_folders(self._slow)
            if self._stuck_folders != was_stuck:
                self._agenda.wake(self._aside)


def stuck_folders(slow: Collection[str]) -> tuple[str, ...]:
    """Told from the names alone, since to ask the file system would hang too."""
    if len(slow) >= MAX_SLOW:
        return ("",)
    split = [tuple(path.split("/")) for path in slow]
    entries = {names[:end] for names in split for end in range(2, len(names) + 1)}
    counts = Counter("/".join(entry[:-1]) + "/" for entry in entries)
    return tuple(sorted(folder for folder, count in counts.items() if count >= MAX_SLOW_IN_FOLDER))
