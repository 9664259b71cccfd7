"""A provider's images and prices, as rows for a client."""

from typing import Any

from roost.services.cloud.drivers import Driver, Image
from roost.services.model.fleet import Cloud, Scope


def images(driver: Driver, cloud: Cloud, now: float) -> list[dict[str, Any]]:
    """Those in use come first, under the name that the settings give them."""
    users: dict[str, list[str]] = {}
    for name, kind in driver.settings.vm_types().items():
        if kind.image:
            users.setdefault(kind.image, []).append(name)
    found = driver.images(list(users)) if users else []
    used = [
        next((each for each in found if named in (each.id, each.name)), Image(named, None, "missing"))
        for named in users
    ]
    others = sorted((each for each in found if each not in used), key=lambda each: each.name or each.id)
    rows = []
    for named, image in (*zip(users, used, strict=True), *((each.id, each) for each in others)):
        back_off = cloud.back_offs.get(scope := Scope(image=named))
        rows.append(
            {
                "cloud": cloud.name,
                "image": named,
                "name": image.name,
                "status": image.status,
                "vm_types": users.get(named, []),
                "failures": cloud.failures.get(scope, 0),
                "backed_off_until": back_off.until if back_off and now < back_off.until else None,
            }
        )
    return rows


def prices(driver: Driver, since: float) -> list[dict[str, Any]]:
    types = sorted({str(kind.type) for kind in driver.settings.vm_types().values()})
    return [
        {
            "cloud": driver.place.cloud,
            "vm_type": each.type,
            "zone": each.zone,
            "at": each.at,
            "price": each.price,
        }
        for each in sorted(driver.prices(types, since), key=lambda each: (each.at, each.type, each.zone))
    ]
