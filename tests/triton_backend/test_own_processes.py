"""A process either compiles its kernels or interprets them, and it loads only one libcuda."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch


def run(cases, **environment):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(Path(__file__).with_name(cases))]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_interpreted_cases():
    run("interpreted_cases.py", TRITON_INTERPRET="1")


@pytest.mark.skipif(torch.cuda.is_available(), reason="the real driver is here")
def test_stub_driver_cases():
    run("stub_driver_cases.py")
