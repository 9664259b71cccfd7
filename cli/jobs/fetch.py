"""`roost fetch`, and the naming of what it can bring at the end of a wait."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from roost.cli.terminal import output
from roost.client import words
from roost.client.fetching import WHY_REPLACED, replacement
from roost.client.pool import Client
from roost.protocol.outbox import REPLACED_KEPT_S
from roost.protocol.selection import MAX_NUMBER

MAX_NAMED = 10


def fetch(
    jobs: Annotated[list[str], typer.Argument(metavar="JOB...", help="Jobs, such as 12.3, or clusters.")],
    to: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="Where to put the files. Default: here; results go to their places."
        ),
    ] = None,
    run: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Which run's. Default: the last that left any.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that are in the way.")] = False,
) -> None:
    """Bring the files that a job made, and that were not sent back, from the machine that keeps them.

    The files of several jobs go in a folder for each, named after it.

    If the pool does not see your files, this brings the jobs' results and user logs home.
    """
    with Client() as client:
        paths = client.fetch(jobs, to=to, run=run, overwrite=force)
    for path in paths[:MAX_NAMED]:
        output.confirm(str(path))
    size = words.byte_size(sum(path.lstat().st_size for path in paths))
    output.confirm(f"Fetched {len(paths)} file(s), {size} in all.")


def name_left_behind(client: Client, jobs: list[str] | None) -> None:
    """What the last runs of these jobs, or of these workflows' nodes, replaced or did not send back."""
    workflows = {each.id for each in client.workflows(jobs, nested=True)} if jobs else set()
    later = f"{min(workflows) + 1}-{MAX_NUMBER}" if workflows else None
    _name_replaced(client, jobs, workflows, later)
    found = client.left_behind(jobs)
    of_nodes = list(client.left_behind(later)) if later else []
    kept = {each.job: each for each in (*of_nodes, *found) if each.until > datetime.now(UTC)}
    if not kept:
        return
    named = {each.job for each in found}
    clusters = list({job.partition(".")[0] for job in kept})
    last = [
        kept[job.id]
        for job in client.jobs(clusters, owner=None if jobs else client.user)
        if job.id in kept and job.runs == kept[job.id].run and (job.id in named or job.workflow in workflows)
    ]
    for each in last[:MAX_NAMED]:
        output.note(f"{each.job} made files that were not sent back: {each.listing()}")
    if len(last) > MAX_NAMED:
        size = words.byte_size(sum(each.size_bytes for each in last[MAX_NAMED:]))
        output.note(f"... and so did {len(last) - MAX_NAMED} more job(s): {size} in all")
    if last:
        until = min(each.until for each in last).astimezone()
        output.note(
            f"They are kept until {until:%Y-%m-%d %H:%M}, while there is room. `roost fetch {last[0].job}` "
            "brings a job's here, and transfer_output_files names what is to come back."
        )


def _name_replaced(client: Client, jobs: list[str] | None, workflows: set[int], later: str | None) -> None:
    def lately(among: list[str] | str | None) -> dict[str, str]:
        since = datetime.now(UTC) - timedelta(seconds=REPLACED_KEPT_S)
        events = client.events(among, types=["files_replaced"])
        return {f"{each.cluster}.{each.proc}": replacement(each.data) for each in events if each.at > since}

    named = lately(jobs)
    if not (found := named | (lately(later) if later else {})):
        return
    listed = client.jobs(list({job.partition(".")[0] for job in found}), owner=None if jobs else client.user)
    own = [job.id for job in listed if job.id in named or (job.id in found and job.workflow in workflows)]
    if own:
        others = f". So did {len(own) - 1} more job(s)" if len(own) > 1 else ""
        output.warn(f"{own[-1]} {found[own[-1]]}{others}. {WHY_REPLACED}")
