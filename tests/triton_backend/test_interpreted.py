import os
import subprocess
import sys
from pathlib import Path


def test_interpreted_cases():
    """A process either compiles its kernels or interprets them, so these run in one of their own."""
    command = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).with_name("interpreted_cases.py"))]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
