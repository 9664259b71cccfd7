"""What the scheduler must know of apps: the instances to queue, and where the others run."""

from collections import Counter
from collections.abc import Mapping

from roost.events import models as ev
from roost.formats.classad import ERROR, UNDEFINED, unparse
from roost.services.state.run import Machine, Run


def value_on(machine: Machine, attribute: str) -> str | None:
    """A machine's attribute as text, or None if it has none."""
    if attribute.lower() == "machine":
        return machine.name
    value = machine.ad.evaluate(attribute)
    return (
        None if value is UNDEFINED or value is ERROR else value if isinstance(value, str) else unparse(value)
    )


class Instances:
    def __init__(self) -> None:
        # Those that have no cluster yet.
        self.asked: dict[tuple[str, int], ev.InstanceAsked] = {}
        self._runs: dict[str, dict[Run, ev.InstanceAsked]] = {}
        self._groups: dict[tuple[str, str], dict[str | None, list[tuple[Run, ev.InstanceAsked]]]] = {}

    def add(self, run: Run, instance: ev.InstanceAsked) -> None:
        self._runs.setdefault(instance.app, {})[run] = instance
        self.regroup()

    def discard(self, run: Run, instance: ev.InstanceAsked) -> None:
        del self._runs[instance.app][run]
        if not self._runs[instance.app]:
            del self._runs[instance.app]
        self.regroup()

    def regroup(self) -> None:
        self._groups.clear()

    def by_value(
        self, app: str, attribute: str, machines: Mapping[str, Machine]
    ) -> dict[str | None, list[tuple[Run, ev.InstanceAsked]]]:
        """An app's runs, less those on silent machines, which would keep their own replacements out."""
        if (app, attribute) not in self._groups:
            groups = self._groups[app, attribute] = {}
            for run, instance in self._runs.get(app, {}).items():
                if not (machine := machines[run.match.machine]).is_silent:
                    groups.setdefault(value_on(machine, attribute), []).append((run, instance))
        return self._groups[app, attribute]

    def crowding(
        self, like: ev.InstanceAsked, attribute: str, machines: Mapping[str, Machine]
    ) -> Counter[str | None]:
        """How many of the same version stay at each value. Older ones leave, so they must not skew it."""
        return Counter(
            value
            for value, group in self.by_value(like.app, attribute, machines).items()
            for run, instance in group
            if instance.version == like.version and not run.eviction
        )
