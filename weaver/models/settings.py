"""Frozen settings that check themselves against their annotations, since they come from files and flags."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

from weaver.errors import InputError


@dataclass(frozen=True)
class Range:
    """The numbers from `least` up to, but without, `below`."""

    least: float
    below: float = math.inf

    def __str__(self) -> str:
        return f"at least {self.least}" + (f" and below {self.below}" if math.isfinite(self.below) else "")


Count = Annotated[int, Range(1)]
Amount = Annotated[float, Range(0)]
Rate = Annotated[float, Range(0, 1)]


@dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, list):  # JSON has no tuples
                object.__setattr__(self, field.name, value := tuple(value))
            if expected := _unmet(value, field.type):
                raise InputError(f"{field.name} must be {expected}, not {value!r}")

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """The defaults, overridden by `values`."""
        names = [field.name for field in fields(cls)]
        for name in values:
            if name not in names:
                raise InputError(f"{cls.__name__} has no setting {name!r}; it has {', '.join(names)}")
        return cls(**values)


def _unmet(value: Any, annotation: Any) -> str | None:
    """What `annotation` asks for, in words, unless `value` is just that."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return None if value is None and NoneType in arguments else _unmet(value, arguments[0])
    if origin is Literal:
        return None if value in arguments else f"one of {', '.join(arguments)}"
    if origin is tuple:
        fits = isinstance(value, tuple) and not any(_unmet(item, arguments[0]) for item in value)
        return None if fits else f"a list, each item {_unmet(None, arguments[0])}"
    if origin is Annotated:
        kind, allowed = arguments
        fits = type(value) in (int, kind) and allowed.least <= value < allowed.below
        return None if fits else f"{'a whole number' if kind is int else 'a number'}, {allowed}"
    return None if isinstance(value, bool) else "true or false"
