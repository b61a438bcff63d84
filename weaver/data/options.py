"""How to read a series. Imports nothing heavy, because `weaver --help` uses it."""

import argparse
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

from weaver.checked import Checked, flag


@dataclass(frozen=True)
class ReadOptions(Checked):
    """Settings for `read_series`. Each is a string, or None to take it from the data."""

    preset: str | None = flag(
        None, "a benchmark's calendar, split and zeros: metr-la, pems-bay, pems03/04/07/08", "NAME"
    )
    zeros: Literal["missing", "real"] | None = flag(None, "what a zero reading means (default: judged from the data)")
    measure: str | None = flag(None, "the column of a long table, or the channel of an array, to forecast", "NAME")
    time_column: str | None = flag(None, "the column of times, or DATE,TIME for two", "NAME")
    sensor_column: str | None = flag(None, "the column of sensor ids in a long table, or A,B to join several", "NAME")
    ignore_columns: str | None = flag(None, "columns to leave out", "A,B")
    date_order: Literal["day-first", "month-first"] | None = flag(None, "how to read a date such as 01/02/2024")
    time_format: str | None = flag(None, "a strptime format, for an unusual spelling of times", "FORMAT")
    timezone: str | None = flag(None, "the sensors' time zone, such as Europe/Berlin", "ZONE")
    decimal: Literal["point", "comma"] | None = flag(None, "the decimal mark, for a number such as 1,234")
    repeats: Literal["first", "last", "mean"] | None = flag(None, "which of two conflicting readings to keep")
    start: str | None = flag(None, "the time of the first row, for data without times", "TIME")
    step: str | None = flag(None, "the time between rows, such as 5min or 1h", "STEP")
    resample: Literal["sum", "mean"] | None = flag(None, "how to combine readings into a longer --step")
    missing_codes: str | None = flag(None, "numbers that mean missing, or none (default: judged from the data)", "A,B")
    columns: Literal["sensors", "intervals"] | None = flag(None, "what the columns of numbers are, if that is unclear")
    encoding: str | None = flag(None, "the encoding of a text file, such as cp1252 (default: UTF-8)", "NAME")
    sheet: str | None = flag(None, "the sheets of a workbook to read, or all", "A,B")
    axes: str | None = flag(None, "the order of an array's axes, such as sensor,day,slot", "A,B")
    clock: Literal["local", "utc"] | None = None  # which one the calendar follows
    # The options that earlier data settled. Unlike those that were asked for, they give way where a file has
    # another layout, so that a column which it lacks is no error.
    settled: str | None = None

    def to_dict(self) -> dict[str, str]:
        """The options that are set, ready for JSON."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Picks the options out of `values`, such as `vars(args)`; other keys are not ours to judge."""
        return cls(**cls.pick(values))

    def asked(self) -> dict[str, str]:
        """The options that are set, and not merely settled by earlier data."""
        settled = ["settled", *(self.settled or "").split(",")]
        return {name: value for name, value in self.to_dict().items() if name not in settled}

    def overridden_by(self, other: "ReadOptions") -> Self:
        """These options, with those that `other` sets in their place."""
        kept = self.asked().keys() - other.to_dict().keys()
        return self._with(other.to_dict(), asked=kept | other.asked().keys())

    def settling(self, choices: Mapping[str, str]) -> Self:
        """These options, with the choices that reading made."""
        return self._with(choices, asked=set(self.asked()))

    def for_new_data(self) -> Self:
        """Without the options that describe one file rather than its source, and with all others as settled."""
        return replace(self, preset=None, start=None, step=self.step if self.resample else None)._with({}, asked=set())

    def _with(self, changes: Mapping[str, str], asked: set[str]) -> Self:
        values = {**self.to_dict(), **changes}
        settled = ",".join(sorted(values.keys() - asked - {"settled"}))
        return self.from_dict({**values, "settled": settled or None})


def add_read_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds a flag per option; `ReadOptions.from_dict(vars(args))` collects them."""
    ReadOptions.add_flags(parser.add_argument_group("reading the data"))
