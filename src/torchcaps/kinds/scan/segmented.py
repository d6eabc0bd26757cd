"""The forms of images and volumes that have masks."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import DataOptions, Dataset, Item
from torchcaps.data.images import decoding
from torchcaps.data.images.inputs import gather_images
from torchcaps.data.scans.files import read_volume
from torchcaps.data.scans.inputs import gather_volumes
from torchcaps.errors import TorchcapsError, logger, option
from torchcaps.kinds.base import Fitted, InputOptions, Kind
from torchcaps.kinds.image.preprocessing import LUMA, separate_images
from torchcaps.kinds.preprocessing import Augmentation, Preprocessing
from torchcaps.kinds.scan.augment import ScanAugmentation
from torchcaps.kinds.scan.patches import PatchStore, Scan
from torchcaps.kinds.scan.scaling import PERCENTILES, scaled
from torchcaps.kinds.scan.volume import resized, separate_volumes
from torchcaps.kinds.store import Store
from torchcaps.models import ModelSpec

# By the number of axes: the side towards which larger inputs shrink, and the pixels of a patch.
_WORKING_SIDE = {2: 256, 3: 96}
_PATCH_PIXELS = {2: 128**2, 3: 48**3}
_UNIT = 8


@dataclass(frozen=True, kw_only=True)
class PatchPreprocessing(Preprocessing):
    """Scale each input by its own values, and shrink a large one.

    Attributes:
        patch: The sides on which the model trains.
        shrink: The factor by which each side is divided.
    """

    channels: int
    patch: list[int]
    shrink: list[int]

    @classmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        one = cls(**settings)
        fit = len(one.patch) == len(one.shrink) in (2, 3)
        if not fit or min(one.channels, *one.patch, *one.shrink) < 1:
            raise ValueError("a size is out of range")
        return one

    @property
    def _flat(self) -> bool:
        return len(self.patch) == 2

    def model_arguments(self) -> dict[str, Any]:
        return {"input_shape": (self.channels, *self.patch)}

    def augmentation(self, description: str) -> Augmentation | None:
        return ScanAugmentation.parse(description, masked=True)

    def encode(self, raw: Any) -> Scan:
        read = decoding.decode_image if self._flat else read_volume
        return self.converted(read(raw, self.channels))

    def encode_dataset(self, dataset: Dataset) -> Store:
        return PatchStore(map(self.converted, dataset.inputs), dataset.masks, self.patch)

    def converted(self, values: np.ndarray) -> Scan:
        if self._flat and self.channels in (1, 3) and len(values) <= 4:
            values = values[: 3 if len(values) > 2 else 1]  # Without any transparency.
            if len(values) > self.channels:
                values = np.tensordot(LUMA, values, 1)[None]
            values = np.broadcast_to(values, (self.channels, *values.shape[1:]))
        if len(values) != self.channels:
            raise TorchcapsError(f"The run takes {self.channels} channels; got {len(values)}.")
        size = [-(-side // one) for side, one in zip(values.shape[1:], self.shrink, strict=True)]
        working = resized(scaled(values, jointly=self._flat and self.channels == 3), size)
        return Scan(working.half().numpy(), values.shape[1:])

    def separate(self, inputs: Any) -> Iterable[Any]:
        return (separate_images if self._flat else separate_volumes)(inputs, self.channels)

    def gather(
        self, argument: str, options: DataOptions, reading: Mapping[str, Any]
    ) -> Iterator[Item]:
        gather = gather_images if self._flat else gather_volumes
        return gather(argument, options, reading, self.channels)

    def export_metadata(self) -> dict[str, Any]:
        return {"preprocessing": {**self.settings(), "percentiles": PERCENTILES}}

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
    options = ("image_size",)
    augments_unasked = True
    baseline_model = "unet"

    def fit(
        self, dataset: Dataset, train: np.ndarray, model: ModelSpec, options: InputOptions
    ) -> Fitted:
        sizes = dataset.inputs.sizes[train]
        own, axes = np.median(sizes, axis=0), sizes.shape[1]
        # A volume's thick slices are kept, where a picture keeps its proportions.
        lengths = own if axes == 3 else np.full(2, own.max())
        if options.image_size:
            shrink = np.ceil(lengths / max(options.image_size))
        else:
            shrink = np.maximum(1, np.floor(lengths / _WORKING_SIDE[axes]))
        patch = [_UNIT * math.ceil(side / _UNIT) for side in own / shrink]
        if window := dataset.reading.get("window"):
            patch = [min(side, max(window, 2 * _UNIT)) for side in patch]
        while not window and math.prod(patch) > _PATCH_PIXELS[axes]:
            patch[patch.index(max(patch))] -= _UNIT
        patch = [max(side, 2 * _UNIT) for side in patch]  # Normalising needs more than one pixel.
        fitted = PatchPreprocessing(
            channels=dataset.inputs.shape[1], patch=patch, shrink=shrink.astype(int).tolist()
        )
        shrunk = f", after shrinking by {'x'.join(map(str, fitted.shrink))}" * (
            max(fitted.shrink) > 1
        )
        logger.info(
            f"Training on patches of {'x'.join(map(str, patch))}{shrunk}; {option('window')} sets "
            f"their side, and {option('image_size')} the longest side of a whole input."
        )
        return Fitted.encode(fitted, dataset, train, model)

    def image_sizes(self, fitted: Any, model: ModelSpec, asked: tuple[int, int]) -> tuple[str, Any]:
        return "", ""  # The run keeps its own factors.


class SegmentedVolumeKind(SegmentedImageKind):
    name = "volume"
