"""The queries behind the listings of apps."""

from roost.projections.statements import literal
from roost.protocol.apps import App, AppTable, AppVersion, Endpoint, Instance, ListAppRows

# For each table: its row, the column that names the app, which rows have not ended, and the order.
_TABLES: dict[AppTable, tuple[type, str, str, str]] = {
    "apps": (App, "name", "status <> 'deleted'", "name"),
    "app_versions": (AppVersion, "app", "true", "app, version"),
    "app_instances": (Instance, "app", "ended_at IS NULL", "app, instance"),
    "app_endpoints": (Endpoint, "app", "true", "app, name, instance"),
}


def listing(request: ListAppRows) -> tuple[type, str]:
    """The kind of row, and the query."""
    row, column, is_live, order = _TABLES[request.table]
    named = "true" if request.name is None else f"{column} = {literal(request.name)}"
    wanted = "true" if request.with_ended else is_live
    return row, f"FROM main.{request.table} WHERE {named} AND {wanted} ORDER BY {order}"
