"""The images that a path given to `predict` stands for."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.dataset import DataOptions, Item
from torchcaps.data.images.array_files import is_array_file, list_arrays
from torchcaps.data.images.arrays import input_arrays
from torchcaps.data.images.decoding import is_one_image
from torchcaps.data.images.files import find_images, is_image
from torchcaps.data.paths import as_path
from torchcaps.data.tables.inputs import listed_files
from torchcaps.data.tables.table import is_table
from torchcaps.errors import TorchcapsError


def gather_images(
    argument: str, options: DataOptions, reading: Mapping[str, Any], channels: int
) -> Iterator[Item]:
    """A file is one image, a folder all that are under it, and a table or an array one per row."""
    path = as_path(argument, "INPUT")
    if path.is_dir():
        name = None
        for name in find_images(path):
            yield Item(name, Path(name))
        if name is None:
            raise TorchcapsError(f"{path} holds no image files.")
    elif is_array_file(path):
        yield from _array_items(argument, path, channels)
    elif not is_image(path) and is_table(path):
        yield from listed_files(argument, path, options, reading)
    else:
        yield Item(argument, path)


def _array_items(argument: str, path: Path, channels: int) -> Iterator[Item]:
    arrays = list_arrays(path)
    chosen = (
        arrays if len(arrays) == 1 else [one for one in input_arrays(arrays) if len(one.shape) > 2]
    )
    if not chosen:
        raise TorchcapsError(f"{path} has no array of shape (images, height, width).")
    for one in chosen:
        name = argument if len(chosen) == 1 else f"{argument}[{one.key}]"
        if len(arrays) == 1 and is_one_image(one.shape, channels):
            yield Item(name, one.read())
        else:
            for row, image in enumerate(one.images(), 1):
                yield Item(name, np.moveaxis(image, 0, 2), row=row)
