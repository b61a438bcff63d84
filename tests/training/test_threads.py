import os
import subprocess
import sys
from functools import partial

import pytest
import torch

from weaver.threads import SPINS, threads_for

WATCH = """
import os, sys
def report(event, arguments):
    if event == "import" and arguments[0] == "torch":
        print(os.environ.get("GOMP_SPINCOUNT"), flush=True)
        os._exit(0)
sys.addaudithook(report)
"""
COMMAND = "from weaver.cli import main; main(['train'])"


@pytest.mark.parametrize(
    ("code", "chosen", "spins"),
    [(COMMAND, {}, SPINS), ("from weaver import train", {}, SPINS), (COMMAND, {"OMP_WAIT_POLICY": "active"}, None)],
)
def test_spinning_is_cut_short_before_torch_loads_unless_the_user_chose(code, chosen, spins):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name} | chosen
    assert subprocess.check_output([sys.executable, "-c", WATCH + code], env=environment, text=True) == f"{spins}\n"


def test_only_a_small_step_takes_one_thread_and_the_callers_number_returns(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    for work, threads in ((10**6, 1), (10**10, 2)):
        with threads_for(work):
            assert torch.get_num_threads() == threads
        assert torch.get_num_threads() == 2
