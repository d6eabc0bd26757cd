"""The command's threads, in a container and on a busy machine."""

import os
import re
import subprocess
import sys

import joblib
import psutil
import pytest

from torchcaps.cli.process import settle_threads

SHORT_WAITS = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "0"}
IDLE, BUSY = [3, 0, 5, 0], [100, 0, 5, 0]


@pytest.mark.parametrize(
    ("quota", "loads", "own", "added"),
    [
        (4, IDLE, {}, {}),
        (4, BUSY, {}, SHORT_WAITS),
        (2, BUSY, {}, {"OMP_NUM_THREADS": "2"}),
        (2, [100] * 4, {}, {"OMP_NUM_THREADS": "2", **SHORT_WAITS}),
        (2, IDLE, {"OMP_NUM_THREADS": "3"}, {}),
        (2, IDLE, {"MKL_NUM_THREADS": "3"}, {}),
        (4, BUSY, {"OMP_NUM_THREADS": "2"}, {}),
        (4, BUSY, {"OMP_WAIT_POLICY": "ACTIVE"}, {}),
        (4, BUSY, {"GOMP_SPINCOUNT": "7"}, {}),
    ],
)
def test_on_four_cores(quota, loads, own, added):
    environment = dict(own)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(joblib, "cpu_count", lambda: quota)
        patch.setattr(psutil, "cpu_count", lambda logical: 4)
        patch.setattr(psutil, "cpu_percent", lambda **_: loads)
        patch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
        patch.setattr(os, "environ", environment)
        patch.delitem(sys.modules, "torch")
        settle_threads()
    assert environment == own | added


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU's OpenMP")
def test_openmp_gets_the_settings_even_if_a_users_module_loads_torch():
    program = """
import joblib, psutil
joblib.cpu_count, psutil.cpu_count = lambda: 2, lambda logical: 8
psutil.cpu_percent = lambda **_: [100] * 8
from torchcaps.cli import main
main(["train", "no-such-data", "--import", "torch", "--epochs", "0"])
"""
    plain = {key: value for key, value in os.environ.items() if not re.search("MP_|MKL_", key)}
    environment = plain | {"OMP_DISPLAY_ENV": "VERBOSE"}
    said = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert b"GOMP_SPINCOUNT = '3000'" in said.stderr and b"OMP_NUM_THREADS = '2'" in said.stderr
