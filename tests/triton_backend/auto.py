import contextlib

import pytest

from weaver_kernels import backends
from weaver_kernels.backends.choice import forget_trials
from weaver_kernels.plan import forget_plans


@contextlib.contextmanager
def triton_first():
    """`auto` treats CPU tensors as it would a GPU's, with no trial behind it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(backends.CANDIDATES, "cpu", ("triton",))
        forget_trials(), forget_plans()
        yield
    forget_trials(), forget_plans()
