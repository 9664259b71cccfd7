"""Keeping a pool well: `roost doctor`, `problems`, `trace`, `reload`, `metrics`, `backup` and the like."""

import asyncio
import contextlib
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.history.log import describe
from roost.cli.terminal import output, words
from roost.cli.terminal.output import Styled, Table, Text
from roost.client.files import replacing
from roost.client.operations import LogLine
from roost.client.pool import Client
from roost.protocol.home import Home
from roost.protocol.rows import LoggedEvent

_COLOURS = {
    "info": "dim",
    **dict.fromkeys(("ok", "recovered"), "green"),
    "warning": "yellow",
    **dict.fromkeys(("fault", "error", "alert"), "red"),
}


def doctor(as_json: options.Json = False) -> None:
    """Check the broker, store, services, disks, clocks, credentials and versions. Exits with 1 on a fault."""
    from roost.services.supervisor.health.doctor import examine

    findings = sorted(asyncio.run(examine(Home())), key=lambda each: each.check)
    if as_json:
        output.json_array([findings])
    else:
        rows: list[list[Text]] = []
        for each in findings:
            first, *rest = each.text.split("\n")
            rows.append([Styled(each.status, _COLOURS[each.status]), each.check, first])
            rows += [["", "", line] for line in (*rest, *([f"fix: {each.fix}"] if each.fix else []))]
        Table().show(rows)
    if any(each.status == "fault" for each in findings):
        raise typer.Exit(1)


def problems(
    last: Annotated[int, typer.Option(min=0, max=2**31, metavar="N", help="Only the last so many.")] = 100,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on with each new one; --json then gives JSON lines.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """List the pool's alerts, and the warnings and errors of all its services and machines."""
    with Client() as client:
        lines = client.operations.problems(last=last, follow=follow)
        if as_json and not follow:
            output.json_array([lines])
        elif not output.each_line(lines, as_json, _show):
            output.note("There are no problems.")


def trace(
    job: Annotated[str, typer.Argument(metavar="JOB", help="A job, as 12.3, or a cluster.")],
    follow: Annotated[bool, typer.Option(help="Go on until the job leaves the queue.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON lines.")] = False,
) -> None:
    """Show a job's events together with what every service logged about it, live."""
    with Client() as client:
        output.each_line(client.operations.trace(job, follow=follow), as_json, _show)


def reload() -> None:
    """Read the settings again and apply them, with no job stopped. Bad ones change nothing."""
    from roost.services.supervisor import control

    outcomes = control.reload(Home())
    for folder, outcome in outcomes.items():
        where = f"{folder}: " * (len(outcomes) > 1)
        if outcome.error:
            output.complain(where + outcome.error)
            continue
        restarted = f" Restarted: {', '.join(outcome.restarted)}." * bool(outcome.restarted)
        output.confirm(f"{where}Applied {', '.join(outcome.applied) or 'no change'}.{restarted}")
        if outcome.need_restart:
            output.warn(f"{', '.join(outcome.need_restart)}: this changes only with `roost down` and `up`")
    if any(each.error for each in outcomes.values()):
        raise typer.Exit(1)


def metrics() -> None:
    """Print the pool's metrics in Prometheus's text format."""
    with Client() as client:
        output.write(output.safe(client.operations.metrics(), keep="\n"))


def backup(
    target: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it.")],
    incremental: Annotated[
        bool,
        typer.Option("--incremental", help="FILE is a folder of backups, which share archived history."),
    ] = False,
) -> None:
    """Copy a running pool into one file: its log, stored files, users, secrets and settings."""
    from roost.services.platform import syncing
    from roost.services.supervisor.backups.backup import write
    from roost.services.supervisor.backups.incremental import BackupFolder

    folder = BackupFolder(target) if incremental else None
    with folder.adding() if folder else contextlib.nullcontext(target) as target:
        with replacing(target, 0o600) as file:
            object_bytes = asyncio.run(write(Home(), file, folder))
            file.flush()
            os.fsync(file.fileno())
        syncing.sync(map(str, target.resolve().parents[: 1 + incremental]))
    files = words.size(object_bytes / 1024, "KB")
    output.confirm(
        f"Wrote the pool's log and {files} of stored files to {target}. It holds secrets: keep it private."
    )


def restore(
    source: Annotated[
        Path, typer.Argument(metavar="FILE", help="From `roost backup`. Of a folder, the latest.")
    ],
) -> None:
    """Make an empty folder the pool of a backup, for `roost up` to start.

    To change the address or the number of heads, follow it with `roost up --shared A` or `--shared A,B,C`.
    Further heads join with `roost token --head N`, each in an empty folder. Stop the old pool first.
    """
    from roost.services.supervisor.backups import restoring

    home = Home()
    had_settings = home.settings_file.exists()
    header = restoring.prepare(home, source)
    made_at = words.timestamp(datetime.fromtimestamp(header.made_at, UTC)).partition(".")[0]
    output.confirm(f"{home.path} now holds the pool as it was at {made_at}. `roost up` starts it.")
    if header.head:
        output.confirm(f"It was shared at {', '.join(header.head.urls)}; `roost up --shared` moves it.")
    if had_settings and header.settings is not None:
        output.warn(f"{home.settings_file} is kept, so the backup's settings are not used")


def repair() -> None:
    """Cut the damage out of the store of a pool that is down, and keep all that is whole.

    A damaged log loses everything from the damage on, so `roost doctor` first says how much is before it.
    """
    from roost.services.supervisor import control

    home = Home()
    done = control.repair(home, output.note)
    for text in done:
        output.confirm(f"{text[0].upper()}{text[1:]}.")
    output.confirm("`roost up` starts the pool." if done else f"Nothing in {home.store} is damaged.")


def report(
    target: Annotated[Path, typer.Argument(metavar="[FILE]", help="Where to write it.")] = Path(
        "roost-report.tar.gz"
    ),
) -> None:
    """Bundle what a bug report needs: versions, settings, problems and logs, with no secrets."""
    from roost.services.supervisor.health.report import write

    with replacing(target, 0o600) as file:
        names = asyncio.run(write(Home(), file))
    output.confirm(
        f"Wrote {len(names)} files to {target}. It names users, machines and paths; look before you send it."
    )


def _show(line: LogLine | LoggedEvent) -> None:
    if isinstance(line, LoggedEvent):
        output.say(f"{words.timestamp(line.at)}  {'event':<9}  ", *describe(line))
        return
    job = f"job {line.job}: " if line.job else ""
    level = Styled(f"{line.level:<9}", _COLOURS[line.level])
    output.say(
        f"{words.timestamp(line.at)}  ", level, f"  {line.service} on {line.machine}: {job}{line.text}"
    )
