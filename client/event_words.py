"""An event in one line, in a terminal or a page."""

import json
from datetime import datetime

from roost.client import words
from roost.protocol.rows import LoggedEvent
from roost.protocol.selection import merge_ranges

# Shown elsewhere on the line, or too bulky for one. `--json` has them.
_LEFT_OUT = {"type", "occurred_at", "cluster", "proc", "procs", "run", "shared", "columns", "text", "usage"}
_LEFT_OUT |= {"command_id", "sha256", "object", "outbox", "environment", "stdout_bytes", "stderr_bytes"}


def details(event: LoggedEvent) -> str:
    """The event's telling fields."""
    return " ".join(_details(_brief(event)))


def _brief(event: LoggedEvent) -> dict[str, object]:
    data = event.data or {}
    match event.type:
        case "graph_extended":
            return data | {"nodes": len(data["nodes"]), "edges": len(data["edges"])}
        case "jobs_described":
            return data | {"params": ",".join(data.get("params", ())) or None}
        case "note_added":
            return data | {"note": data["text"]}
        case "workflow_loaded":
            return data | {"settings": None, "digests": None}
        case "machine_joined":
            return data | {"offer": data["offer"] | {"gpus": len(data["offer"].get("gpus", ())) or None}}
        case "cloud_configured":
            return data | {"vm_types": ",".join(kind["name"] for kind in data["vm_types"])}
        case "cloud_backed_off":
            return data | {"until": datetime.fromtimestamp(data["until"]).isoformat(timespec="seconds")}
        case "vm_joined":
            return data | {"offer": None}
        case "job_matched":
            return data | {
                "lenders": ",".join("{}.{}".format(*job) for job in data.get("lenders", ())) or None
            }
        case "machine_quarantined" | "quarantine_lifted":
            return data | {"scope": words.scope(data["scope"].get("owner"), data["scope"].get("cluster"))}
        case "machines_reserved":
            times = {name: datetime.fromtimestamp(data[name]) for name in ("start", "end")}
            return data | {name: moment.isoformat(timespec="seconds") for name, moment in times.items()}
        case "app_version_added":
            return data | {"spec": None, "command": data["spec"]["command"]}
        case "instance_asked":
            return {name: data.get(name) for name in ("app", "instance", "version", "replaces")}
        case "executor_opened":
            return data | dict.fromkeys(("job", "inherited", "client"))
        case "calls_submitted" | "calls_started" | "calls_requeued" | "calls_ended" | "calls_forgotten":
            numbers = data.get("calls") or range(data["first"], data["first"] + len(data["items"]))
            spans = merge_ranges((number, number) for number in numbers)
            calls = ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)
            bulky = ("keys", "items", "pack", "uses", "seconds", "client", "first", "functions")
            return (
                data
                | dict.fromkeys(bulky)
                | {"calls": calls or None, "attached": len(data.get("attached", ())) or None}
            )
        case "room_held":
            return data | {"rooms": ",".join(room["machine"] for room in data["rooms"])}
        case "factor_set":
            return data | {"factor": data.get("factor", "default")}
        case "workflow_counted":
            counts = data["attributes"].items()
            return {name[4:]: n for name, n in counts if n and name.startswith(("DAG_Nodes", "DAG_Jobs"))}
    return data


def subject(event: LoggedEvent) -> str:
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
