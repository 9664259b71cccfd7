"""Rows of `jobs` as ClassAds."""

import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from roost.events.facts import JobFacts, pool_attributes
from roost.formats.classad import ClassAd, Stored, parse
from roost.projections.snapshot import Snapshot
from roost.protocol import calls

_ROWS_AT_ONCE = 1000
_FACTS = ", ".join(
    f"epoch_us({name}) / 1e6" if name.endswith(("_at", "_since")) else name for name in JobFacts._fields
)


class Shared:
    """The attributes that the jobs of one description share."""

    def __init__(self, text: str) -> None:
        self.attributes: dict[str, Stored] = json.loads(text)

    @cached_property
    def ad(self) -> ClassAd:
        return ClassAd.from_stored(self.attributes)

    @cached_property
    def by_key(self) -> dict[str, tuple[str, Stored]]:
        return _by_key(self.attributes)


class JobAd(NamedTuple):
    cluster: int
    proc: int
    shared: Shared
    own: dict[str, Stored]

    def whole(self) -> ClassAd:
        return ClassAd.from_stored(self.own, self.shared.ad)


def job_ads(snapshot: Snapshot, jobs: str) -> Iterator[JobAd]:
    """The ads of a query's jobs, in its order. The query begins with FROM, and selects nothing."""
    rows = snapshot.run(
        f"SELECT description, attributes, in_queue, cluster, proc, owner, submit_host, {_FACTS} {jobs}"
    )
    parts: dict[int, Shared] = {}
    while batch := rows.fetchmany(_ROWS_AT_ONCE):
        parts = _descriptions(snapshot, batch, parts)
        for description, attributes, in_queue, cluster, proc, owner, submit_host, *facts in batch:
            own = json.loads(attributes) | (
                _from_user_log(cluster, proc, JobFacts(*facts))
                if owner is None
                else pool_attributes(cluster, proc, owner, submit_host, JobFacts(*facts))
            )
            if in_queue:
                own["ServerTime"] = int(snapshot.now)
            yield JobAd(cluster, proc, parts[description], own)


def _from_user_log(cluster: int, proc: int, facts: JobFacts) -> dict[str, Stored]:
    """The pool's attributes, less those that the log does not record."""
    unknown = {"Owner", "User", "GlobalJobId", "QDate"}
    if facts.run_time_s is None:
        unknown.add("RemoteWallClockTime")
    if not facts.peak_memory_kb:
        unknown.add("ImageSize")
    if not facts.peak_disk_kb:
        unknown.add("DiskUsage")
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


def _descriptions(snapshot: Snapshot, jobs: list[Any], known: dict[int, Shared]) -> dict[int, Shared]:
    needed = {job[0] for job in jobs}
    parts = {position: known[position] for position in needed & known.keys()}
    if missing := needed - known.keys():
        # The snapshot's connection is busy with the jobs. A submitted description is the same in any other.
        listed = ",".join(map(str, missing))
        with snapshot.another_connection() as connection:
            found = connection.execute(
                f"SELECT position, shared FROM store.submissions WHERE position IN ({listed})"
            )
            parts |= {position: Shared(shared) for position, shared in found.fetchall()}
    return parts
