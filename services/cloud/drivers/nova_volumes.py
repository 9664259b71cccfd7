"""The volumes of an OpenStack server. Nova keeps each after the server has gone, unless the request says."""

import json
import math
from typing import Any

Mapping = dict[str, Any]

# Scratch space on a root volume, if the type does not say.
DEFAULT_DISK_MB = 20 * 1024
_REQUEST_KEYS = ("device_name", "source_type", "destination_type", "boot_index", "volume_size", "volume_type")


def request_for(image: Any, flavor: Any, disk_mb: int | None, given: list[Mapping]) -> dict[str, Any]:
    """The arguments of `create_server` that say what it boots from. `given` comes from `options`."""
    own = [{"delete_on_termination": True} | each if _is_made_for_it(each) else each for each in given]
    named = {_device(each) for each in own}
    of_image = _mappings_of(image)
    # Nova lets a request replace an image's mapping only by its device's name.
    replacing = [
        _deleted(each) for each in of_image if _is_made_for_it(each) and _device(each) not in {"", *named}
    ]
    if flavor.disk == 0 and not any(map(_is_root, [*own, *of_image])):
        own.append(_root_volume(image, disk_mb or DEFAULT_DISK_MB))
    boots_from_own = any(_is_root(each) and each.get("destination_type") == "volume" for each in own)
    request: dict[str, Any] = {"image_id": "" if boots_from_own else image.id}
    return request | ({"block_device_mapping": own + replacing} if own or replacing else {})


def _mappings_of(image: Any) -> list[Mapping]:
    """A snapshot of a server that had volumes has these."""
    found: list[Mapping] = json.loads((image.properties or {}).get("block_device_mapping") or "[]")
    return found


def _is_made_for_it(mapping: Mapping) -> bool:
    """A volume that exists already is somebody's data."""
    return mapping.get("destination_type") == "volume" and mapping.get("source_type") != "volume"


def _is_root(mapping: Mapping) -> bool:
    return mapping.get("boot_index") in (0, "0")


def _device(mapping: Mapping) -> str:
    return str(mapping.get("device_name") or "").removeprefix("/dev/")


def _deleted(mapping: Mapping) -> Mapping:
    request = {key: mapping.get(key) for key in (*_REQUEST_KEYS, "device_type", "disk_bus", "guest_format")}
    request |= {"uuid": mapping.get("snapshot_id") or mapping.get("image_id"), "delete_on_termination": True}
    return {key: value for key, value in request.items() if value is not None}


def _root_volume(image: Any, disk_mb: int) -> Mapping:
    """By default Nova refuses a flavor with no disk any other way to boot."""
    image_gb = max(image.min_disk or 0, math.ceil((image.virtual_size or image.size or 0) / 2**30))
    return {
        "boot_index": 0,
        "source_type": "image",
        "destination_type": "volume",
        "uuid": image.id,
        "volume_size": image_gb + math.ceil(disk_mb / 1024),
        "delete_on_termination": True,
    }
