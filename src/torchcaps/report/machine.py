"""What figures were measured on."""

import platform
import re
from pathlib import Path
from typing import Any

import torch

from torchcaps.version import __version__


def machine() -> dict[str, Any]:
    """The processor, the threads in use and the versions."""
    name = proc_field("cpuinfo", "model name") or platform.processor() or platform.machine()
    return {
        "cpu": name,
        "simd": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "torchcaps": __version__,
    }


def proc_field(file: str, field: str) -> str | None:
    """A value from a file in Linux's /proc, or None on other systems."""
    path = Path("/proc", file)
    match = re.search(rf"^{field}\s*:\s*(.+)$", path.read_text(), re.M) if path.exists() else None
    return match[1] if match else None
