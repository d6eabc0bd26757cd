"""On first use, a second process compiles into Numba's cache the kernels that a step needs last.

If it fails, they are compiled as if it had never run.
"""

import atexit
import contextlib
import os
import subprocess
import sys
from pathlib import Path

# They take about as long as all that an image model needs before them.
KERNELS = (
    "torchcaps.ops.routing.cpu_own_kernels:sweep",
    "torchcaps.ops.routing.cpu_own_kernels:finish",
)
WORKER = f"{__name__}_worker"
_helper: subprocess.Popen[str] | None = None
_pending: list[str] = []


def start() -> None:
    global _helper
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return  # Python is embedded in some other program.
    with contextlib.suppress(OSError):
        _helper = subprocess.Popen(
            [sys.executable, "-P", "-m", WORKER],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        _pending.extend(KERNELS)
        atexit.register(_helper.communicate)
        atexit.register(_helper.kill)


def wait_for(name: str) -> None:
    """Return when the second process has finished this kernel, has ended, or never had it."""
    while name in _pending and _helper and _helper.stdout:
        _helper.stdout.readline()
        _pending.pop(0)
