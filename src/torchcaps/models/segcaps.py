"""SegCaps R3: LaLonde and Bagci (2018), "Capsules for Object Segmentation"."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchcaps import nn as capsules
from torchcaps.errors import TorchcapsError
from torchcaps.models import segmenting
from torchcaps.models.base import Batch, Output
from torchcaps.models.recipe import Recipe
from torchcaps.models.segmenting import RECIPE, SegmentationModel

_NARROW = {
    "types": (2, 2, 4),
    "dims": (16, 16, 16),
    "kernel_size": 3,
    "decoder": False,
    "dice_weight": 1.0,
    "balanced": False,
}
_Shape = tuple[int, int]


class SegCaps(SegmentationModel):
    """A U of capsule layers. The last capsule's length at a pixel is the foreground's score.

    The paper has two classes. With more, each has a last capsule of its own.

    Args:
        types: The three numbers of capsules at a position that the paper's layers use.
        dims: The three numbers of components that those layers use.
        kernel_size: The kernel size of all but the transposed layers and the last.
        balanced: Weigh a capsule's own pixels by the ratio of the others to them.
    """

    smaller_setting = ("kernel_size", 3)
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": replace(RECIPE, arguments=_NARROW),
        "volume": replace(RECIPE, batch_size=2, arguments=_NARROW),
        "best": replace(RECIPE, epochs=50, min_steps=5000, arguments=_NARROW),
        "paper": Recipe(
            lr=1e-4, batch_size=1, schedule="constant", betas=(0.99, 0.999), epochs=200
        ),
    }

    def __init__(
        self,
        *,
        num_classes: int = 2,
        input_shape: Sequence[int] = (1, 128, 128),
        types: Sequence[int] = (2, 4, 8),
        dims: Sequence[int] = (16, 32, 64),
        kernel_size: int = 5,
        routing: Literal["dynamic", "uniform"] = "dynamic",
        iterations: int = 3,
        balanced: bool = True,
        decoder: bool = True,
        reconstruction_weight: float = 0.1,
        dice_weight: float = 0.0,
    ) -> None:
        super().__init__(num_classes, input_shape)
        if len(types) != 3 or len(dims) != 3 or min(*types, *dims) < 1:
            raise TorchcapsError(f"types and dims must be 3 positive numbers; got {types}, {dims}")
        if kernel_size < 3 or kernel_size % 2 == 0:
            raise TorchcapsError(f"kernel_size must be an odd number from 3; got {kernel_size}")
        self.balanced, self.dice_weight = balanced, dice_weight
        self.reconstruction_weight, self._edge = reconstruction_weight, kernel_size // 2
        (few, some, many), (short, middle, long) = types, dims
        rounds, flat = 1 if routing == "uniform" else iterations, self.axes == 2
        plain = capsules.TypeConvCaps2d if flat else capsules.TypeConvCaps3d
        transposed = capsules.TypeConvTransposeCaps2d if flat else capsules.TypeConvTransposeCaps3d

        def layer(
            before: _Shape, after: _Shape, stride: int = 1, rounds: int = rounds
        ) -> nn.Module:
            edge, routing = self._edge * (stride == 1), capsules.DynamicRouting(rounds)
            return plain(*before, *after, kernel_size, stride, edge, routing=routing)

        def doubling(before: _Shape, after: _Shape) -> nn.Module:
            return transposed(*before, *after, 4, 2, 1, routing=capsules.DynamicRouting(rounds))

        conv = nn.Conv2d if flat else nn.Conv3d
        self.conv = conv(input_shape[0], short, kernel_size, padding=self._edge)
        self.halvings = nn.ModuleList(
            [
                layer((1, short), (few, short), 2, rounds=1),
                layer((some, short), (some, middle), 2),
                layer((many, middle), (many, long), 2),
            ]
        )
        self.downs = nn.ModuleList(
            [
                layer((few, short), (some, short)),
                layer((some, middle), (many, middle)),
                layer((many, long), (many, middle)),
            ]
        )
        self.ups = nn.ModuleList(
            [
                doubling((many, middle), (many, middle)),
                doubling((some, middle), (some, short)),
                doubling((some, short), (few, short)),
            ]
        )
        last = num_classes if num_classes > 2 else 1
        self.joins = nn.ModuleList(
            [
                layer((2 * many, middle), (some, middle)),
                layer((2 * some, short), (some, short)),
                plain(few + 1, short, last, short, 1, routing=capsules.DynamicRouting(rounds)),
            ]
        )
        self.decoder = segmenting.redrawing_head(last * short, input_shape[0]) if decoder else None
        self.floats = 4 * short * (some * (few + some) + (few + 1) * (last + 4))

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        x = self.conv(self._padded(inputs)).relu().movedim(1, -1).unsqueeze(-2)
        skips = []
        for halving, down in zip(self.halvings, self.downs, strict=True):
            skips.append(x)
            # TensorFlow's "same" at stride 2 has one zero fewer before than after.
            x = down(halving(pad(x, [0] * 4 + [self._edge - 1, self._edge] * self.axes)))
        for up, join in zip(self.ups, self.joins, strict=True):
            x = join(torch.cat([up(x), skips.pop()], -2))
        x = x[(slice(None), *map(slice, inputs.shape[2:]))]
        lengths = torch.linalg.vector_norm(x.float() if x.element_size() < 4 else x, dim=-1)
        lengths = lengths.movedim(-1, 1)
        scores = lengths if lengths.shape[1] > 1 else torch.cat([1 - lengths, lengths], 1)
        if target is None or self.decoder is None:
            return Output(scores, x)
        drawn = self.decoder(x.flatten(-2) * (target > 0)[..., None])
        return Output(scores, x, drawn.movedim(-1, 1))

    def _batch_loss(self, out: Output, batch: Batch) -> Tensor:
        every = segmenting.one_hot(batch.target, out.scores)
        own = slice(1 if every.shape[1] == 2 else 0, None)
        lengths, present = out.scores[:, own], every[:, own]
        absent, axes = every.sum(1, keepdim=True) - present, (0, *range(2, every.ndim))
        missed = -(present * (lengths + 1e-7).log()).sum(axes)
        invented = -(absent * (1 - lengths + 1e-7).log()).sum(axes)
        if self.balanced:
            missed = missed * absent.sum(axes) / present.sum(axes).clamp(min=1)
        loss = (missed + invented).sum() / every.sum().clamp(min=1)
        loss = loss + self.dice_weight * segmenting.dice_loss(out.scores, every)
        if out.reconstruction is None:
            return loss
        error = (out.reconstruction - batch.inputs * (batch.target > 0)[:, None]).square().mean()
        return loss + self.reconstruction_weight * error
