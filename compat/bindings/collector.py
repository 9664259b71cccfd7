"""`Collector`: the slots of the pool, and where its one schedd is."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from roost.compat.bindings.enums import AdType, DaemonType
from roost.compat.bindings.errors import HTCondorLocateError, translated
from roost.compat.bindings.selecting import Constraint, constraint_text
from roost.compat.classad import ClassAd
from roost.compat.daemons import LOCATION, job_totals, location_of, submitter_ads
from roost.compat.grouping import projected
from roost.compat.hosts import is_this_host
from roost.formats import classad as language
from roost.protocol.home import Home

if TYPE_CHECKING:
    from roost.compat.bindings.pool import Pool

_MY_TYPES = {
    AdType.Schedd: "Scheduler",
    AdType.Collector: "Collector",
    AdType.Negotiator: "Negotiator",
    AdType.Master: "DaemonMaster",
}


def running_home() -> Home:
    home = Home()
    if not home.has_pool():
        raise HTCondorLocateError(f"no pool is running in {home.path}. Start one with `roost up`.")
    return home


def connect(home: Home) -> "Pool":
    # Imported late: it is most of the cost of loading, and reading a user log needs none of it.
    from roost.compat.bindings.pool import shared_pool

    return shared_pool(home.folder)


def refuse_other_hosts(names: Iterable[str]) -> None:
    """Jobs meant for another pool must not land in this one."""
    names = [name for name in names if name]
    if names and not any(map(is_this_host, names)):
        raise HTCondorLocateError(
            f"cannot reach {', '.join(names)}: these bindings speak only to the pool that ROOST_HOME names"
        )


class Collector:
    """The pool that `ROOST_HOME` names. `pool` may name this host, and no other."""

    _ad_type: ClassVar[type[ClassAd]] = ClassAd

    def __init__(
        self, pool: str | Iterable[str] | Mapping[str, Any] | None = None, security: object = None
    ) -> None:
        if isinstance(pool, Mapping):
            pool = pool["MyAddress"]
        self._hosts = re.split(r"[,\s]+", pool) if isinstance(pool, str) else list(pool or ())

    def query(
        self,
        ad_type: int = AdType.Any,
        constraint: Constraint = None,
        projection: Iterable[str] | None = None,
        statistics: str | None = None,
    ) -> list[ClassAd]:
        """The ads of one type that meet the constraint, whole or with only the attributes in `projection`."""
        wanted = language.parse(constraint_text(constraint) or "true")
        names = list(projection or ())
        with translated():
            ads = [ad for ad in self._ads(ad_type) if wanted.holds(ad)]
        return [self._ad_type.wrap(projected(ad, names) if names else ad) for ad in ads]

    def locateAll(self, daemon_type: int) -> list[ClassAd]:
        """Where each daemon of a type is."""
        kind = DaemonType(daemon_type)
        if kind is DaemonType.Startd:
            shared = location_of("Machine")
            slots = self.query(AdType.Startd, None, ("Name", "Machine"))
            return [self._ad_type(shared | dict(slot)) for slot in slots]
        return self.query(AdType[kind.name], None, LOCATION) if kind.name in AdType.__members__ else []

    def locate(self, daemon_type: int, name: str | None = None) -> ClassAd | None:
        """Where one daemon is, for `Schedd`. None if there is no such daemon."""
        for ad in self.locateAll(daemon_type):
            is_local = daemon_type != DaemonType.Startd
            if not name or name in (ad["Name"], ad["Machine"]) or (is_local and is_this_host(name)):
                return ad
        return None

    def directQuery(
        self,
        daemon_type: int,
        name: str | None = None,
        projection: Iterable[str] | None = None,
        statistics: str | None = None,
    ) -> ClassAd:
        """One daemon's own ad."""
        kind, location = DaemonType(daemon_type).name, self.locate(daemon_type, name)
        if location is None:
            raise HTCondorLocateError(f"the pool has no {kind} {name or ''}".rstrip())
        return self.query(AdType[kind], f"Name == {language.quote(location['Name'])}", projection)[0]

    def _ads(self, ad_type: int) -> list[language.ClassAd]:
        refuse_other_hosts(self._hosts)
        home = running_home()
        ads = []
        if ad_type in (AdType.Any, AdType.Startd, AdType.Slot):
            from roost.compat.slots import slot_ads

            ads += slot_ads(connect(home))
        if ad_type in (AdType.Any, AdType.Submitter):
            ads += submitter_ads(connect(home))
        for kind, my_type in _MY_TYPES.items():
            if ad_type in (AdType.Any, kind):
                totals = job_totals(connect(home)) if kind is AdType.Schedd else {}
                ads.append(language.ClassAd({**location_of(my_type), **totals}))
        return ads
