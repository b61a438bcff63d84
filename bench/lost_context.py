"""A pytest plugin. After a fault, every CUDA call of a process fails; so its xdist worker ends, and is replaced."""

import os

import torch


def pytest_runtest_teardown() -> None:
    if "PYTEST_XDIST_WORKER" in os.environ and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            os._exit(1)
