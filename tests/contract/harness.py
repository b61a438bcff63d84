"""Seeded inputs for one backend and device, and the comparison with the oracle."""

import contextlib

import pytest
import torch

import weaver
from weaver_kernels import RefusedError, verify

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: str(dtype).removeprefix("torch."))
LAYOUTS = ["contiguous", "permuted", "sliced", "inner_stride", "expanded"]


class Harness:
    def __init__(self, backend, device):
        self.backend, self.device = backend, device
        self.emulated = backend in ("triton", "cuda") and device == "cpu"
        self.generator = torch.Generator().manual_seed(0)

    def runs(self, dtype):
        """Triton's interpreter cannot multiply bfloat16 matrices."""
        return not (self.emulated and self.backend == "triton" and dtype == torch.bfloat16)

    def randn(self, *shape, dtype=torch.float32, layout="contiguous"):
        if not self.runs(dtype):
            pytest.skip("bfloat16 is not interpreted")

        def draw(*size):
            return torch.randn(size, generator=self.generator).to(self.device, dtype)

        if layout == "permuted":
            return draw(*shape[-2::-1], shape[-1]).permute(*range(len(shape) - 2, -1, -1), -1)
        if layout == "sliced":  # rows at odd offsets, with NaN between them
            whole = draw(*shape[:-1], shape[-1] + 3)
            whole[..., :1] = whole[..., -2:] = torch.nan
            return whole[..., 1:-2]
        if layout == "inner_stride":
            return draw(*shape, 2)[..., 0]
        if layout == "expanded":
            return draw(1, *shape[1:]).expand(shape)
        return draw(*shape)

    def kronecker_inputs(self, b=1, p=3, n=21, h=2, d=16, *, pq=None, nq=None, dt=None, dv=None, **how):
        pq, nq, dt, dv = p if pq is None else pq, n if nq is None else nq, dt or d, dv or d
        shapes = {"q_t": (pq, h, dt), "k_t": (p, h, dt), "q_s": (nq, h, d), "k_s": (n, h, d), "v": (p, n, h, dv)}
        return {name: self.randn(b, *shape, **how) for name, shape in shapes.items()}

    def attention_inputs(self, batch=(2,), n=21, h=2, d=16, *, nq=None, dv=None, **how):
        shapes = {"q": (n if nq is None else nq, h, d), "k": (n, h, d), "v": (n, h, dv or d)}
        return {name: self.randn(*batch, *shape, **how) for name, shape in shapes.items()}

    def allowed(self, n, density, nq=None):
        """Asymmetric, with an empty row, an empty column, a full row and a hub."""
        allowed = torch.rand(n if nq is None else nq, n, generator=self.generator) < density
        if min(allowed.shape) > 4:
            allowed[:, n // 2] = allowed[2] = True
            allowed[1] = allowed[:, 3] = False
        return allowed

    def mask(self, n, density, nq=None):
        return None if density is None else weaver.SpatialMask.from_dense(self.allowed(n, density, nq)).to(self.device)

    def bias(self, batch, h, mask, nq, n, **how):
        return self.randn(*batch, *((h, nq, n) if mask is None else (mask.num_edges, h)), **how)

    def present(self, *shape):
        return (torch.rand(shape, generator=self.generator) < 0.7).to(self.device)

    @contextlib.contextmanager
    def declared_limits(self):
        """The CUDA backend covers part of the contract by design; its own tests say which part."""
        try:
            yield
        except RefusedError as error:
            if self.backend == "cuda" and "covers" in str(error):
                pytest.skip(str(error))
            raise

    def run(self, op, inputs, d_out=None, **options):
        with self.declared_limits():
            return verify.output_and_gradients(op, inputs, self.backend, d_out, **options)

    def check(self, op, inputs, d_out=None, **options):
        with self.declared_limits():
            found = verify.deviations(op, inputs, self.backend, d_out, **options)
        assert len(found) == len(inputs) + 1 + options.get("return_weights", False)
        assert not [deviation for deviation in found if not deviation.ok]
