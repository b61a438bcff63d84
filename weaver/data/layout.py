"""The one path from a table's columns to readings, whether it is wide, long, or has a row for each day."""

import numpy as np

from weaver.data.cells import plain_name
from weaver.data.columns import Columns, combinations, without_filler_rows
from weaver.data.day_rows import DAY, FEWEST_NUMBERED, unfold
from weaver.data.ids import find_keys, lasting_labels, sensors_of_rows
from weaver.data.messages import quoted, some
from weaver.data.names import ID_NAME, UNNAMED, is_measure, join_list, measure_in
from weaver.data.options import ReadOptions
from weaver.data.parts import PART_LABEL
from weaver.data.readings import Findings, Readings, Stamps
from weaver.data.series import numbered
from weaver.data.timestamps import parse_times
from weaver.errors import InputError


def to_readings(columns: Columns, options: ReadOptions, findings: Findings) -> Readings:
    columns, roles = without_filler_rows(columns, findings.notes), columns.roles
    stamps = _stamps(columns, options.settling(findings.choices), findings)
    keys = list(columns.labels) if roles.keyed else []
    if stamps is not None and not keys:
        keys = find_keys(columns, stamps.index)
    _report_columns(columns, stamps, keys, options, findings)

    if roles.minutes is not None:
        sensors, of_row = (
            sensors_of_rows(columns, keys) if keys else (numbered(1), np.zeros(len(columns.numbers), "i1"))
        )
        findings.notes.append(f"each row is a day, in {len(roles.minutes)} intervals from {quoted(columns.names[0])}")
        findings.choices["columns"] = "intervals"
        return unfold(Readings(columns.numbers, sensors, stamps, of_row), roles.minutes)
    readings = _long(columns, keys, options) if keys else _wide(columns, options, findings.notes)
    readings.stamps = stamps
    if readings.measure:
        findings.choices["measure"] = readings.measure
    return readings


def _stamps(columns: Columns, options: ReadOptions, findings: Findings) -> Stamps | None:
    stamps = parse_times(*combinations(columns.times), options, findings.choices) if columns.times else None
    if stamps is not None:
        if not any(map(UNNAMED.fullmatch, columns.times)):
            findings.choices["time_column"] = join_list(columns.times)
        return stamps
    for name, column in columns.labels.items():
        if not ID_NAME.fullmatch(plain_name(name)) or len(column.categories) < len(column):
            raise InputError(
                f"has no times, and column {quoted(name)} holds text or ids, such as {quoted(column[0])}; "
                "give --time-column and --time-format, or --ignore-columns"
            )
    return None


def _report_columns(
    columns: Columns, stamps: Stamps | None, keys: list[str], options: ReadOptions, findings: Findings
) -> None:
    """Tells which columns gave the ids and which were left out, and sees that later files are read alike."""
    roles = columns.roles
    unused = [name for name in columns.labels if name not in (*keys, PART_LABEL)]
    if left_out := roles.left_out + (roles.times if stamps is None else []) + unused:
        findings.notes.append(f"columns left out: {some(left_out)}")
    if "ignore_columns" in options.asked() and (absent := [part for part, name in roles.ignored.items() if not name]):
        findings.notes.append(f"--ignore-columns found no column {some(absent)}")
    if keys and columns.names != [""]:
        findings.notes.append(f"sensor ids come from {some(keys)}")

    ignored = [name or part for part, name in roles.ignored.items()]
    if keys and set(keys) <= set(roles.names):
        findings.choices["sensor_column"] = join_list(keys)
    elif stamps is not None:  # in a short file, the id of a kind of day would pass for the sensor's
        lasting = lasting_labels(columns, stamps.index)
        ignored += [name for name in unused if name in lasting and ID_NAME.fullmatch(plain_name(name))]
    if ignored:
        findings.choices["ignore_columns"] = join_list(ignored)


def _long(columns: Columns, keys: list[str], options: ReadOptions) -> Readings:
    sensors, of_row = sensors_of_rows(columns, keys)
    filled = [name for at, name in enumerate(columns.names) if not np.isnan(np.fmax.reduce(columns.numbers[:, at]))]
    names = filled or columns.names[:1]
    if names == [""] or (len(names) == 1 and not columns.roles.measure and "measure" not in options.asked()):
        column = names[0]
    else:
        other = f"; if they are sensors, leave out {some(keys)} with --ignore-columns" if len(sensors) == 1 else ""
        column, *others = _choose_measure(columns, names, options, other)
        if others:
            raise _several_measures([column, *others], "")
    # A later file may call its one measure "value". If it names another, the caller should hear of that.
    measure = column if measure_in(column) or columns.roles.measure or not column else options.measure or column
    at = columns.names.index(column)
    return Readings(columns.numbers[:, at : at + 1], sensors, columns=of_row, measure=measure or None)


def _wide(columns: Columns, options: ReadOptions, notes: list[str]) -> Readings:
    names, named = columns.names, columns.roles.measure
    if (named and not named.isdecimal()) or (options.columns != "sensors" and _are_measures(names)):
        other = ", and name any column of ids with --sensor-column; if all are sensors, give --columns sensors"
        chosen = _choose_measure(columns, names, options, other)
        values = columns.numbers[:, [names.index(name) for name in chosen]]
        return Readings(values, tuple(chosen), measure=chosen[0] if len(chosen) == 1 else options.measure)
    if not (asked := options.asked().get("measure", "0")).isdecimal():
        notes.append(f"every column is a sensor, and is taken to hold {quoted(asked)}")
    unnamed = columns.roles.headerless and not names[0].isdecimal()  # an earlier run's numbers stay its ids
    return Readings(columns.numbers, numbered(len(names)) if unnamed else tuple(names))


def _are_measures(names: list[str]) -> bool:
    """Whether the columns hold different things, rather than one thing at different places."""
    measures = [measure_in(name) for name in names]
    mostly_named = 2 * measures.count(None) <= len(names)
    return len(names) > 1 and (any(map(is_measure, names)) or (mostly_named and len(set(measures)) > 1))


def _choose_measure(columns: Columns, names: list[str], options: ReadOptions, other_advice: str) -> list[str]:
    """The column that --measure names, or those that mention it, as `Lane 1 Flow` mentions flow."""
    if columns.roles.measure:
        return [columns.roles.measure]
    wanted = measure_in(options.measure) if options.measure and is_measure(options.measure) else None
    if wanted and (mentioning := [name for name in names if measure_in(name) == wanted]):
        return [name for name in mentioning if is_measure(name)] or mentioning
    if "measure" in options.asked():
        raise InputError(f"--measure {quoted(options.measure)} names no column; there are {some(names, 12)}")
    raise _several_measures(names, other_advice)


def _several_measures(names: list[str], other_advice: str) -> InputError:
    if len(names) >= FEWEST_NUMBERED and DAY % len(names) == 0:
        other_advice = "; if they are the intervals of a day, give --columns intervals"
    shown = some(sorted(names, key=lambda name: not is_measure(name)), 12)
    return InputError(f"has several measures: {shown}; choose one with --measure{other_advice}")
