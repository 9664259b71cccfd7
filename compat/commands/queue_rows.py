"""What `condor_q` prints from jobs' ads. Its default table needs no ads, and so none of their language."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from roost.client.pool import Client
from roost.compat.commands import dags, job_tables
from roost.compat.commands.job_tables import JobTable
from roost.compat.commands.listing import Listing
from roost.compat.commands.options import Options
from roost.compat.commands.restrictions import Wanted
from roost.compat.commands.terminal import number, say
from roost.events.facts import STATUS_CODES
from roost.formats.classad import ClassAd

_STATUS_NAMES: dict[float, str] = {code: name for name, code in STATUS_CODES.items()}


class Rows:
    def __init__(self, options: Options, status: str | None, limit: int | None) -> None:
        """`status` is the option that chose one, if any did."""
        self._options, self._status, self._limit = options, status, limit
        self._listing = Listing(options)
        self.is_custom = self._listing.is_custom

    def table(self, managers: dags.Managers) -> JobTable | None:
        """None if the options ask for batches."""
        clock = self._options.choice("cputime", "currentrun", "cumulative-time")
        layout = self._options.choice("batch", "progress", "nobatch")
        if self._options.has("totals") or layout in ("batch", "progress"):
            return None
        if self._status:
            tables = {"run": job_tables.running_table(clock), "idle": job_tables.IDLE}
            return tables.get(self._status, job_tables.HELD)
        if layout or clock or self._listing.is_sorted:
            return job_tables.jobs_table(clock, managers if self._options.has("dag") else None)
        return None

    def show_custom(self, client: Client, wanted: Wanted) -> None:
        self._listing.show(self._ads(client, wanted))

    def show_table(
        self, client: Client, wanted: Wanted, managers: dags.Managers, table: JobTable, banner: str
    ) -> Counter[str]:
        """Returns how many jobs of each status it showed, without managers."""
        ads: Iterable[ClassAd] = self._ads(client, wanted)
        if self._options.has("dag"):
            ads = sorted(ads, key=lambda ad: dags.lineage(ad, managers))
        say(banner, table.heading)
        counts: Counter[str] = Counter()
        for ad in ads:
            say(table.row(ad))
            counts[_STATUS_NAMES[number(ad, "JobStatus")]] += ad["ClusterId"] not in managers
        return counts

    def _ads(self, client: Client, wanted: Wanted) -> Iterator[ClassAd]:
        batches = client.stream_ads(
            **wanted,
            limit=None if self._listing.is_sorted else self._limit,
            attributes=self._listing.attributes(job_tables.ATTRIBUTES),
        )
        return self._listing.in_order(chain.from_iterable(batches), self._limit)
