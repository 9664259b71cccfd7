"""`condor_history`."""

from collections.abc import Iterator
from itertools import chain, takewhile

from roost.compat.commands import job_tables
from roost.compat.commands.listing import Listing
from roost.compat.commands.options import ANY_POOL, OUTPUT, REFUSED, Options, command
from roost.compat.commands.restrictions import as_constraint, expression, restrict
from roost.compat.commands.terminal import say
from roost.compat.in_step import Client
from roost.formats.classad import ClassAd, Expr, parse
from roost.protocol.queries import Order

_OPTIONS = {
    **OUTPUT,
    **ANY_POOL,
    "m|atch COUNT": "the same as -limit",
    "b|ackwards": "the last to leave the queue first (the default)",
    "forw|ards": "the first to leave the queue first",
    "nob|ackwards": "the same as -forwards",
    "sinc|e JOB-OR-EXPR": "stop at this job, or at the first for which this is true",
    "com|pletedsince TIME": "stop at the first job that completed by this Unix time",
    "scan|limit COUNT": "stop after looking at this many jobs",
    "lo|cal": "accepted; a pool has one history",
    "stream|-results": "accepted; jobs always print as they arrive",
    **dict.fromkeys(["fi|le", "u|serlog", "sea|rch", "sta|rtd", "ep|ochs", "dir|ectory"], REFUSED),
}


@command("condor_history [CLUSTER | CLUSTER.PROC | OWNER]... [options]", _OPTIONS)
def condor_history(options: Options) -> int:
    listing = Listing(options)
    limit = _positive(options.number("limit", "match"))
    with Client() as client:
        ads = listing.in_order(_ads(client, options, listing, limit), limit)
        if listing.is_custom:
            listing.show(ads, frame_if_empty=True)
        else:
            rows = map(job_tables.ENDED.row, ads)
            say(job_tables.ENDED.heading, *filter(None, [next(rows, None)]))
            for row in rows:
                say(row)
    return 0


def _ads(client: Client, options: Options, listing: Listing, limit: int | None) -> Iterator[ClassAd]:
    wanted = restrict(options.words, options.all("constraint"))
    is_forwards = options.choice("backwards", "forwards", "nobackwards") in ("forwards", "nobackwards")
    order: Order = "oldest" if is_forwards else "newest"
    stops, scan_limit = _stops(options), _positive(options.number("scanlimit"))
    if not stops and not scan_limit:
        attributes = listing.attributes(job_tables.ATTRIBUTES)
        limit = None if listing.is_sorted else limit
        return chain.from_iterable(
            client.stream_ads(**wanted, scope="history", order=order, limit=limit, attributes=attributes)
        )
    # The scan ends at a job whether or not it is one of those wanted, so all are looked at.
    is_wanted = parse(as_constraint(wanted))
    attributes = listing.attributes(job_tables.ATTRIBUTES, [is_wanted, *stops])
    batches = client.stream_ads(scope="history", order=order, limit=scan_limit, attributes=attributes)
    scanned = takewhile(lambda ad: not any(stop.holds(ad) for stop in stops), chain.from_iterable(batches))
    return filter(is_wanted.holds, scanned)


def _stops(options: Options) -> list[Expr]:
    stops = [
        parse(as_constraint(restrict([text]))) if text.replace(".", "", 1).isdecimal() else expression(text)
        for text in options.all("since")
    ]
    for text in options.all("completedsince"):
        stops.append(parse(f"CompletionDate <= ({expression(text)})"))
    return stops


def _positive(count: int | None) -> int | None:
    return count if count and count > 0 else None
