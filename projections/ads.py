"""Rows of `jobs` as ClassAds."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from functools import cached_property
from typing import NamedTuple

from roost.events.facts import COLUMNS, INITIAL_ATTRIBUTES, JobFacts, pool_attributes
from roost.formats.classad import ClassAd, Stored, parse
from roost.projections.job_details import JobDetails
from roost.projections.snapshot import Snapshot
from roost.protocol import calls
from roost.protocol.attributes import DETAILED, LEFT_AT_ATTRIBUTE

# Each batch may cost a query for its details, so the batches of a long listing grow.
FIRST_ROWS, MOST_ROWS = 1000, 8000
# A job's row gives these rightly only after one run or one hold.
_DETAILED_IF_REPEATED = DETAILED | {
    *("remoteusercpu", "remotesyscpu"),
    *("lastholdreason", "lastholdreasoncode", "lastholdreasonsubcode"),
}
_COLUMNS = (
    "cluster, proc, description, attributes, in_queue, epoch_us(left_at) // 1000000, owner, submit_host"
)
_FACTS = ", ".join(
    f"epoch_us({name}) / 1e6" if name.endswith(("_at", "_since")) else name for name in COLUMNS
)


class _Row(NamedTuple):
    cluster: int
    proc: int
    description: int
    attributes: str
    in_queue: bool
    left_at: int | None
    owner: str | None
    submit_host: str


class Shared:
    """The attributes that the jobs of one description share."""

    def __init__(self, text: str, cluster_size: int, is_the_pools: bool) -> None:
        self.attributes: dict[str, Stored] = json.loads(text)
        self.cluster_size = cluster_size
        if is_the_pools:
            given = set(map(str.lower, self.attributes))
            self.attributes |= {n: value for n, value in INITIAL_ATTRIBUTES.items() if n.lower() not in given}

    @cached_property
    def ad(self) -> ClassAd:
        return ClassAd.from_stored(self.attributes)

    @cached_property
    def by_key(self) -> dict[str, tuple[str, Stored]]:
        return _by_key(self.attributes)

    @cached_property
    def reads(self) -> set[str]:
        return _read_by(self.attributes)


class JobAd(NamedTuple):
    cluster: int
    proc: int
    shared: Shared
    own: dict[str, Stored]

    def whole(self) -> ClassAd:
        return ClassAd.from_stored(self.own, self.shared.ad)


def job_ads(snapshot: Snapshot, jobs: str, names: Iterable[str] | None = None) -> Iterator[JobAd]:
    """The ads of a query's jobs, in its order. The query begins with FROM, and selects nothing.

    With `names`, only those attributes, and what they refer to, are sure to be right.
    """
    keys = DETAILED if names is None else {name.lower() for name in names}
    rows = snapshot.run(f"SELECT {_COLUMNS}, {_FACTS} {jobs}")
    parts: dict[int, Shared] = {}
    count = FIRST_ROWS
    while found := rows.fetchmany(count):
        count = min(2 * count, MOST_ROWS)
        batch = [_Row(*row[: len(_Row._fields)]) for row in found]
        facts_of = {(row[0], row[1]): JobFacts(*row[len(_Row._fields) :]) for row in found}
        parts, details = _descriptions(snapshot, batch, parts), JobDetails(snapshot, facts_of)
        for cluster, proc, description, attributes, in_queue, left_at, owner, submit_host in batch:
            own, shared, facts = json.loads(attributes), parts[description], facts_of[cluster, proc]
            if owner is None:
                own |= _from_user_log(cluster, proc, facts)
            else:
                if (facts.runs or facts.holds) and _needs_details(facts, keys, shared, own):
                    facts = facts._replace(details=details.of((cluster, proc)))
                own |= pool_attributes(cluster, proc, owner, submit_host, facts, shared.cluster_size)
            if in_queue:
                own["ServerTime"] = int(snapshot.now)
            elif owner is not None:
                own[LEFT_AT_ATTRIBUTE] = left_at
            yield JobAd(cluster, proc, shared, own)


def _needs_details(facts: JobFacts, keys: Set[str], shared: Shared, own: dict[str, Stored]) -> bool:
    is_repeated = facts.runs > 1 or facts.holds > 1
    needy = _DETAILED_IF_REPEATED if is_repeated else DETAILED
    return not (needy.isdisjoint(keys) and needy.isdisjoint(shared.reads) and needy.isdisjoint(_read_by(own)))


def _read_by(attributes: dict[str, Stored]) -> set[str]:
    expressions = (parse(value["expr"]) for value in attributes.values() if isinstance(value, dict))
    return {name for expression in expressions for _, name in expression.references()}


def _from_user_log(cluster: int, proc: int, facts: JobFacts) -> dict[str, Stored]:
    """The pool's attributes, less those that the log does not record."""
    unknown = {"Owner", "User", "GlobalJobId", "QDate", "InitialWaitDuration"}
    if facts.run_time_s is None:
        unknown.add("RemoteWallClockTime")
    filled = facts._replace(submitted_at=0, run_time_s=facts.run_time_s or 0)
    return {
        name: value
        for name, value in pool_attributes(cluster, proc, "", "", filled).items()
        if name not in unknown
    }


def lines(ads: Iterable[JobAd], names: Iterable[str] | None) -> Iterator[bytes]:
    """The answer to `ListAds`."""
    keys = None if names is None else [name.lower() for name in names]
    sent = None
    for ad in ads:
        if keys is None and ad.shared is not sent:
            sent = ad.shared
            yield calls.encode({"shared": sent.attributes}) + b"\n"
        yield calls.encode({"job": ad.own if keys is None else _needed_for(keys, ad)}) + b"\n"


def _needed_for(keys: list[str], ad: JobAd) -> dict[str, Stored]:
    """These attributes, and those that their expressions refer to."""
    own, wanted = _by_key(ad.own), list(keys)
    kept: dict[str, Stored] = {}
    for key in wanted:
        found = own.get(key) or ad.shared.by_key.get(key)
        if found and found[0] not in kept:
            name, value = found
            kept[name] = value
            if isinstance(value, dict):
                wanted += sorted(key for scope, key in parse(value["expr"]).references() if scope != "target")
    return kept


def _by_key(attributes: dict[str, Stored]) -> dict[str, tuple[str, Stored]]:
    return dict(zip(map(str.lower, attributes), attributes.items(), strict=True))


def _descriptions(snapshot: Snapshot, jobs: list[_Row], known: dict[int, Shared]) -> dict[int, Shared]:
    needed = {job.description: job for job in jobs}
    parts = {position: known[position] for position in needed.keys() & known.keys()}
    if missing := needed.keys() - known.keys():
        # The snapshot's connection is busy with the jobs. A submitted description is the same in any other.
        listed = ",".join(map(str, missing))
        clusters = ",".join(str(needed[each].cluster) for each in missing)
        with snapshot.another_connection() as connection:
            found = connection.execute(
                f"SELECT position, cluster, count, if(position IN ({listed}), shared, NULL)"
                " FROM store.submissions WHERE type = 'jobs_described'"
                f" AND cluster IN ({clusters}) AND position <= {snapshot.position}"
            ).fetchall()
        sizes: Counter[int] = Counter()
        for _, cluster, count, _ in found:
            sizes[cluster] += count
        for position, cluster, _, shared in found:
            if position in missing:
                parts[position] = Shared(shared, sizes[cluster], needed[position].owner is not None)
    return parts
