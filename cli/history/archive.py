"""`roost archive`, `roost prune` and `roost forget`."""

import dataclasses
import sys
from datetime import UTC, datetime
from typing import Annotated

import typer

from roost import Client
from roost.cli import options
from roost.cli.terminal import output, words
from roost.client.times import position_or_time
from roost.events.errors import RoostError
from roost.protocol.history import Forgotten

Before = Annotated[
    str, typer.Option(metavar="TIME", help="As 2026-03-01, 14:05, '30d ago' or now.", show_default=False)
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def archive(before: Before, as_json: options.Json = False) -> None:
    """Move the log's events before a time out of the broker, into compressed files. No answer changes."""
    with Client() as client:
        done = client.operations.archive(_time(before))
    moved = "The older events are archived." if done.new_commits else "There was nothing new to archive."
    output.confirm(
        f"{moved} The archive has {done.files:,} file(s) of {done.size_bytes:,} bytes in all.",
        done if as_json else None,
    )
    if not done.is_trimmed:
        output.note("The broker keeps them too until every head is up and has the files.")


def prune(before: Before, yes: Yes = False) -> None:
    """Delete for good the history of what had ended by a time. It first says what will go."""
    with Client() as client:
        trial = client.operations.prune(_time(before), trial=True)
        time = datetime.fromtimestamp(trial.before, UTC)
        if not trial.events:
            output.say(f"There is nothing to prune before {words.timestamp(time)}.")
            return
        output.say(
            f"This deletes for good {trial.jobs:,} job(s), {trial.workflows:,} workflow(s) and "
            f"{trial.events:,} event(s) from before {words.timestamp(time)}."
        )
        output.say(
            f"Fair shares and daily usage totals stay, and so do {trial.kept_jobs:,} job(s) "
            "whose cluster or workflow had not ended by then."
        )
        _confirm("Prune?", yes)
        done = client.operations.prune(time)
    output.confirm(f"Pruned. History now begins at position {trial.position}.")
    for number in done.heads_down:
        output.note(f"Head {number} is down, and deletes its copy when it is back.")


def forget(
    job: Annotated[
        str, typer.Argument(metavar="JOB", help="An ended job, as 12.3, a cluster or a workflow.")
    ],
    yes: Yes = False,
) -> None:
    """Erase a job's command, arguments, environment, parameters, attributes and kept output for good."""
    with Client() as client:
        trial = client.operations.forget(job, trial=True)
        output.say(
            f"This erases for good the command, arguments, environment, parameters, attributes and "
            f"kept output of {trial.jobs:,} job(s). Their ids, times and usage stay."
        )
        if trial.spools:
            output.say("It also deletes their spooled files, with any results that you have not fetched.")
        _confirm("Forget?", yes)
        done = client.operations.forget(job)
    with output.confirming(said := f"Forgot {done.jobs:,} job(s)."):
        output.say(said)
        _tell_of_remains(dataclasses.replace(done, user_logs=trial.user_logs))


def _time(text: str) -> datetime | None:
    """None for now, which only the pool's own clock can tell."""
    if text.strip().lower() == "now":
        return None
    try:
        if isinstance(moment := position_or_time(text), datetime):
            return moment
    except RoostError:
        pass
    raise RoostError(
        f"{text!r} is not a time: write 2026-03-01, 2026-03-01T14:05:00, 14:05, '30d ago' or now"
    )


def _confirm(question: str, yes: bool) -> None:
    if not yes and not (sys.stdin.isatty() and typer.confirm(question, err=True)):
        raise RoostError("nothing was changed" + ". Add --yes to go on" * (not sys.stdin.isatty()))


def _tell_of_remains(done: Forgotten) -> None:
    places = ["backups and exports", "the job's own files, its reruns, and mail that was sent"]
    places.append(f"user logs: {', '.join(done.user_logs)}" if done.user_logs else "user logs")
    for cluster in done.shared_clusters:
        places.append(f"what all jobs of cluster {cluster} have in common, until `roost forget {cluster}`")
    places += [f"the spool {name}, which other jobs share or is elsewhere" for name in done.kept_spools]
    places += [f"the history of {name}, which ran it" for name in done.pools]
    places += [f"the app or executor that made cluster {cluster}" for cluster in done.served_clusters]
    places += [f"{folder}, which `roost repair` set aside" for folder in done.set_aside]
    places += [
        f"the machine {name}, which does not answer; forget again when it does" for name in done.machines
    ]
    places += [f"head {number}, until it is up again" for number in done.heads_down]
    output.say("Not erased:")
    for place in places:
        output.say(f"  {place}")
