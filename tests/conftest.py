import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public traffic data, which is not part of the repository."""
    folder = Path(os.environ.get("WEAVER_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real data: set WEAVER_TEST_DATA")
    return folder


def pytest_addoption(parser):
    parser.addoption("--backends", default="torch,cpu", help="for tests/contract: any of torch,cpu,triton,cuda")
    parser.addoption("--device", default="cpu", help="for tests/contract: on cpu, triton and cuda are emulated")
