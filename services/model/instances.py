"""What the scheduler must know of apps: the instances to queue, and where the others run."""

from collections.abc import Mapping

from roost.events import models as ev
from roost.formats.classad import ERROR, UNDEFINED, unparse
from roost.services.model.run import Machine, Run

# For each value of a machine attribute, the runs on machines that have it.
Groups = dict[str | None, dict[Run, ev.InstanceAsked]]


class Instances:
    def __init__(self, machines: Mapping[str, Machine]) -> None:
        # Those that have no cluster yet.
        self.asked: dict[tuple[str, int], ev.InstanceAsked] = {}
        self._machines = machines
        self._runs: dict[str, dict[Run, ev.InstanceAsked]] = {}
        # These two are made as they are needed, and last until a machine changes.
        self._values: dict[tuple[str, str], str | None] = {}
        self._groups: dict[str, dict[str, Groups]] = {}

    def add(self, run: Run, instance: ev.InstanceAsked) -> None:
        self._runs.setdefault(instance.app, {})[run] = instance
        for attribute, groups in self._groups.get(instance.app, {}).items():
            self._put(groups, attribute, run, instance)

    def discard(self, run: Run, instance: ev.InstanceAsked) -> None:
        del self._runs[instance.app][run]
        if not self._runs[instance.app]:
            del self._runs[instance.app]
        self._groups.pop(instance.app, None)

    def regroup(self) -> None:
        self._values.clear()
        self._groups.clear()

    def value_on(self, machine: Machine, attribute: str) -> str | None:
        """A machine's attribute as text, or None if it has none."""
        if (key := (machine.name, attribute)) not in self._values:
            value = machine.name if attribute.lower() == "machine" else machine.ad.evaluate(attribute)
            is_known = value is not UNDEFINED and value is not ERROR
            self._values[key] = value if isinstance(value, str) else unparse(value) if is_known else None
        return self._values[key]

    def by_value(self, app: str, attribute: str) -> Groups:
        """An app's runs, less those on silent machines, which would keep their own replacements out."""
        if app not in self._runs:
            return {}
        if attribute not in (known := self._groups.setdefault(app, {})):
            known[attribute] = {}
            for run, instance in self._runs[app].items():
                self._put(known[attribute], attribute, run, instance)
        return known[attribute]

    def _put(self, groups: Groups, attribute: str, run: Run, instance: ev.InstanceAsked) -> None:
        if not (machine := self._machines[run.match.machine]).is_silent:
            groups.setdefault(self.value_on(machine, attribute), {})[run] = instance
