"""`condor_tail`."""

import codecs
import sys
import time

from roost.client.pool import Client
from roost.compat.commands.options import ANY_POOL, Options, command
from roost.compat.commands.restrictions import job_id
from roost.compat.commands.terminal import write
from roost.events.errors import RefusedError, RoostError

_OPTIONS = {
    "m|axbytes COUNT": "how much of the end to show; 1024 by default",
    "f|ollow": "go on until the job stops running",
    "a|uto-retry": "wait for an idle job to start",
    "no|-stdout": "leave standard output out",
    "s|tderr": "show standard error",
    **ANY_POOL,
}
_PAUSE_S = 0.5


@command("condor_tail CLUSTER.PROC [FILE]... [options]", _OPTIONS)
def condor_tail(options: Options) -> int:
    named = job_id(options.words[0]) if options.words else None
    if named is None:
        raise RoostError("name a running job, as 12.3")
    job, max_bytes = f"{named.first_cluster}.{named.first_proc}", options.number("maxbytes", least=1) or 1024
    streams = ["stdout"] * (not options.has("no-stdout")) + ["stderr"] * options.has("stderr")
    offsets: dict[str, int | None] = dict.fromkeys([*streams, *(f"./{name}" for name in options.words[1:])])
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    has_run = False
    with Client() as client:
        while options.has("auto-retry") and not _is_running(client, job) and _may_start(client, job):
            time.sleep(_PAUSE_S)
        while True:
            try:
                for file, offset in offsets.items():
                    limit = max_bytes if offset is None else max(max_bytes, 2**20)
                    data, offsets[file] = client.tail(job, file=file, offset=offset, max_bytes=limit)
                    if sys.stdout.isatty():
                        write(decoder.decode(data))
                    else:
                        sys.stdout.buffer.write(data)
                has_run = True
            except RefusedError:
                if has_run and not _is_running(client, job):
                    return 0
                raise
            if not options.has("follow"):
                return 0
            sys.stdout.flush()
            time.sleep(_PAUSE_S)


def _is_running(client: Client, job: str) -> bool:
    """Whether the worker has the job: it counts as running a little before that, and a little after."""
    try:
        client.tail(job, max_bytes=0)
    except RefusedError:
        return False
    return True


def _may_start(client: Client, job: str) -> bool:
    return any(found.status in ("idle", "running") for found in client.queue(job))
