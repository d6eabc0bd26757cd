"""Tables whose rows are square images: a column for each pixel, or all pixels in one cell."""

import math
import re
from collections.abc import Sequence

import numpy as np

from torchcaps.data.columns.table import Columns
from torchcaps.errors import TorchcapsError

_NAME = re.compile(r"(?:pixel|pix|px|p)?[-_ .]?\d+(?:[x_]\d+)*", re.IGNORECASE)
_LEAST_SIDE = 8
_SAMPLE_ROWS = 200


def pixel_columns(columns: Columns) -> list[int] | None:
    """The columns of the pixels, if the table is one of images."""
    first = columns.table.at_hand[0][1]
    for column, cell in enumerate(first[:_SAMPLE_ROWS]):
        if _shape(len(values := cell.split())) and all(map(_is_number, values)):
            named = columns.names[column].lower() in ("pixels", "pixel", "image")
            return (
                [column]
                if named or (columns.earlier and columns.earlier.holds == "pixels")
                else None
            )
    found = [column for column, name in enumerate(columns.names) if _NAME.fullmatch(name)]
    if len(found) < _LEAST_SIDE**2 or not _is_number(first[found[len(found) // 2]]):
        return None
    if _shape(len(found)):
        return found
    if not _shape(len(found) - 1):
        return None
    # One more is the label, at either end. A corner is either always black or takes many values.
    counts = {end: len({*columns.cells(end)}) for end in (found[0], found[-1])}
    worded = [end for end in counts if not _is_number(first[end])]
    label = min(worded or counts, key=lambda end: (counts[end] == 1, counts[end]))
    if recalled := columns.recalled("labels"):
        label = recalled[0]
    return [column for column in found if column != label]


def as_images(
    rows: Sequence[str], places: Sequence[str], channels_last: bool | None = None
) -> tuple[np.ndarray, bool]:
    """(images, channels, side, side) from numbers between spaces, and if the channels were last."""
    size = len(rows[0].split())
    values = np.empty((len(rows), size), dtype=np.float32)
    for number, row in enumerate(rows):
        try:
            found = np.array(row.split(), dtype=np.float32)
        except ValueError:
            found = np.empty(0, dtype=np.float32)
        if len(found) != size or not _shape(size) or not np.isfinite(found).all():
            raise TorchcapsError(
                f"{places[number]} needs a number for each pixel of a square image, as many as in "
                "the other rows. Mend it, or remove it."
            )
        values[number] = found
    channels, side = _shape(size) or (0, 0)
    if channels_last is None:
        # The pixel below is a row further on, and more alike than one three rows or a third off.
        sample = values[:_SAMPLE_ROWS]
        gaps = [np.abs(sample[:, step:] - sample[:, :-step]).mean() for step in (side, 3 * side)]
        channels_last = channels == 3 and bool(gaps[1] < gaps[0])
    if values.min() >= 0 and 64 < values.max() <= 255 and (values == values.astype("u1")).all():
        values = values.astype(np.uint8)
    if channels_last:
        return np.moveaxis(values.reshape(-1, side, side, channels), 3, 1), True
    return values.reshape(-1, channels, side, side), False


def _shape(size: int) -> tuple[int, int] | None:
    """The channels and the side of an image of so many values."""
    for channels in (1, 3):
        side = math.isqrt(size // channels)
        if channels * side * side == size and side >= _LEAST_SIDE:
            return channels, side
    return None


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*[-+]?\d*\.?\d+\.?(?:e[-+]?\d+)?\s*", cell[:40]))
