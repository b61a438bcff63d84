"""Reads edge lists, coordinates and matrices, and orders their nodes like the sensors of a series."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weaver.data.arrays import read_numpy
from weaver.data.cells import NUMBER, clean_id, looks_like, plain_name
from weaver.data.limits import MAX_READINGS
from weaver.data.messages import printable, quoted, reading, some
from weaver.data.numbers import NumberReader
from weaver.data.options import ReadOptions
from weaver.data.text import opener, sniff
from weaver.errors import InputError
from weaver.graphs.graph import Graph
from weaver.graphs.match import match_ends, match_nodes
from weaver.graphs.unpickle import load_plain_pickle

EARTH_RADIUS_KM = 6371.0
_NAMES = {
    "from": r"(from|source|src|origin|start|upstream)(_\w+)?|u|i",
    "to": r"(to|target|dst|dest|destination|end|downstream)(_\w+)?|v|j",
    "length": r"(\w+_)?(cost|distance|dist|length|km|miles|meters|metres|time)(_\w+)?",
    "weight": r"(\w+_)?(weight|similarity|w|affinity|strength)",
    "latitude": "lat|latitude",
    "longitude": "lon|lng|long|longitude",
    "x": "x|easting",
    "y": "y|northing",
    "geometry": "coordinates",
    "id": r"(\w+_)?id|sensor|station|detector|node|site|name",
}


def read_graph(path: str | os.PathLike[str], sensors: Sequence[str]) -> Graph:
    """Reads a graph file, with its nodes in the order of `sensors`. Raises `InputError` if it does not fit them."""
    path, sensors = Path(path).expanduser(), tuple(sensors)
    if not path.is_file():
        raise InputError(f"{printable(path)}: no such file")
    notes: list[str] = []
    with reading(path, recode="save it as CSV in UTF-8"):
        if path.suffix.lower() in (".pkl", ".pickle"):
            graph = _from_matrix(*_pickled_matrix(path), sensors, notes)
        elif path.suffix.lower() in (".npy", ".npz"):
            graph = _from_matrix(read_numpy(path, ReadOptions()).values, None, sensors, notes)
        else:
            graph = _from_text(_Cells(path), sensors, notes)
    return replace(graph, notes=tuple(notes))


def _pickled_matrix(path: Path) -> tuple[np.ndarray, list[str] | None]:
    """DCRNN's [ids, id to index, matrix], or a matrix alone."""
    items = load_plain_pickle(path)
    if len(items) not in (1, 3) or not isinstance(items[-1], np.ndarray) or items[-1].dtype.kind not in "biuf":
        raise InputError("the pickle holds neither [ids, id to index, matrix] nor a matrix")
    if len(items) == 1:
        return items[0], None
    ids = items[0].tolist() if isinstance(items[0], np.ndarray) else items[0]
    if not isinstance(ids, list | tuple) or not all(isinstance(name, str | bytes | int) for name in ids):
        raise InputError("the pickle's first item is not a list of sensor ids")
    return items[2], [clean_id(name.decode("latin1") if isinstance(name, bytes) else str(name)) for name in ids]


class _Cells:
    """A text table in memory, with the columns whose names we know."""

    def __init__(self, path: Path) -> None:
        text = sniff(opener(path))
        if text.header is None and _roles(text.sample[0]).keys() >= {"from", "to"}:  # above ids that are all words
            text = replace(text, header=text.sample[0], first_line=text.first_line + 1, sample=text.sample[1:])
        batches, cells = [], 0
        for batch in text.batches():
            if (cells := cells + batch.num_rows * text.width) > MAX_READINGS // 10:
                raise InputError(f"too large: a graph in text may have {MAX_READINGS // 10:,} cells")
            batches.append(batch)
        if not batches:
            raise InputError("has a header but no rows")
        table = pa.Table.from_batches(batches)
        filled = np.array([pc.is_valid(column).to_numpy() for column in table.columns])
        width = text.width
        while width > 1 and not filled[width - 1].any() and not (text.header and text.header[width - 1]):
            width -= 1
        self.path, self.delimiter, self.header = path, text.delimiter, text.header and text.header[:width]
        self.columns = [column.combine_chunks() for column in table.filter(filled.any(0)).columns[:width]]
        self.rows, self.roles = len(self.columns[0]), _roles(self.header or [])

    def ids(self, column: int, start: int = 0) -> list[str]:
        return [clean_id(cell or "") for cell in self.columns[column][start:].to_pylist()]

    def numbers(self, columns: Sequence[int], start: int = 0) -> np.ndarray:
        names = [self.header[at] if self.header else str(at + 1) for at in columns]
        # There is no option for a graph's decimal mark, and 1.234 is a usual length.
        arrays = [self.columns[at][start:] for at in columns]
        commas = any(pc.any(pc.match_substring(array, ",")).as_py() for array in arrays)
        reader = NumberReader(None if commas else "point", np.float64, advice="write it as 1234 or 1.234")
        return reader.read(arrays, names, self.delimiter)


def _roles(header: Sequence[str]) -> dict[str, int]:
    """The first column that has each kind of name."""
    names = list(enumerate(map(plain_name, header)))[::-1]
    return {role: at for role, pattern in _NAMES.items() for at, name in names if re.fullmatch(pattern, name)}


def _from_text(cells: _Cells, sensors: tuple[str, ...], notes: list[str]) -> Graph:
    width = len(cells.columns)
    roles = {} if set(sensors) <= set(cells.header or ()) else cells.roles  # sensors may be called x and y
    if "from" in roles and "to" in roles:
        value = roles.get(
            "length", roles.get("weight", 2 if width == 3 and {roles["from"], roles["to"]} == {0, 1} else None)
        )
        return _from_edges(cells, (roles["from"], roles["to"], value), sensors, notes)
    if "geometry" in roles and "id" in roles:  # LibCity's .geo
        points = np.array([_centre(cell) for cell in cells.ids(roles["geometry"])])
        return _from_points(points, cells.ids(roles["id"]), sensors, notes, degrees=True)
    for axes in (("latitude", "longitude"), ("x", "y")):
        if all(axis in roles for axis in axes):
            others = [at for at in range(width) if at not in (roles[axes[0]], roles[axes[1]])]
            ids = cells.ids(roles.get("id", others[0])) if others else None
            points = cells.numbers([roles[axis] for axis in axes])
            return _from_points(points, ids, sensors, notes, degrees=axes[0] == "latitude")
    if width == 3 and _holds_degrees(cells):
        points = cells.numbers([1, 2])
        latitude_first = np.nanmax(np.abs(points[:, 0])) <= 90
        return _from_points(points if latitude_first else points[:, ::-1], cells.ids(0), sensors, notes, degrees=True)
    if (matrix := _text_matrix(cells, sensors)) is not None:
        return _from_matrix(*matrix, sensors, notes)
    if width in (2, 3):
        if cells.header and set(cells.header[:2]) <= set(sensors):
            raise InputError(f"{quoted(cells.header[-1])} in its first edge is not a number")
        return _from_edges(cells, (0, 1, 2 if width == 3 else None), sensors, notes)
    raise InputError(
        f"has {cells.rows:,} row(s) of {width:,} field(s), which is no edge list (from,to,distance), "
        "list of coordinates (id,latitude,longitude) or square matrix"
    )


def _centre(geometry: str) -> np.ndarray:
    """The mean latitude and longitude of a point, line or polygon in GeoJSON, which puts the longitude first."""
    pairs = re.findall(r"\[\s*([-+.\deE]+)\s*,\s*([-+.\deE]+)", geometry)
    return np.array(pairs or [(np.nan, np.nan)], np.float64).mean(0)[::-1]


def _holds_degrees(cells: _Cells) -> bool:
    """Whether rows are id,latitude,longitude: the second field of an edge is an id, and has no decimals."""
    ids, second = cells.ids(0), cells.ids(1)[:100]
    with_decimals = [looks_like(NUMBER, cell) and looks_like(r"\d[.,]\d", cell) and cell not in ids for cell in second]
    return 2 * sum(with_decimals) > len(second) and not any(looks_like(r"^\d*[.,]\d+$", cell) for cell in ids[:100])


def _text_matrix(cells: _Cells, sensors: tuple[str, ...]) -> tuple[np.ndarray, list[str] | None] | None:
    """A square matrix and its ids, which may stand above it, beside it, or both."""
    width, rows = len(cells.columns), cells.rows
    top = cells.header or [clean_id(column[0].as_py() or "") for column in cells.columns]
    skip = 0 if cells.header else 1  # a header of numeric ids came as a row
    has_corner = not looks_like(NUMBER, top[0])  # without it, a symmetric matrix would pass for its own ids
    if width > 2 and has_corner and rows - skip == width - 1 and sorted(top[1:]) == sorted(side := cells.ids(0, skip)):
        return cells.numbers([top.index(name, 1) for name in side], skip), side
    if width <= 3 and (width != len(sensors) or (cells.header and set(top) != set(sensors))):
        return None  # a short edge list
    if rows == width and width > 1:
        matrix = cells.numbers(range(width))
        is_edge_list = width <= 3 and not cells.header and len(set(np.diag(matrix))) > 1
        return None if is_edge_list else (matrix, cells.header)
    if rows - skip == width and (width > 3 or set(top) == set(sensors)):
        return cells.numbers(range(width), skip), top
    if rows == width - 1 > 2 and not cells.header:
        return cells.numbers(range(1, width)), cells.ids(0)
    return None


def _from_edges(
    cells: _Cells, columns: tuple[int, int, int | None], sensors: tuple[str, ...], notes: list[str]
) -> Graph:
    source, target, value = columns
    ends = pc.fill_null(pa.concat_arrays([cells.columns[source], cells.columns[target]]), "").dictionary_encode()
    ids, index = np.unique([clean_id(cell) for cell in ends.dictionary.to_pylist()], return_inverse=True)
    if "" in ids:
        raise InputError("a row lacks 'from' or 'to'; remove rows that are not edges, such as units and totals")
    edges = match_ends(ids.tolist(), cells.rows, sensors, cells.path, notes)[index][ends.indices.to_numpy()].reshape(
        2, -1
    )
    inside = (edges >= 0).all(0)
    if value is None:
        return Graph(sensors, edges[:, inside])
    edges, values = edges[:, inside], cells.numbers([value])[inside, 0]
    if (wrong := ~(values >= 0)).any():
        ends_of_first = some(sensors[end] for end in edges[:, np.argmax(wrong)])
        raise InputError(f"the edge {ends_of_first} has an empty or negative value")
    if value in (cells.roles.get("length"), cells.roles.get("weight")):
        are_lengths = value == cells.roles.get("length")
    else:
        are_lengths = _are_lengths(values, loops=values[edges[0] == edges[1]], notes=notes)
    return _valued(sensors, edges, values, are_lengths)


def _from_matrix(matrix: np.ndarray, ids: list[str] | None, sensors: tuple[str, ...], notes: list[str]) -> Graph:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or (ids is not None and len(ids) != len(matrix)):
        raise InputError(f"a matrix of the shape {matrix.shape} is not square, or does not fit its ids")
    nodes = match_nodes(ids, len(matrix), sensors, notes)
    if not np.array_equal(nodes, np.arange(len(matrix))):
        matrix = matrix[np.ix_(nodes, nodes)]
    if (matrix < 0).any():
        raise InputError(f"the row of sensor {quoted(sensors[np.argwhere(matrix < 0)[0, 0]])} has a negative entry")
    edges = np.stack(np.nonzero((matrix > 0) & np.isfinite(matrix)))
    values, diagonal = matrix[edges[0], edges[1]].astype(np.float64), np.diag(matrix)
    # A zero diagonal says little where zero also means "no edge"; in a full matrix it marks distances.
    full = len(matrix) > 3 and np.count_nonzero(matrix) >= 0.9 * len(matrix) * (len(matrix) - 1)
    loops = diagonal if (full and np.isinf(matrix).any()) or (diagonal > 0).any() else diagonal[:0]
    return _valued(sensors, edges, values, _are_lengths(values, loops, notes))


def _are_lengths(values: np.ndarray, loops: np.ndarray, notes: list[str]) -> bool:
    """Whether unnamed values are distances: a sensor is at 0 from itself, and weights do not pass 1."""
    are_lengths = not (loops > 0).any() if len(loops) else bool((values > 1).any())
    if len(np.unique(values[values > 0][:1000])) > 1:
        notes.append(f"the graph's values are read as {'distances' if are_lengths else 'weights: larger is closer'}")
    return are_lengths


def _valued(sensors: tuple[str, ...], edges: np.ndarray, values: np.ndarray, are_lengths: bool) -> Graph:
    linked = np.isfinite(values) & (are_lengths | (values > 0))
    edges, values = edges[:, linked], values[linked]
    if are_lengths:
        return Graph(sensors, edges, lengths=values)
    return Graph(sensors, edges, weights=values if (values != 1).any() else None)


def _from_points(
    points: np.ndarray, ids: list[str] | None, sensors: tuple[str, ...], notes: list[str], *, degrees: bool
) -> Graph:
    points = points[match_nodes(ids, len(points), sensors, notes)]
    usable = (np.abs(points) <= (90, 360) if degrees else np.isfinite(points)).all(1)
    if not usable.all():
        raise InputError(f"the sensors {some(np.array(sensors)[~usable])} have empty or impossible coordinates")
    if degrees:
        latitude, longitude = np.radians(points).T
        unit = [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
        points = EARTH_RADIUS_KM * np.stack(unit, axis=1)
    return Graph(sensors, positions=points)
