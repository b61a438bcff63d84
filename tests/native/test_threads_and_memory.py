import re
import subprocess
import sys
import warnings

import pytest
import torch

from tests.contract.harness import Harness
from weaver import SpatialMask, kronecker_attention, masked_attention, tanimoto_scores
from weaver_kernels import SCORES
from weaver_kernels.backends import cpu
from weaver_kernels.plan import forget_plans

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def printed_by(program):
    return subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(params=[1, 2, 3, 23])
def harness(request):
    threads = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield Harness("cpu", "cpu")
    torch.set_num_threads(threads)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("density", [None, 0.02, 0.6])
def test_threads_share_the_slices_left_over(harness, density, dtype):
    mask = harness.mask(263, density)
    inputs = harness.kronecker_inputs(p=8, n=263, h=5, d=5, dtype=dtype)
    for score in SCORES:
        harness.check(kronecker_attention, inputs, score=score, mask=mask)
    harness.check(masked_attention, harness.attention_inputs((), n=263, h=1, d=38, dtype=dtype), mask=mask)
    first, second = (harness.run(kronecker_attention, inputs, mask=mask) for _ in range(2))
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_threads_share_one_score_matrix(harness):
    harness.check(tanimoto_scores, {"q": harness.randn(300, 9), "k": harness.randn(531, 9)})


@pytest.mark.parametrize(
    ("n", "density", "batch", "heads"),
    [
        (12, None, (), 3),
        (263, 0.02, (), 3),
        (263, 0.02, (2, 3), 3),
        (70, None, (2, 1), 1),
        (263, None, (), 1),
        (263, None, (3,), 3),
    ],
    ids=["short", "copies", "not shared", "groups", "one team", "groups and a team"],
)
def test_threads_sum_a_shared_bias_gradient_in_a_fixed_order(harness, n, density, batch, heads):
    mask = harness.mask(n, density)
    inputs = harness.attention_inputs((2, 3), n=n, h=3, d=2 if n > 12 else 64) | {
        "bias": harness.bias(batch, heads, mask, n, n)
    }
    harness.check(masked_attention, inputs, mask=mask)
    first, second = (harness.run(masked_attention, inputs, mask=mask) for _ in range(2))
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_threads_share_a_slice_with_every_addition(harness):
    for mask in None, harness.mask(263, 0.02):
        inputs = harness.attention_inputs((), n=263, h=1) | {"bias": harness.bias((), 1, mask, 263, 263)}
        options = {"mask": mask, "present": harness.present(263), "causal": True, "dropout": 0.3}
        harness.check(masked_attention, inputs, **options)
        harness.check(masked_attention, inputs, return_weights=True, **options)


@pytest.mark.parametrize("harness", [1, 3], indirect=True)
def test_slices_that_outgrow_the_cache(harness):
    """Float32 is then read in place, where the NaN around each row must stay out; other inputs are prefetched."""
    n, nq = 900, 700
    mask = SpatialMask.from_neighbors(torch.randint(-1, n, (nq, 7), generator=harness.generator), n)
    for d, dv in (129, 129), (17, 243):
        inputs = harness.attention_inputs((), n=n, nq=nq, h=2, d=d, dv=dv, layout="sliced")
        harness.check(masked_attention, inputs | {"bias": harness.bias((), 2, mask, nq, n)}, mask=mask)
    harness.check(kronecker_attention, harness.kronecker_inputs(p=12, n=n, h=1, d=19), mask=harness.mask(n, 0.01))


@pytest.mark.parametrize("harness", [3], indirect=True)
def test_slices_that_outgrow_the_last_cache(harness):
    """The threads then share every slice, and the results are streamed."""
    n = 1300
    mask = SpatialMask.from_neighbors(torch.randint(n, (n, 5), generator=harness.generator))
    inputs = harness.kronecker_inputs(p=13, n=n, h=3, dv=64) | {"bias": harness.bias((), 1, mask, n, n)}
    harness.check(kronecker_attention, inputs, mask=mask)


def test_a_library_without_openmp_warns_once(harness, monkeypatch):
    single = cpu.library()._replace(threaded=False)
    monkeypatch.setattr(cpu, "library", lambda: single)
    cpu._warn_of_one_thread.cache_clear()
    forget_plans()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in 2, 3:
            tanimoto_scores(torch.ones(n, 2), torch.ones(n, 2))
    assert ["on 1 thread" in str(warning.message) for warning in caught] == [True] * (torch.get_num_threads() > 1)


@linux_only
def test_one_openmp_runtime_is_mapped():
    assert cpu.library().threaded
    maps = printed_by(
        "import weaver, torch; weaver.tanimoto_scores(*torch.ones(2, 999, 9)); print(*open('/proc/self/maps'))"
    )
    assert "libweaver_cpu" in maps
    runtimes = set(re.findall(r"/\S*/lib[gi]?omp[^/\s]*\.so\S*", maps))
    assert len(runtimes) == 1, runtimes


LARGE_GRAPHS = """
import re, torch, weaver

def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000

def kronecker(n, mask=None):
    shapes = [(1, 12, 1, 8)] * 2 + [(1, n, 1, 8)] * 2 + [(1, 12, n, 1, 8)]
    weaver.kronecker_attention(*(torch.randn(s, requires_grad=True) for s in shapes), mask=mask).sum().backward()

torch.set_num_threads(2)
kronecker(20)
imported = megabytes("VmRSS")
kronecker(40_000)
print(megabytes("VmHWM") - imported)
mask = weaver.SpatialMask.from_neighbors(torch.randint(100_000, (100_000, 16)))
kronecker(100_000, mask)
weaver.masked_attention(*torch.randn(3, 100_000, 2, 16, requires_grad=True), mask).sum().backward()
print(megabytes("VmHWM") - imported)
"""


@linux_only
def test_no_node_by_node_matrix_is_stored():
    dense, masked = map(float, printed_by(LARGE_GRAPHS).split())
    assert dense < 400  # the matrix alone would take 6,400 MB
    assert masked < 800  # and this one 40,000 MB
