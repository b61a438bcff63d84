"""`weaver info`, `weaver check` and `weaver bench`."""

import json
import os
import re
from types import SimpleNamespace

import pytest
import torch

from weaver.benchmarks.measure import quick_speedup
from weaver.cli import main
from weaver_kernels.backends import cpu, measured
from weaver_kernels.backends.interface import Tensors
from weaver_kernels.plan import forget_plans

TINY = ["--nodes", "9", "--batch", "1", "--heads", "1", "--seconds", "0", "--no-compile", "--device", "cpu"]


def test_info_gives_each_backend_its_state(capsys, monkeypatch):
    monkeypatch.setattr(cpu, "describe", lambda: "some level")
    assert main(["info"]) == 0
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert lines["cpu"].split(None, 2)[1:] == ["ready", "some level"]
    assert {"triton", "cuda", "torch", "reference"} < set(lines)


def test_info_and_check_say_why_a_backend_is_unavailable(capsys, monkeypatch):
    monkeypatch.setattr(cpu, "unavailable", lambda device_type: "no compiler was found")
    assert main(["info"]) == 0
    assert "cpu        unavailable  no compiler was found" in capsys.readouterr().out
    assert main(["check", "--backend", "cpu"]) == 1
    assert "no compiler was found" in capsys.readouterr().err


def test_check_passes_on_the_kernels(capsys):
    assert main(["check", "--backend", "cpu"]) == 0
    passed = [line for line in capsys.readouterr().out.splitlines() if "ok, at" in line]
    assert len(passed) == 17
    assert all(any(word in line for line in passed) for word in ("bias", "present", "causal", "dropout", "weights"))


@pytest.mark.parametrize("fault", [lambda tensors: tensors.out.fill_(float("nan")), lambda tensors: 1 / 0])
def test_check_fails_on_a_wrong_kernel_and_goes_on(capsys, monkeypatch, request, fault):
    def plan(call, configuration, sound=cpu.plan):
        passes = sound(call, configuration)
        return passes._replace(forward=fault) if call.op == "tanimoto_scores" else passes

    monkeypatch.setattr(cpu, "plan", plan)
    forget_plans()
    request.addfinalizer(forget_plans)
    with pytest.raises(SystemExit) as stop:
        main(["check", "--backend", "cpu"])
    lines = capsys.readouterr().out.splitlines()
    assert stop.value.code == 1
    assert ["FAILED" in line for line in lines if "scores-" in line] == [True, True]
    assert ["ok" in line for line in lines if "time-" in line] == [True, True, True]


def test_bench_reports_the_shape_that_was_asked_for(capsys, monkeypatch):
    monkeypatch.delattr(os, "sysconf")  # as on Windows
    assert main(["bench", "--score", "softmax", "--width", "7", "--forward", "--json", *TINY]) == 0
    row = json.loads(capsys.readouterr().out)
    assert row["name"] == "kronecker-softmax-n9-b1p12h1d7-f32-forward"
    assert row["ratio"] == row["contenders"][row["peer"]]["ms"] / row["contenders"]["weaver cpu"]["ms"]
    assert {"eager", "SDPA"} <= set(row["contenders"])
    assert row["left_out"] == {"compiled": "it was not asked for"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--nodes", "0"], "--nodes must be at least 1"),
        (["--dropout", "0.1"], "--dropout is"),
        (["masked_attention", "--dropout", "nan"], "--dropout is"),
        (["tanimoto_scores", "--causal"], "are for attention"),
        (["--seconds", "nan"], "--seconds"),
        (["--neighbors", "300"], "cannot exceed --nodes"),
        (["tanimoto_scores", "--neighbors", "3"], "--neighbors is for"),
        (["masked_attention", "--score", "dot"], "--score is for"),
        (["tanimoto_scores", "--nodes", "5000000"], "GB"),
        (["--device", "tpu"], "--device tpu"),
    ],
)
def test_bench_refuses_in_one_line(capsys, words, cause):
    assert main(["bench", *words]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_the_quick_speedup_names_its_peer():
    assert re.search(r"on the cpu backend, [\d.]+x the speed of eager PyTorch", quick_speedup(nodes=9, seconds=0))


def test_auto_follows_the_nearest_measurement_and_otherwise_takes_triton(monkeypatch):
    kind = "masked_attention", "softmax", True

    def first(nodes, dtype=torch.bfloat16):
        q = torch.empty(1, 1, nodes, 4, 38, dtype=dtype, device="meta")
        call = SimpleNamespace(op=kind[0], score=kind[1], edges=10, layouts=Tensors(q, q))
        return measured.fastest_first(("triton", "cuda"), call)[0]

    monkeypatch.setattr(measured, "FASTER", ())
    assert first(170) == "triton"
    table = (*kind, "bfloat16", 38, 170, "cuda"), (*kind, "bfloat16", 38, 883, "triton")
    monkeypatch.setattr(measured, "FASTER", table)
    assert [first(nodes) for nodes in (1, 307, 600, 100_000)] == ["cuda", "cuda", "triton", "triton"]
    assert first(170, torch.float32) == "triton"
