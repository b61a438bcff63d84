"""How to read a series. Imports nothing heavy, because `weaver --help` uses it."""

import argparse
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

from weaver.errors import InputError


def _option(help: str, metavar: str | None = None, choices: tuple[str, ...] | None = None) -> Any:
    return field(default=None, metadata={"help": help, "metavar": metavar, "choices": choices})


@dataclass(frozen=True)
class ReadOptions:
    """Settings for `read_series`. Each is a string, or None to take it from the data; each is also a flag."""

    preset: str | None = _option("a benchmark's calendar, split and zeros: metr-la, pems-bay, pems03/04/07/08", "NAME")
    zeros: str | None = _option("what a zero reading means (default: judged from the data)", None, ("missing", "real"))
    measure: str | None = _option("the column of a long table, or the channel of an array, to forecast", "NAME")
    time_column: str | None = _option("the column of times, or DATE,TIME for two", "NAME")
    sensor_column: str | None = _option("the column of sensor ids in a long table, or A,B to join several", "NAME")
    ignore_columns: str | None = _option("columns to leave out", "A,B")
    date_order: str | None = _option("how to read a date such as 01/02/2024", None, ("day-first", "month-first"))
    time_format: str | None = _option("a strptime format, for an unusual spelling of times", "FORMAT")
    timezone: str | None = _option("the sensors' time zone, such as Europe/Berlin", "ZONE")
    decimal: str | None = _option("the decimal mark, for a number such as 1,234", None, ("point", "comma"))
    repeats: str | None = _option("which of two conflicting readings to keep", None, ("first", "last", "mean"))
    start: str | None = _option("the time of the first row, for data without times", "TIME")
    step: str | None = _option("the time between rows, such as 5min or 1h", "STEP")

    def __post_init__(self) -> None:
        for option in fields(self):
            value, choices = getattr(self, option.name), option.metadata["choices"]
            if value is not None and not isinstance(value, str):  # a config file may say `measure = 0`
                object.__setattr__(self, option.name, value := str(value))
            if value is not None and choices and value not in choices:
                raise InputError(f"{_flag(option.name)} must be one of {', '.join(choices)}, not {value!r}")

    def to_dict(self) -> dict[str, str]:
        """The options that are set, ready for JSON."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        """Picks the options out of `settings`, such as `vars(args)`; other keys are not ours to judge."""
        return cls(**{option.name: settings.get(option.name) for option in fields(cls)})

    def ignored(self) -> set[str]:
        """The names in `ignore_columns`, in lower case."""
        return {name.strip().lower() for name in (self.ignore_columns or "").split(",")} - {""}

    def overridden_by(self, other: "ReadOptions") -> Self:
        """These options, with those that `other` sets in their place."""
        return replace(self, **other.to_dict())

    def for_new_data(self) -> Self:
        """Without the options that describe one file rather than its source."""
        return replace(self, preset=None, start=None, step=None)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_read_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds a flag per option; `ReadOptions.from_dict(vars(args))` collects them."""
    group = parser.add_argument_group("reading the data")
    for option in fields(ReadOptions):
        group.add_argument(_flag(option.name), **option.metadata)
