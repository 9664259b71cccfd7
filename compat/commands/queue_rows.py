"""What `condor_q` prints from jobs' ads. Its default table needs no ads, and so none of their language."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from roost.client.pool import Client
from roost.compat.commands import dags, job_tables
from roost.compat.commands.job_tables import JobTable
from roost.compat.commands.listing import Listing
from roost.compat.commands.options import Options
from roost.compat.commands.restrictions import Wanted, narrowed
from roost.compat.commands.terminal import number, say
from roost.events.errors import RoostError
from roost.events.facts import STATUS_CODES
from roost.formats.classad import ClassAd

# Takes the most jobs and the attributes that are needed, where None is all.
Fetch = Callable[[int | None, list[str] | None], Iterable[ClassAd]]

VIEWS = ("io", "goodput", "grid", "autocluster", "hold-codes", "factory")
_STATUS_NAMES: dict[float, str] = {code: name for name, code in STATUS_CODES.items()} | {6: "running"}


class Rows:
    def __init__(self, options: Options, status: str | None, limit: int | None) -> None:
        """`status` is the option that chose one, if any did."""
        self._options, self._status, self._limit = options, status, limit
        self._view = options.choice(*VIEWS)
        if self._view:
            from roost.compat.commands.queue_views import view

        self._listing = Listing(options, view=view(self._view) if self._view else None)
        self.is_custom = self._listing.is_custom
        self.format = self._listing.format

    def table(self, managers: dags.Managers) -> JobTable | None:
        """None if the options ask for batches."""
        clock = self._options.choice("cputime", "currentrun", "cumulative-time")
        layout = self._options.choice("batch", "progress", "nobatch")
        if not self.format and (self._options.has("totals") or layout in ("batch", "progress")):
            return None
        if self._status in ("run", "hold", "held", "idle"):
            tables = {"run": job_tables.running_table(clock), "idle": job_tables.IDLE}
            return tables.get(self._status, job_tables.HELD)
        if (
            layout
            or clock
            or self._listing.is_sorted
            or self.format
            or self._options.has("aaf", "unmatchable")
        ):
            return job_tables.jobs_table(clock, managers if self._options.has("dag") else None)
        return None

    def of_pool(self, client: Client, wanted: Wanted) -> Fetch:
        for condition in self._listing.conditions:
            wanted = narrowed(wanted, str(condition))

        def fetch(limit: int | None, attributes: list[str] | None) -> Iterable[ClassAd]:
            if not self._options.has("factory", "unmatchable"):
                return chain.from_iterable(client.stream_ads(**wanted, limit=limit, attributes=attributes))
            from roost.compat.commands.queue_views import factories, unmatchable

            jobs = chain.from_iterable(client.stream_ads(**wanted))
            return factories(jobs, client.summary()) if self._view == "factory" else unmatchable(jobs, client)

        return fetch

    def of_file(self, ads: list[ClassAd]) -> Fetch:
        if option := self._options.choice("factory", "unmatchable"):
            raise RoostError(f"-{option} needs the pool, and does not work on a file")
        return lambda *_: ads

    def show_custom(self, fetch: Fetch) -> None:
        self._listing.show(self._ads(fetch))

    def show_table(self, fetch: Fetch, managers: dags.Managers, table: JobTable, banner: str) -> Counter[str]:
        """Returns how many jobs of each status it showed, without managers."""
        ads: Iterable[ClassAd] = self._ads(fetch)
        if self._options.has("dag"):
            ads = sorted(ads, key=lambda ad: dags.lineage(ad, managers))
        counts: Counter[str] = Counter()

        def counted() -> Iterator[ClassAd]:
            for ad in ads:
                if (status := _STATUS_NAMES.get(number(ad, "JobStatus"))) and ad.get(
                    "ClusterId"
                ) not in managers:
                    counts[status] += int(number(ad, "JobCount")) or 1
                yield ad

        if not self.format or self.format.has_title:
            say(banner)
        self._listing.show_table(counted(), table.heading, table.row)
        return counts

    def _ads(self, fetch: Fetch) -> Iterator[ClassAd]:
        listing, form = self._listing, self.format
        is_unique = bool(form and form.is_unique)
        if is_unique or self._view == "autocluster" or (form and form.is_of_autoclusters):
            from roost.compat.grouping import MATCHED_BY, autoclusters

            names = listing.names() if is_unique else [*MATCHED_BY, *listing.names()]
            jobs = listing.chosen(fetch(None, None if is_unique else [*names, "ClusterId", "ProcId"]))
            ads: Iterable[ClassAd] = autoclusters(jobs, names)
        elif self._view == "hold-codes":
            from roost.compat.commands.queue_views import first_of_each_hold

            ads = first_of_each_hold(listing.chosen(fetch(None, None)))
        else:
            limit = None if listing.is_sorted else self._limit
            ads = listing.chosen(fetch(limit, listing.attributes(job_tables.ATTRIBUTES)))
        return listing.in_order(ads, self._limit)
