"""The volumes that a path given to `predict` stands for."""

from collections.abc import Iterator, Mapping
from typing import Any

from torchcaps.data.dataset import DataOptions, Item
from torchcaps.data.images.array_files import is_array_file, list_arrays
from torchcaps.data.images.arrays import input_arrays
from torchcaps.data.images.inputs import gather_images
from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError


def is_one_volume(shape: tuple[int, ...], channels: int) -> bool:
    """Whether an array is one volume rather than several, to a run that takes `channels`."""
    return len(shape) < 4 or (len(shape) == 4 and channels in (shape[0], shape[3]))


def gather_volumes(
    argument: str, options: DataOptions, reading: Mapping[str, Any], channels: int
) -> Iterator[Item]:
    """As `gather_images`."""
    if not is_array_file(path := as_path(argument, "INPUT")):
        yield from gather_images(argument, options, reading, channels)
        return
    arrays = list_arrays(path)
    if not (chosen := arrays if len(arrays) == 1 else input_arrays(arrays)):
        raise TorchcapsError(f"{path} has no array of volumes.")
    for one in chosen:
        name = argument if len(chosen) == 1 else f"{argument}[{one.key}]"
        if is_one_volume(one.shape, channels):
            yield Item(name, one.read())
        else:
            yield from (Item(name, volume, row=row) for row, volume in enumerate(one.rows(), 1))
