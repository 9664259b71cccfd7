"""A lazy dataclass cannot be told from a standard one, whatever is asked of it first."""

import copy
import dataclasses
import inspect
import pickle

import pydantic
import pytest

from roost.formats import lazy_dataclasses
from roost.protocol.commands import ActionResult


def make(module):
    @module.dataclass(frozen=True, kw_only=True)
    class Base:
        at: int | None = None

    @module.dataclass(frozen=True)
    class Thing(Base):
        subject = "no field"
        name: str
        secret: str = module.field(repr=False, metadata={"meaning": "hidden"})
        size: int = 3
        tags: tuple[str, ...] = module.field(default_factory=tuple)

    return Thing


def matched(kind):
    match kind("a", "b"):
        case kind(name, secret, size):
            return name, secret, size


def extended(kind):
    return dataclasses.make_dataclass("More", ["more"], bases=(kind,), frozen=True, kw_only=True)


def outcome(ask, kind):
    try:
        return ask(kind)
    except (TypeError, AttributeError, pydantic.ValidationError) as error:
        return type(error)


@pytest.mark.parametrize(
    "ask",
    [
        lambda kind: list(vars(kind("a", size=4, secret="b", at=1)).items()),
        lambda kind: list(vars(kind("a", "b", 4, ("c",))).items()),
        lambda kind: kind("a"),
        lambda kind: kind("a", "b", 1, (), 5),
        lambda kind: kind("a", "b", name="c"),
        lambda kind: kind("a", "b", colour="c"),
        lambda kind: repr(kind("a", "b")),
        lambda kind: (kind("a", "b") == kind("a", "b"), kind("a", "b") == kind("a", "c")),
        lambda kind: (kind("a", "b") != kind("a", "b"), kind("a", "b") != kind("a", "c")),
        lambda kind: len({kind("a", "b"), kind("a", "b"), kind("a", "c")}),
        lambda kind: setattr(kind("a", "b"), "name", "c"),
        lambda kind: delattr(kind("a", "b"), "name"),
        lambda kind: (kind.size, kind.subject, hasattr(kind, "secret"), hasattr(kind, "tags")),
        lambda kind: [(each.name, each.type, dict(each.metadata)) for each in dataclasses.fields(kind)],
        lambda kind: dataclasses.asdict(dataclasses.replace(kind("a", "b"), size=5)),
        lambda kind: vars(lazy_dataclasses.replace(copy.deepcopy(kind("a", "b")), at=2)),
        lambda kind: lazy_dataclasses.field_types(kind),
        lambda kind: list(inspect.signature(kind).parameters),
        lambda kind: vars(extended(kind)("a", "b", more=1)),
        lambda kind: vars(pydantic.TypeAdapter(kind).validate_json('{"name":"a","secret":"b","tags":["c"]}')),
        lambda kind: pydantic.TypeAdapter(kind).validate_json('{"name":1,"secret":"b"}'),
        lambda kind: pydantic.TypeAdapter(kind).json_schema(),
        matched,
    ],
)
def test_it_answers_as_a_standard_one_does(ask):
    lazy, standard = make(lazy_dataclasses), make(dataclasses)
    assert outcome(ask, lazy) == outcome(ask, standard) == outcome(ask, lazy)


def test_it_can_be_pickled_and_shares_no_default():
    first = ActionResult(2)
    first.missing.append("1.0")
    assert pickle.loads(pickle.dumps(first)) == ActionResult(2, missing=["1.0"]) != ActionResult(2)
