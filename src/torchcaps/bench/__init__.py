"""Measures torchcaps against plain PyTorch: speed, memory, accuracy, and the waits to start.

Each group of measurements runs in a process of its own, because the allocator, the peak of
memory and the kernel cache all belong to a process.
"""

import json
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from torchcaps.errors import TorchcapsError, logger, option

__all__ = ["GROUPS", "SLOW_GROUPS", "run"]


_TIMED = ("routing", "model", "mff", "images", "classes", "types", "segment")
GROUPS = (*_TIMED, "memory", "error", "compile", "startup")
# These run only when named. They need a C++ compiler, data, and the extra `onnx`.
SLOW_GROUPS = ("compiled", "accuracy", "onnx")
_GPU_GROUPS = ("routing", "model", "memory", "error")
_TUNED = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def run(
    groups: Sequence[str] | None = None, *, rounds: int = 5, device: str | None = None
) -> dict[str, Any]:
    """Measure `groups`, timing each side at least `rounds` times. The result suits JSON.

    Args:
        groups: Default: all that the device has, but for `SLOW_GROUPS`.
        device: The CPU or a CUDA device. Default: CUDA if present.
    """
    from torchcaps.inference.device import choose_device

    chosen = choose_device(device)
    on_gpu = chosen.type == "cuda"
    if device not in (None, "auto") and not on_gpu and chosen.type != "cpu":
        raise TorchcapsError(
            f"There are no kernels to measure on {chosen}. Give {option('device', 'cpu')}."
        )
    groups = groups or (_GPU_GROUPS if on_gpu else GROUPS)
    if on_gpu and (others := [group for group in groups if group not in _GPU_GROUPS]):
        raise TorchcapsError(
            f"{others[0]} is measured on the CPU alone. Add {option('device', 'cpu')}."
        )
    gpu = [chosen.index or 0] if on_gpu else []  # A further argument of the measurements.
    allocators: dict[str, Mapping[str, str]] = {"default": {}}
    report: dict[str, Any] = {"machine": _measure("machine")}
    cuda = [f"cuda:{index}" for index in gpu]
    if gpu:
        report = {"machine": {**report["machine"], "gpu": _measure("gpu", *gpu)}, "speed": {}}
    elif platform.libc_ver()[0] == "glibc":
        allocators["tuned"] = _TUNED
    for group in (*_TIMED, "compiled", "onnx"):
        for allocator, variables in allocators.items() if group in groups else ():
            logger.info("Timing the %s cases with the %s allocator.", group, allocator)
            found = _measure(f"gpu-{group}" if gpu else group, rounds, *gpu, variables=variables)
            for name, times in found.items():
                report.setdefault("speed", {}).setdefault(name, {})[allocator] = times
    if "memory" in groups:
        logger.info("Measuring memory.")
        sides = ("torchcaps", "yardstick")
        report["extra_memory_mb"] = {side: _measure("memory", side, *cuda) for side in sides}
    if "error" in groups:
        logger.info("Comparing with float64.")
        report["relative_error"] = _measure("error", *cuda)
    if "compile" in groups:
        logger.info("Compiling into an empty cache.")
        with tempfile.TemporaryDirectory() as cache:
            report["compile_wait_s"] = {
                state: _measure("compile", variables={"NUMBA_CACHE_DIR": cache})
                for state in ("cold", "warm")
            }
    if "accuracy" in groups:
        logger.info("Training the default models and their rivals.")
        report["time_to_accuracy"] = _measure("accuracy")
    if "types" in groups:
        sides = ("fused", "reference")
        report["type_conv_memory_mb"] = {side: _measure("types-memory", side) for side in sides}
    if "startup" in groups:
        logger.info("Timing whole commands.")
        report["startup_s"] = _measure("startup", rounds)
    return report


def _measure(*arguments: str | int, variables: Mapping[str, str] | None = None) -> Any:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("MALLOC_") and name not in ("GLIBC_TUNABLES", "TORCHCAPS_BACKEND")
    }
    done = subprocess.run(
        [sys.executable, "-m", "torchcaps.bench.worker", json.dumps(arguments)],
        env={**inherited, **(variables or {})},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        cause = done.stderr.strip().splitlines()[-1:] or ["it was killed, perhaps for memory"]
        raise TorchcapsError(
            f"The {arguments[0]} benchmark failed: {cause[0]}. {option('only')} runs the others."
        )
    return json.loads(done.stdout.splitlines()[-1])
