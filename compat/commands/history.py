"""`condor_history`."""

import os
from collections.abc import Iterable
from itertools import chain, islice, takewhile

from roost.compat.commands import job_tables
from roost.compat.commands.listing import Listing
from roost.compat.commands.options import ANY_POOL, OUTPUT, REFUSED, Options, command
from roost.compat.commands.restrictions import as_constraint, expression, narrowed, restrict
from roost.compat.commands.terminal import confirm
from roost.compat.in_step import Client
from roost.formats.classad import ClassAd, Expr, format_long, parse
from roost.protocol.home import Home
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
    "fi|le FILE": "the jobs of this file of ads, in place of the history",
    "sea|rch FILE": "the same, with the files that it was rotated to",
    "u|serlog FILE": "the jobs of this user log, in place of the history",
    "ep|ochs": "a job's ad for each of its runs that has ended",
    "ex|tract FILE": "write the ads to this new file, for -file",
    "sch|edd": "the history of jobs (the default)",
    **dict.fromkeys(["sta|rtd", "dir|ectory", "dae|mon", "tr|ansfer-history", "ty|pe"], REFUSED),
}


@command("condor_history [CLUSTER | CLUSTER.PROC | OWNER]... [options]", _OPTIONS)
def condor_history(options: Options) -> int:
    listing = Listing(options)
    limit = _positive(options.number("limit", "match"))
    source = options.choice("file", "search", "userlog")
    path = options.last(source) if source else None
    if source and path and not _is_the_pools(path):
        _show(options, listing, _scanned(_of_file(source, path, _is_forwards(options)), options), limit)
        return 0
    with Client() as client:
        ads = _epochs(client, options) if options.has("epochs") else _ads(client, options, listing, limit)
        _show(options, listing, ads, limit)
    return 0


def _show(options: Options, listing: Listing, ads: Iterable[ClassAd], limit: int | None) -> None:
    ads = listing.in_order(listing.chosen(ads), limit)
    if (path := options.last("extract")) is not None:
        # A history has the oldest first.
        found = list(ads) if _is_forwards(options) else list(ads)[::-1]
        with open(path, "x", encoding="utf-8") as file:
            file.writelines(f"{format_long(ad)}***\n" for ad in found)
        confirm(f"Extracted {len(found)} ad(s) to {path}")
    elif listing.is_custom:
        listing.show(ads, frame_if_empty=True)
    else:
        listing.show_table(ads, job_tables.ENDED.heading, job_tables.ENDED.row)


def _is_the_pools(path: str) -> bool:
    from roost.compat.settings import history_file

    return path == history_file(Home()) and not os.path.exists(path)


def _is_forwards(options: Options) -> bool:
    return options.choice("backwards", "forwards", "nobackwards") in ("forwards", "nobackwards")


def _of_file(source: str, path: str, is_forwards: bool) -> Iterable[ClassAd]:
    import glob

    from roost.compat.commands.ad_files import logged_ads, saved_ads

    if source == "userlog":
        return logged_ads(path)
    rotated = sorted(glob.glob(f"{glob.escape(path)}.{'[0-9]' * 8}T*")) if source == "search" else []
    ads = [ad for each in (*rotated, path) for ad in saved_ads(each)]
    return ads if is_forwards else reversed(ads)


def _epochs(client: Client, options: Options) -> Iterable[ClassAd]:
    from roost.compat.epochs import epoch_ads

    ads = epoch_ads(client, None if options.has("since", "completedsince", "scanlimit") else _wanted(options))
    return _scanned(reversed(ads) if _is_forwards(options) else ads, options)


def _ads(client: Client, options: Options, listing: Listing, limit: int | None) -> Iterable[ClassAd]:
    order: Order = "oldest" if _is_forwards(options) else "newest"
    stops, scan_limit = _stops(options), _positive(options.number("scanlimit"))
    if not stops and not scan_limit:
        wanted = restrict(options.words, options.all("constraint"))
        for condition in listing.conditions:
            wanted = narrowed(wanted, str(condition))
        attributes = _attributes(options, listing, [])
        limit = None if listing.is_sorted else limit
        return chain.from_iterable(
            client.stream_ads(**wanted, scope="history", order=order, limit=limit, attributes=attributes)
        )
    # The scan ends at a job whether or not it is one of those wanted, so all are looked at.
    attributes = _attributes(options, listing, [_wanted(options), *stops])
    batches = client.stream_ads(scope="history", order=order, limit=scan_limit, attributes=attributes)
    return _scanned(chain.from_iterable(batches), options)


def _attributes(options: Options, listing: Listing, also: list[Expr]) -> list[str] | None:
    return None if options.has("extract") else listing.attributes(job_tables.ATTRIBUTES, also)


def _scanned(ads: Iterable[ClassAd], options: Options) -> Iterable[ClassAd]:
    stops, first = _stops(options), islice(ads, _positive(options.number("scanlimit")))
    return filter(
        _wanted(options).holds, takewhile(lambda ad: not any(stop.holds(ad) for stop in stops), first)
    )


def _wanted(options: Options) -> Expr:
    return parse(as_constraint(restrict(options.words, options.all("constraint"))))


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
