"""Hands each kind of file or folder to its reader."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from weaver.data.arrays import read_matlab, read_numpy
from weaver.data.axes import Axes
from weaver.data.basicts import find_description, read_basicts
from weaver.data.columns import Columns, read_columns
from weaver.data.layout import to_readings
from weaver.data.messages import some
from weaver.data.names import join_list, listed
from weaver.data.options import ReadOptions
from weaver.data.parts import join_parts, read_parts
from weaver.data.readings import Findings, Readings
from weaver.data.roles import assign_roles
from weaver.data.tables import TABLE_SUFFIX, Table, open_file, open_frame
from weaver.data.workbook import WORKBOOKS, open_sheets
from weaver.errors import InputError


def read_source(source: Path | pd.DataFrame | np.ndarray, options: ReadOptions, findings: Findings) -> Readings:
    if isinstance(source, np.ndarray):
        return Axes.of(source.shape, source.dtype, options).arrange(source)
    if isinstance(source, pd.DataFrame):
        return to_readings(_read_table(partial(open_frame, source), options, findings, part=False), options, findings)
    if description := find_description(source):
        return read_basicts(description, options, findings)
    suffix = source.suffix.lower()
    if source.is_dir():
        columns = join_parts(_read_folder(source, options, findings))
    elif suffix in (".npz", ".npy"):
        return read_numpy(source, options)
    elif suffix in (".h5", ".hdf5", ".hdf", ".mat"):
        import h5py

        from weaver.data.hdf5 import read_hdf5

        is_older_matlab = suffix == ".mat" and not h5py.is_hdf5(source)
        return read_matlab(source, options) if is_older_matlab else read_hdf5(source, options, findings)
    else:
        columns = _read_file(source, options, findings, part=False)
    return to_readings(columns, options, findings)


def _read_table(open_table: Callable[[], Table], options: ReadOptions, findings: Findings, *, part: bool) -> Columns:
    table = open_table()
    return read_columns(table, assign_roles(table, options, part=part), options, findings)


def _read_file(path: Path, options: ReadOptions, findings: Findings, *, part: bool) -> Columns:
    if path.suffix.lower() in WORKBOOKS:
        return _read_workbook(path, options, findings, part=part)
    return _read_table(partial(open_file, path, options.encoding), options, findings, part=part)


def _read_folder(folder: Path, options: ReadOptions, findings: Findings) -> dict[str, Columns]:
    found = {
        path: suffix[1].lower()
        for path in sorted(folder.iterdir())
        if (suffix := TABLE_SUFFIX.search(path.name)) and not re.match("(?i)[.~]|readme|licen[cs]e", path.name)
    }
    # Beside LibCity's files or ordinary tables, a text file or a workbook is most likely a commentary.
    for kinds in (("dyna",), ("csv", "tsv", "parquet", "pq"), ("txt",), [suffix[1:] for suffix in WORKBOOKS]):
        if paths := [path for path, kind in found.items() if kind in kinds]:
            break
    else:
        raise InputError("the folder holds no .csv, .tsv, .txt, .parquet or .xlsx file")
    return read_parts({path.name: partial(_read_file, path, options, findings, part=True) for path in paths}, findings)


def _read_workbook(path: Path, options: ReadOptions, findings: Findings, *, part: bool) -> Columns:
    sheets = open_sheets(path)
    join_all = options.sheet == "all" and "all" not in sheets
    chosen = [] if join_all else listed(options, "sheet", list(sheets))
    if len(names := chosen or list(sheets)) == 1:
        return _read_table(sheets[names[0]], options, findings, part=part)
    parts = read_parts(
        {name: partial(_read_table, sheets[name], options, findings, part=True) for name in names}, findings
    )
    if len(parts) == 1 and not join_all:
        findings.choices["sheet"] = join_list(parts)
        return next(iter(parts.values()))
    if not chosen and not join_all:
        raise InputError(f"has the sheets {some(parts)}; choose one with --sheet, or join them with --sheet all")
    return join_parts(parts)
