import pytest

from tests.contract.harness import Harness
from tests.cuda_backend.emulation import emulated_cuda


@pytest.fixture
def emulator():
    with emulated_cuda() as state:
        yield state


@pytest.fixture
def emulated(emulator):
    """The contract suite's inputs and checks, on the emulated kernels."""
    return Harness("cuda", "cpu")
