"""`condor_q`."""

import os
import time
from collections import Counter
from typing import TYPE_CHECKING

from roost.compat.commands import dags
from roost.compat.commands.batches import batch_table, count_statuses, totals
from roost.compat.commands.options import ANY_POOL, IGNORED, OUTPUT, REFUSED, Options, command
from roost.compat.commands.restrictions import Wanted, as_constraint, narrowed, restrict
from roost.compat.commands.terminal import say
from roost.compat.in_step import Client
from roost.events.errors import RoostError
from roost.protocol.addresses import read_address
from roost.protocol.home import Home
from roost.protocol.rows import Summary

if TYPE_CHECKING:
    from roost.compat.commands.queue_rows import Rows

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
    "an|alyze": "why jobs do or do not run; :summary gives a line each, and :reverse a line a machine",
    "analyse": "the same as -analyze",
    "be|tter-analyze": "the same, clause by clause",
    "better-analyse": "the same as -better-analyze",
    "rev|erse-analyze": "the same as -analyze:reverse",
    "ma|chine NAME": "analyze against this machine only",
    "mc|onstraint EXPR": "analyze against the machines for which this is true",
    "st|ream-results": "accepted; jobs always print as they arrive",
    "e|xpert": IGNORED,
    "verb|ose": IGNORED,
    "nouserp|rios": IGNORED,
    "u|serlog FILE": "the jobs of this user log, in place of the queue",
    "j|obads FILE": "the jobs of this file of ads, in place of the queue",
    "io": "jobs that have run, and the bytes that they moved",
    "go|odput": "how much of each job's time was kept",
    "gr|id": "grid jobs, with their ids in Slurm or in another pool",
    "au|tocluster": "a row for each set of jobs that ask for the same",
    "fact|ory": "clusters that let their jobs in a few at a time",
    "hold-|codes": "a row for each reason for which jobs are held",
    "un|matchable": "idle jobs that no machine can run",
    **dict.fromkeys(["userp|rios", "jobs|et", "sl|otads", "sched|d-constraint", "ad|dress"], REFUSED),
}
_STATUS_CLAUSES = {
    "run": "JobStatus == 2 || JobStatus == 7",
    "hold": "JobStatus == 5",
    "held": "JobStatus == 5",
    "idle": "JobStatus == 1",
    "unmatchable": "JobStatus == 1 && JobUniverse != 7 && JobUniverse != 12",
}
# With only these, no job's ad is shown.
_OF_BATCHES = {"allusers", "all-users", "global", "totals", "batch", "progress", "wide", "name", "pool"}


@command("condor_q [CLUSTER | CLUSTER.PROC | OWNER]... [options]", _OPTIONS)
def condor_q(options: Options) -> int:
    limit, rows = options.number("limit", least=1), None
    names = [*options.words, *options.all("submitter")]
    analysis = options.choice("analyze", "analyse", "better-analyze", "better-analyse", "reverse-analyze")
    if not analysis and (option := options.choice("machine", "mconstraint")):
        raise RoostError(f"-{option} goes with -analyze")
    status = options.choice(*_STATUS_CLAUSES)
    if not _OF_BATCHES.issuperset(option.name for option in options.given):
        from roost.compat.commands.queue_rows import Rows

        rows = Rows(options, status, limit)
    if rows and (source := options.choice("userlog", "jobads")):
        if analysis:
            raise RoostError(f"-{analysis} needs the pool, and does not work on a file")
        wanted = restrict(names, options.all("constraint"))
        _show_file(options, source, rows, narrowed(wanted, _STATUS_CLAUSES[status]) if status else wanted)
        return 0
    is_table = not analysis and not (rows and rows.is_custom)
    with Client() as client:
        queued = client.summary() if is_table or options.has("dag") else []
        managers = dags.managers_among(client, queued)
        table = rows.table(managers) if rows else None
        with_nodes = options.has("dag") or not table
        wanted = dags.with_their_nodes(names, options.all("constraint"), managers if with_nodes else {})
        if status:
            wanted = narrowed(wanted, _STATUS_CLAUSES[status])
        if not names and not options.has("allusers", "all-users"):
            wanted["owner"] = client.user
        if analysis:
            from roost.compat.commands.analysis import analyze

            lines = list(analyze(client, wanted, limit, options, analysis))
            say(_banner(client), *lines)
        elif rows and rows.is_custom:
            rows.show_custom(rows.of_pool(client, wanted))
        elif rows and table:
            shown = rows.show_table(rows.of_pool(client, wanted), managers, table, _banner(client) + _now())
            if rows.format.has_summary if rows.format else status not in ("run", "idle"):
                say("", *_totals(wanted, shown, _counts(queued, managers)))
        else:
            _show_batches(client, wanted, queued, managers, limit, with_rows=not options.has("totals"))
    return 0


def _show_file(options: Options, source: str, rows: "Rows", wanted: Wanted) -> None:
    from roost.compat.commands.ad_files import logged_ads, saved_ads
    from roost.compat.commands.queue_views import summaries
    from roost.formats.classad import parse

    path = options.last(source) or ""
    everything = list(logged_ads(path)) if source == "userlog" else saved_ads(path)
    ads = list(filter(parse(as_constraint(wanted)).holds, everything))
    if rows.is_custom:
        rows.show_custom(rows.of_file(ads))
        return
    managers, banner = dags.managers_in(everything), f"\n\n-- {source.title()}: {path}{_now()}"
    if table := rows.table(managers):
        counts = rows.show_table(rows.of_file(ads), managers, table, banner)
        if rows.format and not rows.format.has_summary:
            return
        say("")
    else:
        chosen = summaries(ads[: options.number("limit", least=1)])
        counts = _counts(chosen, managers)
        say(banner)
        if not options.has("totals"):
            say(*batch_table(chosen, summaries(everything), managers), "")
    say(totals("query", counts) + " ", "")


def _show_batches(
    client: Client,
    wanted: Wanted,
    queued: list[Summary],
    managers: dags.Managers,
    limit: int | None,
    *,
    with_rows: bool,
) -> None:
    ranges = wanted["jobs"]
    if limit or wanted["constraint"] is not None or not all(jobs.whole_clusters for jobs in ranges or ()):
        # Both counts are of one moment, or a job that left between them would be both queued and done.
        position = client.position()
        if limit:
            first = client.queue(**wanted, limit=limit, at=position)
            last = (first[-1].cluster, first[-1].proc) if first else (0, 0)
            wanted = narrowed(wanted, "ClusterId < {0} || (ClusterId == {0} && ProcId <= {1})".format(*last))
        queued, chosen = client.summary(at=position), list(client.summary(**wanted, at=position))
    else:
        named = {jobs.first_cluster for jobs in ranges or ()}
        chosen = [
            part
            for part in queued
            if wanted["owner"] in (None, part.owner) and (ranges is None or part.cluster in named)
        ]
    say(_banner(client) + _now())
    if with_rows:
        say(*batch_table(chosen, queued, managers), "")
    say(*_totals(wanted, _counts(chosen, managers), _counts(queued, managers)))


def _counts(parts: list[Summary], managers: dags.Managers) -> Counter[str]:
    return count_statuses(part for part in parts if part.cluster not in managers)


def _totals(wanted: Wanted, chosen: Counter[str], everyone: Counter[str]) -> list[str]:
    # As HTCondor prints for the owner of a pool: a line of her own only while the queue is empty.
    own = [totals(wanted["owner"], everyone) + " "] if wanted["owner"] and not everyone.total() else []
    return [totals("query", chosen) + " ", *own, totals("all users", everyone), ""]


def _banner(client: Client) -> str:
    address = read_address(Home().address_file).url.rpartition("/")[2]
    return f"\n\n-- Schedd: {client.user}@{os.uname().nodename} : <{address}?..."


def _now() -> str:
    return time.strftime(" @ %m/%d/%y %H:%M:%S")
