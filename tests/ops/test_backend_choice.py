import struct
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.contract.harness import Harness
from weaver import kronecker_attention, tanimoto_scores, use_backend
from weaver_kernels import RefusedError, backend_for, rewrites
from weaver_kernels.backends import cpu, native
from weaver_kernels.backends.choice import forget_trials
from weaver_kernels.plan import forget_plans

q = torch.eye(3)


@pytest.fixture
def reloaded():
    cpu.library.cache_clear()
    forget_trials()
    forget_plans()
    yield
    cpu.library.cache_clear()
    forget_plans()


def test_auto_takes_the_kernels_where_they_apply():
    assert backend_for("cpu", torch.bfloat16) == "cpu"
    assert backend_for("cpu", torch.float64) == backend_for("mps", torch.float32) == "torch"


def test_requests_nest_and_stay_in_their_thread():
    with use_backend("torch"):
        with pytest.raises(ZeroDivisionError), use_backend("reference"):
            raise ZeroDivisionError
        assert backend_for("cpu", torch.float32) == "torch"
        assert ThreadPoolExecutor().submit(backend_for, "cpu", torch.float32).result() == "cpu"


def test_an_unknown_backend_is_refused():
    with pytest.raises(ValueError, match="'gpu'"), use_backend("gpu"):
        pass


def test_a_forced_backend_says_why_it_cannot_run():
    with use_backend("cpu"), pytest.raises(RuntimeError, match=r"not torch\.float64"):
        tanimoto_scores(q.double(), q.double())


def test_a_missing_library_warns_once_with_the_builds_reason(reloaded, monkeypatch, tmp_path):
    (tmp_path / "cpu.txt").write_text("no compiler")
    monkeypatch.setattr(native, "LIBRARY_FOLDER", tmp_path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            torch.testing.assert_close(tanimoto_scores(q, q), q)
    assert ["no compiler" in str(warning.message) for warning in caught] == [True]


def test_an_unknown_instruction_level_is_named(reloaded, monkeypatch):
    monkeypatch.setenv(cpu.LEVEL_VARIABLE, "sse9")
    with use_backend("cpu"), pytest.raises(RuntimeError, match="WEAVER_CPU_LEVEL is 'sse9'"):
        tanimoto_scores(q, q)


@pytest.mark.parametrize("score", ["dot", "cosine"])
def test_a_forced_backend_does_not_pass_linear_scores_to_another(monkeypatch, score):
    monkeypatch.setitem(rewrites.LINEAR_FROM_PRODUCTS, "gpu", 0)
    with use_backend("cuda"), pytest.raises(RefusedError, match="'cuda' backend cannot run"):
        kronecker_attention(**Harness("cpu", "cpu").kronecker_inputs(), score=score)


def test_a_library_with_another_struct_is_refused(reloaded, monkeypatch):
    monkeypatch.setattr(native, "_ADDRESSES", struct.Struct("=3Q"))
    with use_backend("cpu"), pytest.raises(RefusedError, match="install the package again"):
        tanimoto_scores(q, q)
