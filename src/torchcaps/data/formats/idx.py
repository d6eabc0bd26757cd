"""The idx file format of MNIST: one array, big-endian, gzipped or not."""

import math
import struct
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from torchcaps.data.formats.packing import MAX_PACKING, check_packing, open_unpacked
from torchcaps.errors import TorchcapsError
from torchcaps.memory import available_bytes

MAX_BYTES = 4 * 2**30
MAX_EXAMPLES = 20_000_000
_MAX_AXES = 4
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: Path) -> np.ndarray:
    """The array in an idx file, in this machine's byte order."""
    with open_unpacked(path) as file:
        magic = _take(file, 4, path, "header")
        if magic[:2] != b"\0\0" or magic[2] not in _DTYPES or not 1 <= magic[3] <= _MAX_AXES:
            raise TorchcapsError(
                f"{path} is not an idx file of 1 to {_MAX_AXES} axes: it starts with "
                f"{bytes(magic)!r}. Copy or download it again."
            )
        dtype = np.dtype(_DTYPES[magic[2]])
        shape = struct.unpack(f">{magic[3]}I", _take(file, 4 * magic[3], path, "header"))
        size = math.prod(shape) * dtype.itemsize
        if size == 0:
            raise TorchcapsError(f"{path} is empty: its header gives the shape {shape}.")
        if size > MAX_BYTES or shape[0] > MAX_EXAMPLES:
            raise TorchcapsError(
                f"{path} declares the shape {shape}, beyond the limit of {MAX_BYTES // 2**30} GiB "
                f"or {MAX_EXAMPLES:,} examples. If that is a mistake, its header is damaged or "
                "not big-endian."
            )
        credible = size <= MAX_PACKING * path.stat().st_size
        if credible and 2 * size > (available := available_bytes()):  # Joining splits copies it.
            raise TorchcapsError(
                f"{path} declares the shape {shape}, which needs about {2 * size / 1e9:,.1f} GB "
                f"of memory, but {available / 1e9:,.1f} GB are free. Use a part of it."
            )
        values = _take(file, size, path, f"values for the shape {shape}")
        # Reading on to the end also makes gzip verify its checksum.
        if file.read(1):
            raise TorchcapsError(
                f"{path} holds more values than the shape {shape} in its header. Write it again."
            )
    return np.frombuffer(values, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _take(file: BufferedIOBase, size: int, path: Path, what: str) -> bytearray:
    # In pieces, so that a wrong header cannot claim more memory than the file fills.
    taken = bytearray()
    while len(taken) < size and (piece := file.read(min(size - len(taken), 2**22))):
        taken += piece
        check_packing(path, len(taken))
    if len(taken) < size:
        raise TorchcapsError(
            f"{path} is truncated: it has {len(taken):,} of {size:,} bytes of {what}. "
            "Copy or download it again."
        )
    return taken
