import pytest

from tests.training.samples import LEARNING, QUIET, TINY, counts, traffic
from weaver.training import train


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "export.csv"
    traffic().to_csv(path)
    return path


@pytest.fixture(scope="session")
def trained(export, tmp_path_factory):
    """A finished run, which tests must not change."""
    return train(export, tmp_path_factory.mktemp("runs") / "run", **QUIET, **TINY)


@pytest.fixture(scope="session")
def counted(tmp_path_factory):
    """A run on `counts()` that has learned its rush hours. Tests must not change it."""
    return train(counts(), tmp_path_factory.mktemp("runs") / "counts", **QUIET, **LEARNING)
