"""The apps, and one app: its instances and its versions."""

from typing import Any

from roost.web.look import ROWS_A_PAGE, Look, quoted


async def apps(look: Look) -> dict[str, Any]:
    found = await look.tables(
        apps=f"FROM apps ORDER BY status = 'deleted', name {look.one_page()}",
        total="SELECT count(*) AS apps FROM apps",
    )
    return {"apps": found["apps"], "pages": look.pages(found["total"][0]["apps"])}


async def app(look: Look, name: str) -> dict[str, Any]:
    instances = f"FROM app_instances WHERE app = {quoted(name)}"
    found = await look.tables(
        app=f"FROM apps WHERE name = {quoted(name)}",
        instances=f"{instances} ORDER BY ended_at IS NOT NULL, instance DESC {look.one_page()}",
        total=f"SELECT count(*) AS instances {instances}",
        versions=f"""
            SELECT * EXCLUDE (spec) FROM app_versions WHERE app = {quoted(name)}
            ORDER BY version DESC LIMIT {ROWS_A_PAGE}
        """,
    )
    if not found["app"]:
        raise look.missing(f"app {name}")
    return found | {"app": found["app"][0], "pages": look.pages(found["total"][0]["instances"])}
