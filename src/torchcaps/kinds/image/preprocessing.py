"""Images of any size, type and colour to float (batch, channels, height, width) in 0–1."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from torchcaps.data import Item
from torchcaps.data.dataset import Dataset
from torchcaps.data.formats import images as decoding
from torchcaps.data.images import ranges
from torchcaps.data.inputs import gather
from torchcaps.data.load.images import in_threads
from torchcaps.data.options import DataOptions
from torchcaps.data.reading import Reading
from torchcaps.data.stored import StoredArrays, check_room
from torchcaps.errors import TorchcapsError, option, warn
from torchcaps.kinds.image.augment import ImageAugmentation
from torchcaps.kinds.preprocessing import SAMPLE_ROWS, Augmentation, Preprocessing
from torchcaps.kinds.store import ArrayStore, Store

LUMA = (0.299, 0.587, 0.114)  # ITU-R 601, as in Pillow.
DISTORTIONS = {"rotated": ImageAugmentation(rotate=30), "scaled": ImageAugmentation(scale=0.3)}
_Span = ranges.Span


@dataclass(frozen=True, kw_only=True)
class ImagePreprocessing(ranges.Ranges, Preprocessing):
    """Scale values to 0–1, match the channels, and stretch to one size.

    Attributes:
        background: The brightness of the training images' borders, if they are plain.
    """

    drawn_as = "image"

    channels: int
    height: int
    width: int
    background: float | None = None

    @classmethod
    def fit(cls, dataset: Dataset, train: np.ndarray, size: tuple[int, int]) -> Self:
        """Fit to the examples `train`, for a model that takes `size` as (height, width)."""
        images = dataset.inputs
        fitted = cls.of(dataset, train, channels=images.shape[1], height=size[0], width=size[1])
        spans = fitted.black_and_white(dataset)
        ranges.warn_if_flat(dataset, train, spans)
        sample = train[:: len(train) // 1000 + 1]
        borders = [
            _border(fitted._scale(images[index][None], span)[0, :3].numpy()).ravel()
            for index, span in zip(sample, spans[sample].tolist(), strict=True)
        ]
        border = np.concatenate(borders)
        level = float(np.median(border))
        plain = np.mean(np.abs(border - level) < 0.1) > 0.6
        return replace(fitted, background=round(level, 3) if plain else None)

    @classmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        span = settings["value_range"]
        restored = cls(**{**settings, "value_range": span and tuple(span)})
        low, high = span or (0, 1)
        sized = min(restored.channels, restored.height, restored.width) > 0
        if not (sized and low < high and (restored.bits is None or 0 < restored.bits <= 64)):
            raise ValueError("a setting is out of range")
        return restored

    def model_arguments(self) -> dict[str, Any]:
        return {"input_shape": (self.channels, self.height, self.width)}

    def augmentation(self, description: str) -> Augmentation | None:
        augmentation = ImageAugmentation.parse(description)
        if augmentation.shift >= min(self.height, self.width):
            raise TorchcapsError(
                f"{option('augment')} shift={augmentation.shift} would move images of "
                f"{self.height}x{self.width} pixels out of sight. Choose a smaller shift."
            )
        if augmentation == ImageAugmentation():
            return None
        return replace(augmentation, fill=self.background or 0.0)

    def distortions(self) -> dict[str, Augmentation]:
        fill = self.background or 0.0
        return {name: replace(one, fill=fill) for name, one in DISTORTIONS.items()}

    def encode_dataset(self, dataset: Dataset) -> Store:
        images, everything = dataset.inputs, np.arange(len(dataset))
        spans = self.black_and_white(dataset)
        self.warn_of_misfits(dataset, spans)
        size = len(images) * math.prod((4, self.channels, self.height, self.width))
        if isinstance(images, StoredArrays):
            store = ArrayStore(everything, partial(self._convert_mixed, images, spans))
            if images.files and not self._reduces and images.sizes.max() > decoding.REDUCED_SIDE:
                # The copies that were kept are too small for this size.
                def from_file(index: int) -> Tensor:
                    pixels = decoding.decode_file(Path(images.files[index]))
                    return self._convert(pixels[None], tuple(spans[index].tolist()))

                with decoding.quiet_pillow():
                    return _kept(in_threads(from_file, range(len(images))), size)
        else:
            span = tuple(spans[0].tolist())
            store = ArrayStore(images, lambda batch: self._convert(batch, span))
        store.batch(everything[:1])  # Wrong channels must show before any training.
        if size < images.nbytes:  # Much shrinking is worth doing only once.
            return _kept((store.batch(everything[index : index + 1]) for index in everything), size)
        return store

    def encode(self, raw: Any) -> np.ndarray:
        pixels = decoding.decode_image(raw, self.channels)
        # The range of the reduced image, because that is all that a data set keeps of a file.
        reduced = decoding.reduce(pixels)
        extremes = float(reduced.min()), float(reduced.max())
        span = self.span(reduced.dtype.char, *extremes)
        if misfit := self.misfit(span, *extremes):
            warn(f"An image {misfit}")
        image = self._convert((reduced if self._reduces else pixels)[None], span)[0].numpy()
        if self.background is not None and abs(np.median(_border(image)) - self.background) > 0.7:
            ours, theirs = ("dark", "light") if self.background < 0.5 else ("light", "dark")
            warn(
                f"An image has a {theirs} background, but the model was trained on {ours} ones. "
                "Invert such images, or expect wrong labels."
            )
        return image

    def separate(self, inputs: Any) -> Iterable[Any]:
        return separate_images(inputs, self.channels)

    def gather(self, argument: str, options: DataOptions, reading: Reading) -> Iterator[Item]:
        return gather(argument, options, reading, "image", self.channels)

    def export_metadata(self) -> dict[str, Any]:
        fixed = {"reduced_side": decoding.REDUCED_SIDE, "resize": "bilinear-antialias"}
        return {"preprocessing": {**self.settings(), **fixed, "luma": LUMA}}

    def sample_batches(
        self, arguments: Mapping[str, Any], generator: torch.Generator
    ) -> Iterator[Tensor]:
        """Smooth shapes with a fine texture, on the training images' background if it is plain."""
        for rows in SAMPLE_ROWS:
            coarse = torch.rand(rows, self.channels + 1, 6, 6, generator=generator)
            smooth = interpolate(coarse, (self.height, self.width), mode="bicubic")
            images, cover = smooth.split(self.channels, 1)
            images = (images + 0.05 * torch.randn(images.shape, generator=generator)).clamp(0, 1)
            if self.background is not None:
                images = torch.where(cover > 0.6, images, self.background)
            yield images.contiguous()

    @property
    def _reduces(self) -> bool:
        return max(self.height, self.width) <= decoding.REDUCED_SIDE

    def _convert_mixed(
        self, images: StoredArrays, spans: np.ndarray, indices: np.ndarray
    ) -> Tensor:
        """Images that may differ in size, type and range. Those that are alike convert together."""
        alike = defaultdict(list)
        for place, index in enumerate(indices):
            alike[images.layout(index), tuple(spans[index].tolist())].append(place)
        parts = [self._convert(images[indices[at]], span) for (_, span), at in alike.items()]
        if len(parts) == 1:
            return parts[0]
        return torch.cat(parts)[np.argsort(np.concatenate(list(alike.values())))]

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
            return red * LUMA[0] + green * LUMA[1] + blue * LUMA[2]
        return images.expand(-1, self.channels, -1, -1)

    def _flatten_alpha(self, colour: Tensor, alpha: Tensor) -> Tensor:
        background = 1.0 if self.background is None else self.background
        ink = (colour - background) * alpha
        # A drawing in the background's own colour would vanish; its shape is all in the alpha.
        vanishes = (ink.abs().amax((1, 2, 3)) < 0.05) & (alpha.amin((1, 2, 3)) < 0.5)
        contrast = round(1 - background) - background
        return background + torch.where(vanishes[:, None, None, None], alpha * contrast, ink)


def separate_images(inputs: Any, channels: int) -> Iterable[Any]:
    if isinstance(inputs, np.ndarray | Tensor):
        if isinstance(inputs, np.ndarray) and inputs.dtype.kind in "OU":
            return inputs.reshape(-1)
        return [inputs] if decoding.is_one_image(inputs.shape, channels) else inputs
    return inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]


def _kept(batches: Iterable[Tensor], size: int) -> Store:
    """A store of images that are converted already, and take `size` bytes."""
    check_room(size)
    images = StoredArrays()
    for batch in batches:
        images.append(batch[0].numpy())
    return ArrayStore(images)


def _border(images: np.ndarray) -> np.ndarray:
    edges = (images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1])
    return np.concatenate(edges, axis=-1)
