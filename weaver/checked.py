"""Frozen dataclasses that check their fields against the annotations, and that yield command-line flags.

Settings come from files, flags and keywords, so none can be trusted. Nothing heavy is imported here.
"""

import argparse
import difflib
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Self, Union, get_args, get_origin

from weaver.errors import InputError


class Range(NamedTuple):
    least: float
    below: float = math.inf


Count = Annotated[int, Range(1)]
Amount = Annotated[float, Range(0)]
Rate = Annotated[float, Range(0, 1)]
KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number"}


def flag(default: Any, help: str, metavar: str | None = None, *, name: str | None = None) -> Any:
    """A field that is also the flag `--name`, by default its own. A switch that starts on is `--no-name`."""
    return field(default=default, metadata={"help": help, "metavar": metavar, "name": name})


@dataclass(frozen=True)
class Checked:
    def __post_init__(self) -> None:
        for spec in fields(self):
            object.__setattr__(self, spec.name, _checked(spec.name, getattr(self, spec.name), spec.type))

    @classmethod
    def names(cls) -> list[str]:
        return [spec.name for spec in fields(cls)]

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `values` that are this class's."""
        return {name: values[name] for name in cls.names() if name in values}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """The defaults, overridden by `values`."""
        refuse_unknown(values, cls.names(), cls.__name__)
        return cls(**values)

    @classmethod
    def add_flags(cls, parser: "argparse._ActionsContainer", without: Collection[str] = ()) -> None:
        """A flag that is not given parses as None."""
        for spec in (spec for spec in fields(cls) if spec.metadata and spec.name not in without):
            name, kind = (spec.metadata["name"] or spec.name).replace("_", "-"), _required(spec.type)
            how: dict[str, Any] = {"dest": spec.name, "default": None, "help": spec.metadata["help"]}
            if (origin := get_origin(kind)) is Literal and not spec.metadata["metavar"]:
                how["choices"] = get_args(kind)
            elif kind is bool:
                name = f"no-{name}" if spec.default else name
                how["action"] = "store_false" if spec.default else argparse.BooleanOptionalAction
            else:
                how |= {"metavar": spec.metadata["metavar"], "type": get_args(kind)[0] if origin is Annotated else str}
            parser.add_argument(f"--{name}", **how)


def refuse_unknown(values: Mapping[str, Any], known: list[str], owner: str) -> None:
    for name in values:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1, cutoff=0.75)
            cure = f"did you mean {close[0]}?" if close else f"it has {', '.join(known)}"
            raise InputError(f"{name[:40]!r} is not a setting for {owner}; {cure}")


def _required(annotation: Any) -> Any:
    """X, given X or `X | None`."""
    return get_args(annotation)[0] if get_origin(annotation) in (Union, UnionType) else annotation


def _checked(name: str, value: Any, annotation: Any) -> Any:
    """`value` in the form that `annotation` asks for."""
    if value is None and NoneType in get_args(annotation):
        return None
    kind = _required(annotation)
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        fits, expected = value in arguments, f"one of {', '.join(arguments)}"
    elif origin is tuple:
        if isinstance(value, list | tuple):
            return tuple(_checked(f"each of {name}", item, arguments[0]) for item in value)
        fits, expected = False, "a list"
    elif kind is str:  # a config file may say `measure = 0`, or list the columns to ignore
        return ",".join(map(str, value)) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)
    elif origin is Annotated:
        kind, (least, below) = arguments
        fits = type(value) in (int, kind) and least <= value < below
        expected = f"{KIND_NAMES[kind]}, at least {least}" + (f" and below {below}" if math.isfinite(below) else "")
    elif kind in KIND_NAMES:
        fits, expected = type(value) is kind or (type(value), kind) == (int, float), KIND_NAMES[kind]
    elif isinstance(value, Mapping) and issubclass(kind, Checked):
        return kind.from_dict(value)
    else:
        fits, expected = isinstance(value, kind), f"a {kind.__name__}"
    if not fits:
        raise InputError(f"{name} must be {expected}, not {value!r}")
    return value
