"""`condor_qedit` and `condor_prio`."""

import re
from itertools import takewhile

from roost.client.pool import Client
from roost.compat.commands.options import ANY_POOL, IGNORED, REFUSED, Options, command, whole_number
from roost.compat.commands.restrictions import Wanted, expression, job_id, narrowed, restrict
from roost.compat.commands.terminal import complain, confirm, number
from roost.events.errors import RoostError
from roost.formats.classad import Expr, quote

_QEDIT_OPTIONS = {
    "c|onstraint EXPR": "only jobs for which this is true",
    "o|wner OWNER": "only jobs of this owner",
    "j|obids IDS": "these clusters and jobs, with commas between",
    "dry|-run": "count the jobs, and change nothing",
    **ANY_POOL,
    "for|ward": IGNORED,
    "ed|its": REFUSED,
}
_PRIO_OPTIONS = {
    "p NUMBER": "set the priority; +NUMBER and -NUMBER change it",
    "a|ll": "every job",
    "n|ame NAME": ANY_POOL["n|ame NAME"],
    "po|ol HOST": ANY_POOL["p|ool HOST"],
}


@command(
    "condor_qedit [CLUSTER | CLUSTER.PROC]... | OWNER (NAME VALUE | NAME=VALUE)... [options]",
    _QEDIT_OPTIONS,
    changes_jobs=True,
)
def condor_qedit(options: Options) -> int:
    names = list(takewhile(job_id, options.words))
    # The jobs come first, so a first word is an owner unless an option before it has named them.
    leading = {option.name for option in options.given if option.words_before == 0}
    if not names and leading.isdisjoint({"constraint", "owner", "jobids"}):
        names = options.words[:1]
    edits = _edits(options.words[len(names) :])
    listed = [word for text in options.all("jobids") for word in re.split(r"[, ]+", text.strip(", "))]
    wanted = restrict([*names, *listed], options.all("constraint"))
    if (owner := options.last("owner")) is not None:
        wanted = narrowed(wanted, f"Owner == {quote(owner)}")
    with Client() as client:
        if options.has("dry-run"):
            count, verb = sum(part.jobs for part in client.summary(**wanted)), "Can Set"
        else:
            result = client.edit(**wanted, attributes=edits)
            count, verb = result.changed, "Set"
            for job in result.missing:
                complain(f"Job {job} not found")
    if not count:
        raise RoostError("no job of yours matches. No attributes were set.")
    confirm(
        *(f'{verb} attribute "{name}" for {count} matching jobs.' for name in sorted(edits, key=str.lower))
    )
    return 0


def _edits(words: list[str]) -> dict[str, Expr]:
    edits = {}
    pending = iter(words)
    for word in pending:
        name, equals, text = word.partition("=")
        value = text if equals else next(pending, None)
        if value is None:
            raise RoostError(f"expression required after attribute {name}")
        edits[name.strip()] = expression(value)
    if not edits:
        raise RoostError("name the jobs, then an attribute and its new value")
    return edits


@command(
    "condor_prio (-p NUMBER | +NUMBER | -NUMBER) [CLUSTER | CLUSTER.PROC | OWNER]... [options]",
    _PRIO_OPTIONS,
    changes_jobs=True,
)
def condor_prio(options: Options) -> int:
    steps = [word for word in options.words if word.startswith(("+", "-"))]
    names = [word for word in options.words if word not in steps]
    priority = options.number("p")
    if len(steps) + (priority is not None) != 1:
        raise RoostError("give one new priority, as -p 5, or one change, as +5 or -5")
    if options.has("all") == bool(names):
        raise RoostError("name the jobs by id or owner, or else give -a")
    wanted = restrict(names)
    with Client() as client:
        if priority is None:
            changed = _shift_priorities(client, wanted, whole_number(steps[0], "a change of priority"))
        else:
            changed = client.edit(**wanted, attributes={"JobPrio": priority}).changed
    if not changed:
        complain(f"Couldn't find any job of yours for {' '.join(names) or '-a'}")
    return 0


def _shift_priorities(client: Client, wanted: Wanted, step: int) -> int:
    batches = client.stream_ads(**wanted, attributes=["JobPrio"])
    priorities = {int(number(ad, "JobPrio")) for batch in batches for ad in batch}
    changed = 0
    # The farthest first, so that no job moves onto a priority that is still to be moved.
    for old in sorted(priorities, reverse=step > 0):
        changed += client.edit(
            **narrowed(wanted, f"JobPrio == {old}"), attributes={"JobPrio": old + step}
        ).changed
    return changed
