"""What a workflow takes from its manager job: its options, its folder, its environment and its umask."""

import posixpath
from functools import cached_property

from roost.formats import dag, submit
from roost.formats.classad import ClassAd, unparse
from roost.services.access.state import ManagerJob


class Manager:
    def __init__(self, job: ManagerJob, inherited: dict[str, str], home: str | None) -> None:
        """`home` is a personal pool's folder. In a shared pool, scripts have their owner's own login."""
        self._job = job
        self.ad = ClassAd.from_stored(job.attributes)
        self.submit_host = job.submit_host
        self.folder = self.text("Iwd") or "/"
        umask = self.ad.get("JobUmask")
        self.umask = umask & 0o777 if isinstance(umask, int) else 0o022
        self._inherited, self._home = inherited, home

    def __reduce__(self) -> tuple[object, ...]:
        return Manager, (self._job, self._inherited, self._home)

    @cached_property
    def options(self) -> dag.Options:
        return dag.Options.from_arguments(submit.argv(self.ad)).as_seen_from(self.folder)

    @cached_property
    def environ(self) -> dict[str, str]:
        # A script that calls Roost must reach this pool, however the submitter named it.
        pool = {"ROOST_HOME": self._home} if self._home else {}
        return self._inherited | submit.environment(self.ad) | pool

    @cached_property
    def halt_file(self) -> str:
        return self.file(".halt")

    def inherited(self, settings: dag.Settings) -> dict[str, str]:
        """What `DAGMAN_INHERIT_ATTRS` hands down. A sub-DAG's manager has them with the prefix already."""
        prefix, names = settings.inherited_prefix, settings.inherited_attributes.replace(",", " ").split()
        values = {
            prefix + name: self.ad.get(prefix + name if "DAGManJobId" in self.ad else name) for name in names
        }
        return {name: unparse(value) for name, value in values.items() if value is not None}

    def text(self, name: str) -> str:
        value = self.ad.evaluate(name)
        return value if isinstance(value, str) else ""

    def path(self, name: str) -> str:
        return posixpath.join(self.folder, self.text(name))

    def file(self, suffix: str) -> str:
        # A manager's submit file that HTCondor wrote names this one in a variable.
        named = suffix == ".dagman.out" and submit.environment(self.ad).get("_CONDOR_DAGMAN_LOG")
        return posixpath.join(
            self.folder, submit.as_seen_from(self.folder, named or self.options.file(suffix))
        )
