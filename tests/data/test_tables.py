import csv
import gzip
import re

import numpy as np
import pandas as pd
import pytest

from tests.data.helpers import as_long, assert_reads_as
from weaver.data import ReadOptions, read_series, text

RESAVINGS = {
    "plain": lambda save: save(),
    "bom": lambda save: "\ufeff" + save(),
    "crlf": lambda save: save().replace("\n", "\r\n"),
    "cr": lambda save: save().replace("\n", "\r"),
    "cr cr lf": lambda save: save().replace("\n", "\r\r\n"),
    "no final newline": lambda save: save().strip(),
    "tabs": lambda save: save(sep="\t"),
    "pipes": lambda save: save(sep="|"),
    "decimal commas": lambda save: save(sep=";", decimal=","),
    "quoted decimal commas": lambda save: save(decimal=","),
    "thousands commas": lambda save: save(float_format="{:,.1f}".format),
    "thousands points": lambda save: save(sep=";", float_format=lambda x: f"{x:,.1f}".translate({44: 46, 46: 44})),
    "exponents": lambda save: save(float_format="%.5e"),
    "all quoted": lambda save: save(quoting=csv.QUOTE_ALL),
    "padded": lambda save: save().replace(",", ", "),
    "padded and quoted": lambda save: save(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "no-break space": lambda save: save().replace("Main St", "Main\u00a0St"),
    "title": lambda save: "Counts, by detector\n\n" + save(),
    "padded title": lambda save: "Counts,,\nExported,2024-03-01,\n,,\n" + save(),
    "sep line": lambda save: "sep=;\n" + save(sep=";"),
    "trailing separator": lambda save: save().replace("\n", ",\n"),
    "trailing separator below the header": lambda save: save().replace("\n", ",\n").replace(",\n", "\n", 1),
    "blank lines": lambda save: save().replace("\n", "\n\n  \n", 3) + "\n\n",
}


@pytest.mark.parametrize("long", [False, True], ids=["wide", "long"])
@pytest.mark.parametrize("resave", RESAVINGS.values(), ids=RESAVINGS)
def test_resavings_read_like_the_clean_file(read, frame, resave, long):
    table = as_long(frame) if long else frame.reset_index()
    assert_reads_as(read(resave(lambda **how: table.to_csv(index=False, **how))), frame)


@pytest.mark.parametrize(
    "edit",
    [
        lambda saved: saved.replace("time", "", 1),
        lambda saved: saved.replace("time,", "", 1),
        lambda saved: saved.replace("\n", "\n,mph,mph,mph\n", 1),
        lambda saved: saved + ",,,\n,,,\n",
        lambda saved: saved + "Total,1,2,3\n",
    ],
    ids=["unnamed time", "R row names", "units", "bare separators", "totals"],
)
def test_rows_and_names_around_the_data(read, frame, edit):
    assert_reads_as(read(edit(frame.to_csv())), frame)


def test_containers(read, frame, tmp_path):
    assert_reads_as(read(gzip.compress(frame.to_csv().encode()), "a.CSV.GZ"), frame)
    assert_reads_as(read(frame.to_parquet(), "a.parquet"), frame)
    assert_reads_as(read(frame.rename_axis(None).to_parquet(), "a.parquet"), frame)
    assert_reads_as(read(as_long(frame).astype({"sensor": "category"}).sample(frac=1).to_parquet(), "a.parquet"), frame)
    for table in (frame, frame.reset_index(), frame.astype(object), frame.astype("Float64"), as_long(frame)):
        assert_reads_as(read(table), frame)
    assert_reads_as(read(as_long(frame).set_index(["time", "sensor"])), frame)


def test_the_callers_data_is_not_changed(read):
    array = np.array([[50, 0], [0, 60], [55, 61]], np.float32)
    for source in (array, pd.DataFrame(array, copy=False), pd.DataFrame(array[:, :1], copy=False)):
        assert np.isnan(read(source, zeros="missing").values[1, 0])
        assert array[1, 0] == 0


def test_chunks_join_up(read, frame, monkeypatch):
    monkeypatch.setattr(text, "CHUNK", 200)
    assert_reads_as(read(frame.to_csv()), frame)
    assert_reads_as(read(as_long(frame).to_csv(index=False, sep=";", decimal=",")), frame)


@pytest.mark.parametrize("mark", ["", " ", "NaN", "n/a", "NULL", "-", "#DIV/0!", "#N/A"])
def test_spellings_of_missing(read, frame, mark):
    frame.iloc[0] = frame.iloc[5, 1] = np.nan
    assert_reads_as(read(frame.to_csv(na_rep=mark)), frame)


def test_a_dead_sensor_keeps_its_column(read, frame):
    frame["400001"] = np.nan
    assert_reads_as(read(frame.to_csv()), frame)


def test_row_numbers_and_calendar_columns_are_not_sensors(read, frame):
    extras = frame.reset_index().assign(id=range(30), hour=frame.index.hour, label=frame.index.day_name())
    series = read(extras.to_csv())
    assert_reads_as(series, frame)
    assert "'label'" in series.notes[0]
    assert_reads_as(read(frame.assign(rain=1).to_csv(), ignore_columns="Rain"), frame)
    assert "--ignore-columns found no column 'rian'" in read(frame.to_csv(), ignore_columns="rian").notes


@pytest.mark.parametrize("header", ["a,b,c\n", "0,1,2\n", "773869,767541,767542\n", ""])
def test_tables_without_times(read, header):
    series = read(header + "5,9,7\n,,\n4,8,6\n3,7,9\n")
    assert series.sensors == tuple((header.strip() or "0,1,2").split(","))
    assert series.times is None and series.calendar() is None
    np.testing.assert_array_equal(series.values[:, 0], [5, np.nan, 4, 3])


def test_an_index_without_times_is_left_out(read, frame):
    series = read(frame.reset_index(drop=True).to_csv())
    assert series.sensors == tuple(frame.columns) and series.times is None
    assert read("speed\n5\n\n7\n").values.shape == (3, 1)


def test_thousands_or_decimals(read, refusal):
    def table(separator, *cells):
        return f"time{separator}a\n" + "".join(
            f"2024-01-01 0{hour}:00{separator}{cell}\n" for hour, cell in enumerate(cells)
        )

    assert "--decimal" in refusal(table(";", "987", "1.234"))
    assert "--decimal" in refusal(table("\t", "1,234", "2,345"))
    assert read(table(";", "987", "1.234"), decimal="comma").values[1, 0] == 1234
    assert read(table(";", "987,5", "1.234")).values[1, 0] == 1234
    assert read(table(",", "987", '"1,234"')).values[1, 0] == 1234
    assert read(table(",", "2.345", "1.234")).values[1, 0] == np.float32(1.234)
    assert "is not a number" in refusal(table(";", "1.5", "2.5", "2,5"))


def test_the_measure_must_be_chosen(read, refusal, frame):
    saved = as_long(frame).assign(volume=3, status="ok").to_csv(index=False)
    assert re.search("'speed', 'volume'.*--measure", refusal(saved))
    assert "names no column" in refusal(saved, measure="flow")
    series = read(saved, measure="Speed")
    assert_reads_as(series, frame)
    assert series.measure == "speed"
    one_detector = frame.set_axis(["speed", "volume", "occupancy"], axis=1)
    assert "--measure" in refusal(one_detector.to_csv())
    assert_reads_as(read(one_detector.to_csv(), measure="volume"), one_detector[["volume"]])


def test_ids_use_only_the_columns_that_they_need(read, refusal):
    rows = [(f"2024-01-01 0{hour}:00", site, "N", lane, 9) for hour in range(3) for site in (10, 2) for lane in (1, 2)]
    table = pd.DataFrame(rows, columns=["time", "station", "direction", "lane", "count"])
    assert read(table).sensors == ("2/1", "2/2", "10/1", "10/2")
    assert read(table[table.lane == 1]).sensors == ("2", "10")
    renamed = table[table.lane == 1][["time", "station", "count"]].rename(columns={"station": "zst"})
    assert "--sensor-column" in refusal(renamed)
    assert read(renamed, sensor_column="zst").sensors == ("2", "10")
    assert read(renamed.assign(zst=["x", "y"] * 3)).sensors == ("x", "y")


def test_ids_of_rows_and_of_times_are_not_sensors(read, frame):
    table = as_long(frame).assign(record_id=range(90), interval_id=[*range(30)] * 3)
    assert_reads_as(read(pd.concat([table, table[:5]])), frame)
    assert_reads_as(read(frame.assign(day_id=frame.index.day)), frame)
    assert_reads_as(read(as_long(frame[:1]), step="15min"), frame[:1])


@pytest.mark.parametrize("split", ["id column", "file name", "header", "period"])
def test_folders(read, frame, tmp_path, split):
    for sensor in frame if split != "period" else ():
        table = as_long(frame[[sensor]]).set_index("time")
        table = {"id column": table, "file name": table[["speed"]], "header": frame[[sensor]]}[split]
        table.to_csv(tmp_path / f"{sensor if split == 'file name' else len(sensor)}.csv")
    if split == "period":
        frame[:20].to_csv(tmp_path / "a.csv")
        frame.iloc[18:, ::-1].to_parquet(tmp_path / "b.parquet")
    (tmp_path / "README.txt").write_text("not data")
    assert_reads_as(read(tmp_path), frame)


def test_a_folders_bad_file_is_named(refusal, frame, tmp_path):
    assert "no .csv" in refusal(tmp_path)
    frame.to_csv(tmp_path / "a.csv")
    (tmp_path / "b.csv").write_text(frame.to_csv() + "soon,1,1,1,1\n")
    assert "b.csv: the row 'soon" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda saved: "", "empty"),
        (lambda saved: "\n \n", "empty"),
        (lambda saved: saved.partition("\n")[0], "no rows"),
        (lambda saved: saved[:-20], "cut short"),
        (lambda saved: saved.encode("utf-16"), "UTF-8"),
        (lambda saved: saved.replace("Main", "Süd").encode("latin1"), "UTF-8"),
        (lambda saved: saved.replace("Main St", "007"), "'007' more than once"),
        (lambda saved: saved.replace("Main St", ""), "column 4 has readings but no name"),
        (lambda saved: saved + "2024-02-01 03:30:00,1,inf,1\n", "'400001' is infinite"),
        (lambda saved: saved + "2024-02-01 03:30:00,1,1e60,1\n", "too large for float32"),
        (lambda saved: saved + "2024-02-01 03:30:00,1,1,\x1b[2Jabout 5\n", "column 'Main St' is not a number"),
        (lambda saved: saved + ",1,1,1\n", "has no time"),
        (lambda saved: saved + "soon,1,1,1\n", "'soon' is not a time"),
    ],
)
def test_bad_tables_are_refused_with_their_cause(refusal, frame, edit, cause):
    assert cause in refusal(edit(frame.to_csv()))


def test_other_refusals(refusal, frame, tmp_path):
    assert "transpose" in refusal(frame.T.to_csv())
    assert "no such file" in refusal(tmp_path / "absent.csv")
    assert "save it as CSV" in refusal(b"PK", "a.zip")
    assert "cut short" in refusal(frame.to_parquet()[:-30], "a.parquet")
    assert "cut short" in refusal(gzip.compress(frame.to_csv().encode())[:-30], "a.csv.gz")
    assert "every reading is missing" in refusal(frame * np.nan)
    assert "no readings" in refusal(frame[:0])


def test_stored_options_read_a_later_file_alike(read, frame):
    saved = as_long(frame).assign(volume=3).to_csv(index=False, date_format="%d/%m/%Y %H:%M")
    stored = ReadOptions.from_dict(read(saved, measure="speed").options.to_dict()).for_new_data()
    assert stored.date_order == "day-first"
    later = as_long(frame[-5:]).assign(volume=3).to_csv(index=False, date_format="%d/%m/%Y %H:%M")
    assert_reads_as(read(later, **stored.to_dict()), frame[-5:])
    assert_reads_as(read_series(frame, stored), frame)
