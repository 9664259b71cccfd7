"""The public surface, a name to a line. `make surface` adds what is new to the list of what was released."""

import dataclasses
import inspect
from pathlib import Path

import typer

import roost
from roost.cli.main import build_app
from roost.events.models import EVENT_TYPES
from roost.projections.tables import TABLES
from roost.services.model import settings
from roost.web.app import PAGES

PROJECT = Path(__file__).parents[2]
RELEASED = PROJECT / "tests/fixtures/surface.txt"


def commands(command, words):
    names = [name for each in command.params if each.param_type_name == "option" for name in each.opts]
    yield f"{words}:", names
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{words} {name}")


def python(name, thing):
    if dataclasses.is_dataclass(thing):
        yield f"python {name}:", [field.name for field in dataclasses.fields(thing)]
    elif inspect.isfunction(thing):
        yield f"python {name}:", [each for each in inspect.signature(thing).parameters if each != "self"]
    else:
        yield f"python {name}:", []
    # The asynchronous classes have the same methods, and `Views` has some of `Client`'s.
    if inspect.isclass(thing) and not name.startswith("Async") and not issubclass(thing, Exception):
        for method, function in inspect.getmembers(thing, inspect.isfunction):
            yield from () if method.startswith("_") else python(f"{name}.{method}", function)


def current():
    """Each thing, with the names of its options, arguments, fields or columns."""
    return {
        **dict(commands(typer.main.get_command(build_app([])), "roost")),
        **dict(each for name in roost.__all__ for each in python(name, getattr(roost, name))),
        **{f"table {name}:": list(table.meanings) for name, table in TABLES.items()},
        **{f"event {name}:": list(kind.model_fields) for name, kind in EVENT_TYPES.items()},
        **{f"setting {key}:": [] for key, _ in settings.every_key()},
        **{f"page {path}:": [] for path in PAGES},
    }


def released():
    lines = (line.rpartition(":") for line in RELEASED.read_text().splitlines())
    return {f"{thing}:": names.split() for thing, _, names in lines}


if __name__ == "__main__":
    old, new = released(), current()
    merged = {thing: dict.fromkeys(old.get(thing, []) + new.get(thing, [])) for thing in old | new}
    RELEASED.write_text("".join(f"{' '.join([thing, *names])}\n" for thing, names in sorted(merged.items())))
