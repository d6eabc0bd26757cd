"""Random shifts, turns, zooms, bends, flips and changes of light on whole batches of images."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate, pad

from torchcaps.kinds.amounts import parse_amounts
from torchcaps.kinds.preprocessing import uniform

_KNOTS = 5  # On each side of the grid that `elastic` moves.
AMOUNTS = {
    "shift": (2, 10_000, "a whole number of pixels"),
    "rotate": (10.0, 180, "0 to 180 degrees"),
    "scale": (0.1, 0.9, "a share from 0 to 0.9"),
    "elastic": (1.0, 100, "0 to 100 pixels"),
    "unwarped": (0.3, 1, "a share from 0 to 1"),
    "flip": (True, 1, "0 or 1"),
    "vflip": (True, 1, "0 or 1"),
    "brightness": (0.2, 1, "a share from 0 to 1"),
    "contrast": (0.2, 1, "a share from 0 to 1"),
}


@dataclass(frozen=True)
class ImageAugmentation:
    """Each image gets its own amounts, uniform within these bounds.

    Attributes:
        shift: Pixels each way. Without the next three they are whole, as in Sabour et al.
        rotate: Degrees each way.
        scale: The share by which an image may grow or shrink.
        elastic: Pixels each way by which the points of a coarse grid move, bending the image.
        unwarped: The share of images that are spared those three. Warping blurs, and a network
            that has seen only blurred images does worse on sharp ones.
        flip: Mirror half of the images from left to right.
        vflip: Likewise from top to bottom.
        brightness: What may be added to all of an image's values, or taken from them.
        contrast: The share by which each channel's distances from its mean may grow or shrink.
            After this and `brightness`, values are clipped to 0–1.
        fill: The value in the gaps.
    """

    shift: int = 0
    rotate: float = 0.0
    scale: float = 0.0
    flip: bool = False
    brightness: float = 0.0
    contrast: float = 0.0
    fill: float = 0.0
    elastic: float = 0.0
    unwarped: float = 0.0
    vflip: bool = False

    @classmethod
    def parse(cls, description: str) -> Self:
        """Read `none`, or a list of names with or without amounts.

        Example:
            >>> ImageAugmentation.parse("shift,rotate=15") == ImageAugmentation(shift=2, rotate=15)
            True
        """
        return cls(**parse_amounts(description, AMOUNTS, "images"))

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Vary images of shape (batch, channels, height, width)."""
        if self.brightness or self.contrast:  # First, so that the gaps keep their value.
            images = self._relight(images, generator)
        for axis, wanted in ((3, self.flip), (2, self.vflip)):
            if wanted:
                mirrored = uniform((len(images), 1, 1, 1), generator, images) < 0.5
                images = torch.where(mirrored, images.flip(axis), images)
        if not (self.rotate or self.scale or self.elastic):
            return self._shift(images, generator) if self.shift else images
        warped = self._warp(images, generator)
        if not self.unwarped:
            return warped
        spared = uniform((len(images), 1, 1, 1), generator, images) < self.unwarped
        return torch.where(spared, self._shift(images, generator), warped)

    def _relight(self, images: Tensor, generator: torch.Generator) -> Tensor:
        lift, stretch = uniform((2, len(images), 1, 1, 1), generator, images).to(images) * 2 - 1
        mean = images.mean((2, 3), keepdim=True)
        stretched = (images - mean) * (1 + stretch * self.contrast)
        return (stretched + mean + lift * self.brightness).clamp(0, 1)

    def _shift(self, images: Tensor, generator: torch.Generator) -> Tensor:
        batch, _, height, width = images.shape
        top, left = torch.randint(
            2 * self.shift + 1, (2, batch), generator=generator, device=generator.device
        ).to(images.device)
        windows = (
            pad(images, [self.shift] * 4, value=self.fill).unfold(2, height, 1).unfold(3, width, 1)
        )
        return windows[torch.arange(batch, device=images.device), :, top, left].contiguous()

    def _warp(self, images: Tensor, generator: torch.Generator) -> Tensor:
        batch, _, height, width = images.shape
        turn, zoom, right, down = uniform((4, batch), generator, images) * 2 - 1
        angle, size = turn * math.radians(self.rotate), 1 + zoom * self.scale
        cos, sin = angle.cos() / size, angle.sin() / size
        # The grid runs from -1 to 1 on both axes, so a rigid turn must undo the aspect ratio.
        rows = (
            cos, -sin * height / width, right * 2 * self.shift / width,
            sin * width / height, cos, down * 2 * self.shift / height,
        )  # fmt: skip
        matrix = torch.stack(rows, dim=1).view(batch, 2, 3).to(images)
        grid = affine_grid(matrix, list(images.shape), align_corners=False)
        if self.elastic:
            moves = uniform((batch, 2, _KNOTS, _KNOTS), generator, images).to(images) * 2 - 1
            moves[:, 0] *= 2 * self.elastic / width
            moves[:, 1] *= 2 * self.elastic / height
            bends = interpolate(moves, (height, width), mode="bicubic", align_corners=True)
            grid = grid + bends.permute(0, 2, 3, 1)
        return grid_sample(images - self.fill, grid, align_corners=False) + self.fill
