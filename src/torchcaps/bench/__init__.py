"""Measures torchcaps against plain PyTorch: speed, memory, accuracy and the wait to compile.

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

from torchcaps.errors import TorchcapsError

__all__ = ["GROUPS", "run"]

logger = logging.getLogger("torchcaps")

GROUPS = ("routing", "model", "memory", "error", "compile")
_TUNED = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def run(groups: Sequence[str] = GROUPS, *, rounds: int = 5) -> dict[str, Any]:
    """Measure `groups`, timing each side at least `rounds` times. The result suits JSON."""
    allocators: dict[str, Mapping[str, str]] = {"default": {}}
    if platform.libc_ver()[0] == "glibc":
        allocators["tuned"] = _TUNED
    report: dict[str, Any] = {"machine": _measure("machine")}
    for group in ("routing", "model"):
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
            f"The {arguments[0]} benchmark failed: {cause[0]}. --only runs the others."
        )
    return json.loads(done.stdout.splitlines()[-1])
