"""`roost log`, `export` and `rebuild`."""

import json
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from roost.cli import options, output, words
from roost.cli.output import Styled, Text
from roost.client.pool import Client
from roost.events.rows import LoggedEvent

EVENTS_AT_ONCE = 500
_COLOURS = {
    "green": (
        "job_completed",
        "checkpoint_accepted",
        "jobs_released",
        "node_succeeded",
        "quarantine_lifted",
        "machine_undrained",
    ),
    "cyan": ("jobs_submitted", "job_matched", "run_started"),
    "yellow": (
        "jobs_held",
        "eviction_asked",
        "run_evicted",
        "job_requeued",
        "jobs_removed",
        "node_retried",
        "run_doubted",
        "leftovers_killed",
        "machine_drained",
    ),
    "red": (
        "run_failed",
        "run_lost",
        "checkpoint_failed",
        "outputs_failed",
        "machine_absent",
        "machine_quarantined",
        "unreadable",
        "node_failed",
    ),
}
_COLOUR_OF = {kind: colour for colour, kinds in _COLOURS.items() for kind in kinds}
# Shown elsewhere on the line, or too bulky for one. `--json` has them.
_LEFT_OUT = {"type", "occurred_at", "cluster", "proc", "procs", "run", "shared", "columns", "text", "usage"}
_LEFT_OUT |= {"command_id", "sha256", "object", "outbox", "environment", "stdout_bytes", "stderr_bytes"}


def log(
    jobs: options.Jobs = None,
    types: Annotated[
        list[str] | None,
        typer.Option("--type", "-t", metavar="TYPE", help="Only these types; repeat it or use commas."),
    ] = None,
    machine: Annotated[str | None, typer.Option(metavar="NAME", help="Only this machine's events.")] = None,
    after: Annotated[
        str, typer.Option(metavar="WHEN", show_default=False, help="Only events after a position or time.")
    ] = "0",
    last: Annotated[
        int | None, typer.Option(min=0, max=2**31, metavar="N", help="Only the last so many.")
    ] = None,
    limit: options.Limit = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on with each new event; --json then gives JSON lines.")
    ] = False,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """List the events of the pool, or of some jobs."""
    start, end = options.position_or_time(after), options.moment(at)
    kinds = options.listed(types)
    with options.views(file) as source:
        events = source.events(
            jobs, types=kinds, machine=machine, after=start, until=end, limit=limit, last=last, follow=follow
        )
        if as_json and not follow:
            output.json_array(iter(lambda: list(islice(events, EVENTS_AT_ONCE)), []))
            return
        event = None
        for event in events:
            if as_json:
                output.write(output.to_json(event) + "\n")
            else:
                output.say(f"{event.position:>6}  {words.timestamp(event.at)}  ", *describe(event, 20, 10))
        if event is None and not as_json:
            options.require_known(source, jobs, end)
            output.note("No event matches.")


def export(
    target: Annotated[Path, typer.Argument(metavar="FILE", help="It is gzipped if its name ends in .gz.")],
    file: options.From = None,
) -> None:
    """Write the log to a file, which `--from` reads with no pool."""
    with options.views(file) as source:
        output.say(f"Wrote {source.export(target)} events to {target}.")


def rebuild() -> None:
    """Make every view again from the log. The old ones answer until the new ones are complete."""
    events = 0
    with Client() as client, output.progress_bar() as bar:
        task = bar.add_task("commits", total=None)
        for progress in client.rebuild():
            events = progress.events
            bar.update(task, completed=progress.commits, total=progress.total_commits)
    output.say(f"Rebuilt the views from {events} events.")


def describe(event: LoggedEvent, type_width: int = 0, subject_width: int = 0) -> list[Text]:
    """The event's type, what it is about, and its telling fields."""
    kind = event.type.ljust(type_width)
    colour = _COLOUR_OF.get(event.type)
    details = " ".join(_details(_brief(event)))
    rest = f" {_subject(event).ljust(subject_width)} {details}".rstrip()
    return [Styled(kind, colour) if colour else kind, rest]


def _brief(event: LoggedEvent) -> dict[str, object]:
    data = event.data or {}
    match event.type:
        case "graph_extended":
            return data | {"nodes": len(data["nodes"]), "edges": len(data["edges"])}
        case "workflow_loaded":
            return data | {"settings": None}
        case "machine_joined":
            return data | {"offer": data["offer"] | {"gpus": len(data["offer"].get("gpus", ())) or None}}
        case "job_matched":
            return data | {
                "lenders": ",".join("{}.{}".format(*job) for job in data.get("lenders", ())) or None
            }
        case "machine_quarantined" | "quarantine_lifted":
            return data | {"scope": words.scope(data["scope"].get("owner"), data["scope"].get("cluster"))}
        case "machines_reserved":
            times = {name: datetime.fromtimestamp(data[name]) for name in ("start", "end")}
            return data | {name: moment.isoformat(timespec="seconds") for name, moment in times.items()}
        case "room_held":
            return data | {"rooms": ",".join(room["machine"] for room in data["rooms"])}
        case "factor_set":
            return data | {"factor": data.get("factor", "default")}
        case "workflow_counted":
            counts = data["attributes"].items()
            return {name[4:]: n for name, n in counts if n and name.startswith(("DAG_Nodes", "DAG_Jobs"))}
    return data


def _subject(event: LoggedEvent) -> str:
    if event.cluster is None:
        return ""
    if procs := (event.data or {}).get("procs"):
        spans = (str(first) if first == last else f"{first}-{last}" for first, last in procs)
        return f"{event.cluster}.{','.join(spans)}"
    if event.proc is None:
        return str(event.cluster)
    return f"{event.cluster}.{event.proc}" + (f" run {event.run}" if event.run else "")


def _details(data: dict[str, object]) -> list[str]:
    details = []
    for name, value in data.items():
        if (
            name in _LEFT_OUT
            or value in (None, {}, [])
            or (value is False and name not in ("started", "trusted"))
        ):
            continue
        if isinstance(value, dict) and name in ("offer", "checkpoint", "outcome"):
            inner = _details({key: each for key, each in value.items() if key != "attributes"})
            details += [f"checkpoint.{each}" for each in inner] if name == "checkpoint" else inner
        elif isinstance(value, float):
            details.append(f"{name}={value:.3f}")
        else:
            is_word = isinstance(value, str) and value.split() == [value]
            details.append(f"{name}={value if is_word else json.dumps(value, ensure_ascii=False)}")
    return details
