"""How training shares a machine with other work. Torch is not imported with this module."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

SPINS = 1500  # GNU OpenMP's default is 300,000
LEAST_SHARED_WORK = 200_000_000  # parameters x sensors x windows; a smaller step is no faster on several threads


def spin_briefly() -> None:
    """Lets a waiting thread sleep soon, since it would spin on the core that the thread it waits for needs.

    OpenMP reads this once, when torch is imported. The user's own choice stands.
    """
    if "torch" not in sys.modules and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))


@contextmanager
def threads_for(work: int) -> Iterator[None]:
    """One thread for a small step. The choice does not depend on the load, so a run repeats exactly."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(threads if work >= LEAST_SHARED_WORK else 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
