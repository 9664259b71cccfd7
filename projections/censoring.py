"""The tables and the exported log as one user of a shared pool, the viewer, may see them.

Tables are censored beneath every view, filter and constraint, so that no query can test a hidden value.
"""

import json
from collections.abc import Iterable
from typing import Any

from duckdb import DuckDBPyConnection

from roost.events.commits import REMAINS_WRITER, Message
from roost.projections.statements import identifier, literal
from roost.protocol import privacy
from roost.protocol.privacy import ATTRIBUTE_RULES, REASON_RULES, RULES_BY_EVENT_TYPE, Rule

_VIEWER = "getvariable('viewer')::VARCHAR"


def set_viewer(connection: DuckDBPyConnection, viewer: str) -> None:
    connection.execute(f"SET VARIABLE viewer = {literal(viewer)}")


def censored(connection: DuckDBPyConnection, table: str, source: str, submissions: str = "") -> str:
    """Selects `source`, which holds rows of `table`. All `submissions` are needed if these name no owner."""
    if table == "machine_events":
        return f"FROM {source}"
    lookup, is_own = _ownership(table, source, submissions)
    changes = []
    for name, kind, *_ in connection.execute(f"DESCRIBE FROM {source}").fetchall():
        if change := _change(name, kind):
            needs_it, changed = change
            choice = f"CASE WHEN {needs_it} AND ({is_own}) IS NOT true THEN {changed} ELSE {name} END"
            changes.append(f"{choice} AS {identifier(name)}")
    looked_up = f"SELECT *, {lookup} AS looked_up FROM {source}"
    return f"SELECT * EXCLUDE (looked_up) REPLACE ({', '.join(changes)}) FROM ({looked_up})"


def _ownership(table: str, source: str, submissions: str) -> tuple[str, str]:
    """A value to look up once for a row, as `looked_up`, and whether the viewer may see all of the row."""

    def owns(cluster: str, among: str) -> str:
        return f"{cluster} IN (SELECT cluster FROM {among} WHERE owner = {_VIEWER})"

    match table:
        case "submitted" | "folded_jobs" | "runs":
            return "NULL", f"owner = {_VIEWER}"
        case "submissions":
            # A cluster's rows are sealed together.
            return owns("cluster", source), "looked_up"
        case "bulk_events":
            return owns("cluster", submissions), "looked_up"
        case "workflow_events":
            return owns("workflow", submissions), "looked_up"
    # An app's name may pass to another owner.
    apps = f"""
        SELECT list(struct_pack(app, since, until)) FILTER (app_owner = {_VIEWER}) FROM (
            SELECT data ->> 'app' AS app, data ->> 'owner' AS app_owner, position AS since,
                lead(position) OVER (PARTITION BY app ORDER BY position) AS until
            FROM {source} WHERE type = 'app_created'
        )
    """
    is_own = f"""CASE
        WHEN writer = 'apps' THEN list_bool_or([
            it.app = (data ->> 'app') AND position >= it.since AND (position >= it.until) IS NOT true
            FOR it IN looked_up.apps
        ])
        WHEN starts_with(type, 'executor_') OR starts_with(type, 'calls_') THEN (data ->> 'owner') = {_VIEWER}
        WHEN type = 'command_answered' THEN (data ->> 'by') = {_VIEWER}
        ELSE cluster IS NULL OR looked_up.owns_cluster
    END"""
    return f"struct_pack(owns_cluster := {owns('cluster', submissions)}, apps := ({apps}))", is_own


def _change(column: str, kind: str) -> tuple[str, str] | None:
    """Whether a value of this column has anything to hide, and the value with that hidden."""
    if column == "data":
        common = (*ATTRIBUTE_RULES, *REASON_RULES)
        cases = " ".join(
            f"WHEN '{name}' THEN {_replaced(rules, column)}" for name, rules in RULES_BY_EVENT_TYPE.items()
        )
        rules = [*common, *(rule for rules in RULES_BY_EVENT_TYPE.values() for rule in rules)]
        return _matches(rules, column), f"{_replaced(common, f'CASE type {cases} ELSE data END')}::JSON"
    if column == "event_outcome":
        # A run's is one word. That of a command is all of its answer, which `data` has too.
        return "starts_with(event_outcome, '{')", "NULL"
    if column == "params":
        return "params IS NOT NULL", "NULL"
    if kind == "JSON":
        return _matches(ATTRIBUTE_RULES, column), f"{_replaced(ATTRIBUTE_RULES, column)}::JSON"
    if column.endswith("reason") or column == "doubt":
        return _text_change(REASON_RULES, "reason", column)
    return _text_change(ATTRIBUTE_RULES, column, column) if column in ("arguments", "args") else None


def _text_change(rules: Iterable[Rule], key: str, column: str) -> tuple[str, str]:
    as_json = f"json_object('{key}', {column})"
    return (
        f"{column} IS NOT NULL AND {_matches(rules, as_json)}",
        f"({_replaced(rules, as_json)} ->> '{key}')",
    )


def _matches(rules: Iterable[Rule], value: str) -> str:
    return f"regexp_matches({value}, {literal('|'.join(rule.pattern for rule in rules))})"


def _replaced(rules: Iterable[Rule], value: str) -> str:
    for pattern, replacement in rules:
        value = f"regexp_replace({value}, {literal(pattern)}, {literal(replacement)}, 'g')"
    return value


class LogCensor:
    """Is given the log's commits in order, from the first, and learns from them what is the viewer's."""

    def __init__(self, viewer: str) -> None:
        self._viewer = viewer
        self._own_clusters: set[int] = set()
        self._app_owners: dict[str, str] = {}

    def censor(self, message: Message) -> Message:
        """A commit that has nothing to hide stays as it is, byte for byte."""
        try:
            commit = json.loads(message.body)
            writers = [message.writer] * len(commit["events"])
            if message.writer == REMAINS_WRITER:
                writers = [writer for *_, writer in commit["places"]]
            events = list(map(self._shown, commit["events"], writers))
        except (ValueError, LookupError, TypeError, RecursionError):
            # A worker's commit may be anything.
            text = privacy.censor_event("", message.body.decode(errors="surrogateescape"))
            return message._replace(body=text.encode(errors="surrogateescape"))
        if all(shown is event for shown, event in zip(events, commit["events"], strict=True)):
            return message
        return message._replace(body=_compact(commit | {"events": events}).encode())

    def _shown(self, event: dict[str, Any], writer: str) -> dict[str, Any]:
        kind = event["type"]
        if (writer, kind) == ("scheduler", "cluster_reserved") and event["owner"] == self._viewer:
            self._own_clusters.add(event["cluster"])
        elif (writer, kind) == ("apps", "app_created"):
            self._app_owners[event["app"]] = event["owner"]
        if writer == "apps":
            is_own = self._app_owners.get(event["app"]) == self._viewer
        elif kind.startswith(("executor_", "calls_")):
            is_own = event["owner"] == self._viewer
        elif kind == "command_answered":
            is_own = event["by"] == self._viewer
        else:
            is_own = "cluster" not in event or event["cluster"] in self._own_clusters
        if is_own or (shown := privacy.censor_event(kind, text := _compact(event))) == text:
            return event
        return dict(json.loads(shown))


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
