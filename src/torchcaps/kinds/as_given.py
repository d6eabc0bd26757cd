"""Preprocessing for a module that was trained elsewhere: numbers reach it as they are given."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from torchcaps.data.images.ranges import Span
from torchcaps.kinds.image.preprocessing import ImagePreprocessing
from torchcaps.kinds.preprocessing import Preprocessing
from torchcaps.kinds.scan.resampling import resized
from torchcaps.kinds.scan.volume import VolumePreprocessing
from torchcaps.kinds.signal.preprocessing import SignalPreprocessing


class _Images(ImagePreprocessing):
    """Floats may have been standardised, so only whole numbers are scaled to 0–1."""

    def span(self, code: str, low: float, high: float) -> Span:
        return (0, 1) if np.dtype(code).kind == "f" else super().span(code, low, high)

    def misfit(self, span: Span, low: float, high: float) -> str | None:
        return None if span == (0, 1) else super().misfit(span, low, high)

    def _convert(self, pixels: np.ndarray, span: Span) -> Tensor:
        if pixels.dtype.kind != "f":
            return super()._convert(pixels, span)
        images, size = self._scale(pixels, span), (self.height, self.width)
        if images.shape[2:] != size:
            images = interpolate(images, size, mode="bilinear", antialias=True)
        return images.contiguous()


class _Volumes(VolumePreprocessing):
    def converted(self, volume: np.ndarray) -> np.ndarray:
        return resized(torch.tensor(np.ascontiguousarray(volume, np.float32)), self.size).numpy()


def as_given(shape: Sequence[int]) -> tuple[str, Preprocessing]:
    """The kind of input that has this shape, with one to four axes, and its preprocessing."""
    channels, *space = shape if shape[1:] else (1, *shape)
    if len(space) == 1:
        mean, scale = [[0.0]] * channels, [[1.0]] * channels
        return "signal", SignalPreprocessing(
            channels=channels, length=space[0], mean=mean, scale=scale
        )
    if len(space) == 2:
        return "image", _Images(channels=channels, height=space[0], width=space[1])
    return "volume", _Volumes(channels=channels, size=space)
