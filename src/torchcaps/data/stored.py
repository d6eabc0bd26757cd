"""Decoded examples, in memory while they are few and in a temporary file once they are many."""

import hashlib
import math
import os
import shutil
import tempfile
import threading
import weakref
from array import array
from collections.abc import Iterator, Sequence
from io import FileIO
from typing import Any

import numpy as np

from torchcaps.data.formats.grids import Grid, Volume, placed
from torchcaps.errors import TorchcapsError

IN_MEMORY_BYTES = 2**24
_SEEKING = threading.Lock()


def scratch_folder() -> str:
    """Where large temporary files go. Many systems keep /tmp in memory, but not /var/tmp."""
    if not os.environ.get("TMPDIR") and os.access("/var/tmp", os.W_OK | os.X_OK):
        return "/var/tmp"
    return tempfile.gettempdir()


def check_room(size: int) -> None:
    """Raise if this many bytes of images would not fit on the disk."""
    if size > IN_MEMORY_BYTES and size > (free := shutil.disk_usage(scratch_folder()).free):
        raise _no_room(f"they need {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free")


def _no_room(reason: object) -> TorchcapsError:
    return TorchcapsError(
        f"Cannot keep the decoded examples in {scratch_folder()}: {reason}. "
        "Free some space, or set TMPDIR to a folder on a larger disk."
    )


class _Spool:
    """Bytes that only grow.

    The file has no name, so it goes with the process however that ends. It is read rather than
    mapped, because the touched pages of a mapping count as the process's own memory.
    """

    def __init__(self) -> None:
        self.size = 0
        self._memory = bytearray()
        self._file: FileIO | None = None

    def append(self, content: bytes) -> None:
        self.size += len(content)
        self._memory += content
        if self._file is None and self.size <= IN_MEMORY_BYTES:
            return
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0, dir=scratch_folder())  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(0, os.SEEK_END)
            while self._memory:
                del self._memory[: self._file.write(self._memory)]
        except OSError as error:
            if self._file is not None:
                self._file.close()  # A traceback that is kept must not keep the disk full.
            raise _no_room(error.strerror or error) from error

    def __reduce__(self) -> tuple[Any, ...]:
        """For the processes of `--devices`: an empty one, and the pieces to append to it."""
        pieces = (self.read(start, 2**20) for start in range(0, self.size, 2**20))
        return _Spool, (), None, pieces

    def read(self, offset: int, size: int) -> bytearray:
        if self._file is None:
            return self._memory[offset : offset + size]
        if hasattr(os, "pread"):  # Forked processes share the file's position.
            return bytearray(os.pread(self._file.fileno(), size, offset))
        with _SEEKING:
            self._file.seek(offset)
            return bytearray(self._file.read(size))


class StoredArrays:
    """A sequence of images, signals or volumes, (channels, *space), each of its own shape and type.

    Attributes:
        files: The file of each image, if they come from files. Those of `decoding.reduce`'s
            size may then be reduced copies.
        grids: Those of the volumes that came with one, by index.
        has_alpha: Whether a second or fourth channel is transparency, as in image files.
    """

    def __init__(self) -> None:
        self.files: list[str] = []
        self.grids: dict[int, Grid] = {}
        self.has_alpha = False
        self._spool = _Spool()
        # Flat arrays, since a tuple per image would take ten times the memory.
        self._offsets = array("q")
        self._shapes = array("i")
        self._axes = 3
        self._types: list[np.dtype] = []
        self._sizes = array("i")
        self._extremes = array("d")
        self._digests = bytearray()

    def append(
        self, pixels: np.ndarray, size: tuple[int, ...] | None = None, digest: bytes | None = None
    ) -> None:
        """Add an image, with its size before any reduction and 8 bytes that identify it."""
        if isinstance(pixels, Volume):
            self.grids[len(self)] = pixels.grid
        content, self._axes = pixels.tobytes(), pixels.ndim
        self._offsets.append(self._spool.size)
        self._spool.append(content)
        self._shapes.extend(pixels.shape)
        self._types.append(np.dtype(pixels.dtype.name))
        self._sizes.extend(size or pixels.shape[1:])
        self._extremes.extend((float(pixels.min()), float(pixels.max())))
        self._digests += digest or hashlib.blake2b(content, digest_size=8).digest()

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: Any) -> np.ndarray:
        """One image or, given indices or a slice, a stack of images of one shape."""
        if isinstance(index, slice):
            index = range(len(self))[index]
        if not isinstance(index, int | np.integer):
            return np.stack([self[one] for one in index])
        index = range(len(self))[index]
        shape, dtype = self.layout(index)
        content = self._spool.read(self._offsets[index], math.prod(shape) * dtype.itemsize)
        values = np.frombuffer(content, dtype).reshape(shape)
        return placed(values, self.grids[index]) if index in self.grids else values

    def part(self, index: int, box: Sequence[slice]) -> np.ndarray:
        """`self[index][:, *box]`, of which little more is read from the file."""
        (*outer, rows, width), dtype = self.layout(index)
        wanted = range(rows)[box[-2]]
        planes = np.arange(math.prod(outer)).reshape(outer)[:, *box[:-2]]
        starts = self._offsets[index] + (planes * rows + wanted.start) * width * dtype.itemsize
        size = len(wanted) * width * dtype.itemsize
        content = b"".join(self._spool.read(start, size) for start in starts.ravel().tolist())
        return np.frombuffer(content, dtype).reshape(*planes.shape, -1, width)[..., box[-1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def layout(self, index: int) -> tuple[tuple[int, ...], np.dtype]:
        """The shape and type of one image."""
        return tuple(self._shapes[self._axes * index : self._axes * (index + 1)]), self._types[
            index
        ]

    @property
    def shape(self) -> tuple[int, ...]:
        """As of an array: with the channels that suit all images, and their median size."""
        channels = np.array(self._shapes[:: self._axes]).max()
        if self.has_alpha:
            channels = 3 if channels >= 3 else 1
        return len(self), int(channels), *map(int, np.median(self.sizes, axis=0).round())

    @property
    def nbytes(self) -> int:
        return self._spool.size

    @property
    def types(self) -> np.ndarray:
        """The character code of each image's type."""
        return np.array([dtype.char for dtype in self._types])

    @property
    def sizes(self) -> np.ndarray:
        """The original sides of each."""
        return np.array(self._sizes).reshape(-1, self._axes - 1)

    @property
    def extremes(self) -> np.ndarray:
        """The least and greatest value of each image."""
        return np.array(self._extremes).reshape(-1, 2)

    @property
    def digests(self) -> np.ndarray:
        """For `Dataset.digests`."""
        return np.frombuffer(bytes(self._digests), dtype="<u8")
