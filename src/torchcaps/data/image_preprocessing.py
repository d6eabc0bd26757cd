"""Images of any size, type and colour to float (batch, channels, height, width) in 0–1."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from torchcaps.data.augment import ImageAugmentation
from torchcaps.data.dataset import DataOptions, Dataset
from torchcaps.data.images import decode_image, find_images
from torchcaps.data.paths import as_path
from torchcaps.data.preprocessing import Augmentation, Item, Preprocessing, Store
from torchcaps.errors import TorchcapsError, TorchcapsWarning

_LUMA = (0.299, 0.587, 0.114)  # ITU-R 601, as in Pillow.


class ImageStore(Store):
    """Images at their own size and type, converted a batch at a time."""

    def __init__(self, images: np.ndarray, convert: Callable[[np.ndarray], Tensor]) -> None:
        self._images = images
        self._convert = convert

    def __len__(self) -> int:
        return len(self._images)

    def batch(self, indices: np.ndarray) -> Tensor:
        return self._convert(self._images[indices])


@dataclass(frozen=True, kw_only=True)
class ImagePreprocessing(Preprocessing):
    """Scale values to 0–1, match the channels, and stretch to one size.

    Attributes:
        value_range: The values that stand for 0 and 1, if the training images were not bytes.
        background: The brightness of the training images' borders, if they are plain.
    """

    kind: ClassVar[str] = "image"

    channels: int
    height: int
    width: int
    value_range: tuple[float, float] | None = None
    background: float | None = None

    @classmethod
    def fit(cls, dataset: Dataset, train: np.ndarray, size: tuple[int, int]) -> Self:
        """Fit to the examples `train`, for a model that takes `size` as (height, width)."""
        images = dataset.inputs
        value_range = None
        if images.dtype != np.uint8:
            low = min(0.0, float(images.min(axis=(1, 2, 3))[train].min()))
            value_range = (low, max(1.0, float(images.max(axis=(1, 2, 3))[train].max())))
        low, high = value_range or (0, 255)
        sample = images[train[:: len(train) // 1000 + 1]].astype(np.float32)
        border = (_border(sample) - low) / (high - low)
        level = float(np.median(border))
        plain = np.mean(np.abs(border - level) < 0.1) > 0.6
        return cls(
            channels=images.shape[1],
            height=size[0],
            width=size[1],
            value_range=value_range,
            background=round(level, 3) if plain else None,
        )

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
        span = self._span(dataset.inputs, whole_set=True)
        return ImageStore(dataset.inputs, lambda images: self._convert(images, span))

    def encode(self, raw: Any) -> np.ndarray:
        pixels = decode_image(raw, self.channels)[None]
        image = self._convert(pixels, self._span(pixels, whole_set=False))[0].numpy()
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
            shape = inputs.shape
            if len(shape) == 3:  # One image with channels, or several without.
                single = shape[2] <= 4 or (self.channels > 1 and self.channels in shape[::2])
            else:
                single = len(shape) != 4
            return [inputs] if single else inputs
        return inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]

    def gather(
        self, argument: str, options: DataOptions, reading: Mapping[str, Any]
    ) -> Iterator[Item]:
        path = as_path(argument, "INPUT")
        if not path.is_dir():
            yield Item(argument, path)
            return
        files = list(find_images(path))
        if not files:
            raise TorchcapsError(f"{path} holds no image files.")
        yield from (Item(str(file), file) for file in files)

    def _span(self, pixels: np.ndarray, *, whole_set: bool) -> tuple[float, float]:
        """The values that stand for 0 and 1 in these pixels."""
        if pixels.dtype == np.uint8:
            return 0, 255
        low, high = float(pixels.min()), float(pixels.max())
        fitted = self.value_range
        in_unit_range = pixels.dtype.kind in "bf" and low > -1e-3 and high < 1 + 1e-3
        if in_unit_range and not (fitted and (fitted[0] < 0 or fitted[1] < 2)):
            return 0, 1
        if fitted and (whole_set or high <= 2 * fitted[1]):
            return fitted
        if pixels.dtype == np.uint16:
            return 0, 65535
        if low >= 0 and high <= 255:
            return 0, 255
        raise TorchcapsError(
            f"Image values must lie in 0 to 1 or 0 to 255; got {low:g} to {high:g}. Scale them."
        )

    def _convert(self, pixels: np.ndarray, span: tuple[float, float]) -> Tensor:
        images = torch.from_numpy(pixels.astype(np.float32, order="C"))
        images = self._match_channels(images.sub_(span[0]).div_(span[1] - span[0]))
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


def _border(images: np.ndarray) -> np.ndarray:
    edges = (images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1])
    return np.concatenate(edges, axis=-1)
