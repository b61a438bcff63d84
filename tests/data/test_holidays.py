import json
from dataclasses import asdict, replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from weaver.data import Holidays, read_holidays, simulate_traffic
from weaver.errors import InputError

FILES = {
    "plain": "2031-03-17\n2031-05-19\n",
    "named": '\ufeffDate;Holiday\r\n19.05.2031;F\u00eate\r\n17.03.2031;"Fair; Day"\r\n;\r\n',
    "comments": "# from 2030-01-01\nFair Day, 03/17/2031\n\nGames 05/19/2031",
    "words": "March 17, 2031\nMonday 19 May 2031\n",
    "compact": "20310317\n20310519\n",
    "export": "time,holiday,volume\n2031-03-16 23:00,,5\n2031-03-17 00:00,Fair,5\n2031-03-18 00:00,None,5\n"
    "2031-05-19 00:00,Fair,5\n",
    "calendar": "date,is_holiday\n2031-03-17,1\n2031-03-18,0\n2031-05-19,True\n2031-05-20,False\n",
}


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_files_of_dates(tmp_path, content):
    (tmp_path / "days.txt").write_bytes(content.encode())
    assert read_holidays(tmp_path / "days.txt").dates == ("2031-03-17", "2031-05-19")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["Christmas"], "no date"),
        (["2031-12-25", "Easter"], "'Easter' has 0 dates"),
        (["2031-12-24 to 2031-12-26"], "has 2 dates"),
        (["01/02/2031"], "--date-order"),
        (["2031-02-30"], "'2031-02-30' is not a time"),
    ],
)
def test_bad_lists(lines, cause):
    with pytest.raises(InputError, match=cause):
        read_holidays(lines)


def test_regions_reach_any_year():
    days = pd.DatetimeIndex(["2024-07-04 23:55", "2024-07-05", "2031-01-06 08:00", "2031-12-25"])
    assert read_holidays("us-mn").on(days).tolist() == [True, False, False, True]
    assert read_holidays("DE-BY").on(days).tolist() == [False, False, True, True]
    for unknown in ("XX", "US-XX", "absent.csv", "utils"):
        with pytest.raises(InputError, match="nor a known region"):
            read_holidays(unknown)


def test_holidays_are_stored_and_reach_the_future_calendar(read):
    holidays = Holidays.from_dict(json.loads(json.dumps(asdict(read_holidays([date(2024, 1, 2)])))))
    series = read(np.full((2, 1), 50), start="2024-01-01T21:00", step="1h")
    assert not series.calendar(3).holiday.any()
    assert replace(series, holidays=holidays).calendar(3).holiday.tolist() == [False, False, False, True, True]


def test_simulated_holidays_have_no_rush_hour():
    series, _ = simulate_traffic(8, days=28, holidays=3)
    holiday, morning = series.calendar().holiday, series.times.hour == 8
    assert len(series.holidays.dates) == 3 and (series.times[holiday].day_of_week < 5).all()
    workday = ~holiday & (series.times.day_of_week < 5)
    assert np.nanmean(series.values[workday & morning]) < 0.75 * np.nanmean(series.values[holiday & morning])
