"""The recorded outcomes of recent commands, so that a repeat is answered and not carried out again."""

from typing import Any

from roost.events.models import CommandAnswered

# A client resends for a minute at most, and a service takes a few hundred commands a second.
MAX_REMEMBERED = 100_000


class Answers:
    def __init__(self) -> None:
        self._outcomes: dict[tuple[str, str], dict[str, Any]] = {}

    def remember(self, event: CommandAnswered) -> None:
        self._outcomes[event.by, event.command_id] = event.outcome
        if len(self._outcomes) > 2 * MAX_REMEMBERED:
            self._outcomes = dict(list(self._outcomes.items())[-MAX_REMEMBERED:])

    def to(self, user: str, command_id: str) -> dict[str, Any] | None:
        return self._outcomes.get((user, command_id))
