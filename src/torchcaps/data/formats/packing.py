"""Files that may be packed, and how far they may swell."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from torchcaps.errors import TorchcapsError, reporting

# Texts and images pack to between a half and a twentieth. A bomb packs to a thousandth.
MAX_PACKING = 100
ALWAYS_UNPACKED_BYTES = 2**24


@contextmanager
def open_unpacked(path: Path) -> Iterator[BufferedIOBase]:
    """Open a file, unpacking it if it is gzipped. Browsers unpack files and keep the `.gz`."""
    damage, fix = (EOFError, gzip.BadGzipFile, zlib.error), "Copy or download it again."
    with (
        reporting(f"Cannot read {path}"),
        reporting(f"{path} is truncated or damaged", fix, of=damage),
        path.open("rb") as file,
    ):
        yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file


def check_packing(path: Path, unpacked: int, fix: str = "Unpack it first.") -> None:
    """Raise if so many bytes are out of all proportion to the file that they came from."""
    if unpacked > ALWAYS_UNPACKED_BYTES and unpacked > MAX_PACKING * path.stat().st_size:
        raise TorchcapsError(
            f"{path} unpacks to more than {MAX_PACKING} times its size, as a file made to fill "
            f"the memory does. Do you trust it? {fix}"
        )
