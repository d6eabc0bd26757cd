"""The GPU kernels without a GPU: in Triton's interpreter, and through its compiler."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from torchcaps.ops.routing import gpu_check
from torchcaps.ops.routing.gpu_plan import Configuration
from torchcaps.ops.squash import gpu_check as squash_check

compiler = pytest.importorskip("triton.backends.compiler", reason="needs Triton")
HERE, CPU = Path(__file__).parent, torch.device("cpu")
LEAST_SHARED_MEMORY = 99 << 10  # for one program, among GPUs of capability 8.0 and later


def test_kernels_in_the_interpreter():
    tests = HERE.parent / "gpu" / "test_routing.py"
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "interpreter",
            "-p",
            "no:cacheprovider",
            tests,
        ],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:]
    assert " passed" in done.stdout


@pytest.mark.parametrize(
    ("capability", "dtype", "sizes", "extras"),
    [(80, torch.float16, (2, 13, 19, 9), True), (90, torch.bfloat16, (0, 10, 16, 8), False)],
)
def test_every_kernel_compiles(capability, dtype, sizes, extras, monkeypatch):
    from torchcaps.ops.gpu.launch import Kernel
    from torchcaps.ops.routing import gpu_own_kernels, gpu_shared
    from torchcaps.ops.squash import gpu as gpu_squash

    built = {}

    def build(kernel, plan, grid, *arguments):
        if kernel not in built:
            built[kernel] = kernel.compile(
                plan, arguments, compiler.GPUTarget("cuda", capability, 32)
            )

    monkeypatch.setattr(Kernel, "__call__", build)
    for shared in (False, True):  # a trial makes every launch
        gpu_check._error(Configuration(CPU, dtype, torch.float32, shared, *sizes, *[extras] * 3))
    squash_check._error(squash_check.Configuration(CPU, dtype, sizes[-1]))

    modules = (gpu_own_kernels, gpu_shared, gpu_squash)
    kernels = {
        one for module in modules for one in vars(module).values() if isinstance(one, Kernel)
    }
    assert set(built) == kernels
    for compiled in built.values():
        assert f".target sm_{capability}" in compiled.asm["ptx"]
        assert compiled.asm["cubin"]
        assert compiled.metadata.shared <= LEAST_SHARED_MEMORY
