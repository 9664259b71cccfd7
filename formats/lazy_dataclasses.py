"""Frozen dataclasses that cost next to nothing until something looks into them.

`dataclasses` takes 10 ms to load and up to 3 ms for each class, and a command loads a hundred classes to make
two or three objects. A class made here can be instantiated at once. It gets the standard methods and
`__dataclass_fields__` when one of them is first asked for, as by `==`, `repr`, `asdict` or pydantic.
"""

from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar, dataclass_transform

T = TypeVar("T")

_STANDARD = (
    *("__dataclass_fields__", "__dataclass_params__", "__match_args__", "__signature__", "__replace__"),
    *("__eq__", "__hash__", "__repr__", "__setattr__", "__delattr__"),
)


class _Options(dict[str, Any]):
    """The arguments for `dataclasses.field`."""


def field(**options: Any) -> Any:
    return _Options(options)


@dataclass_transform(field_specifiers=(field,))
def dataclass(*, frozen: Literal[True], kw_only: bool = False) -> Callable[[type[T]], type[T]]:
    def decorate(cls: Any) -> Any:
        fields = dict(getattr(cls, "_lazy_fields", {}))
        for name, kind in cls.__annotations__.items():
            options = {"default": vars(cls)[name]} if name in vars(cls) else {}
            if isinstance(options.get("default"), _Options):
                options = options["default"]
                delattr(cls, name)
            fields[name] = kind, {"kw_only": kw_only, **options}
        cls._lazy_fields, cls.__init__ = fields, _initializer(cls, fields)
        for name in _STANDARD:
            setattr(cls, name, _Deferred(cls, name))
        return cls

    return decorate


def field_types(cls: Any) -> dict[str, Any]:
    """For a class of either kind."""
    if "_lazy_fields" in vars(cls):
        return {name: kind for name, (kind, _) in cls._lazy_fields.items()}
    return {name: each.type for name, each in cls.__dataclass_fields__.items()}


def replace(old: T, **changes: object) -> T:
    return type(old)(**vars(old) | changes)


def _initializer(cls: Any, fields: dict[str, Any]) -> Callable[..., None]:
    positional = [name for name, (_, options) in fields.items() if not options["kw_only"]]

    def initialize(self: object, /, *args: object, **kwargs: object) -> None:
        given = dict(zip(positional, args, strict=False), **kwargs)
        is_sound = len(given) == len(args) + len(kwargs) and given.keys() <= fields.keys()
        if len(args) < len(fields):
            given = dict(_with_defaults(fields, given))
        if is_sound and len(given) == len(fields):
            vars(self).update(given)
        else:
            # The standard one says what is wrong.
            _complete(cls)
            cls.__init__(self, *args, **kwargs)

    return initialize


def _with_defaults(fields: dict[str, Any], given: dict[str, object]) -> Iterator[tuple[str, object]]:
    for name, (_, options) in fields.items():
        if name in given:
            yield name, given[name]
        elif "default" in options:
            yield name, options["default"]
        elif "default_factory" in options:
            yield name, options["default_factory"]()


class _Deferred:
    def __init__(self, cls: type, name: str) -> None:
        self._cls, self._name = cls, name

    def __get__(self, instance: object, owner: type) -> Any:
        _complete(self._cls)
        found = vars(self._cls)[self._name]
        return found.__get__(instance, owner) if callable(found) else found


def _complete(cls: Any) -> None:
    """The methods are made on a twin and then moved, so that no other thread finds one missing."""
    import dataclasses

    fields = [
        (name, kind, dataclasses.field(**options)) for name, (kind, options) in cls._lazy_fields.items()
    ]
    twin = vars(dataclasses.make_dataclass(cls.__name__, fields, frozen=True))

    def refuse(self: object, name: str, *_: object) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")

    made = {**twin, "__setattr__": refuse, "__delattr__": refuse}
    for name in ("__init__", *_STANDARD):
        setattr(cls, name, made.get(name))
