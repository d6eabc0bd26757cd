"""Inputs with their masks as a data set, whose classes are the values in the masks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchcaps.data.dataset import Dataset, members_of_splits
from torchcaps.data.formats.arrays import has_channels_last
from torchcaps.data.formats.grids import Volume, onto, sides
from torchcaps.data.formats.images import decode_image
from torchcaps.data.formats.volumes import Mask, grid_of, read_mask, read_volume
from torchcaps.data.messages import counted, some
from torchcaps.data.options import DataOptions
from torchcaps.data.reading import Reading
from torchcaps.data.scans.mask_coding import MaskCoding, find_coding
from torchcaps.data.scans.volumes import append_alike, compact
from torchcaps.data.stored import StoredArrays
from torchcaps.errors import TorchcapsError, logger


class Pair(NamedTuple):
    """An input and its mask, each a path or an array."""

    split: str
    name: str
    input: Any
    mask: Any


@dataclass(frozen=True)
class Masks:
    """Each example's class at each pixel, as int16 with -1 where it is unknown.

    Attributes:
        numbers: The class of each value in `stored`, in rising order of the values.
    """

    stored: StoredArrays
    numbers: dict[int, int]

    def __getitem__(self, index: int) -> np.ndarray:
        places = np.searchsorted(list(self.numbers), self.stored[index][0])
        return np.array(list(self.numbers.values()), np.int16)[places]


class _StoredMasks(Sequence[Mask]):
    """Colours are stored as -2 - 0xRRGGBB, apart from grey levels and from -1."""

    def __init__(self) -> None:
        self.arrays = StoredArrays()
        self._forms: list[tuple[bool, bytes, bool]] = []

    def append(self, mask: Mask) -> None:
        self.arrays.append(compact(-2 - mask.values if mask.colours else mask.values)[None])
        self._forms.append((mask.colours, bytes(mask.palette or ()), mask.lossy))

    def __len__(self) -> int:
        return len(self.arrays)

    def __getitem__(self, index: Any) -> Any:
        colours, palette, lossy = self._forms[index]
        values = self.arrays[index][0].astype(np.int32)
        return Mask(-2 - values if colours else values, colours, list(palette) or None, lossy)


def read_pairs(
    pairs: Iterable[Pair],
    kind: str,
    source: str,
    options: DataOptions,
    coding: MaskCoding | None = None,
    class_names: Mapping[int, str] | None = None,
) -> Dataset:
    """One pair at a time, so that memory does not grow with their number.

    Args:
        coding: A run's. Without one, it is found from the masks.
    """
    inputs, read = StoredArrays(), _StoredMasks()
    splits, names = [], []
    for pair in pairs:
        named = pair.mask if isinstance(pair.mask, Path) else f"The mask of {pair.name}"
        mask = read_mask(pair.mask, 2 if kind == "image" else 3)
        values = _input(pair, mask.values.shape)
        read.append(_on_input(mask, pair, values, named, bool(coding and coding.as_stored)))
        inputs.has_alpha |= kind == "image" and not hasattr(pair.input, "shape")
        append_alike(inputs, values, pair.name)
        splits.append(pair.split)
        names.append(pair.name)
    coding = coding or find_coding(read, options, class_names or {})
    masks, numbers = _StoredMasks(), dict[int, int]()
    targets = np.zeros((len(names), len(coding.labels)), bool)
    for name, mask, row in zip(names, read, targets, strict=True):
        masks.append(coding.recoded(mask))
        numbers |= (own := _classes(np.unique(masks.arrays[-1]).tolist(), coding, name))
        row[[number for number in own.values() if number >= 0]] = True
    logger.info(
        f"Read {counted(len(names), kind)} with masks. Their values "
        f"{some([*map(coding.spelled, coding.values)], 12)} are the classes, and the first is the "
        "background."
    )
    return Dataset(
        kind=kind,
        task="segment",
        source=source,
        inputs=inputs,
        targets=targets,
        labels=tuple(coding.labels),
        splits=members_of_splits(splits),
        names=names,
        masks=Masks(masks.arrays, dict(sorted(numbers.items()))),
        reading=Reading(mask_coding=coding),
    )


def _input(pair: Pair, space: tuple[int, ...]) -> np.ndarray:
    """(channels, *space)"""
    shape: Any = getattr(pair.input, "shape", ())
    if len(space) == 3:
        return read_volume(pair.input, shape[0] if shape[1:] == space else None)
    if len(shape) == 3:
        last = shape[:2] == space if space in (shape[:2], shape[1:]) else has_channels_last(shape)
        planes = read_volume(pair.input)[0]
        return np.moveaxis(planes, 2, 0) if last else planes
    return decode_image(pair.input, 3)


def _on_input(mask: Mask, pair: Pair, values: np.ndarray, name: object, as_stored: bool) -> Mask:
    """At the pixels of the input's `values`: by the affines, if both have one."""
    if isinstance(values, Volume) and not as_stored:
        mask = mask._replace(values=onto(mask.values, grid_of(pair.mask), values, name, pair.name))
    if mask.values.shape != values.shape[1:]:
        raise TorchcapsError(
            f"{name} is {sides(mask.values.shape)}, but {pair.name} is {sides(values.shape[1:])}. "
            "A mask must have its input's size."
        )
    return mask


def _classes(stored: list[int], coding: MaskCoding, name: str) -> dict[int, int]:
    """`Masks.numbers`, for the values of one mask."""
    places: dict[int | None, int] = {value: place for place, value in enumerate(coding.values)}
    if coding.values in ([0, 1], [0, 255]):
        places |= {1: 1, 255: 1}
    places[coding.void] = -1
    numbers = {}
    for one in stored:
        value = one if not coding.colours else -2 - one if one < -1 else one * 0x10101
        if value not in places:
            spelled = f"#{-2 - one:06x}" if one < -255 else coding.spelled(value)
            raise TorchcapsError(
                f"The mask of {name} has the value {spelled}, which the run never saw. It knows "
                f"{some([*map(coding.spelled, coding.values)], 20)}."
            )
        numbers[one] = places[value]
    return numbers
