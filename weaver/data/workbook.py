"""Spreadsheets. A sheet is spelled out as text, so that titles, headers and totals are found as in a CSV file."""

import csv
import io
import re
import zipfile
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from weaver.data.tables import Table, text_table
from weaver.data.text import sniff
from weaver.errors import InputError

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_SHEET_CELLS = 50_000_000  # the library holds a sheet's whole rectangle, at 32 bytes a cell
MAX_UNPACKED_BYTES = 2 << 30


def open_sheets(path: Path) -> dict[str, Callable[[], Table]]:
    """The visible sheets by name. Formulas give their saved values, and macros are never run."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    _check_size(path)
    try:
        book = CalamineWorkbook.from_path(path)
    except CalamineError as error:
        raise InputError(f"is no readable workbook ({error}); if it is really text, name it .csv") from None
    names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    return {name: partial(_open_sheet, book, name) for name in names}


def _check_size(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"too large: a workbook may unpack to {MAX_UNPACKED_BYTES:,} bytes; save it as CSV")
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            with archive.open(name) as sheet:
                corner = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', sheet.read(4096))
            columns = sum((letter - 64) * 26**at for at, letter in enumerate(corner[1][::-1])) if corner else 0
            if corner and columns * int(corner[2]) > MAX_SHEET_CELLS:
                cell = (corner[1] + corner[2]).decode()
                raise InputError(f"too large: a sheet reaches to {cell}; remove stray cells, or save it as CSV")


def _open_sheet(book: "CalamineWorkbook", name: str) -> Table:
    from python_calamine import CalamineError

    try:
        rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python()
    except CalamineError as error:
        raise ValueError(error) from None
    csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(map(_spell, row) for row in rows)
    return text_table(sniff(partial(io.StringIO, text.getvalue())))


def _spell(cell: object) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return text + "0" if text[-4:-3] == "." and "e" not in text else text  # 1.234 could pass for thousands
    if isinstance(cell, datetime):  # stored as a fraction of a day, and so a little off
        return str((cell + timedelta(milliseconds=500)).replace(microsecond=0))
    if isinstance(cell, timedelta):  # such as 24:00
        return "{}:{:02}".format(*divmod(round(cell.total_seconds() / 60), 60))
    return " ".join(str(cell).split())
