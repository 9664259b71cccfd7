"""The apps, and one app: its instances and its versions."""

from typing import Any

from roost.web.look import ROWS_A_PAGE, Look, NotFoundError, quoted


async def apps(look: Look) -> dict[str, Any]:
    found = await look.tables(
        apps=f"SELECT *, count(*) OVER () AS total FROM apps ORDER BY status = 'deleted', name {look.one_page()}"
    )
    return found | {"pages": look.pages(found["apps"][0]["total"] if found["apps"] else 0)}


async def app(look: Look, name: str) -> dict[str, Any]:
    own = f"app = {quoted(name)}"
    found = await look.tables(
        app=f"FROM apps WHERE name = {quoted(name)}",
        instances=f"""
            SELECT *, count(*) OVER () AS total FROM app_instances WHERE {own}
            ORDER BY ended_at IS NOT NULL, instance DESC {look.one_page()}
        """,
        versions=f"SELECT * EXCLUDE (spec) FROM app_versions WHERE {own} ORDER BY version DESC LIMIT {ROWS_A_PAGE}",
    )
    if not found["app"]:
        raise NotFoundError(f"there {'is no' if look.at is None else 'was not yet an'} app {name}")
    rows = found["instances"][0]["total"] if found["instances"] else 0
    return found | {"app": found["app"][0], "pages": look.pages(rows)}
