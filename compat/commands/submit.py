"""`condor_submit`."""

import contextlib
import os
import sys
import time
from functools import partial
from itertools import chain

from roost.client.pool import Client
from roost.client.submitting import NothingToSubmitError, Submitted, local_context
from roost.compat.commands.options import ANY_POOL, IGNORED, REFUSED, Options, check_hosts, command
from roost.compat.commands.terminal import confirm, say, warn, write
from roost.compat.commands.whole_ads import by_name
from roost.events.errors import RoostError
from roost.formats.classad import ClassAd, format_long
from roost.formats.submit import Description, Submission

_OPTIONS = {
    "v|erbose": "print each job's ad",
    "ter|se": "print only the first and last job's id",
    "a|ppend LINE": "read this line just before each queue statement",
    "q|ueue ARGUMENTS...": "the queue statement, for a file that has none",
    "b|atch-name NAME": "set batch_name",
    "batch-i|d ID": "set batch_id",
    "fi|le FILE": "the submit file",
    "dry|-run FILE": "write the jobs' ads to this file, or to - and queue nothing",
    "du|mp FILE": "the same as -dry-run",
    "max|jobs COUNT": "refuse to queue more jobs than this",
    "sin|gle-cluster": "accepted; a submission is always one cluster",
    "s|pool": "copy the inputs now, and keep the outputs for condor_transfer_data",
    "r|emote NAME": "as -spool, to the pool that you have logged in to",
    "i|nteractive": "run a shell as the file's first job, or with no file as a plain one",
    **ANY_POOL,
    **dict.fromkeys(["dis|able", "u|nused", "fa|ctory", "allow-cr|lf-script"], IGNORED),
    **dict.fromkeys(["ad|dress", "cap|abilities"], REFUSED),
}
_MOST_DOTS = 1000
_HOLD_REASON = "submitted on hold at user's request"


@command("condor_submit [NAME=VALUE]... [FILE | -] [options]", _OPTIONS, changes_jobs=True)
def condor_submit(options: Options) -> int:
    check_hosts(options.all("remote"), changes_jobs=True)
    description = _description(options)
    most = options.number("maxjobs", least=0)
    if most and description.expand(local_context(1)).count > most:
        raise RoostError(f"Number of submitted jobs would exceed -maxjobs ({most})")
    if (target := options.last("dry-run", "dump")) is not None:
        _dry_run(description.expand(local_context(1)), target)
        return 0
    if options.has("interactive"):
        from roost.compat.commands import interactive

        return interactive.run(description)
    style = options.choice("terse", "verbose") or ("verbose" if "-" in options.words else None)
    with Client() as client:
        try:
            submitted = client.submit(description)
        except NothingToSubmitError as error:
            if style != "terse":
                say("Submitting job(s)")
            warn(str(error))
            return 0
        _report(client, submitted, style)
    warn(*submitted.warnings)
    if submitted.spooled and style is None:
        print(submitted.spooled, file=sys.stderr)
    return 0


def _description(options: Options) -> Description:
    before = [word for word in options.words if "=" in word]
    files = [*(word for word in options.words if "=" not in word), *options.all("file")]
    if len(files) > 1:
        raise RoostError(f"give one submit file, not both {files[0]} and {files[1]}")
    append = options.all("append") + ["spool_files = true"] * (options.has("spool") or options.has("remote"))
    for option in ("batch-name", "batch-id"):
        append += [f"{option.replace('-', '_')} = {value}" for value in options.all(option)]
    queue = " ".join(options.all("queue")) if options.has("queue") else None
    if options.has("interactive"):
        from roost.compat.commands import interactive

        append += interactive.overrides()
        read = partial(Description.from_file, files[0]) if files else partial(Description.from_text, "")
        return read(before=before, append=append, queue=queue).first_job()
    if not files and queue is not None:
        return Description.from_text("", name="<command line>", before=before, append=append, queue=queue)
    return Description.from_file(files[0] if files else "-", before=before, append=append, queue=queue)


def _report(client: Client, submitted: Submitted, style: str | None) -> None:
    cluster, count = submitted.cluster, submitted.count
    if style == "terse":
        confirm(f"{cluster}.0 - {cluster}.{count - 1}")
    elif style == "verbose":
        write("Submitting job(s)")
        try:
            for ad in chain.from_iterable(client.stream_ads(cluster, scope="all")):
                write(f"\n** Proc {cluster}.{ad['ProcId']}:\n{format_long(by_name(ad))}")
            confirm("")
        except (RoostError, OSError) as error:
            confirm("", f"{count} job(s) submitted to cluster {cluster}.")
            warn(f"the jobs' ads cannot be shown: {error}")
    else:
        confirm(
            f"Submitting job(s){'.' * min(count, _MOST_DOTS)}",
            f"{count} job(s) submitted to cluster {cluster}.",
        )


def _dry_run(submission: Submission, target: str) -> None:
    """The first job in full, then what each other job changes, as HTCondor writes them."""
    import getpass

    from roost.events.facts import JobFacts, pool_attributes
    from roost.formats.holds import SUBMITTED_ON_HOLD

    now, held = time.time(), [group.held for group in submission.groups for _ in range(group.count)]
    idle = JobFacts("idle", now, now)
    on_hold = idle._replace(status="held", hold_code=SUBMITTED_ON_HOLD, hold_reason=_HOLD_REASON)
    first: dict[str, str] = {}
    with contextlib.nullcontext(sys.stdout) if target == "-" else open(target, "w", encoding="utf-8") as file:
        say("Dry-Run job(s)" + ("" if target == "-" else "." * min(submission.count, _MOST_DOTS)))
        for proc, ad in enumerate(submission.ads()):
            facts = on_hold if held[proc] else idle
            kept = pool_attributes(submission.cluster, proc, getpass.getuser(), os.uname().nodename, facts)
            del kept["GlobalJobId"]
            lines = format_long(by_name(ClassAd.from_stored(kept, ad))).split("\n")[:-1]
            values = dict(line.split(" = ", 1) for line in lines)
            changed = (name for name in values if name == "JobStatus" or first.get(name) != values[name])
            (write if target == "-" else file.write)(
                "".join(f"{name}={values[name]}\n" for name in changed) + "\n"
            )
            first = first or values
    say(f"{submission.count} job(s) dry-run to cluster {submission.cluster}.")
    warn(*submission.warnings)
