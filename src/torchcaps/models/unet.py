"""U-Net (Ronneberger, Fischer and Brox 2015), against which capsules' masks are judged."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.models import segmenting
from torchcaps.models.base import Batch, Output
from torchcaps.models.baseline import Baseline
from torchcaps.models.recipe import Recipe
from torchcaps.models.residual import NormReLU, make_conv, scaled
from torchcaps.models.segmenting import RECIPE, Doubling, SegmentationModel


class UNet(SegmentationModel, Baseline):
    """Padded, normalised convolutions that halve by their stride, for pictures or volumes.

    Args:
        channels: Channels at full size, and after each halving.
        width: Multiplies `channels`.
        dice_weight: The weight of the soft Dice loss, beside cross-entropy.
    """

    sigmoids = False
    smaller_setting = ("width", 0.5)
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": RECIPE,
        "volume": replace(RECIPE, batch_size=2),
        "best": replace(RECIPE, epochs=50, min_steps=5000),
    }

    def __init__(
        self,
        *,
        num_classes: int = 2,
        input_shape: Sequence[int] = (1, 128, 128),
        channels: Sequence[int] = (16, 32, 64, 128),
        width: float = 1.0,
        dice_weight: float = 1.0,
    ) -> None:
        super().__init__(num_classes, input_shape)
        if not 2 <= len(channels) <= 7 or min(channels) < 1:
            raise TorchcapsError(f"channels must be 2 to 7 positive numbers; got {list(channels)}")
        sizes = [scaled(count, width) for count in channels]
        self.dice_weight, self.unit, self.floats = dice_weight, 2 ** (len(sizes) - 1), 40 * sizes[0]
        self.downs = nn.ModuleList(
            nn.Sequential(
                *self._layer(before, after, 2 if level else 1), *self._layer(after, after)
            )
            for level, (before, after) in enumerate(pairwise([input_shape[0], *sizes]))
        )
        rising = list(pairwise(sizes[::-1]))
        self.ups = nn.ModuleList(Doubling(before, after, self.axes) for before, after in rising)
        self.joins = nn.ModuleList(
            nn.Sequential(*self._layer(2 * after, after)) for _, after in rising
        )
        self.classes = nn.Linear(sizes[0], num_classes)

    def _layer(self, before: int, after: int, stride: int = 1) -> list[nn.Module]:
        return [make_conv(self.axes, before, after, 3, stride), NormReLU(after)]

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        x = self._padded(inputs)
        skips = [(x := down(x)).movedim(1, -1) for down in self.downs]
        x = skips.pop()
        for up, join in zip(self.ups, self.joins, strict=True):
            x = join(torch.cat([up(x), skips.pop()], -1).movedim(-1, 1)).movedim(1, -1)
        return self._output(segmenting.cropped(self.classes(x), inputs))

    def _batch_loss(self, out: Output, batch: Batch) -> Tensor:
        present = segmenting.one_hot(batch.target, out.scores)
        dice = segmenting.dice_loss(out.scores, present)
        return segmenting.cross_entropy(out.scores, present) + self.dice_weight * dice
