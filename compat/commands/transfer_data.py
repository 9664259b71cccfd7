"""`condor_transfer_data`."""

from roost.client.pool import Client
from roost.compat.commands.options import ANY_POOL, REFUSED, Options, command
from roost.compat.commands.restrictions import restrict
from roost.compat.commands.terminal import say, warn
from roost.events.errors import RoostError

_OPTIONS = {
    "c|onstraint EXPR": "the jobs for which this is true",
    "a|ll": "every spooled job of yours",
    **ANY_POOL,
    "ad|dr": REFUSED,
}


@command("condor_transfer_data [CLUSTER | CLUSTER.PROC | OWNER]... [options]", _OPTIONS, changes_jobs=True)
def condor_transfer_data(options: Options) -> int:
    if not (options.words or options.has("all") or options.has("constraint")):
        raise RoostError("You did not specify any jobs")
    wanted = restrict(options.words, options.all("constraint"))
    say("Fetching data files...")
    with Client() as client:
        if not client.collect_spooled(wanted["jobs"], constraint=wanted["constraint"]):
            warn("none of these is a spooled job of yours. Other jobs' outputs land by themselves")
    return 0
