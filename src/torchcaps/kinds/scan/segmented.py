"""The forms of images and volumes that have masks."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import DataOptions, Dataset, Item
from torchcaps.data.formats import images as decoding
from torchcaps.data.formats.volumes import grid_of
from torchcaps.data.inputs import gather
from torchcaps.data.reading import Reading
from torchcaps.errors import logger, option
from torchcaps.kinds.base import Fitted, InputOptions, Kind
from torchcaps.kinds.image.preprocessing import LUMA, separate_images
from torchcaps.kinds.preprocessing import Augmentation
from torchcaps.kinds.scan.augment import ScanAugmentation
from torchcaps.kinds.scan.components import connected_classes
from torchcaps.kinds.scan.patches import PatchStore
from torchcaps.kinds.scan.preprocessing import ScanPreprocessing
from torchcaps.kinds.scan.windows import Scan, Tiling
from torchcaps.kinds.store import Store
from torchcaps.models import ModelSpec, Recipe

# By the number of axes: the side towards which larger inputs shrink, and the pixels of a patch.
_WORKING_SIDE = {2: 256, 3: 96}
_PATCH_PIXELS = {2: 128**2, 3: 48**3}
_UNIT = 8


@dataclass(frozen=True, kw_only=True)
class PatchPreprocessing(ScanPreprocessing):
    """Keep each input's own extent, and shrink a large one.

    Attributes:
        patch: The sides on which the model trains.
        shrink: The factor by which each side is divided, once it has the run's spacing.
        connected: The classes that may keep only their largest component, if validation gains.
        tight_windows: See `Tiling`.
    """

    patch: list[int]
    shrink: list[int]
    connected: list[int] = field(default_factory=list)
    tight_windows: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        fit = len(self.patch) == len(self.shrink) in ((3,) if self.spacing else (2, 3))
        if not fit or min(self.channels, *self.patch, *self.shrink) < 1:
            raise ValueError("a size is out of range")

    @property
    def _flat(self) -> bool:
        return len(self.patch) == 2

    def tiling(self) -> Tiling:
        return Tiling(self.patch, self.tight_windows)

    def model_arguments(self) -> dict[str, Any]:
        return {"input_shape": (self.channels, *self.patch)}

    def augmentation(self, description: str) -> Augmentation | None:
        return ScanAugmentation.parse(description, masked=True)

    def extended(self, dataset: Dataset, train: np.ndarray) -> Self:
        fitted = self if self._flat else super().extended(dataset, train)
        return replace(fitted, connected=connected_classes(dataset, train))

    def read(self, raw: Any) -> np.ndarray:
        return decoding.decode_image(raw, self.channels) if self._flat else super().read(raw)

    def encode_dataset(self, dataset: Dataset) -> Store:
        scans, classes = self.all_converted(dataset), len(dataset.labels)
        return PatchStore(scans, dataset.masks, classes, self.tiling(), self.connected)

    def converted(self, values: np.ndarray) -> Scan:
        if self._flat and self.channels in (1, 3) and len(values) <= 4:
            values = values[: 3 if len(values) > 2 else 1]  # Without any transparency.
            if len(values) > self.channels:
                values = np.tensordot(LUMA, values, 1)[None]
            values = np.broadcast_to(values, (self.channels, *values.shape[1:]))
        space, grid = values.shape[1:], grid_of(values)
        voxels = self.extent(space, grid).round().clip(1)
        size = [math.ceil(side) for side in voxels / self.shrink]
        return Scan(self.resampled(values, size), space, grid, self.orientation)

    def separate(self, inputs: Any) -> Iterable[Any]:
        return separate_images(inputs, self.channels) if self._flat else super().separate(inputs)

    def gather(self, argument: str, options: DataOptions, reading: Reading) -> Iterator[Item]:
        return gather(
            argument, options, reading, "image" if self._flat else "volume", self.channels
        )

    def export_metadata(self) -> dict[str, Any]:
        metadata = super().export_metadata()
        del metadata["preprocessing"]["connected"], metadata["preprocessing"]["tight_windows"]
        return metadata

    def sample_batches(
        self, arguments: Mapping[str, Any], generator: torch.Generator
    ) -> Iterator[Tensor]:
        shape = (self.channels, *self.patch)
        return (torch.rand(rows, *shape, generator=generator) for rows in (1, 2))


class SegmentedImageKind(Kind):
    """Inputs keep their own sizes, and the model trains on patches of them."""

    name: ClassVar[str] = "image"
    segments = True
    preprocessing = PatchPreprocessing
    default_model = "ucaps"
    other_models = ("image",)
    options: ClassVar[tuple[str, ...]] = ("image_size",)
    baseline_model = "unet"

    def fit(
        self, dataset: Dataset, train: np.ndarray, model: ModelSpec, options: InputOptions
    ) -> Fitted:
        channels, axes = dataset.inputs.shape[1], len(dataset.inputs.shape) - 2
        fitted = PatchPreprocessing(channels=channels, patch=[1] * axes, shrink=[1] * axes)
        if axes == 3:
            fitted = fitted.with_geometry(dataset, train, options.spacing)
            fitted = fitted.with_windows(dataset, train, options.intensity)
        own = np.median(fitted.extents(dataset, train).round().clip(1), axis=0)
        # A volume's thick slices are kept, where a picture keeps its proportions.
        lengths = own if axes == 3 else np.full(2, own.max())
        if options.image_size:
            shrink = np.ceil(lengths / max(options.image_size))
        elif options.spacing:
            shrink = np.ones(axes)
        else:
            shrink = np.maximum(1, np.floor(lengths / _WORKING_SIDE[axes]))
        patch = [_UNIT * math.ceil(side / _UNIT) for side in own / shrink]
        if window := dataset.reading.window:
            patch = [min(side, max(window, 2 * _UNIT)) for side in patch]
        while not window and math.prod(patch) > _PATCH_PIXELS[axes]:
            patch[patch.index(max(patch))] -= _UNIT
        patch = [max(side, 2 * _UNIT) for side in patch]  # Normalising needs more than one pixel.
        fitted = replace(fitted, patch=patch, shrink=shrink.astype(int).tolist())
        fitted = replace(fitted, connected=connected_classes(dataset, train))
        shrunk = f", after shrinking by {'x'.join(map(str, fitted.shrink))}" * (
            max(fitted.shrink) > 1
        )
        logger.info(
            f"Training on patches of {'x'.join(map(str, patch))}{shrunk}; {option('window')} sets "
            f"their side, and {option('image_size')} the longest side of a whole input."
        )
        return Fitted.encode(fitted, dataset, train, model)

    def choose_augmentation(
        self, recipe: Recipe, dataset: Dataset, store: Store, train: np.ndarray
    ) -> str:
        return recipe.augment

    def image_sizes(self, fitted: Any, model: ModelSpec, asked: tuple[int, int]) -> tuple[str, Any]:
        return "", ""  # The run keeps its own factors.


class SegmentedVolumeKind(SegmentedImageKind):
    name = "volume"
    options = ("image_size", "spacing", "intensity")
