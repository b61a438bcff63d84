from datetime import time

import numpy as np
import pandas as pd
import pytest

from tests.data.helpers import as_long, assert_reads_as, save_workbook
from tests.data.test_tables import RESAVINGS


def twelve(hour):
    return f"{hour % 12 or 12}:00"


LABELS = {
    "SCATS": [f"V{at:02}" for at in range(96)],
    "clock": [f"{at // 4:02}:{at % 4 * 15:02}" for at in range(96)],
    "seconds": [f"{hour}:00:00" for hour in range(24)],
    "ends": [f"{hour:02}:00" for hour in range(1, 25)],
    "ends at 00:00": [f"{hour % 24:02}:00" for hour in range(1, 25)],
    "ranges": [f"{hour:02}:00-{hour + 1:02}:00" for hour in range(24)],
    "New York": [f"{twelve(hour)}-{twelve(hour + 1)}{'AP'[(hour + 1) // 12 % 2]}M" for hour in range(24)],
    "AM": [f"{hour % 12 or 12} {'AP'[hour // 12]}M" for hour in range(24)],
    "12a": [f"{hour % 12 or 12}{'ap'[hour // 12]}" for hour in range(24)],
    "00.00": [f"{hour:02}.00" for hour in range(24)],
    "H1": [f"H{hour}" for hour in range(1, 25)],
    "hour_00": [f"hour_{hour:02}" for hour in range(24)],
    "0-1": [f"{hour}-{hour + 1}" for hour in range(24)],
    "0030": [f"{at // 2:02}{at % 2 * 30:02}" for at in range(48)],
    "00h30": [f"{at // 2:02}h{at % 2 * 30:02}" for at in range(48)],
    "FHWA": [f"volume_counted_after_{hour:02}00_to_{hour + 1:02}00" for hour in range(24)],
}


def days(labels, sites=("11", "12")):
    """Three days as a wide frame, and as a row for each site and day."""
    times = pd.date_range("2024-05-13", periods=3 * len(labels), freq=pd.Timedelta(days=1) / len(labels))
    wide = pd.DataFrame(np.random.default_rng(0).integers(5, 2000, (len(times), len(sites))), times, list(sites))
    rows = pd.DataFrame(wide.to_numpy().T.reshape(-1, len(labels)), columns=labels)
    rows.insert(0, "Date", [*times[:: len(labels)].strftime("%d/%m/%Y")] * len(sites))
    rows.insert(0, "Site", np.repeat(sites, 3))
    return wide, rows


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_of_intervals(read, labels):
    wide, rows = days(labels)
    assert_reads_as(read(rows.to_csv(index=False)), wide)
    wide, rows = days(labels, sites=["0"])
    assert_reads_as(read(rows.drop(columns="Site").assign(Total=9).to_csv(index=False)), wide)


@pytest.mark.parametrize("resave", RESAVINGS.values(), ids=RESAVINGS)
def test_resavings(read, resave):
    wide, rows = days(LABELS["ranges"])
    rows[LABELS["ranges"]] += 0.5
    assert_reads_as(read(resave(lambda **how: rows.to_csv(index=False, **how))), wide + 0.5)


def test_other_containers_and_dates(read, tmp_path):
    wide, rows = days([time(hour) for hour in range(24)])
    typed = rows.assign(Date=pd.to_datetime(rows["Date"], dayfirst=True))
    assert_reads_as(
        read(save_workbook(tmp_path / "a.xlsx", Data=[["Counts"], list(typed), *typed.values.tolist()])), wide
    )
    assert_reads_as(read(typed[typed.columns[::-1]].sample(frac=1, random_state=0)), wide)
    for spelling in ("%Y%m%d", "%Y-%m-%d 00:00:00", "%m/%d/%Y 12:00:00 AM", "%Y-%m-%dT00:00:00.000", "%d %b %Y 0:15"):
        assert_reads_as(read(typed.to_csv(index=False, date_format=spelling)), wide)
    assert_reads_as(read(typed.assign(Peak="08:15").to_csv(index=False)), wide)
    in_parts = typed.drop(columns="Date").assign(Year=2024, Month=5, Day=typed["Date"].dt.day)
    assert_reads_as(read(in_parts.to_csv(index=False)), wide)
    (folder := tmp_path / "sites").mkdir()
    for site, part in rows.groupby("Site"):
        part.drop(columns="Site").to_csv(folder / f"{site}.csv", index=False)
    assert_reads_as(read(folder), wide)


def test_ids_among_other_columns(read):
    wide, rows = days(LABELS["SCATS"], sites=["7/1", "7/2", "8/1"])
    site, detector = (rows["Site"].str[at] for at in (0, 2))
    rows = rows.drop(columns="Site").assign(QT_VOLUME_24HOUR=range(9), CT_RECORDS=96, NM_REGION="SPR", LAT=-37.8)
    assert_reads_as(read(rows.assign(NB_SCATS_SITE=site, NB_DETECTOR=detector).to_csv(index=False)), wide)
    assert_reads_as(read(rows.assign(Zst=site, Spur=detector).to_csv(index=False)), wide)
    assert_reads_as(read(rows.assign(ID=np.arange(9) // 2, SegmentID=site, Direction=detector)), wide)


def test_measures_are_not_taken_for_sensors(refusal):
    _, rows = days(LABELS["H1"], sites=["speed", "volume"])
    assert "different readings" in refusal(rows.rename(columns={"Site": "Kind"}))


@pytest.mark.parametrize("kind", ["seconds", "hour_00"])
def test_part_of_the_day_and_absent_days(read, kind):
    wide, rows = days(LABELS[kind])
    series = read(rows.drop(columns=LABELS[kind][:7], index=1).assign(Start="00:00").to_csv(index=False))
    expected = wide.astype(float)
    expected[expected.index.hour < 7] = expected.loc["2024-05-14", "11"] = np.nan
    assert_reads_as(series, expected[7:])


def test_numbered_columns_may_be_sensors(read, refusal):
    wide, rows = days([str(hour) for hour in range(1, 25)], sites=["0"])
    table = rows.drop(columns="Site")
    assert_reads_as(read(rows), wide)
    assert "--columns sensors or intervals" in refusal(table)
    assert_reads_as(series := read(table, columns="intervals"), wide)
    assert_reads_as(read(table[:1], **series.options.for_new_data().to_dict()), wide[:24])
    assert_reads_as(read(as_long(wide), **series.options.for_new_data().to_dict()), wide)
    assert read(table, columns="sensors").values.shape == (3, 24)
    assert read(table.set_index("Date").add_prefix("sensor ")).values.shape == (3, 24)
    assert read(table.assign(Date=wide.index[:3])).values.shape == (3, 24)
    assert read(table.assign(Date="2024-05-13", Hour=[0, 1, 2])).values.shape == (3, 24)


def test_advice_for_labels_that_say_nothing(read, refusal):
    wide, rows = days([f"x{letter}" for letter in "abcdefghijklmnopqrstuvwx"])
    assert "--columns intervals" in refusal(rows)
    assert_reads_as(read(rows, columns="intervals"), wide)
