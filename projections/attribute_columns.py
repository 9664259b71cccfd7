"""The known attributes: those that are columns of `jobs`. SQL names them in lower case.

These are the pieces of statements that say the same thing once for each of them.
"""

from collections.abc import Callable

TEXTS = ("cmd", "arguments", "args", "jobbatchname", "dagnodename", "rerunof")
_WHOLE_NUMBERS = ("jobprio", "jobsuccessexitcode", "requestcpus", "requestmemory", "requestdisk")
NUMBERS = dict.fromkeys(_WHOLE_NUMBERS, "BIGINT") | {"requestgpus": "DOUBLE"}
NAMES = (*TEXTS, *NUMBERS)


def _each(piece: Callable[[str], str]) -> str:
    return ", ".join(map(piece, NAMES))


def _value(name: str, json: str) -> str:
    """An expression's text counts as text, and nothing but a number as a number."""
    if name in NUMBERS:
        return f"TRY_CAST({json}::VARCHAR AS {NUMBERS[name]})"
    return f"json_extract_string({json}, CASE WHEN starts_with({json}, '{{') THEN '$.expr' ELSE '$' END)"


def _unless_hidden(name: str, json: str, earlier: str) -> str:
    return f"CASE WHEN {json} IS NULL THEN {earlier} ELSE {_value(name, json)} END AS {name}"


PIECES = {
    "known_names": str(list(NAMES)),
    "known_columns": _each(lambda name: f"{name} {NUMBERS.get(name, 'VARCHAR')}"),
    "known_texts": _each(lambda name: f"{name} JSON"),
    "known_shape": "'{" + _each(lambda name: f'"{name}": "JSON"') + "}'",
    "known_lists": _each(lambda name: f"unnest(lists[list_position(keys, '{name}')])"),
    "known_shared": _each(lambda name: _value(name, f"texts[list_position(keys, '{name}')]") + f" AS {name}"),
    "known_as_submitted": _each(lambda name: _unless_hidden(name, f"own.{name}", f"parts.{name}")),
    # A job stays with its node.
    "known_as_edited": ", ".join(
        _unless_hidden(name, f"edit.{name}", name) for name in NAMES if name != "dagnodename"
    ),
}
