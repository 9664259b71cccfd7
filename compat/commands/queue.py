"""`condor_q`."""

import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from roost.compat.commands import dags, job_tables
from roost.compat.commands.batches import batch_table, count_statuses, totals
from roost.compat.commands.job_tables import JobTable
from roost.compat.commands.listing import OUTPUT, Listing, number
from roost.compat.commands.options import ANY_POOL, IGNORED, REFUSED, Options, command
from roost.compat.commands.restrictions import Wanted, narrowed
from roost.compat.commands.terminal import say
from roost.compat.in_step import Client
from roost.events.facts import STATUS_CODES
from roost.formats.classad import ClassAd
from roost.protocol.addresses import read_address
from roost.protocol.home import Home

_OPTIONS = {
    **OUTPUT,
    **ANY_POOL,
    "al|lusers": "everyone's jobs, not only yours",
    "all-|users": "the same as -allusers",
    "g|lobal": "accepted; a pool has one queue",
    "s|ubmitter OWNER": "the jobs of this owner",
    "r|un": "running jobs, and where they run",
    "ho|ld": "held jobs, and why they are held",
    "held": "the same as -hold",
    "idl|e": "idle jobs, and what they ask for",
    "ba|tch": "a row for each cluster, batch name or DAG (the default)",
    "pro|gress": "the same as -batch",
    "nob|atch": "a row for each job",
    "da|g": "a manager job's id takes in its nodes, which -nobatch lists under it",
    "tot|als": "only the totals",
    "cp|utime": "CPU time in place of run time",
    "cur|rentrun": "the time of the current run only",
    "cum|ulative-time": "the time of all runs (the default)",
    "an|alyze": "why jobs do or do not run",
    "analyse": "the same as -analyze",
    "be|tter-analyze": "the same, clause by clause",
    "better-analyse": "the same as -better-analyze",
    "st|ream-results": "accepted; jobs always print as they arrive",
    "e|xpert": IGNORED,
    "verb|ose": IGNORED,
    "nouserp|rios": IGNORED,
    **dict.fromkeys(["userp|rios", "u|serlog", "jobs|et", "j|obads", "sl|otads", "au|tocluster"], REFUSED),
    **dict.fromkeys(["fact|ory", "gr|id", "go|odput", "io", "un|matchable", "rev|erse-analyze"], REFUSED),
    **dict.fromkeys(["ma|chine", "mc|onstraint", "sched|d-constraint", "ad|dress", "hold-|codes"], REFUSED),
}
_STATUS_CLAUSES = {
    "run": "JobStatus == 2 || JobStatus == 7",
    "hold": "JobStatus == 5",
    "held": "JobStatus == 5",
    "idle": "JobStatus == 1",
}
_STATUS_NAMES: dict[float, str] = {code: name for name, code in STATUS_CODES.items()}


@command("condor_q [CLUSTER | CLUSTER.PROC | OWNER]... [options]", _OPTIONS)
def condor_q(options: Options) -> int:
    listing, limit = Listing(options), options.number("limit", least=1)
    names = [*options.words, *options.all("submitter")]
    analysis = options.choice("analyze", "analyse", "better-analyze", "better-analyse")
    status = options.choice(*_STATUS_CLAUSES)
    is_table = not analysis and not listing.is_custom
    with Client() as client:
        managers = dags.managers_in_queue(client) if is_table or options.has("dag") else {}
        table = None if options.has("totals") else _job_table(options, listing, managers)
        with_nodes = options.has("dag") or not table
        wanted = dags.with_their_nodes(names, options.all("constraint"), managers if with_nodes else {})
        if status:
            wanted = narrowed(wanted, _STATUS_CLAUSES[status])
        if not names and not options.has("allusers", "all-users"):
            wanted["owner"] = client.user
        if analysis:
            from roost.compat.commands.analysis import analyze

            lines = list(analyze(client, wanted, limit, in_detail=analysis.startswith("better")))
            say(_banner(client), *lines)
        elif listing.is_custom:
            listing.show(_ads(client, wanted, listing, limit))
        elif table:
            ads: Iterable[ClassAd] = _ads(client, wanted, listing, limit)
            if options.has("dag"):
                ads = sorted(ads, key=lambda ad: dags.lineage(ad, managers))
            _show_jobs(client, wanted, managers, table, ads, with_totals=status not in ("run", "idle"))
        else:
            _show_batches(client, wanted, managers, limit, with_rows=not options.has("totals"))
    return 0


def _ads(client: Client, wanted: Wanted, listing: Listing, limit: int | None) -> Iterator[ClassAd]:
    batches = client.stream_ads(
        **wanted,
        limit=None if listing.is_sorted else limit,
        attributes=listing.attributes(job_tables.ATTRIBUTES),
    )
    return listing.in_order(chain.from_iterable(batches), limit)


def _job_table(options: Options, listing: Listing, managers: dags.Managers) -> JobTable | None:
    clock = options.choice("cputime", "currentrun", "cumulative-time")
    layout = options.choice("batch", "progress", "nobatch")
    if layout in ("batch", "progress"):
        return None
    if status := options.choice(*_STATUS_CLAUSES):
        return {"run": job_tables.running_table(clock), "idle": job_tables.IDLE}.get(status, job_tables.HELD)
    if layout or clock or listing.is_sorted:
        return job_tables.jobs_table(clock, managers if options.has("dag") else None)
    return None


def _show_jobs(
    client: Client,
    wanted: Wanted,
    managers: dags.Managers,
    table: JobTable,
    ads: Iterable[ClassAd],
    *,
    with_totals: bool,
) -> None:
    say(_banner(client) + _now(), table.heading)
    counts: Counter[str] = Counter()
    for ad in ads:
        say(table.row(ad))
        counts[_STATUS_NAMES[number(ad, "JobStatus")]] += ad["ClusterId"] not in managers
    if with_totals:
        everyone = count_statuses(part for part in client.summary() if part.cluster not in managers)
        say("", *_totals(wanted, counts, everyone))


def _show_batches(
    client: Client, wanted: Wanted, managers: dags.Managers, limit: int | None, *, with_rows: bool
) -> None:
    # Both counts are of one moment, or a job that left between them would be both queued and done.
    position = client.position()
    if limit:
        first = client.queue(**wanted, limit=limit, at=position)
        last = (first[-1].cluster, first[-1].proc) if first else (0, 0)
        wanted = narrowed(wanted, "ClusterId < {0} || (ClusterId == {0} && ProcId <= {1})".format(*last))
    queued = client.summary(at=position)
    if wanted["jobs"] is None and wanted["constraint"] is None:
        chosen = [part for part in queued if wanted["owner"] in (None, part.owner)]
    else:
        chosen = client.summary(**wanted, at=position)
    say(_banner(client) + _now())
    if with_rows:
        say(*batch_table(chosen, queued, managers), "")
    counts = [
        count_statuses(part for part in parts if part.cluster not in managers) for parts in (chosen, queued)
    ]
    say(*_totals(wanted, *counts))


def _totals(wanted: Wanted, chosen: Counter[str], everyone: Counter[str]) -> list[str]:
    # As HTCondor prints for the owner of a pool: a line of her own only while the queue is empty.
    own = [totals(wanted["owner"], everyone) + " "] if wanted["owner"] and not everyone.total() else []
    return [totals("query", chosen) + " ", *own, totals("all users", everyone), ""]


def _banner(client: Client) -> str:
    address = read_address(Home().address_file).url.rpartition("/")[2]
    return f"\n\n-- Schedd: {client.user}@{socket.gethostname()} : <{address}?..."


def _now() -> str:
    return time.strftime(" @ %m/%d/%y %H:%M:%S")
