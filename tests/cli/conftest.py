import pytest

from weaver import machine
from weaver.cli import main


@pytest.fixture(scope="package", autouse=True)
def default_allocator():
    """The commands change the allocator for good, which other tests must not inherit."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "keep_allocator_warm", lambda: None)
        yield


@pytest.fixture
def weaver(capsys):
    """Runs a command, and gives its status, output and errors."""

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run
