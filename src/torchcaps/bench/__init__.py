"""Measures torchcaps against plain PyTorch: speed, memory, accuracy, and the waits to start.

Each group of measurements runs in a process of its own, because the allocator, the peak of
memory and the kernel cache all belong to a process.
"""

import json
import logging
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from torchcaps.errors import TorchcapsError, option

__all__ = ["GROUPS", "run"]

logger = logging.getLogger("torchcaps")

GROUPS = ("routing", "model", "mff", "memory", "error", "compile", "startup")
_GPU_GROUPS = ("routing", "model", "memory", "error")
_TUNED = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def run(
    groups: Sequence[str] | None = None, *, rounds: int = 5, device: str | None = None
) -> dict[str, Any]:
    """Measure `groups`, timing each side at least `rounds` times. The result suits JSON.

    Args:
        groups: Default: all that the device has.
        device: The CPU or a CUDA device. Default: CUDA if present.
    """
    from torchcaps.inference.device import choose_device

    chosen = choose_device(device)
    if chosen.type == "cuda":
        return _on_gpu(groups or _GPU_GROUPS, rounds, chosen.index or 0)
    if device not in (None, "auto") and chosen.type != "cpu":
        raise TorchcapsError(
            f"There are no kernels to measure on {chosen}. Give {option('device', 'cpu')}."
        )
    return _on_cpu(groups or GROUPS, rounds)


def _on_gpu(groups: Sequence[str], rounds: int, index: int) -> dict[str, Any]:
    if others := [group for group in groups if group not in _GPU_GROUPS]:
        raise TorchcapsError(
            f"{others[0]} is measured on the CPU alone. Add {option('device', 'cpu')}."
        )
    machine = {**_measure("machine"), "gpu": _measure("gpu", index)}
    report: dict[str, Any] = {"machine": machine, "speed": {}}
    for group in (group for group in ("routing", "model") if group in groups):
        logger.info("Timing the %s cases.", group)
        for name, times in _measure(f"gpu-{group}", rounds, index).items():
            report["speed"][name] = {"default": times}
    if "memory" in groups:
        sides = ("torchcaps", "yardstick")
        report["extra_memory_mb"] = {s: _measure("memory", s, f"cuda:{index}") for s in sides}
    if "error" in groups:
        report["relative_error"] = _measure("error", f"cuda:{index}")
    return report


def _on_cpu(groups: Sequence[str], rounds: int) -> dict[str, Any]:
    allocators: dict[str, Mapping[str, str]] = {"default": {}}
    if platform.libc_ver()[0] == "glibc":
        allocators["tuned"] = _TUNED
    report: dict[str, Any] = {"machine": _measure("machine")}
    for group in ("routing", "model", "mff"):
        for allocator, variables in allocators.items() if group in groups else ():
            logger.info("Timing the %s cases with the %s allocator.", group, allocator)
            for name, times in _measure(group, rounds, variables=variables).items():
                report.setdefault("speed", {}).setdefault(name, {})[allocator] = times
    if "memory" in groups:
        logger.info("Measuring memory.")
        report["extra_memory_mb"] = {
            side: _measure("memory", side) for side in ("torchcaps", "yardstick")
        }
    if "error" in groups:
        logger.info("Comparing with float64.")
        report["relative_error"] = _measure("error")
    if "compile" in groups:
        logger.info("Compiling into an empty cache.")
        with tempfile.TemporaryDirectory() as cache:
            report["compile_wait_s"] = {
                state: _measure("compile", variables={"NUMBA_CACHE_DIR": cache})
                for state in ("cold", "warm")
            }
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
