"""The kinds of value that settings and apps' files have."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from roost.formats.classad import parse

APP_NAME_PATTERN = r"[A-Za-z][A-Za-z0-9_-]{0,62}"
_MEGABYTES = {"": 1, "k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text[:80]!r} {rule}")
        return text

    return AfterValidator(check)


def _megabytes(value: object) -> object:
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])i?b?)?\s*", value.lower()):
        return int(float(match[1]) * _MEGABYTES[match[2] or ""])
    raise ValueError(f"{value!r} is not a size; write it like 512MB or 8GB")


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([smhd]?)\s*", value.lower()):
        return float(match[1]) * _SECONDS[match[2]]
    raise ValueError(f"{value!r} is not a duration; write it like 30s, 40m or 2h")


def _expression(text: str) -> str:
    parse(text)
    return text


Megabytes = Annotated[int, BeforeValidator(_megabytes), Field(gt=0, lt=2**40)]
Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0, lt=1e9)]
DurationOrZero = Annotated[float, BeforeValidator(_seconds), Field(ge=0, lt=1e9)]
Expression = Annotated[str, AfterValidator(_expression)]
