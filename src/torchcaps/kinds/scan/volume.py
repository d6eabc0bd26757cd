"""Volumes of any size and type to float (batch, channels, depth, height, width) in 0–1."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from torchcaps.data import DataOptions, Dataset, Item
from torchcaps.data.scans.files import read_volume
from torchcaps.data.scans.inputs import gather_volumes, is_one_volume
from torchcaps.data.stored import StoredArrays
from torchcaps.errors import TorchcapsError, logger, option
from torchcaps.kinds.base import Fitted, InputOptions, Kind
from torchcaps.kinds.image.kind import enlarged_size
from torchcaps.kinds.preprocessing import Augmentation, Preprocessing
from torchcaps.kinds.scan.augment import ScanAugmentation
from torchcaps.kinds.scan.scaling import PERCENTILES, scaled
from torchcaps.kinds.store import ArrayStore, Store
from torchcaps.models import ModelSpec

WORKING_SIDE = 64  # The longest side at which a model trains, unless the user gives a size.


@dataclass(frozen=True, kw_only=True)
class VolumePreprocessing(Preprocessing):
    """Scale each volume by its own values, and stretch it to one size.

    Attributes:
        flat: Whether the slices become channels, for a model of images.
    """

    drawn_as = "volume"
    chunk_size = 32

    channels: int
    size: list[int]
    flat: bool = False

    @classmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        restored = cls(**settings)
        if len(restored.size) != 3 or min(restored.channels, *restored.size) < 1:
            raise ValueError("a size is out of range")
        return restored

    def model_arguments(self) -> dict[str, Any]:
        shape = (self.channels, *self.size)
        return {"input_shape": (shape[0] * shape[1], *shape[2:]) if self.flat else shape}

    def augmentation(self, description: str) -> Augmentation | None:
        vary = ScanAugmentation.parse(description, masked=False)
        return _OfSlices(vary, self) if vary and self.flat else vary

    def encode(self, raw: Any) -> np.ndarray:
        return self._converted(read_volume(raw, self.channels))

    def encode_dataset(self, dataset: Dataset) -> Store:
        return self.collect(map(self._converted, dataset.inputs))

    def collect(self, encoded: Iterable[Any]) -> Store:
        stored = StoredArrays()
        for volume in encoded:
            stored.append(volume)
        return ArrayStore(stored, lambda batch: self.fold(torch.from_numpy(batch).float()))

    def fold(self, volumes: Tensor) -> Tensor:
        return volumes.flatten(1, 2) if self.flat else volumes

    def unfold(self, inputs: Tensor) -> Tensor:
        return inputs.reshape(len(inputs), self.channels, *self.size)

    def _converted(self, volume: np.ndarray) -> np.ndarray:
        if len(volume) != self.channels:
            raise TorchcapsError(f"Volumes must have {self.channels} channels; got {len(volume)}.")
        return resized(scaled(volume), self.size).half().numpy()

    def separate(self, inputs: Any) -> Iterable[Any]:
        return separate_volumes(inputs, self.channels)

    def gather(
        self, argument: str, options: DataOptions, reading: Mapping[str, Any]
    ) -> Iterator[Item]:
        return gather_volumes(argument, options, reading, self.channels)

    def export_metadata(self) -> dict[str, Any]:
        return {"preprocessing": {**self.settings(), "percentiles": PERCENTILES}}


@dataclass(frozen=True)
class _OfSlices:
    vary: Augmentation
    preprocessing: VolumePreprocessing = field(compare=False)

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        return self.preprocessing.fold(self.vary(self.preprocessing.unfold(images), generator))


def resized(values: Tensor, size: Any) -> Tensor:
    """(channels, *space): averaged along axes that shrink, and interpolated along the others."""
    smaller = tuple(map(min, values.shape[1:], size))
    if smaller != values.shape[1:]:
        values = interpolate(values[None], smaller, mode="area")[0]
    if smaller != tuple(size):
        values = interpolate(values[None], size, mode="trilinear" if size[2:] else "bilinear")[0]
    return values


def separate_volumes(inputs: Any, channels: int) -> Iterable[Any]:
    if isinstance(inputs, np.ndarray | Tensor) and inputs.ndim > 1:
        return [inputs] if is_one_volume(tuple(inputs.shape), channels) else inputs
    return inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]


class VolumeKind(Kind):
    """All volumes are stretched to one size."""

    name = "volume"
    preprocessing = VolumePreprocessing
    default_model = "mff-capsnet"
    other_models = ("image",)
    options = ("image_size",)
    baseline_model = "cnn"

    def fit(
        self, dataset: Dataset, train: np.ndarray, model: ModelSpec, options: InputOptions
    ) -> Fitted:
        channels, *own = dataset.inputs.shape[1:]
        longest = max(options.image_size or [min(max(own), WORKING_SIDE)])
        size = [max(min(side, 16, longest), round(side * longest / max(own))) for side in own]
        flat = not (model.model_class.convolves_volumes or model.model_class.kind == self.name)
        if flat:
            size[1:] = enlarged_size(model, (size[1], size[2]))
            logger.info(f"{model.name} takes images only; the slices become its channels.")
        logger.info(
            f"Volumes of about {'x'.join(map(str, own))} train at {'x'.join(map(str, size))}, each "
            f"scaled by its own values; {option('image_size')} sets the longest side."
        )
        fitted = VolumePreprocessing(channels=channels, size=size, flat=flat)
        model.with_arguments(**fitted.model_arguments()).check_memory(1)
        return Fitted.encode(fitted, dataset, train, model)

    def unasked_augmentation(self, dataset: Dataset, recipes: str) -> str:
        return "shift=2" if math.prod(dataset.inputs.shape[2:]) >= 16**3 else "none"

    def image_sizes(self, fitted: Any, model: ModelSpec, asked: tuple[int, int]) -> tuple[str, Any]:
        return str(max(asked)), str(max(fitted.size))
