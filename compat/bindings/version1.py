"""HTCondor's first `htcondor` module: transactions, iterators, and ads of the first `classad` module."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from itertools import chain, islice
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from roost.compat.bindings import collector, daemons, enums, event_log, schedd, submit
from roost.compat.bindings.daemons import RemoteParam, SecMan, Startd, ping
from roost.compat.bindings.enums import JobStatus, LogLevel
from roost.compat.bindings.errors import (
    HTCondorEnumError,
    HTCondorException,
    HTCondorInternalError,
    HTCondorIOError,
    HTCondorLocateError,
    HTCondorReplyError,
    HTCondorTypeError,
    HTCondorValueError,
)
from roost.compat.bindings.selecting import Constraint, constraint_text
from roost.compat.bindings.submit import SubmitResult
from roost.compat.classad import objects
from roost.compat.classad.version1 import ClassAd
from roost.compat.config import (
    enable_debug,
    enable_log,
    log,
    param,
    platform,
    reload_config,
    set_subsystem,
    version,
)
from roost.compat.daemons import location_of
from roost.formats.userlog import kinds

if TYPE_CHECKING:
    from roost.compat.bindings.pool import Pool
    from roost.compat.bindings.queueing import Item, Step

__all__ = [
    "AdTypes",
    "Collector",
    "DaemonTypes",
    "DrainTypes",
    "FileTransferEventType",
    "HTCondorEnumError",
    "HTCondorException",
    "HTCondorIOError",
    "HTCondorInternalError",
    "HTCondorLocateError",
    "HTCondorReplyError",
    "HTCondorTypeError",
    "HTCondorValueError",
    "JobAction",
    "JobEvent",
    "JobEventLog",
    "JobEventType",
    "JobStatus",
    "LogLevel",
    "Negotiator",
    "QueryOpts",
    "RemoteParam",
    "Schedd",
    "SecMan",
    "Startd",
    "Submit",
    "SubmitResult",
    "SubsystemType",
    "Transaction",
    "TransactionFlags",
    "enable_debug",
    "enable_log",
    "log",
    "param",
    "ping",
    "platform",
    "reload_config",
    "set_subsystem",
    "version",
]


class _Named(IntEnum):
    """Version 1 prints a member's name, where version 2 prints its number."""

    def __str__(self) -> str:
        return self.name

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else self.name


def _named(name: str, members: Mapping[str, int]) -> Any:
    kind: Any = _Named(name, {key: int(value) for key, value in members.items()}, module=__name__)  # type: ignore[call-arg,arg-type]
    kind.names = dict(kind.__members__)
    kind.values = {member.value: member for member in kind}
    return kind


AdTypes = _named("AdTypes", enums.AdType.__members__)
DaemonTypes = _named("DaemonTypes", enums.DaemonType.__members__)
DrainTypes = _named("DrainTypes", enums.DrainType.__members__)
FileTransferEventType = _named("FileTransferEventType", kinds.FileTransferEventType.__members__)
JobAction = _named("JobAction", enums.JobAction.__members__)
JobEventType = _named("JobEventType", kinds.JobEventType.__members__)
QueryOpts = _named("QueryOpts", enums.QueryOpt.__members__)
SubsystemType = _named("SubsystemType", enums.SubsystemType.__members__)
TransactionFlags = _named("TransactionFlags", enums.TransactionFlag.__members__)


class _WithLists:
    """Version 1's mappings give lists, not views."""

    def keys(self: Any) -> Any:
        return list(self)

    def values(self: Any) -> Any:
        return [self[key] for key in self]

    def items(self: Any) -> Any:
        return [(key, self[key]) for key in self]


class JobEvent(_WithLists, event_log.JobEvent):
    _ad_type = ClassAd
    _kinds = JobEventType


class JobEventLog(event_log.JobEventLog):
    _event_type = JobEvent


class Collector(collector.Collector):
    _ad_type = ClassAd

    def locate(self, daemon_type: int, name: str | None = None) -> objects.ClassAd:
        if (location := super().locate(daemon_type, name)) is None:
            raise HTCondorLocateError("Unable to find daemon.")
        return location


class Negotiator(daemons.Negotiator):
    _ad_type = ClassAd


class Transaction:
    """Jobs queued in its `with` block appear when the block ends, and not at all if it raises."""

    def __init__(self, pool: Pool) -> None:
        from roost.compat.bindings.queueing import Pending

        self._pending = Pending(pool)
        self._is_open = False

    def __enter__(self) -> Self:
        self._is_open = True
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._is_open = False
        try:
            if error is None:
                self._pending.commit()
        finally:
            self._pending.abandon("the transaction failed or had no jobs")

    def _add(self, source: Submit, step: Step) -> SubmitResult:
        if not self._is_open:
            raise HTCondorValueError("jobs can be queued only inside `with schedd.transaction() as txn:`")
        return SubmitResult(self._pending.add(source, step), ClassAd)


class Submit(_WithLists, submit.Submit):
    _ad_type = ClassAd

    def __str__(self) -> str:
        return self._assignments() + (f"queue {self._queue}" if self._queue else "")

    def __repr__(self) -> str:
        return repr(str(self))

    @classmethod
    def from_dag(cls, filename: str | os.PathLike[str], options: Mapping[str, object] | None = None) -> Self:
        """As in version 2, but an unknown option gets only a warning."""
        from roost.compat.bindings.queueing import warn
        from roost.formats.dag import Options

        known = {key: value for key, value in dict(options or {}).items() if Options.is_key(key)}
        for key in dict(options or {}).keys() - known.keys():
            warn(f"{key!r} is not an option for a DAG, and is left out")
        return super().from_dag(filename, known)

    def itemdata(self, qargs: str | None = None) -> Iterator[Any]:
        return super().itemdata(qargs) or iter(())

    def queue(self, txn: Transaction, count: int = 0, ad_results: list[Any] | None = None) -> int:
        """Queue jobs in a transaction, and return their cluster."""
        step = self._step(count, None)
        result = txn._add(self, step)
        if ad_results is not None:
            ad_results += _ads_of(step, result)
        return result.cluster()

    def queue_with_itemdata(
        self, txn: Transaction, count: int = 1, itemdata: Iterable[Item] | None = None, spool: bool = False
    ) -> SubmitResult:
        """Queue `count` jobs for each item in a transaction."""
        step = self._step(count, itemdata)
        return txn._add(self, schedd.spooled(step) if spool else step)


class DaemonLocation(NamedTuple):
    daemon_type: int
    address: str
    version: str


class Schedd(schedd.Schedd):
    _ad_type = ClassAd
    _default_reason = "Python-initiated action."

    def __init__(self, location_ad: Mapping[str, Any] | DaemonLocation | None = None) -> None:
        super().__init__(
            {"MyAddress": location_ad.address} if isinstance(location_ad, DaemonLocation) else location_ad
        )

    @property
    def location(self) -> DaemonLocation:
        return DaemonLocation(DaemonTypes.Schedd, str(location_of("Scheduler")["MyAddress"]), version())

    def transaction(self, flags: int = 0, continue_txn: bool = False) -> Transaction:
        return Transaction(self._pool)

    def submit(  # type: ignore[override]
        self,
        description: submit.Submit,
        count: int = 1,
        spool: bool = False,
        ad_results: list[Any] | None = None,
        itemdata: Iterable[Item] | None = None,
    ) -> SubmitResult:
        """Queue `count` jobs for each item. As in HTCondor's version 1, the queue statement has no say."""
        from roost.compat.bindings.queueing import warn

        if not isinstance(description, submit.Submit):
            raise HTCondorTypeError("description must be a Submit; Roost does not take a job's raw ad")
        step = description._step(count or 1, () if itemdata is None else itemdata)
        if itemdata is None:
            step = step._replace(items=None)
            if step.times == 1 and description.getQArgs() not in ("", "1"):
                warn("htcondor.Schedd.submit ignores the queue statement. Give count or itemdata")
        result = self._submit(step, spool)
        if ad_results is not None:
            ad_results += _ads_of(step, result)
        return result

    def query(
        self,
        constraint: Constraint = None,
        projection: Iterable[str] = (),
        callback: Callable[[objects.ClassAd], Any] | None = None,
        limit: int = -1,
        opts: int = 0,
        attr_list: Iterable[str] = (),
    ) -> list[Any]:
        """`attr_list` is an older name for `projection`."""
        return super().query(constraint, projection or attr_list, callback, limit, opts)

    def xquery(
        self,
        constraint: Constraint = None,
        projection: Iterable[str] = (),
        limit: int = -1,
        opts: int = 0,
        name: str | None = None,
        requirements: Constraint = None,
    ) -> Iterator[objects.ClassAd]:
        """The ads of queued jobs, as they arrive. `requirements` is an older name for `constraint`."""
        constraint = requirements if constraint is None else constraint
        if opts:
            return iter(self.query(constraint, projection, None, limit, opts))
        ads = self._queued(constraint_text(constraint), list(projection) or None, limit)
        # Asks at once, since callers use a query that they never read as a sign of life.
        return chain(list(islice(ads, 1)), ads)

    def history(
        self,
        constraint: Constraint = None,
        projection: Iterable[str] = (),
        match: int = -1,
        since: int | Constraint = None,
        requirements: Constraint = None,
    ) -> Iterator[objects.ClassAd]:
        """`requirements` is an older name for `constraint`."""
        return iter(
            super().history(requirements if constraint is None else constraint, projection, match, since)
        )

    def jobEpochHistory(self, *arguments: Any, **named: Any) -> Iterator[objects.ClassAd]:
        return iter(super().jobEpochHistory(*arguments, **named))


def _ads_of(step: Step, result: SubmitResult) -> Iterator[ClassAd]:
    from roost.compat.bindings.queueing import job_ads

    return map(ClassAd.wrap, job_ads(step, result.cluster(), result.first_proc()))
