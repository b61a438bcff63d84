"""The race, on a clock that only the contenders advance."""

import pytest
import torch

from weaver.benchmarks import machine, timing
from weaver.benchmarks.case import Effort
from weaver.benchmarks.contest import Contest

CPU = torch.device("cpu")
BRIEF = Effort(0, compile=False, details=False)


class Clock:
    def __init__(self):
        self.now, self.calls = 0.0, []

    def contender(self, name, *durations):
        """Takes those durations in turn, and the last one from then on."""

        def call():
            self.now += durations[min(self.calls.count(name), len(durations) - 1)]
            self.calls.append(name)
            return ()

        return call


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock.now)
    return clock


def test_contenders_alternate_and_the_median_ignores_a_hiccup(clock):
    calls = {"a": clock.contender("a", 0.01, 0.5, 0.01), "b": clock.contender("b", 0.03)}
    times = timing.race(calls, {"a": "ours", "b": "peer"}, CPU, seconds=0)
    assert clock.calls == ["a", "b", "a", "b", "b", "a"]
    assert (times["a"].ms, times["b"].ms) == pytest.approx((10, 30))


def test_a_short_call_is_timed_warm(clock):
    def slow_after_another():
        clock.now += 0.0003 if clock.calls[-1:] == ["short"] else 0.003
        clock.calls.append("short")

    calls = {"short": slow_after_another, "other": clock.contender("other", 0.01)}
    times = timing.race(calls, {"short": "ours", "other": "peer"}, CPU, seconds=0)
    assert times["short"].ms == pytest.approx(0.3)


def test_a_hopeless_peer_stops_but_a_slow_start_does_not_end_a_quick_one(clock):
    durations = {"ours": (0.01,), "slow": (2.0,), "steady": (0.05,), "late": (0.2, 0.04)}
    calls = {name: clock.contender(name, *taken) for name, taken in durations.items()}
    times = timing.race(calls, dict.fromkeys(calls, "peer") | {"ours": "ours"}, CPU, seconds=3)
    assert times["slow"].samples == 1
    assert times["late"].ms == pytest.approx(40)


def test_the_ratio_is_against_the_fastest_peer_on_each_library_of_products(clock, monkeypatch):
    def halved_by_onednn():
        clock.now += 0.2 if torch.backends.mkldnn.matmul.fp32_precision == "bf16" else 0.4
        return ()

    monkeypatch.setattr(machine, "can_switch_to_onednn", lambda dtype, device: True)
    contest = Contest("", CPU, torch.float32, Effort(0, compile=False))
    contest.enter("w", "ours", clock.contender("w", 0.1))
    contest.enter("x", "peer", halved_by_onednn, matmul=True)
    contest.enter("y", "peer", clock.contender("y", 0.3))
    result = contest.decide()
    assert (result.fastest("peer"), result.fastest("peer", onednn=True)) == ("y", "x, oneDNN")
    assert (result.ratio(), result.ratio(onednn=True)) == pytest.approx((3, 2))


def test_on_a_gpu_the_ratio_is_of_graph_replays_and_of_eager_calls(clock, monkeypatch):
    runs = {name: clock.contender(name, seconds) for name, seconds in [("w", 0.4), ("x", 0.5), ("syncing", 0.7)]}
    replays = {runs["w"]: clock.contender("replay w", 0.1), runs["x"]: clock.contender("replay x", 0.3)}
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    monkeypatch.setattr(timing, "can_capture", replays.__contains__)
    monkeypatch.setattr(timing, "captured", replays.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "a card")
    contest = Contest("", torch.device("cuda"), torch.float32, BRIEF)
    for name, run in runs.items():
        contest.enter(name, "ours" if name == "w" else "peer", run)
    result = contest.decide()
    assert (result.ratio(), result.eager_ratio()) == pytest.approx((3, 1.25))
    assert result.contenders["syncing"].ms == pytest.approx(700)


def test_peak_memory_counts_what_is_held_at_once():
    def call():
        kept = torch.empty(250_000)
        for _ in range(3):
            torch.empty(500_000)
        return kept

    assert timing.peak_megabytes(call, CPU) == pytest.approx(3.0)
