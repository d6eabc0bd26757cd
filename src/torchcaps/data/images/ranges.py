"""Which of an image's values stand for black and white. Only 8-bit images say so themselves."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from torchcaps.data.dataset import Dataset
from torchcaps.data.stored import StoredArrays
from torchcaps.errors import TorchcapsError, warn

Span = tuple[float, float]
"""The values that become 0 and 1."""

_BYTE_LIKE = 64  # Values that reach above this, but not above 255, are taken to be of 0 to 255.
_LEAST_CONTRAST = 0.02


@dataclass(frozen=True, kw_only=True)
class Ranges:
    """What the training images showed of their scale.

    Attributes:
        value_range: The span of those of other types than uint8 and uint16.
        bits: How many of their 16 the uint16 ones use.
        dim_images: Whether some stay within 0 to 1 although they share `value_range` with the
            rest. Such values are then no sign of an image that is scaled already.
        fixed_range: Whether `value_range` is that of all training images, whatever their type, and
            holds for every image but one of 8 or 16 bits that is far beyond it.
    """

    value_range: Span | None = None
    bits: int | None = None
    dim_images: bool = False
    fixed_range: bool = False

    @classmethod
    def of(cls, dataset: Dataset, train: np.ndarray, **others: Any) -> Self:
        """`others` are the further fields of a subclass."""
        types, extremes = (values[train] for values in _survey(dataset.inputs))
        if dataset.reading.fixed_range:
            low, high = float(extremes.min()), float(extremes.max())
            if (types == "B").all() and high > _BYTE_LIKE:
                low, high = 0.0, 255.0
            high = high if high > low else low + max(1, abs(low))
            return cls(value_range=(low, high), fixed_range=True, **others)
        deep, other = extremes[types == "H"], extremes[~np.isin(types, ("B", "H"))]
        # Scanners often fill only 10 or 12 bits, which would leave their images nearly black.
        bits = max(1, int(deep.max()).bit_length()) if len(deep) else None
        if not len(other):
            return cls(bits=bits, **others)
        low, high = min(0.0, float(other.min())), max(1.0, float(other.max()))
        # Files come from several programs, some of which write 0 to 1 and some 0 to 255.
        one_scale = not _from_files(dataset) or high <= _BYTE_LIKE
        dim = one_scale and high >= 2 and bool(((other[:, 1] > 0) & (other[:, 1] <= 1)).any())
        high = 255.0 if low == 0 and _BYTE_LIKE < high < 255 else high
        return cls(value_range=(low, high), bits=bits, dim_images=dim, **others)

    def black_and_white(self, dataset: Dataset) -> np.ndarray:
        """Shape (examples, 2). A file has its own, and the images of an array share one."""
        types, extremes = _survey(dataset.inputs)
        from_files = _from_files(dataset)
        arrays = np.zeros(len(dataset), dtype=np.int64)
        if isinstance(dataset.inputs, StoredArrays):  # x_train may be scaled, and x_test not.
            for number, members in enumerate(dataset.splits.values()):
                arrays[members] = number
        spans = np.empty((len(dataset), 2))
        for code, number in sorted(set(zip(types.tolist(), arrays.tolist(), strict=True))):
            alike = np.flatnonzero((types == code) & (arrays == number))
            for group in list(alike[:, None]) if from_files and code != "B" else [alike]:
                spans[group] = self._shared_span(code, extremes[group], dataset, group[0])
        return spans

    def span(self, code: str, low: float, high: float) -> Span:
        """Of pixels with this type's character code and these extremes."""
        fitted = self.value_range
        if self.fixed_range and fitted and (code not in "BH" or high <= 4 * fitted[1]):
            return fitted
        if code == "B":
            return 0, 255
        if code == "H" and self.bits:
            return 0, 2**self.bits - 1
        in_unit_range = np.dtype(code).kind in "bf" and low > -1e-3 and high < 1 + 1e-3
        if in_unit_range and not (fitted and (fitted[0] < 0 or fitted[1] < 2 or self.dim_images)):
            return 0, 1
        if fitted and high <= 2 * fitted[1]:
            return fitted
        if code == "H":
            return 0, 65535
        if self.bits and low >= 0 and 255 < high < 2 ** (self.bits + 1):
            return 0, 2**self.bits - 1
        # In units of the data's own, a bright image is more likely than another convention.
        own_units = fitted and (fitted[0] < 0 or fitted[1] >= 2)
        if low >= 0 and high <= 255 and not (own_units and high <= _BYTE_LIKE):
            return 0, 255
        if fitted and own_units and fitted != (0, 255):
            return fitted
        if code == "i" and low >= 0 and 2**12 <= high < 2**16:  # As Pillow saves some of 16 bits.
            return 0, 65535
        raise TorchcapsError(
            f"Image values must lie in 0 to 1 or 0 to 255; got {low:g} to {high:g}. Scale them."
        )

    def misfit(self, span: Span, low: float, high: float) -> str | None:
        """What `span` does to an image that it does not suit, as the end of a sentence."""
        margin = (span[1] - span[0]) / 2
        if low < span[0] - margin or high > span[1] + margin:
            return (
                f"has values far outside {span[0]:g} to {span[1]:g}, the range of the training "
                "images, and they are cut off. Scale such images to that range."
            )
        if span == (0, 65535) and not self.bits and 0 < high < 2**12:
            return (
                "uses at most 12 of its 16 bits, and no training image had 16, so it comes out "
                "nearly black. Scale such images to 0 to 65535, or to 8 bits."
            )
        return None

    def warn_of_misfits(self, dataset: Dataset, spans: np.ndarray) -> None:
        if self.value_range is None and (spans == (0, 255)).all():
            return
        pairs = zip(spans.tolist(), _survey(dataset.inputs)[1].tolist(), strict=True)
        found = {
            index: misfit
            for index, (span, extremes) in enumerate(pairs)
            if (misfit := self.misfit(tuple(span), *extremes))
        }
        if found:
            more = f", like {len(found) - 1:,} more," if len(found) > 1 else ""
            warn(f"{dataset.name(min(found))}{more} {found[min(found)]}")

    def _shared_span(self, code: str, extremes: np.ndarray, dataset: Dataset, first: int) -> Span:
        high, fitted = extremes.max(), self.value_range
        if fitted and np.median(extremes[:, 1]) <= 2 * fitted[1]:
            high = min(high, 2 * fitted[1])  # A few bright images do not make another scale.
        try:
            return self.span(code, extremes.min(), high)
        except TorchcapsError as error:
            if fitted is None:
                raise TorchcapsError(f"{dataset.name(first)}: {error}") from error
            return fitted


def warn_if_flat(dataset: Dataset, train: np.ndarray, spans: np.ndarray) -> None:
    """Warn if scaling leaves most training images almost without contrast."""
    extremes = _survey(dataset.inputs)[1][train]
    contrast = np.ptp(extremes, axis=1) / np.ptp(spans[train], axis=1)
    flat = np.flatnonzero((contrast > 0) & (contrast < _LEAST_CONTRAST))
    if len(flat) > np.count_nonzero(contrast) / 2:
        (low, high), (black, white) = extremes[flat[0]], spans[train[flat[0]]]
        warn(
            f"Most training images are nearly flat: {dataset.name(train[flat[0]])} has values from "
            f"{low:g} to {high:g}, on a scale from {black:g} to {white:g}. Stretch the values, and "
            "replace extreme ones such as marks for missing data."
        )


def _from_files(dataset: Dataset) -> bool:
    return bool(getattr(dataset.inputs, "files", None))


def _survey(images: np.ndarray | StoredArrays) -> tuple[np.ndarray, np.ndarray]:
    """The character code of each image's type, and its least and greatest value."""
    if isinstance(images, StoredArrays):
        return images.types, images.extremes
    extremes = np.stack([images.min(axis=(1, 2, 3)), images.max(axis=(1, 2, 3))], axis=1)
    return np.full(len(images), images.dtype.char), extremes.astype(np.float64)
