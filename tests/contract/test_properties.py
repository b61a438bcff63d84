"""Seeded random shapes, strides and dtypes."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.contract.harness import DTYPES, LAYOUTS
from weaver import kronecker_attention, masked_attention, tanimoto_scores
from weaver_kernels import SCORES

nodes, steps, widths = st.integers(2, 80), st.integers(2, 13), st.integers(2, 48)
densities = st.sampled_from([None, 0.03, 0.6])


def for_random_cases(harness):
    """Calls the decorated function with `draw` and a choice of dtype and layout."""

    def run(check):
        @settings(max_examples=8 if harness.emulated else 30)
        @given(st.data(), st.sampled_from([d for d in DTYPES if harness.runs(d)]), st.sampled_from(LAYOUTS))
        def one_case(data, dtype, layout):
            harness.generator.manual_seed(0)
            check(data.draw, {"dtype": dtype, "layout": layout})

        one_case()

    return run


def test_kronecker_attention(harness):
    @for_random_cases(harness)
    def check(draw, how):
        n, density = draw(nodes), draw(densities)
        score = "tanimoto" if harness.backend == "cuda" else draw(st.sampled_from(SCORES))
        sizes = {"p": draw(steps), "pq": draw(steps), "d": draw(widths), "dt": draw(widths), "dv": draw(widths)}
        inputs = harness.kronecker_inputs(b=2, n=n, nq=n if density else draw(nodes), **sizes, **how)
        harness.check(kronecker_attention, inputs, score=score, mask=harness.mask(n, density))


def test_masked_attention(harness):
    @for_random_cases(harness)
    def check(draw, how):
        n, density = draw(nodes), draw(densities.filter(lambda density: density or harness.backend != "cuda"))
        batch = draw(st.sampled_from([(2,), (1, 2), (2, 2)]))
        inputs = harness.attention_inputs(batch, n, d=draw(widths), dv=draw(widths), **how)
        harness.check(masked_attention, inputs, mask=harness.mask(n, density))


def test_tanimoto_scores(harness):
    @for_random_cases(harness)
    def check(draw, how):
        m, n, d = draw(nodes), draw(nodes), draw(widths)
        inputs = {"q": harness.randn(2, 2, m, d, **how), "k": harness.randn(2, 2, n, d, **how)}
        harness.check(tanimoto_scores, inputs, harness.randn(2, 2, m, n, **how))
