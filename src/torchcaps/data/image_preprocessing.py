"""Images of any size, type and colour to float (batch, channels, height, width) in 0–1."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from torchcaps.data.augment import ImageAugmentation
from torchcaps.data.dataset import DataOptions, Dataset
from torchcaps.data.images import decoding
from torchcaps.data.images.inputs import gather_images
from torchcaps.data.images.loading import in_threads
from torchcaps.data.images.stored import StoredImages, check_room
from torchcaps.data.preprocessing import Augmentation, Item, Preprocessing, Store
from torchcaps.errors import TorchcapsError, TorchcapsWarning

_LUMA = (0.299, 0.587, 0.114)  # ITU-R 601, as in Pillow.
_Span = tuple[float, float]


class ImageStore(Store):
    """Images at their own size and type, converted a batch at a time."""

    def __init__(
        self, images: np.ndarray | StoredImages, convert: Callable[[np.ndarray], Tensor]
    ) -> None:
        self._images = images
        self._convert = convert

    def __len__(self) -> int:
        return len(self._images)

    def batch(self, indices: np.ndarray) -> Tensor:
        return self._convert(self._images[indices])


class _MixedStore(Store):
    """Images that may differ in size, type and range. Those that are alike convert together."""

    def __init__(
        self,
        images: StoredImages,
        spans: np.ndarray,
        convert: Callable[[np.ndarray, _Span], Tensor],
    ) -> None:
        self._images = images
        self._spans = spans
        self._convert = convert

    def __len__(self) -> int:
        return len(self._images)

    def batch(self, indices: np.ndarray) -> Tensor:
        alike = defaultdict(list)
        for place, index in enumerate(indices):
            alike[self._images.layout(index), tuple(self._spans[index].tolist())].append(place)
        parts = [
            self._convert(self._images[indices[places]], span)
            for (_, span), places in alike.items()
        ]
        if len(parts) == 1:
            return parts[0]
        return torch.cat(parts)[np.argsort(np.concatenate(list(alike.values())))]


@dataclass(frozen=True, kw_only=True)
class ImagePreprocessing(Preprocessing):
    """Scale values to 0–1, match the channels, and stretch to one size.

    Attributes:
        value_range: The values that stand for 0 and 1, in training images of other types than
            uint8 and uint16.
        bits: How many of their 16 the uint16 training images use.
        background: The brightness of the training images' borders, if they are plain.
    """

    kind: ClassVar[str] = "image"

    channels: int
    height: int
    width: int
    value_range: tuple[float, float] | None = None
    background: float | None = None
    bits: int | None = None

    @classmethod
    def fit(cls, dataset: Dataset, train: np.ndarray, size: tuple[int, int]) -> Self:
        """Fit to the examples `train`, for a model that takes `size` as (height, width)."""
        images = dataset.inputs
        types, extremes = (values[train] for values in _survey(images))
        deep, other = extremes[types == "H"], extremes[~np.isin(types, ("B", "H"))]
        value_range = None
        if len(other):
            low, high = min(0.0, float(other.min())), max(1.0, float(other.max()))
            value_range = (low, 255.0 if low == 0 and 64 < high < 255 else high)
        # Scanners often fill only 10 or 12 bits, which would leave their images nearly black.
        bits = max(1, int(deep.max()).bit_length()) if len(deep) else None
        fitted = cls(
            channels=images.shape[1],
            height=size[0],
            width=size[1],
            value_range=value_range,
            bits=bits,
        )
        sample = train[:: len(train) // 1000 + 1]
        borders = [
            _border(fitted._scale(images[index][None], span)[0, :3].numpy()).ravel()
            for index, span in zip(sample, fitted._spans(dataset, sample).tolist(), strict=True)
        ]
        border = np.concatenate(borders)
        level = float(np.median(border))
        plain = np.mean(np.abs(border - level) < 0.1) > 0.6
        return replace(fitted, background=round(level, 3) if plain else None)

    @classmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        span = settings["value_range"]
        return cls(**{**settings, "value_range": span and tuple(span)})

    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def model_arguments(self) -> dict[str, Any]:
        return {"input_shape": (self.channels, self.height, self.width)}

    def augmentation(self, description: str) -> Augmentation | None:
        augmentation = ImageAugmentation.parse(description)
        if augmentation.shift >= min(self.height, self.width):
            raise TorchcapsError(
                f"--augment shift={augmentation.shift} would move images of "
                f"{self.height}x{self.width} pixels out of sight. Choose a smaller shift."
            )
        return None if augmentation == ImageAugmentation() else augmentation

    def encode_dataset(self, dataset: Dataset) -> Store:
        images, everything = dataset.inputs, np.arange(len(dataset))
        spans = self._spans(dataset, everything)
        size = len(images) * math.prod((4, self.channels, self.height, self.width))
        store: Store
        if isinstance(images, StoredImages):
            store = _MixedStore(images, spans, self._convert)
            if images.files and not self._reduces and images.sizes.max() > decoding.REDUCED_SIDE:
                # The copies that were kept are too small for this size.
                def from_file(index: int) -> Tensor:
                    pixels = decoding.decode_file(Path(images.files[index]))
                    return self._convert(pixels[None], tuple(spans[index].tolist()))

                with decoding.quiet_pillow():
                    return _kept(in_threads(from_file, range(len(images))), size)
        else:
            span = tuple(spans[0].tolist())
            store = ImageStore(images, lambda batch: self._convert(batch, span))
        store.batch(everything[:1])  # Wrong channels must show before any training.
        if size < images.nbytes:  # Much shrinking is worth doing only once.
            return _kept((store.batch(everything[index : index + 1]) for index in everything), size)
        return store

    def encode(self, raw: Any) -> np.ndarray:
        pixels = decoding.decode_image(raw, self.channels)
        # The range of the reduced image, because that is all that a data set keeps of a file.
        reduced = decoding.reduce(pixels)
        span = self._span(reduced.dtype.char, float(reduced.min()), float(reduced.max()))
        image = self._convert((reduced if self._reduces else pixels)[None], span)[0].numpy()
        if self.background is not None and abs(np.median(_border(image)) - self.background) > 0.7:
            ours, theirs = ("dark", "light") if self.background < 0.5 else ("light", "dark")
            warnings.warn(
                f"An image has a {theirs} background, but the model was trained on {ours} ones. "
                "Invert such images, or expect wrong labels.",
                TorchcapsWarning,
                stacklevel=1,
            )
        return image

    def collect(self, encoded: Sequence[np.ndarray]) -> Store:
        return ImageStore(np.stack(encoded), torch.from_numpy)

    def separate(self, inputs: Any) -> Iterable[Any]:
        if isinstance(inputs, np.ndarray | Tensor):
            if isinstance(inputs, np.ndarray) and inputs.dtype.kind in "OU":
                return inputs.reshape(-1)
            return [inputs] if decoding.is_one_image(inputs.shape, self.channels) else inputs
        return inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]

    def gather(
        self, argument: str, options: DataOptions, reading: Mapping[str, Any]
    ) -> Iterator[Item]:
        return gather_images(argument, options, reading, self.channels)

    @property
    def _reduces(self) -> bool:
        return max(self.height, self.width) <= decoding.REDUCED_SIDE

    def _spans(self, dataset: Dataset, indices: np.ndarray) -> np.ndarray:
        """`_span` of some examples. Each file has its own, and an array one for all its images."""
        types, extremes = _survey(dataset.inputs)
        separately = getattr(dataset.inputs, "files", None)
        spans = np.empty((len(indices), 2))
        for code in np.unique(types[indices]):
            places = np.flatnonzero(types[indices] == code)
            if not separately or code == "B":
                alike = extremes[types == code]
                spans[places] = self._span(code, alike.min(), alike.max(), whole_set=True)
                continue
            for place in places:
                try:
                    spans[place] = self._span(code, *extremes[indices[place]])
                except TorchcapsError as error:
                    if self.value_range is None:
                        raise TorchcapsError(f"{dataset.name(indices[place])}: {error}") from error
                    spans[place] = self.value_range
        return spans

    def _span(self, code: str, low: float, high: float, *, whole_set: bool = False) -> _Span:
        """The values that stand for 0 and 1 in pixels of this type's code and these extremes."""
        if code == "B":
            return 0, 255
        if code == "H" and self.bits:
            return 0, 2**self.bits - 1
        fitted = self.value_range
        in_unit_range = np.dtype(code).kind in "bf" and low > -1e-3 and high < 1 + 1e-3
        if in_unit_range and not (fitted and (fitted[0] < 0 or fitted[1] < 2)):
            return 0, 1
        if fitted and (whole_set or high <= 2 * fitted[1]):
            return fitted
        if code == "H":
            return 0, 65535
        if self.bits and low >= 0 and 255 < high < 2 ** (self.bits + 1):
            return 0, 2**self.bits - 1
        if low >= 0 and high <= 255:
            return 0, 255
        raise TorchcapsError(
            f"Image values must lie in 0 to 1 or 0 to 255; got {low:g} to {high:g}. Scale them."
        )

    def _scale(self, pixels: np.ndarray, span: _Span) -> Tensor:
        images = torch.from_numpy(pixels.astype(np.float32, order="C"))
        return self._match_channels(images.sub_(span[0]).div_(span[1] - span[0]))

    def _convert(self, pixels: np.ndarray, span: _Span) -> Tensor:
        if self._reduces and max(pixels.shape[2:]) > decoding.REDUCED_SIDE:
            pixels = np.stack([decoding.reduce(image) for image in pixels])
        images = self._scale(pixels, span)
        size = (self.height, self.width)
        if images.shape[2:] != size:
            images = interpolate(images, size, mode="bilinear", antialias=True)
        return images.clamp(0, 1).contiguous()

    def _match_channels(self, images: Tensor) -> Tensor:
        found = images.shape[1]
        if found == self.channels:
            return images
        if self.channels not in (1, 3) or found > 4:
            raise TorchcapsError(f"Images must have {self.channels} channels; got {found}.")
        if found in (2, 4):
            images = self._flatten_alpha(images[:, :-1], images[:, -1:])
        if images.shape[1] > self.channels:
            red, green, blue = images.split(1, dim=1)
            return red * _LUMA[0] + green * _LUMA[1] + blue * _LUMA[2]
        return images.expand(-1, self.channels, -1, -1)

    def _flatten_alpha(self, colour: Tensor, alpha: Tensor) -> Tensor:
        background = 1.0 if self.background is None else self.background
        ink = (colour - background) * alpha
        # A drawing in the background's own colour would vanish; its shape is all in the alpha.
        vanishes = (ink.abs().amax((1, 2, 3)) < 0.05) & (alpha.amin((1, 2, 3)) < 0.5)
        contrast = round(1 - background) - background
        return background + torch.where(vanishes[:, None, None, None], alpha * contrast, ink)


def _survey(images: np.ndarray | StoredImages) -> tuple[np.ndarray, np.ndarray]:
    """The character code of each image's type, and its least and greatest value."""
    if isinstance(images, StoredImages):
        return images.types, images.extremes
    extremes = np.stack([images.min(axis=(1, 2, 3)), images.max(axis=(1, 2, 3))], axis=1)
    return np.full(len(images), images.dtype.char), extremes.astype(np.float64)


def _kept(batches: Iterable[Tensor], size: int) -> Store:
    """A store of images that are converted already, and take `size` bytes."""
    check_room(size)
    images = StoredImages()
    for batch in batches:
        images.append(batch[0].numpy())
    return ImageStore(images, torch.from_numpy)


def _border(images: np.ndarray) -> np.ndarray:
    edges = (images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1])
    return np.concatenate(edges, axis=-1)
