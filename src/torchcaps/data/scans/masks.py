"""Inputs with their masks as a data set, whose classes are the values in the masks."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchcaps.data.dataset import DataOptions, Dataset, members_of_splits
from torchcaps.data.images.array_files import has_channels_last
from torchcaps.data.images.decoding import decode_image
from torchcaps.data.messages import counted, some
from torchcaps.data.scans.files import (
    Mask,
    has_suffix,
    orientation,
    read_mask,
    read_volume,
    warn_of_orientations,
)
from torchcaps.data.scans.volumes import append_alike, compact
from torchcaps.data.stored import StoredArrays
from torchcaps.errors import TorchcapsError, logger, option, warn

MAX_CLASSES = 200
_VOID = 255  # In a palette, as in Pascal VOC.
_BLURRED_FROM = 32  # values in one mask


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


def kind_of_mask(shape: tuple[int, ...], wanted: str | None) -> str:
    """Three axes are a volume, unless one end is short enough for colours or classes."""
    sides = [side for side in shape if side > 1]
    if len(sides) == 3 and wanted in ("image", "volume"):
        return wanted
    return "volume" if len(sides) > 3 or (len(sides) == 3 and min(sides[::2]) > 4) else "image"


def read_pairs(
    pairs: Iterable[Pair],
    kind: str,
    source: str,
    options: DataOptions,
    hint: Mapping[str, Any],
    class_names: Mapping[int, str] | None = None,
) -> Dataset:
    """One pair at a time, so that memory does not grow with their number."""
    inputs, masks, orientations = StoredArrays(), StoredArrays(), dict[str | None, str]()
    splits, names, present, blurred = [], [], [], []
    coding: dict[str, Any] = {"colours": False, "palette": None}
    for pair in pairs:
        named = pair.mask if isinstance(pair.mask, Path) else f"The mask of {pair.name}"
        mask, sharpened = _sharp(
            read_mask(pair.mask, 2 if kind == "image" else 3), pair.mask, named
        )
        values = _fitting_input(pair, mask.values.shape, named)
        inputs.has_alpha |= kind == "image" and not hasattr(pair.input, "shape")
        append_alike(inputs, values, pair.name)
        for file in (pair.input, pair.mask):
            orientations.setdefault(orientation(file), str(file) if isinstance(file, Path) else "")
        # In a set of colours, a mask that is all grey is colours too.
        masks.append(compact(np.where(mask.colours, -2 - mask.values, mask.values))[None])
        coding["colours"] |= mask.colours
        coding["palette"] = coding["palette"] or mask.palette
        present.append(np.unique(masks[-1]).tolist())
        blurred += [named] * sharpened
        splits.append(pair.split)
        names.append(pair.name)
    warn_of_orientations(orientations)
    if blurred:
        warn(
            f"Taking {counted(len(blurred), 'mask')} with shades between black and white as those "
            f"two classes, first {blurred[0]}. Compression or resizing blurs a mask so."
        )
    numbers, coding = _classes(present, names, coding, options, hint)
    spelled = [f"#{one:06x}" if coding["colours"] else str(one) for one in coding["values"]]
    given = [(class_names or {}).get(one) for one in coding["values"]]
    labels: Any = coding.get("labels") or (
        given if len({*given} - {None}) == len(given) else spelled
    )
    targets = np.zeros((len(names), len(labels)), bool)
    for row, values in zip(targets, present, strict=True):
        row[[numbers[one] for one in values if numbers[one] >= 0]] = True
    logger.info(
        f"Read {counted(len(names), kind)} with masks. Their values {some(spelled, 12)} are the "
        "classes, and the first is the background."
    )
    return Dataset(
        kind=kind,
        task="segment",
        source=source,
        inputs=inputs,
        targets=targets,
        labels=tuple(labels),
        splits=members_of_splits(splits),
        names=names,
        masks=Masks(masks, numbers),
        reading={"masks": {**coding, "labels": list(labels)}},
    )


def _sharp(mask: Mask, raw: Any, name: object) -> tuple[Mask, bool]:
    """A mask of black and white that was blurred is cut at half, and others are refused."""
    count, lossy = len(np.unique(mask.values)), has_suffix(raw, (".jpg", ".jpeg"))
    if count <= (2 if lossy else _BLURRED_FROM) or mask.palette:
        return mask, False
    grey = mask.values >> 8 & 255 if mask.colours else mask.values
    extreme = (np.abs(grey - 127.5) > 112) & (grey >= 0) & (grey <= 255)
    if grey.max() > 240 and extreme.mean() > 0.8 and (grey > 240).sum() > (~extreme).sum() / 4:
        return Mask(np.where(grey > 127, 255, 0).astype(np.int32)), True
    if lossy or count > MAX_CLASSES:
        raise TorchcapsError(
            f"{name} has {count:,} different values. A mask has one for each class, of at most "
            f"{MAX_CLASSES}. Save it as PNG, and resize it without interpolation."
        )
    return mask, False


def _fitting_input(pair: Pair, space: tuple[int, ...], mask: object) -> np.ndarray:
    """(channels, *space)"""
    shape: Any = getattr(pair.input, "shape", ())
    if len(space) == 3:
        values = read_volume(pair.input, shape[0] if shape[1:] == space else None)
    elif len(shape) == 3:
        last = shape[:2] == space if space in (shape[:2], shape[1:]) else has_channels_last(shape)
        planes = read_volume(pair.input)[0]
        values = np.moveaxis(planes, 2, 0) if last else planes
    else:
        values = decode_image(pair.input, 3)
    if values.shape[1:] != space:
        ours, theirs = ("x".join(map(str, one)) for one in (space, values.shape[1:]))
        raise TorchcapsError(
            f"{mask} is {ours}, but {pair.name} is {theirs}. A mask must have its input's size."
        )
    return values


def _classes(
    present: list[list[int]],
    names: list[str],
    coding: dict[str, Any],
    options: DataOptions,
    hint: Mapping[str, Any],
) -> tuple[dict[int, int], dict[str, Any]]:
    """`Masks.numbers`, and how masks are coded. Colours are stored as -2 - 0xRRGGBB."""
    stored, known = sorted({one for values in present for one in values}), hint.get("masks")
    coloured = coding["colours"] or bool(known and known["colours"])
    meant = {
        one: one if not coloured else -2 - one if one < -1 else one * 0x10101 for one in stored
    }
    if known is None:
        void = _VOID if coding["palette"] and stored[-1] == _VOID and len(stored) > 2 else -1
        if (missing := options.missing_label) is not None:
            void = int(missing) if missing.lstrip("-").isdecimal() else None  # type: ignore[assignment]
        if void in stored:
            logger.info(
                f"Pixels of the value {void} count for no class; "
                f"{option('missing_label', 'none')} makes them one."
            )
        values = sorted({*meant.values()} - {void})
        known = {**coding, "values": values, "void": void}
        if values == [0, 1, 255] and not any({1, 255} <= {*one} for one in present):
            warn("Some masks mark the foreground with 1, and some with 255. Taking both alike.")
            known["values"] = [0, 255]
        if len(values) > MAX_CLASSES:
            raise TorchcapsError(
                f"The masks have {len(values):,} different values, and the limit is {MAX_CLASSES} "
                "classes. Give all objects of a class one value."
            )
    places = {value: place for place, value in enumerate(known["values"])}
    if known["values"] in ([0, 1], [0, 255]):
        places |= {1: 1, 255: 1}
    places[known["void"]] = -1
    for name, values in zip(names, present, strict=True):
        if unseen := [meant[one] for one in values if meant[one] not in places]:
            raise TorchcapsError(
                f"The mask of {name} has the value {unseen[0]}, which the run never saw. It knows "
                f"{some(known['values'], 20)}."
            )
    return {one: places[meant[one]] for one in stored}, dict(known)
