"""The values of a query's result as people read them, in a terminal or a page."""

import json
import re
from datetime import datetime

from roost.protocol.rows import Column

_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")


def is_numeric(column: Column) -> bool:
    return _NUMERIC.fullmatch(column.type) is not None


def cell(value: object) -> str:
    match value:
        case bool() | list() | dict():
            return json.dumps(value, ensure_ascii=False)
        case float() if not value.is_integer():
            # Enough to hide the noise of adding binary fractions.
            return repr(float(f"{value:.15g}"))
        case datetime() if value.tzinfo and 1 < value.year < 9999:
            return str(value.astimezone())
    return str(value)
