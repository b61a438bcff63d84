"""Describes a series in lines of text."""

import numpy as np

from weaver.data.grid import format_step
from weaver.data.limits import row_blocks
from weaver.data.messages import printable, some
from weaver.data.plausibility import Plausibility
from weaver.data.series import Series
from weaver.data.split import split_windows
from weaver.errors import InputError


def overview(series: Series) -> list[str]:
    steps, sensors = series.values.shape
    measure = f" of {series.measure}" if series.measure else ""
    times = "none, so no calendar features; --start and --step give them"
    if series.times is not None and series.step is not None:
        times = f"{series.times[0]} to {series.times[-1]}, every {format_step(series.step)}"
    return [
        _line("data", f"{series.name}: {steps:,} steps x {sensors:,} sensors{measure}"),
        _line("times", times),
        _line("zeros", f"{series.zeros} ({series.zeros_reason})"),
        *(_line("note", note) for note in series.notes),
    ]


def details(series: Series, history: int, horizon: int) -> list[str]:
    screened = Plausibility.fit(series.head(_training_rows(series, history, horizon))).screen(series)
    values = screened.series.values
    per_sensor, per_step = np.zeros(values.shape[1], np.int64), np.zeros(len(values), np.int64)
    total = 0.0
    for rows in row_blocks(*values.shape):
        present = ~np.isnan(values[rows])
        per_sensor += present.sum(0)
        per_step[rows] = present.sum(1)
        total += float(values[rows].sum(dtype=np.float64, where=present))
    lowest, highest = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
    count, sensors = int(per_sensor.sum()), np.array(series.sensors, object)
    troubled = {
        "dead": per_sensor == 0,
        "stuck": (per_sensor > 1) & (lowest == highest),
        "patchy": (per_sensor > 0) & (2 * per_sensor < len(values)),
    }
    meaning = {"dead": "no readings", "stuck": "one value throughout", "patchy": "over half missing"}
    flagged = [_line(name, f"{some(sensors[at])} ({meaning[name]})") for name, at in troubled.items() if at.any()]
    return [
        *(_line("note", note) for note in screened.notes),
        _line("sensors", some(series.sensors)),
        _line("readings", f"{np.nanmin(lowest):g} to {np.nanmax(highest):g}, mean {total / count:g}"),
        _line("missing", f"{values.size - count:,} of {values.size:,} ({1 - count / values.size:.2%})"),
        _line("gaps", _gaps(series, per_step == 0)),
        *(flagged or [_line("dead", "none")]),
        *_split(series, history, horizon),
    ]


def _line(label: str, text: str) -> str:
    return f"{label:<11}{printable(text)}"


def _training_rows(series: Series, history: int, horizon: int) -> int:
    try:
        return split_windows(len(series.values), history, horizon, series.ratios).train_rows
    except InputError:
        return len(series.values)


def _gaps(series: Series, empty: np.ndarray) -> str:
    starts, stops = np.flatnonzero(np.diff(empty, prepend=False, append=False)).reshape(-1, 2).T
    if not len(starts):
        return "none"
    longest = np.argmax(stops - starts)
    return (
        f"{len(starts):,} with no reading from any sensor, {empty.sum():,} step(s) in all; "
        f"the longest has {stops[longest] - starts[longest]:,}, from {series.when(starts[longest])}"
    )


def _split(series: Series, history: int, horizon: int) -> list[str]:
    try:
        split = split_windows(len(series.values), history, horizon, series.ratios)
    except InputError as error:
        return [_line("split", str(error))]
    parts = {"train": split.train, "validation": split.validation, "test": split.test}
    return [
        _line("split", f"{':'.join(f'{share:g}' for share in series.ratios)}, windows of {history} + {horizon} steps"),
        *(
            _line(
                name,
                f"{len(starts):,} windows, forecasting {series.when(starts[0] + history)} "
                f"to {series.when(starts[-1] + history + horizon - 1)}",
            )
            for name, starts in parts.items()
        ),
    ]
