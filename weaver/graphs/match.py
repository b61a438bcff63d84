"""Matches the nodes of a graph file to the sensors of a series."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from weaver.data.cells import clean_id
from weaver.data.messages import quoted, some
from weaver.data.series import numbered
from weaver.data.text import MAX_LINE, opener
from weaver.errors import InputError
from weaver.graphs.graph import ROAD_DEGREE

MOST_ISOLATED = 0.05  # the share of sensors that an edge list may leave out


def match_nodes(ids: Sequence[str] | None, count: int, sensors: tuple[str, ...], notes: list[str]) -> np.ndarray:
    """For a file that lists its `count` nodes in order: the node of each sensor, (N,)."""
    if ids is not None and (twice := [name for name, times in Counter(ids).items() if times > 1]):
        raise InputError(f"lists the sensors {some(twice)} more than once")
    node_of = {name: node for node, name in enumerate(ids or ())}
    absent = [sensor for sensor in sensors if sensor not in node_of]
    unnamed = sensors == numbered(len(sensors))
    if not absent and not (unnamed and count != len(sensors)):
        _note_extra(count - len(sensors), notes)
        return np.array([node_of[sensor] for sensor in sensors])
    if ids is not None and not unnamed and tuple(ids) != numbered(count):
        raise _misfit(absent, sorted(node_of.keys() - set(sensors)))
    if count != len(sensors):
        raise InputError(f"has {count:,} nodes, but the series has {len(sensors):,} sensors ({some(sensors, 3)})")
    notes.append("the graph's nodes are taken in the order of the series' sensors, as they cannot be matched by id")
    return np.arange(count)


def match_ends(ids: Sequence[str], edges: int, sensors: tuple[str, ...], path: Path, notes: list[str]) -> np.ndarray:
    """For the distinct `ids` of an edge list: the sensor of each, or -1 for one that the series lacks.

    Only a table of many pairs per node may have such extra nodes: leaving one out of a road would cut it.
    """
    size, known = len(sensors), set(ids)
    unnamed = sensors == numbered(size)
    names: Sequence[str] = sensors
    if unnamed and not known <= set(sensors):
        from_one = [str(number + 1) for number in range(size)]
        names = _ids_beside(path, size, notes) or (from_one if known <= set(from_one) else sensors)
    elif not known <= set(sensors) and "0" in known and known <= set(numbered(size)):
        names = numbered(size)
        notes.append("the graph's node numbers are taken as positions among the series' sensors")

    sensor_of = {name: sensor for sensor, name in enumerate(names)}
    absent = [sensor for sensor, name in zip(sensors, names, strict=True) if name not in known]
    unknown = [name for name in ids if name not in sensor_of]
    if (unknown and (absent or unnamed or edges <= ROAD_DEGREE * len(ids))) or len(absent) > max(
        1, MOST_ISOLATED * size
    ):
        cure = "" if unknown or 2 * len(absent) > size else "; give an isolated sensor an edge to itself"
        if unnamed and len(unknown) == len(ids):
            cure = f"; the series has no ids, so list them in its order in {quoted(path.with_suffix('.txt').name)}"
        raise _misfit(absent, unknown, cure)
    if absent:
        notes.append(f"no edge reaches the sensors {some(absent)}")
    _note_extra(len(unknown), notes)
    return np.array([sensor_of.get(name, -1) for name in ids], np.int64)


def _ids_beside(path: Path, size: int, notes: list[str]) -> list[str] | None:
    """The series' ids from a text file named like the edge list, as PEMS03 has."""
    listing = path.with_suffix(".txt")
    if listing == path or not listing.is_file():
        return None
    with opener(listing)() as text:
        ids = [clean_id(name) for name in text.read(MAX_LINE).replace(",", "\n").splitlines() if name.strip()]
    if len(ids) != size or len(set(ids)) != size:
        raise InputError(f"{quoted(listing.name)} lists {len(set(ids)):,} ids, but the series has {size:,} sensors")
    notes.append(f"the order of the graph's ids comes from {quoted(listing.name)}")
    return ids


def _note_extra(count: int, notes: list[str]) -> None:
    if count:
        notes.append(f"{count:,} node(s) of the graph are not in the series, and are left out")


def _misfit(absent: Sequence[str], unknown: Sequence[str], cure: str = "") -> InputError:
    problems = [f"lacks the sensors {some(absent)}"] if absent else []
    problems += [f"has the unknown sensors {some(unknown)}"] if unknown else []
    return InputError(f"does not fit the series: it {' and '.join(problems)}{cure}")
