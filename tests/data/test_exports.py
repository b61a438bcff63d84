"""The layouts in which agencies and other libraries publish their readings."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

from tests.data.helpers import as_long, assert_reads_as, save_workbook


@pytest.fixture
def stations(frame):
    return frame.set_axis(["401", "402", "403"], axis=1)


def caltrans(frame, lanes=",10,12,.01,66.1,1" + ",,,,,0" * 7):
    return "".join(
        f"{time:%m/%d/%Y %H:%M:%S},{station},4,101,N,ML,.5,20,100,{flow},.021,{flow / 2}{lanes}\n"
        for time, row in frame.iterrows()
        for station, flow in row.items()
    )


def test_caltrans_station_files(read, refusal, stations, tmp_path):
    february = stations[16:]  # whose dates could be read both ways
    assert "'flow', 'occupancy', 'speed'" in refusal(caltrans(february), "d04.txt")
    for measure in ("flow", "FLOW", "Total Flow", "10"):
        assert_reads_as(series := read(caltrans(february), "d04.txt", measure=measure), february)
        assert series.measure == "flow"
    assert_reads_as(read(caltrans(february, lanes="").replace(",", ";"), "d04.txt", measure="speed"), february / 2)
    (tmp_path / "d04.txt").write_text(caltrans(february))
    (tmp_path / "d03.txt.gz").write_bytes(gzip.compress(caltrans(stations[:16]).encode()))
    (tmp_path / "meta.txt").write_text("ID\tFwy\tLatitude\n401\t101\t38.1\n402\t101\t38.2\n")
    assert_reads_as(read(tmp_path, measure="flow"), stations)


def test_column_numbers_count_every_field(read, stations):
    saved = as_long(stations).assign(state="ok", other=1)[["time", "state", "sensor", "other", "speed"]]
    saved = saved.to_csv(index=False, header=False)
    assert_reads_as(series := read(saved, sensor_column="3", measure="5"), stations)
    assert_reads_as(read(saved, **series.options.for_new_data().to_dict()), stations)
    stored_in_format_2 = {"sensor_column": "0", "measure": "2", "settled": "measure,sensor_column"}
    assert_reads_as(read(saved, **stored_in_format_2), stations)
    wide = read(stations.to_csv(header=False), ignore_columns="3")
    assert_reads_as(wide, stations[["401", "403"]].set_axis(["0", "1"], axis=1))


@pytest.mark.parametrize("hour", ["Hour", "HourDay", "hour_of_day", "Time"])
def test_a_date_and_an_hour(read, stations, hour):
    hourly = stations.set_axis(pd.date_range("2024-05-13", periods=30, freq="h"))
    hourly.iloc[5, 1] = np.nan
    for table in (as_long(hourly), hourly.reset_index(names="time")):
        table = table.drop(columns="time").assign(Sensing_Date=table["time"].dt.date, **{hour: table["time"].dt.hour})
        assert_reads_as(read(table.to_csv(index=False, na_rep="undefined")), hourly)
        serial = (pd.to_datetime(table["Sensing_Date"]) - pd.Timestamp("1899-12-30")).dt.days
        assert_reads_as(read(table.assign(Sensing_Date=serial).astype({hour: float}).to_csv(index=False)), hourly)


@pytest.mark.parametrize(
    "others",
    [{"# Lane Points": 1, "% Observed": 100}, {"holiday": "None", "temp": 281.3, "rain_1h": 0.0, "clouds_all": 40}],
    ids=["quality", "weather"],
)
def test_side_columns_are_not_sensors(read, frame, others):
    sensors = frame.set_axis(["Snow Hill", "Temple", "Wind St"], axis=1)
    for table in (sensors, frame[["007"]].set_axis(["Lane 1 Flow (Veh/5 Minutes)"], axis=1)):
        assert_reads_as(series := read(table.assign(**others).to_csv()), table)
        assert all(name in series.notes[0] for name in others)
    assert_reads_as(read(as_long(frame).assign(**others)), frame)
    last = list(others)[-1]
    assert read(frame.assign(**others), measure=last).sensors == (last,)
    assert last in read(frame.assign(**others), columns="sensors").sensors


def test_a_quality_column_for_each_sensor(read, frame):
    assert_reads_as(read(frame.assign(**{f"{name} status": 1 for name in frame})), frame)


def test_columns_of_different_things_need_a_measure(read, refusal, frame):
    for names in (["traffic_volume", "uv", "fog"], ["A flow", "A speed", "B flow"], ["NB vol", "SB vol", "Tarif"]):
        assert "--measure" in refusal(frame.set_axis(names, axis=1))
    lanes = frame.set_axis(["Lane 1 Flow", "Lane 1 Speed", "Lane 2 Flow"], axis=1)
    assert_reads_as(read(lanes, measure="flow"), lanes.iloc[:, ::2])
    assert_reads_as(read(lanes.iloc[:, ::2]), lanes.iloc[:, ::2])


@pytest.mark.parametrize("ending", ["\n", ""])
@pytest.mark.parametrize("empty", [slice(None), slice(0, 2), slice(5, None)], ids=str)
def test_rows_without_their_empty_last_cells(read, frame, empty, ending):
    frame.iloc[empty, 2] = frame.iloc[0, 1:] = frame.iloc[7] = np.nan
    saved = "\n".join(line.rstrip(";") for line in frame.to_csv(sep=";").splitlines()) + ending
    assert_reads_as(read(saved), frame)
    assert_reads_as(read(saved.replace("\n", ";\n")), frame)


def test_workbooks(read, refusal, frame, tmp_path):
    frame["007"] = [1.234, 5.0] * 15
    frame.iloc[3, 1] = np.nan
    header = ["time", "007", 400001, "Main\nSt"]
    rows = [[time, *(None if np.isnan(cell) else cell for cell in row)] for time, row in frame.iterrows()]
    dressed = [["Counts"], [], *([None, *row] for row in [header, *rows, ["Total", 1, 2, 3], ["Source: the city"]])]
    path = save_workbook(tmp_path / "a.xlsx", About=[["Counts"], ["by the city"]], Data=dressed, Empty=[])
    assert_reads_as(read(path), frame)
    path = save_workbook(tmp_path / "b.xlsx", January=[header, *rows[:16]], February=[header, *rows[16:]])
    assert "'January', 'February'; choose one with --sheet" in refusal(path)
    assert_reads_as(read(path, sheet="february"), frame[16:])
    assert_reads_as(read(path, sheet="all"), frame)
    assert "names no sheet" in refusal(path, sheet="March")
    assert "no readable workbook" in refusal(frame.to_csv(), "c.xlsx")


def test_a_stray_cell_in_a_workbook_takes_no_memory(refusal, tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active["A1"] = book.active["XFD1000000"] = 1
    book.save(tmp_path / "a.xlsx")
    assert "reaches to XFD1000000" in refusal(tmp_path / "a.xlsx")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_encodings_are_named_and_never_guessed(read, refusal, frame, encoding):
    frame = frame.rename(columns={"Main St": "Côte"})
    saved = frame.to_csv().encode(encoding)
    assert "--encoding" in refusal(saved) and "unknown" in refusal(saved, encoding="hex")
    assert_reads_as(series := read(saved, encoding=encoding), frame)
    assert series.options.for_new_data().encoding == encoding


def test_files_without_times_are_passed_over(read, refusal, frame, tmp_path):
    (tmp_path / "0 locations.csv").write_text("sensor_id,State_PM,Latitude\nA,1.5,10.1\nB,R2.5,10.2\n")
    (tmp_path / "empty.csv").write_text("time,sensor,speed\n")
    (tmp_path / "sites.csv").write_text("site,installed,lat,lon\nA,2019-01-05,1.5,2.5\nB,2020-03-01,1.6,2.4\n")
    assert "none of" in refusal(tmp_path)
    as_long(frame).to_csv(tmp_path / "a.csv", index=False)
    assert_reads_as(series := read(tmp_path, sensor_column="sensor", measure="speed"), frame)
    assert "'0 locations.csv', 'empty.csv'" in series.notes[0]


def test_libcity(read, stations, tmp_path):
    table = as_long(stations).set_axis(["time", "entity_id", "traffic_speed"], axis=1).assign(type="state")
    table.to_csv(tmp_path / "a.dyna", index_label="dyna_id", date_format="%Y-%m-%dT%H:%M:%SZ")
    (tmp_path / "a.geo").write_text("geo_id,type,coordinates\n")
    for source in (tmp_path, tmp_path / "a.dyna"):
        assert_reads_as(series := read(source), stations)
        assert series.options.clock == "local"


def test_basicts(read, refusal, stations, tmp_path):
    values = stations.to_numpy(np.float32)
    facts = {"shape": [30, 3, 2], "frequency (minutes)": 15, "regular_settings": {"NULL_VAL": 0.0}}
    (tmp_path / "desc.json").write_text(json.dumps(facts))
    np.stack([values, values * 0], axis=2).tofile(tmp_path / "data.dat")
    np.testing.assert_array_equal(read(tmp_path / "data.dat").values, values)
    series = read(tmp_path, start="2024-01-31T20:00")
    assert_reads_as(series, stations.set_axis(["0", "1", "2"], axis=1))
    assert series.zeros == "missing"
    values.tofile(tmp_path / "data.dat")
    assert "shape (30, 3, 2)" in refusal(tmp_path)
    (tmp_path / "desc.json").rename(tmp_path / "meta.json")
    for name, part in zip(["train", "val", "test"], np.split(values, 3), strict=True):
        np.save(tmp_path / f"{name}_data.npy", part)
    np.testing.assert_array_equal(read(tmp_path).values, values)
