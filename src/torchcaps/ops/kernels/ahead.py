"""On first use, a second process compiles into Numba's cache the kernels that a step needs last.

Nothing waits for it. A kernel that it has not finished is compiled as if it had never run.
"""

import atexit
import contextlib
import gc
import os
import subprocess
import sys
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from pkgutil import resolve_name

# From the end of an image model's step towards its start.
KERNELS = (
    "torchcaps.ops.routing.cpu_own_kernels:finish",
    "torchcaps.ops.squash.cpu_lanes:squash_lanes",
    "torchcaps.ops.routing.cpu_own_kernels:sweep",
    "torchcaps.ops.kernels.transpose:_swap_lanes",
    "torchcaps.ops.squash.cpu:_squash",
)


def start() -> None:
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return  # Python is embedded in some other program.
    with contextlib.suppress(OSError):
        helper = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        atexit.register(helper.wait)
        atexit.register(helper.kill)


def _compile_all() -> None:
    from unittest.mock import MagicMock

    gc.disable()

    # Torch takes two seconds to load. Kernels' files only name it, so a stand-in will do there.
    torch = MagicMock(Tensor=type("Tensor", (), {}), **{"get_num_threads.return_value": 1})
    sys.modules["torch"] = torch
    for name in KERNELS:
        if spec := find_spec(name.rpartition(".")[0]):  # Their packages use it, and are not run.
            sys.modules.setdefault(spec.name, module_from_spec(spec))
        resolve_name(name).compile()


if __name__ == "__main__":
    _compile_all()
