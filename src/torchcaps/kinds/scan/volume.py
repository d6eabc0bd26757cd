"""Volumes of any size and type to float (batch, channels, depth, height, width) in 0–1."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import Dataset
from torchcaps.data.formats.grids import reoriented, sides
from torchcaps.data.formats.volumes import grid_of
from torchcaps.data.stored import StoredArrays
from torchcaps.errors import logger, option
from torchcaps.kinds.base import Fitted, InputOptions, Kind
from torchcaps.kinds.image.kind import enlarged_size
from torchcaps.kinds.preprocessing import Augmentation
from torchcaps.kinds.scan.augment import ScanAugmentation
from torchcaps.kinds.scan.preprocessing import ScanPreprocessing
from torchcaps.kinds.scan.resampling import centred, resized
from torchcaps.kinds.store import ArrayStore, Store
from torchcaps.models import ModelSpec, Recipe

WORKING_SIDE = 64  # The longest side at which a model trains, unless the user gives a size.
_WHOLE = 0.75  # A scan that keeps this share of its voxels has lost only a margin.


@dataclass(frozen=True, kw_only=True)
class VolumePreprocessing(ScanPreprocessing):
    """Bring each volume to one size.

    Attributes:
        field: The sides of the box that is brought to `size`, in voxels of `spacing`. A scan is
            centred in it, and padded or cropped. Without one, the whole scan is stretched.
        flat: Whether the slices become channels, for a model of images.
    """

    drawn_as = "volume"
    chunk_size = 32

    size: list[int]
    field: list[int] | None = None
    flat: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        field = self.size if self.field is None else self.field
        if not len(self.size) == len(field) == 3 or min(self.channels, *self.size, *field) < 1:
            raise ValueError("a size is out of range")

    def with_field(self, dataset: Dataset, train: np.ndarray) -> Self:
        """It holds every training scan whole, unless a few are far larger than the rest."""
        if self.field or not self.spacing:
            return self
        extents = self.extents(dataset, train)
        field = np.minimum(extents.max(0), 2 * np.quantile(extents, 0.75, 0))
        return replace(self, field=field.round().clip(1).astype(int).tolist())

    def extended(self, dataset: Dataset, train: np.ndarray) -> Self:
        return super().extended(dataset, train).with_field(dataset, train)

    def model_arguments(self) -> dict[str, Any]:
        shape = (self.channels, *self.size)
        return {"input_shape": (shape[0] * shape[1], *shape[2:]) if self.flat else shape}

    def augmentation(self, description: str) -> Augmentation | None:
        vary = ScanAugmentation.parse(description, masked=False)
        return _OfSlices(vary, self) if vary and self.flat else vary

    def encode_dataset(self, dataset: Dataset) -> Store:
        return self.collect(self.all_converted(dataset))

    def collect(self, encoded: Iterable[Any]) -> Store:
        stored = StoredArrays()
        for volume in encoded:
            stored.append(volume)
        return ArrayStore(stored, lambda batch: self.fold(torch.from_numpy(batch).float()))

    def fold(self, volumes: Tensor) -> Tensor:
        return volumes.flatten(1, 2) if self.flat else volumes

    def unfold(self, inputs: Tensor) -> Tensor:
        return inputs.reshape(len(inputs), self.channels, *self.size)

    def converted(self, volume: np.ndarray) -> np.ndarray:
        values = self.resampled(volume, self._size_of(volume))
        faces = [values.take([0, -1], axis).reshape(len(values), -1) for axis in (1, 2, 3)]
        return centred(values, self.size, np.median(np.concatenate(faces, 1), 1))

    def on_grid_of(self, volume: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A map of the model's input, (*size), at the voxels of the volume that gave that."""
        own = grid_of(volume).orientation
        uncropped = torch.from_numpy(centred(values[None], self._size_of(volume), 0))
        whole = resized(uncropped, reoriented(volume, own, self.orientation).shape[1:])
        return reoriented(whole[0].numpy(), self.orientation, own)

    def doubt(self, volume: np.ndarray) -> str | None:
        if (kept := np.minimum(1, np.divide(self.size, self._size_of(volume))).prod()) > _WHOLE:
            return super().doubt(volume)
        return f"is larger than the training scans, so only its central {kept:.0%} is seen."

    def _size_of(self, volume: np.ndarray) -> list[int]:
        """Before it is padded or cropped."""
        if self.field is None:
            return self.size
        extent = self.extent(volume.shape[1:], grid_of(volume))
        return [max(1, round(side)) for side in extent * self.size / self.field]


@dataclass(frozen=True)
class _OfSlices:
    vary: Augmentation
    preprocessing: VolumePreprocessing = field(compare=False)

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        return self.preprocessing.fold(self.vary(self.preprocessing.unfold(images), generator))


class VolumeKind(Kind):
    """All volumes are brought to one size."""

    name = "volume"
    preprocessing = VolumePreprocessing
    default_model = "mff-capsnet"
    other_models = ("image",)
    options = ("image_size", "spacing", "intensity")
    baseline_model = "cnn"

    def fit(
        self, dataset: Dataset, train: np.ndarray, model: ModelSpec, options: InputOptions
    ) -> Fitted:
        channels, *own = dataset.inputs.shape[1:]
        fitted = VolumePreprocessing(channels=channels, size=own)
        fitted = fitted.with_geometry(dataset, train, options.spacing).with_field(dataset, train)
        fitted, own = fitted.with_windows(dataset, train, options.intensity), fitted.field or own
        unasked = max(own) if options.spacing else min(max(own), WORKING_SIDE)
        longest = max(options.image_size or [unasked])
        size = [max(min(side, 16, longest), round(side * longest / max(own))) for side in own]
        flat = not (model.model_class.convolves_volumes or model.model_class.kind == self.name)
        if flat:
            size[1:] = enlarged_size(model, (size[1], size[2]))
            logger.info(f"{model.name} takes images only; the slices become its channels.")
        logger.info(
            f"Volumes of {'up to' if fitted.field else 'about'} {sides(own)} train at "
            f"{sides(size)}; {option('image_size')} sets the longest side."
        )
        fitted = replace(fitted, size=size, flat=flat)
        model.with_arguments(**fitted.model_arguments()).check_memory(1)
        return Fitted.encode(fitted, dataset, train, model)

    def choose_augmentation(
        self, recipe: Recipe, dataset: Dataset, store: Store, train: np.ndarray
    ) -> str:
        return "shift=2" if math.prod(dataset.inputs.shape[2:]) >= 16**3 else "none"

    def image_sizes(self, fitted: Any, model: ModelSpec, asked: tuple[int, int]) -> tuple[str, Any]:
        return str(max(asked)), str(max(fitted.size))
