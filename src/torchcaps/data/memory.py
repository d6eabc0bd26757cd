"""How much memory there is, and how much of it a small file may claim."""

from contextlib import suppress
from pathlib import Path

import psutil

from torchcaps.errors import TorchcapsError

# Texts and images pack to between a half and a twentieth. A bomb packs to a thousandth.
MAX_PACKING = 100
ALWAYS_UNPACKED_BYTES = 2**24
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    """Free memory, or a container's limit if that is lower."""
    limits = [psutil.virtual_memory().available]
    for name in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(name).read_text()))
    return min(limits)


def check_packing(path: Path, unpacked: int, fix: str = "Unpack it first.") -> None:
    """Raise if so many bytes are out of all proportion to the file that they came from."""
    if unpacked > ALWAYS_UNPACKED_BYTES and unpacked > MAX_PACKING * path.stat().st_size:
        raise TorchcapsError(
            f"{path} unpacks to more than {MAX_PACKING} times its size, as a file made to fill "
            f"the memory does. Do you trust it? {fix}"
        )
