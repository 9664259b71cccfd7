"""How long history is kept. A slip would delete it for good, so it must have a unit that means one thing."""

import re
from typing import Annotated

from pydantic import BeforeValidator

_UNIT_SECONDS = {"s": 1, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 366 * 86400}


def retention_seconds(text: object) -> float:
    match = re.fullmatch(r"\s*([0-9]{1,6}(?:\.[0-9]+)?)\s*([shdwy])\s*", str(text).lower())
    if not match or not float(match[1]):
        raise ValueError(f"{text!r} is not a time to keep history for; write it like 12h, 90d, 26w or 2y")
    return float(match[1]) * _UNIT_SECONDS[match[2]]


def _checked(text: object) -> object:
    retention_seconds(text)
    return text


Retention = Annotated[str, BeforeValidator(_checked)]
