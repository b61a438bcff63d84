import pytest
import torch
from torch.testing import assert_close

from weaver.models.profile import OLDEST, OTHER_KIND_OF_DAY, SAME_KIND_OF_DAY, WeeklyProfile


def fitted_profile(readings, steps_per_day, window, **options):
    rows = torch.arange(len(readings))
    profile = WeeklyProfile(steps_per_day, readings.shape[1], window, **options)
    profile.fit(readings, rows % steps_per_day, rows // steps_per_day % 7)
    return profile


def test_profile_weighs_days_by_their_likeness_and_skips_gaps():
    readings = torch.full((8 * 2, 2), torch.nan)  # Monday to Monday, two steps a day; node 1 is dead
    readings[[0, 2, 10, 14], 0] = torch.tensor([1.0, 2.0, 3.0, 4.0])  # Monday, Tuesday, Saturday, Monday
    profile = fitted_profile(readings, 2, window=2)
    others, weights = 2 * SAME_KIND_OF_DAY + 3 * OTHER_KIND_OF_DAY, SAME_KIND_OF_DAY + OTHER_KIND_OF_DAY
    assert profile.table[0, 0, 0].item() == pytest.approx((1 + 4 + others) / (2 + weights), abs=1e-3)
    assert profile.held_out[0, 0, 0].item() == pytest.approx((4 + others) / (1 + weights), abs=1e-3)
    assert profile.table[:, 1, 0].tolist() == [2.5] * 7  # a time of day without readings takes the node's mean
    assert not profile.table[..., 1].any()


@pytest.mark.parametrize("steps_per_day", [1, 4, 24])
def test_a_training_windows_profile_does_not_contain_its_readings(steps_per_day):
    readings = torch.randn(200, 3, generator=torch.Generator().manual_seed(0))
    changed = readings.clone()
    changed[50:60] = readings[50:60].flip(0)  # keeps each node's mean
    first_row = torch.tensor([50])
    before, after = (
        fitted_profile(values, steps_per_day, 10, median=True, half_life=7) for values in (readings, changed)
    )
    assert_close(before(None, None, first_row), after(None, None, first_row))
    assert not torch.allclose(before.table, after.table)
    with pytest.raises(ValueError, match="first_row"):
        before(None, None, None)


def test_a_readings_weight_halves_with_its_age_down_to_a_floor():
    readings = torch.full((7 * 20, 2), torch.nan)
    readings[[-15, -1], 0] = torch.tensor([0.0, 1.0])
    readings[[6, 13], 1] = torch.tensor([0.0, 1.0])
    table = fitted_profile(readings, 1, window=2, half_life=7).table
    assert OLDEST > 0.5**17
    assert table[6, 0].tolist() == pytest.approx([1 / 1.25, 0.5], abs=1e-3)


@pytest.mark.parametrize("weeks", [0.5, 1, 2, 3, 4.5, 7])
def test_the_median_is_that_of_the_same_time_in_other_weeks_or_else_the_mean(weeks):
    generator = torch.Generator().manual_seed(0)
    readings = torch.randint(5, (int(14 * weeks), 6), generator=generator).float()  # with ties
    readings[torch.rand(readings.shape, generator=generator) < 0.3] = torch.nan
    profile = fitted_profile(readings, 2, window=4, median=True)
    for row in range(len(readings)):
        same_time = readings[row % 14 :: 14].clone()
        place = row // 2 % 7, row % 2
        expected = same_time.nanquantile(0.5, dim=0)
        assert_close(profile.median[place], expected.where(~expected.isnan(), profile.table[place]))
        same_time[row // 14] = torch.nan
        expected = same_time.nanquantile(0.5, dim=0)
        assert_close(profile.held_out[row, 1], expected.where(~expected.isnan(), profile.held_out[row, 0]))


def test_an_hour_that_the_clocks_repeat_does_not_reach_its_own_window():
    hours = torch.cat([torch.arange(400), torch.arange(399, 800)])
    readings = torch.randn(len(hours), 2, generator=torch.Generator().manual_seed(0))
    windows = []
    for repeated in ([9.0, -9.0], [-9.0, 9.0]):
        readings[399:401] = torch.tensor(repeated)[:, None]
        profile = WeeklyProfile(24, 2, window=4, median=True)
        profile.fit(readings, hours % 24, hours // 24 % 7)
        windows.append(profile(None, None, torch.tensor([398])))
    assert_close(*windows)


def test_holidays_have_a_profile_of_their_own_and_leave_their_weekday_alone():
    days = torch.arange(28)
    weekday = torch.where(torch.isin(days, torch.tensor([7, 21])), 7, days % 7)
    readings = torch.tensor([100.0] * 5 + [40, 30, 20])[weekday, None]
    profile = WeeklyProfile(1, 1, window=2, half_life=7, median=True, holidays=True)
    profile.fit(readings, 0 * days, weekday)
    monday, holiday = profile.eval()(torch.tensor([[0, 0]]), torch.tensor([[0, 7]]), None)[0, :, :, 0].tolist()
    without = fitted_profile(readings.where(weekday[:, None] != 7, torch.nan), 1, window=2, half_life=7)
    assert monday == pytest.approx([without.table[0].item(), 100], abs=0.1)
    assert holiday == pytest.approx([23, 20], abs=1)

    readings[7] = 1e4  # a holiday's own reading stays out of what training sees
    before = profile.held_out[7].clone()
    profile.fit(readings, 0 * days, weekday)
    assert_close(profile.held_out[7], before, atol=0.05, rtol=0)
