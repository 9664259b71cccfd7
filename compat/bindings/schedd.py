"""`Schedd`: submit jobs, ask about them and change them."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Any, ClassVar

from roost.compat.bindings.collector import Collector, connect, refuse_other_hosts, running_home
from roost.compat.bindings.enums import AdType, JobAction, QueryOpt
from roost.compat.bindings.errors import HTCondorEnumError, HTCondorIOError, translated
from roost.compat.bindings.selecting import Constraint, JobSpec, chosen, constraint_text, since_text
from roost.compat.bindings.submit import Submit, SubmitResult
from roost.compat.classad import ClassAd
from roost.compat.classad.objects import from_python
from roost.compat.grouping import MATCHED_BY, autoclusters, projected
from roost.formats import classad as language

if TYPE_CHECKING:
    from roost.compat.bindings.pool import Pool
    from roost.compat.bindings.queueing import Item, Step
    from roost.protocol.commands import ActionResult

_OWN_ITEMS: Any = object()
_ALREADY = {JobAction.Hold: "held", JobAction.Remove: "removed", JobAction.Suspend: "suspended"}
_HONOURED = QueryOpt.DefaultMyJobsOnly | QueryOpt.SummaryOnly | QueryOpt.AutoCluster | QueryOpt.GroupBy
_ID_NAMES = ("ClusterId", "ProcId")
_STATUSES = ("idle", "running", "held", "suspended", "completed", "removed")


class Schedd:
    """The queue of the pool that `ROOST_HOME` names. Threads and forked processes may share one."""

    _ad_type: ClassVar[type[ClassAd]] = ClassAd
    _default_reason: ClassVar[str] = "Python-initiated action"

    def __init__(self, location: Mapping[str, Any] | None = None) -> None:
        if location is not None:
            if not isinstance(location, Mapping):
                raise TypeError("location must be an ad from Collector.locate")
            refuse_other_hosts([location["MyAddress"]])
        self._home = running_home()

    @property
    def _pool(self) -> "Pool":
        return connect(self._home)

    def submit(
        self,
        description: Submit,
        count: int = 0,
        spool: bool = False,
        itemdata: Iterable["Item"] | None = _OWN_ITEMS,
        queue: str | None = None,
    ) -> SubmitResult:
        """Queue `count` jobs for each item, all or none. Both default to what the queue statement says."""
        if not isinstance(description, Submit):
            raise TypeError("description must be a Submit")
        if queue is not None and (count or itemdata is not _OWN_ITEMS):
            raise ValueError("give either queue, or count and itemdata")
        if queue is not None or itemdata is None:
            method, description = description.getSubmitMethod(), Submit(description, queue or "")
            description.setSubmitMethod(method, allow_reserved_values=True)
        return self._submit(description._step(count, None if itemdata is _OWN_ITEMS else itemdata), spool)

    def _submit(self, step: "Step", spool: bool) -> SubmitResult:
        from roost.compat.bindings.queueing import Pending

        pending = Pending(self._pool)
        try:
            queued = pending.add(self, spooled(step) if spool else step)
            pending.commit()
        finally:
            pending.abandon("the submission failed or had no jobs")
        return SubmitResult(queued, self._ad_type)

    def query(
        self,
        constraint: Constraint = None,
        projection: Iterable[str] = (),
        callback: Callable[[ClassAd], Any] | None = None,
        limit: int = -1,
        opts: int = QueryOpt.Default,
    ) -> list[Any]:
        """The ads of queued jobs, or whatever `callback` makes of them that is not None."""
        if unknown := QueryOpt(opts & ~_HONOURED.value):
            raise HTCondorEnumError(f"Roost does not support the query option {unknown.name}")
        owner = self._pool.user if opts & QueryOpt.DefaultMyJobsOnly else None
        if opts & QueryOpt.SummaryOnly:
            ads = iter([self._summary(constraint_text(constraint), owner)])
        elif opts & (QueryOpt.AutoCluster | QueryOpt.GroupBy):
            shared = list(_names(projection) or () if opts & QueryOpt.GroupBy else MATCHED_BY)
            jobs = self._queued(constraint_text(constraint), [*shared, *_ID_NAMES], -1, owner)
            groups = autoclusters((job.unwrap() for job in jobs), shared)
            ads = map(self._ad_type.wrap, groups[: None if limit < 0 else limit])
        else:
            names = _names(projection)
            ads = self._queued(constraint_text(constraint), names and [*names, "ServerTime"], limit, owner)
        return [result for result in (map(callback, ads) if callback else ads) if result is not None]

    def _queued(
        self, constraint: str | None, names: list[str] | None, limit: int, owner: str | None = None
    ) -> Iterator[ClassAd]:
        most = None if limit < 0 else limit
        with translated():
            for batch in self._pool.stream_ads(
                owner=owner, constraint=constraint, attributes=names, limit=most
            ):
                yield from self._spelled(batch, names)

    def _spelled(self, ads: Iterable[language.ClassAd], names: list[str] | None) -> Iterator[ClassAd]:
        """As in HTCondor, an attribute has the spelling in which it was first asked for."""
        spellings = {name.lower(): name for name in reversed(names or ())}
        for ad in ads:
            if any(spellings.get(name.lower(), name) != name for name in (ad if spellings else ())):
                ad = language.ClassAd(
                    {spellings.get(name.lower(), name): value for name, value in ad.pairs()}
                )
            yield self._ad_type.wrap(ad)

    def _summary(self, constraint: str | None, owner: str | None) -> ClassAd:
        ad = self._ad_type({"MyType": "Summary", "ServerTime": int(time.time())})
        with translated():
            matching, everyone = self._pool.summary(owner=owner, constraint=constraint), self._pool.summary()
        for prefix, rows in (("", matching), ("Allusers", everyone)):
            for name in ("jobs", *_STATUSES):
                ad[prefix + name.title()] = sum(getattr(row, name) for row in rows)
        return ad

    def history(
        self,
        constraint: Constraint = None,
        projection: Iterable[str] = (),
        match: int = -1,
        since: int | Constraint = None,
    ) -> Iterable[ClassAd]:
        """Ads of jobs that have left the queue, newest first: at most `match`, and none from `since` on.

        `since` is a cluster, a job id or a constraint.
        """
        wanted, names, stop = constraint_text(constraint), _names(projection), since_text(since)
        search = partial(self._pool.ads, scope="history", order="newest")
        limit = match if match > 0 else None
        with translated():
            if not (stop and (found := search(constraint=stop, limit=1, attributes=_ID_NAMES))):
                return list(self._spelled(search(constraint=wanted, limit=limit, attributes=names), names))
            # The job to stop at is asked for too, to mark its place among the others.
            is_last = " && ".join(f"{name} == {found[0][name]}" for name in _ID_NAMES)
            ads = search(
                constraint=wanted and f"{is_last} || ({wanted})",
                limit=limit,
                attributes=names and [*names, *_ID_NAMES],
            )
        return list(self._spelled(takewhile(language.parse(f"!({is_last})").holds, ads), names))

    def jobEpochHistory(
        self,
        constraint: Constraint = None,
        projection: Iterable[str] = (),
        match: int = -1,
        since: int | Constraint = None,
        ad_type: str | Iterable[str] | None = None,
    ) -> Iterable[ClassAd]:
        """As `history`, with a job's ad for each run that has ended, whether or not the job has."""
        from roost.compat.epochs import epoch_ads

        kinds = set(map(str.upper, _names(ad_type) or ["EPOCH"]))
        if not kinds & {"EPOCH", "ALL"}:
            raise HTCondorEnumError(f"Roost keeps epoch ads of the type EPOCH alone, not {min(kinds)}")
        wanted, stop = language.parse(constraint_text(constraint) or "true"), since_text(since)
        with translated():
            ads: Iterable[language.ClassAd] = epoch_ads(self._pool, None if stop else wanted)
        if stop:
            is_last = language.parse(stop).holds
            ads = takewhile(lambda ad: not is_last(ad), ads)
        names, found = _names(projection), islice(filter(wanted.holds, ads), match if match > 0 else None)
        return [self._ad_type.wrap(projected(ad, names or list(ad))) for ad in found]

    def get_claims(self, constraint: Constraint = None, projection: Iterable[str] = ()) -> list[ClassAd]:
        """The slots that run a job."""
        claimed = f'State == "Claimed" && ({constraint_text(constraint) or "true"})'
        slots = Collector().query(AdType.Startd, claimed, projection)
        return [self._ad_type.wrap(slot.unwrap()) for slot in slots]

    def act(
        self, action: int, job_spec: JobSpec, reason: str | tuple[str, int | str] | None = None
    ) -> ClassAd:
        """Hold, release, remove, vacate, suspend or continue jobs. A hold's reason may have a subcode."""
        action = JobAction(action)
        ids, constraint = chosen(job_spec)
        text, subcode = reason if isinstance(reason, tuple) else (reason, 0)
        with translated():
            result = self._act(action, ids, constraint, text or self._default_reason, int(subcode))
        # A constraint names only the jobs that the action applies to.
        skipped = {} if ids is None else result.skipped
        already = skipped.get(_ALREADY.get(action, ""), 0)
        totals = {
            "TotalSuccess": result.changed,
            "TotalNotFound": len(result.missing),
            "TotalAlreadyDone": already,
            "TotalBadStatus": sum(skipped.values()) - already,
            "TotalPermissionDenied": result.denied,
            "TotalError": 0,
        }
        if action is JobAction.RemoveX and ids:
            totals["TotalBadStatus"] = max(0, len(ids) - sum(totals.values()))
        return self._ad_type(
            {**totals, "TotalJobAds": sum(totals.values()), "TotalChangedAds": int(result.changed > 0)}
        )

    def _act(
        self, action: JobAction, ids: list[str] | None, constraint: str | None, reason: str, subcode: int
    ) -> "ActionResult":
        pool = self._pool
        match action:
            case JobAction.Hold:
                return pool.hold(ids, constraint=constraint, reason=reason, subcode=subcode)
            case JobAction.Release:
                return pool.release(ids, constraint=constraint, reason=reason)
            case JobAction.Remove:
                return pool.remove(ids, constraint=constraint, reason=reason)
            case JobAction.RemoveX:
                removed = f"JobStatus == 3 && ({constraint or 'true'})"
                return pool.remove(ids, constraint=removed, reason=reason, force=True)
            case JobAction.Vacate | JobAction.VacateFast:
                fast = action is JobAction.VacateFast
                return pool.vacate(ids, constraint=constraint, reason=reason, fast=fast)
            case JobAction.Suspend:
                return pool.suspend(ids, constraint=constraint)
            case JobAction.Continue:
                return pool.resume(ids, constraint=constraint)

    def edit(self, job_spec: JobSpec, attr: str, value: object, flags: int = 0) -> int:
        """Set an attribute of queued jobs, and say of how many. A string is read as an expression."""
        ids, constraint = chosen(job_spec)
        with translated():
            parsed = language.parse_old(value) if isinstance(value, str) else from_python(value)
            changed = self._pool.edit(ids, {attr: parsed}, constraint=constraint).changed
        if ids is None and not changed:
            raise HTCondorIOError(f"Unable to edit jobs matching constraint: no job meets {job_spec}")
        return changed

    def reschedule(self) -> None:
        """Nothing to hasten: jobs are matched as soon as they can be."""

    def spool(self, result: object) -> None:
        """Nothing is left to send: `submit` has copied the inputs."""

    def retrieve(self, job_spec: JobSpec) -> None:
        """Bring the outputs of spooled jobs to their submit folders."""
        ids, constraint = chosen(job_spec)
        with translated(HTCondorIOError):
            self._pool.collect_spooled(ids, constraint=constraint)


def spooled(step: "Step") -> "Step":
    return step._replace(values=step.values | {"spool_files": "true"})


def _names(projection: Iterable[str] | None) -> list[str] | None:
    return ([projection] if isinstance(projection, str) else list(projection or ())) or None
