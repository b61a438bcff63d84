"""Finds the columns of a long table that tell its sensors apart, and joins them into ids."""

import re

import numpy as np
import pandas as pd

from weaver.data.cells import clean_id, plain_name
from weaver.data.columns import Columns, combinations
from weaver.data.limits import check_size
from weaver.data.messages import some
from weaver.data.names import ID_NAME, ID_WORD, SENSOR_NAME, is_measure
from weaver.errors import InputError

_NO_ID = r"(?i)|nan|#[a-z/0]+[!?]|#n/a"  # what a program writes for a lost id; "NA" may be a name
_SAMPLE_ROWS = 1_000_000


def lasting_labels(columns: Columns, time_index: np.ndarray) -> dict[str, pd.Categorical]:
    """Without the labels that are new on most rows: those number the rows, not the sensors."""
    most = len(time_index) / min(int(time_index.max()) + 1, 1.5)
    return {name: label for name, label in columns.labels.items() if len(label.categories) <= most}


def find_keys(columns: Columns, time_index: np.ndarray) -> list[str]:
    """The fewest labels that tell apart the rows of one time; none if the table is wide."""
    labels, by_day = lasting_labels(columns, time_index), columns.roles.minutes is not None
    ids = [name for name in labels if (ID_WORD.search if by_day else ID_NAME.fullmatch)(plain_name(name))]
    sample = np.flatnonzero(time_index % np.int64(len(time_index) // _SAMPLE_ROWS + 1) == 0)  # all rows of some times

    def distinct(*names: str) -> int:
        codes = [time_index[sample], *(labels[name].codes[sample] for name in names)]
        return int((~pd.DataFrame(dict(enumerate(codes))).duplicated()).sum())

    def rank(name: str) -> tuple[bool, bool, int]:
        # In a table of days, a bare "ID" tends to number the surveys of a site.
        return by_day and plain_name(name) == "id", plain_name(name).startswith(("lane", "dir")), -distinct(name)

    keys: list[str] = []
    for name in sorted(ids, key=rank):
        names_a_sensor = SENSOR_NAME.fullmatch(plain_name(name)) or len(labels[name].categories) == 1
        if distinct(*keys, name) > distinct(*keys) or (names_a_sensor and not keys):
            keys.append(name)
    # Other labels count only if they clearly multiply the rows, unlike a status or a weekday.
    others = [name for name in labels if not (by_day and any(map(is_measure, labels[name].categories[:20])))]
    while others and (by_day or not keys):
        best = max(others, key=lambda name: distinct(*keys, name))
        if distinct(*keys, best) < 1.5 * distinct(*keys):
            break
        keys.append(best)
    return [name for name in labels if name in keys]


def sensors_of_rows(columns: Columns, keys: list[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """The sorted ids, and the index of each row's among them."""
    distinct, index = combinations({name: columns.labels[name] for name in keys})
    parts = [[clean_id(cell) for cell in distinct[name].tolist()] for name in keys]
    if any(re.fullmatch(_NO_ID, cell) for part in parts for cell in part):
        raise InputError(f"some rows have no sensor id in {some(keys)}; mend or remove them")
    ids = ["/".join(row) for row in zip(*parts, strict=True)]
    check_size(1, len(ids))
    sensors = sorted(set(ids), key=_natural_order)
    column_of = pd.Index(sensors).get_indexer(pd.Index(ids)).astype(np.min_scalar_type(-len(sensors)))
    return tuple(sensors), column_of[index]


def _natural_order(sensor: str) -> tuple[list[str], str]:
    """Sorts 2 before 10, so that the order of sensors does not depend on the order of rows."""
    return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", sensor)], sensor
