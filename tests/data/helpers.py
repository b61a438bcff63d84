import numpy as np
import pytest


def assert_reads_as(series, frame):
    assert series.sensors == tuple(frame.columns)
    assert list(series.times) == list(frame.index)
    np.testing.assert_array_equal(series.values, frame.to_numpy(np.float32))
    assert series.values.dtype == np.float32


def as_long(frame):
    return frame.rename_axis(index="time").reset_index().melt("time", var_name="sensor", value_name="speed")


def save_workbook(path, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path
