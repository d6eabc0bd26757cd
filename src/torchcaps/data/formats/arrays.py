"""The arrays in .npy and .npz files, read a piece at a time and never unpickled."""

import lzma
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from torchcaps.data.formats.limits import MAX_PIXELS, too_large
from torchcaps.errors import TorchcapsError, reporting

MAX_WHOLE_BYTES = 2**31
"""Of an array that cannot be read in pieces: labels, or images in Fortran order."""

DAMAGE = (
    OSError, EOFError, ValueError, RuntimeError, SyntaxError, TokenError,
    zipfile.BadZipFile, zlib.error, lzma.LZMAError,
)  # fmt: skip


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz") and path.is_file()


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """Two equal sides are the height and width; otherwise the shorter end is the channels."""
    first, middle, last = shape
    if min(first, last) > 4 and middle in (first, last):
        return first == middle
    return last <= first


@dataclass(frozen=True)
class ArrayFile:
    """One array, of which only the header has been read. `member` is its name in an .npz."""

    path: Path
    member: str | None
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype

    @property
    def key(self) -> str:
        return self.path.stem if self.member is None else self.member.removesuffix(".npy")

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return str(self.path) if self.member is None else f"{self.path}[{self.key}]"

    def read(self) -> np.ndarray:
        """All of it."""
        if self.dtype.hasobject:
            raise TorchcapsError(
                f"{self} holds Python objects, which are unsafe to load. Save numbers or strings "
                "(`.astype(str)`), and images of several sizes as files."
            )
        if self.nbytes > MAX_WHOLE_BYTES:
            raise TorchcapsError(
                f"{self} would have to be read whole, and is beyond the limit of 2 GiB for that. "
                "If it holds images, save `np.ascontiguousarray` of it."
            )
        with _open(self.path, self.member) as file:
            return npy.read_array(file, allow_pickle=False)

    def images(self) -> Iterator[np.ndarray]:
        """The images along the first axis, each as (channels, height, width)."""
        if self.dtype.kind not in "buif" or len(self.shape) not in (3, 4) or 0 in self.shape:
            raise TorchcapsError(
                f"{self} must be numbers of shape (images, height, width), with or without "
                f"channels before or after the size; got {self.dtype} {self.shape}."
            )
        if math.prod(self.shape[1:]) > MAX_PIXELS * min(self.channels, 4):
            raise too_large(f"Each image of {self}")
        for image in self.rows():
            if image.ndim == 2:
                yield image[None]
            else:
                yield np.moveaxis(image, 2, 0) if self.channels_last else image

    @property
    def channels(self) -> int:
        return 1 if len(self.shape) != 4 else self.shape[3 if self.channels_last else 1]

    @property
    def channels_last(self) -> bool:
        return has_channels_last(self.shape[1:])

    def rows(self) -> Iterator[np.ndarray]:
        """The entries along the first axis, read one at a time where that is possible."""
        if self.fortran_order or self.dtype.hasobject or not self.nbytes:
            yield from self.read()
            return
        if self.nbytes // self.shape[0] > MAX_WHOLE_BYTES:
            raise TorchcapsError(f"Each example of {self} is beyond the limit of 2 GiB.")
        with _open(self.path, self.member) as file:
            _header(file)
            size = self.nbytes // self.shape[0]
            for _ in range(self.shape[0]):
                if len(content := file.read(size)) < size:
                    raise EOFError("it ends too soon")
                yield np.frombuffer(content, self.dtype).reshape(self.shape[1:])


def list_arrays(path: Path) -> list[ArrayFile]:
    """The arrays in one file."""
    members: list[str | None] = [None]
    with _open(path, None) as file:
        if file.read(2) == b"PK":
            with zipfile.ZipFile(file) as archive:
                members = [name for name in archive.namelist() if name.endswith(".npy")]
    arrays = []
    for member in members:
        with _open(path, member) as file:
            arrays.append(ArrayFile(path, member, *_header(file)))
    return arrays


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = npy.read_magic(file)
    header = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(file)
    if any(side < 0 for side in header[0]):
        raise ValueError(f"its shape is {header[0]}")
    return header


@contextmanager
def _open(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    problem, fix = f"Cannot read {path} as NumPy arrays", "Save it again with np.save or np.savez."
    with reporting(problem, fix, of=DAMAGE), path.open("rb") as file:
        if member is None:
            yield file
        else:
            with zipfile.ZipFile(file) as archive, archive.open(member) as array:
                yield array
