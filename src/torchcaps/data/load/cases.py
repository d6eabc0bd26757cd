"""Several files as one example: a file for each channel, or masks to unite."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.formats.grids import onto, placed, sides
from torchcaps.data.formats.images import decode_image
from torchcaps.data.formats.volumes import grid_of, read_mask
from torchcaps.data.options import DataOptions
from torchcaps.data.scans import mask_edges
from torchcaps.data.signals.alignment import read_aligned
from torchcaps.errors import TorchcapsError


def stacked(files: Sequence[str], kind: str) -> Any:
    """(channels, *space). Volumes stay paths, which `read_volume` aligns by their headers."""
    if kind == "volume":
        return tuple(files)
    signals = kind == "signal"
    channels = (
        list(read_aligned(files, DataOptions())[0])
        if signals
        else [decode_image(one, 3) for one in files]
    )
    _check_sizes(files, [one.shape[1:] for one in channels])
    if not signals and len({one.dtype for one in channels}) > 1:
        raise TorchcapsError(f"The channels of {files[0]} differ in their bits. Save them alike.")
    return np.concatenate(channels)


def united(files: Sequence[str], axes: int) -> np.ndarray:
    """The highest value at each place of the first. Colours take a last axis."""
    masks = [read_mask(Path(one), axes) for one in files]
    masks = [mask_edges.halved(one) if one.lossy else one for one in masks]
    coloured = any(one.colours for one in masks)
    first = placed(masks[0].values[None], grid_of(files[0]))
    values = [
        onto((mask.in_colour() if coloured else mask).values, grid_of(file), first, file, files[0])
        for mask, file in zip(masks, files, strict=True)
    ]
    _check_sizes(files, [one.shape for one in values])
    highest = np.max(values, axis=0)
    if coloured:
        return (highest[..., None] >> [16, 8, 0] & 255).astype(np.uint8)
    return placed(highest, first.grid)


def _check_sizes(files: Sequence[str], sizes: Sequence[tuple[int, ...]]) -> None:
    for file, size in zip(files, sizes, strict=True):
        if size != sizes[0]:
            raise TorchcapsError(
                f"{file} is {sides(size)}, but {files[0]} is {sides(sizes[0])}. The files of one "
                "example must have one size."
            )
