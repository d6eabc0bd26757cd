"""3D-UCaps: Nguyen, Hua and Le (2021). Capsules on the way down, convolutions on the way up."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, linear, pad

from torchcaps.errors import TorchcapsError
from torchcaps.models import segmenting
from torchcaps.models.base import Batch, Margins, Output
from torchcaps.models.recipe import Recipe
from torchcaps.models.residual import NormReLU, make_conv
from torchcaps.models.segmenting import RECIPE, Doubling, SegmentationModel
from torchcaps.nn import DynamicRouting, TypeConvCaps2d, TypeConvCaps3d
from torchcaps.ops.tanh import tanh
from torchcaps.ops.torch_private import has_hooks

_NARROW = {
    "features": (16, 16),
    "feature_kernel": 3,
    "dilations": (1, 1),
    "types": (1, 2, 4, 4),
    "dims": (16, 16, 16, 16),
    "class_dim": 32,
    "up_channels": (64, 32, 16),
    "shared": True,
    "norm": "batch",
    "decoder": False,
    "dice_weight": 1.0,
}
_MARGIN_WEIGHT = 0.1


class _Tanh(nn.Tanh):
    def forward(self, x: Tensor) -> Tensor:
        return tanh(x.movedim(1, -1)).movedim(-1, 1)


class UCaps(SegmentationModel):
    """Features, four stages of capsules, and a U-Net's rising half. For volumes or pictures.

    Args:
        features: Channels of the first convolutions.
        feature_kernel: The kernel size of the first convolutions.
        dilations: The dilation of each first convolution.
        types: Capsules at each position of the four stages, each half the size of the last.
        dims: Components of a capsule in each stage.
        class_dim: Components of the deepest capsules, of which there is one for each class.
        up_channels: Channels after each of the three doublings.
        shared: One kernel for all child types, or else one for each.
        norm: `instance` with PReLU, as in the paper, or `batch` with ReLU, which has a kernel.
        positive_margin, negative_margin, negative_weight: The margin loss's m+, m- and lambda.
    """

    smaller_setting = ("class_dim", 16)
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": replace(RECIPE, arguments=_NARROW),
        "volume": replace(RECIPE, batch_size=2, arguments=_NARROW),
        "best": replace(RECIPE, epochs=50, min_steps=5000, arguments=_NARROW),
        "paper": Recipe(
            lr=2e-4,
            batch_size=2,
            schedule="constant",
            weight_decay=2e-6,
            decoupled=False,
            epochs=100,
        ),
    }

    def __init__(
        self,
        *,
        num_classes: int = 3,
        input_shape: Sequence[int] = (1, 32, 32, 32),
        features: Sequence[int] = (16, 32, 64),
        feature_kernel: int = 5,
        dilations: Sequence[int] = (1, 2, 2),
        types: Sequence[int] = (16, 16, 8, 8),
        dims: Sequence[int] = (4, 8, 16, 32),
        class_dim: int = 64,
        up_channels: Sequence[int] = (256, 128, 64),
        shared: bool = False,
        norm: Literal["instance", "batch"] = "instance",
        routing: Literal["dynamic", "uniform"] = "dynamic",
        iterations: int = 3,
        decoder: bool = True,
        reconstruction_weight: float = 0.1,
        dice_weight: float = 0.0,
        positive_margin: float = 0.7,
        negative_margin: float = 0.3,
        negative_weight: float = 0.5,
    ) -> None:
        super().__init__(num_classes, input_shape)
        lists = (features, dilations, types, dims, up_channels)
        counts = (len(dilations), len(features), 4, 4, 3)
        if tuple(map(len, lists)) != counts or min(min(one, default=0) for one in lists) < 1:
            raise TorchcapsError(
                "types and dims must be 4 positive numbers, up_channels 3, and dilations as many "
                "as features"
            )
        if feature_kernel < 1 or feature_kernel % 2 == 0:
            raise TorchcapsError(f"feature_kernel must be an odd number; got {feature_kernel}")
        self.reconstruction_weight, self.dice_weight = reconstruction_weight, dice_weight
        self.loss_margins = Margins(positive_margin, negative_margin, negative_weight)
        self._norm = norm
        layers = []
        for sizes, dilation in zip(pairwise([input_shape[0], *features]), dilations, strict=True):
            layers += self._layer(*sizes, feature_kernel, dilation)
        self.features = nn.Sequential(*layers[: -1 if norm == "instance" else None], _Tanh())

        def capsules(before: Any, after: Any, stride: int, rounds: int) -> nn.Module:
            layer: Any = TypeConvCaps3d if self.axes == 3 else TypeConvCaps2d
            options: dict[str, Any] = {"shared": shared, "agreement": "cosine", "vote_bias": True}
            return layer(*before, *after, 3, stride, 1, routing=DynamicRouting(rounds), **options)

        rounds, shapes = 1 if routing == "uniform" else iterations, [*zip(types, dims, strict=True)]
        ends = [*shapes[:3], (num_classes, class_dim)]
        self.stages = nn.ModuleList([capsules((1, features[-1]), shapes[0], 1, 1)])
        for before, middle, after in zip(ends, shapes[1:], ends[1:], strict=False):
            pair = capsules(before, middle, 2, rounds), capsules(middle, after, 1, rounds)
            self.stages.append(nn.Sequential(*pair))

        deepest, *skips = (math.prod(shape) for shape in reversed(ends))
        joined = [up + skip for up, skip in zip(up_channels, skips, strict=True)]
        starts = zip([deepest, *up_channels[1:]], up_channels, strict=True)
        self.ups = nn.ModuleList(Doubling(before, after, self.axes) for before, after in starts)
        self.joins = nn.ModuleList(
            nn.Sequential(*self._layer(before, after, 3))
            for before, after in zip(joined, up_channels[1:], strict=False)
        )
        self.classes = nn.Linear(joined[-1], num_classes)
        self.decoder = segmenting.redrawing_head(joined[-1], input_shape[0]) if decoder else None
        self.floats = 12 * (sum(features) + joined[-1]) + types[0] * math.prod(shapes[1])

    def _layer(self, before: int, after: int, size: int, dilation: int = 1) -> list[nn.Module]:
        conv = make_conv(self.axes, before, after, size, dilation=dilation)
        if self._norm == "batch":
            return [conv, NormReLU(after)]
        return [conv, nn.GroupNorm(after, after, affine=False), nn.PReLU()]

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        x = self.features(self._padded(inputs)).movedim(1, -1).unsqueeze(-2)
        stages = [x := stage(x) for stage in self.stages]
        deepest = stages.pop()
        x = deepest.flatten(-2)
        for up, join in zip(self.ups, self.joins, strict=False):
            x = torch.cat([up(x), stages.pop().flatten(-2)], -1)
            x = join(x.movedim(-1, 1)).movedim(1, -1)
        up, skip, drawn = self.ups[-1], stages.pop().flatten(-2), None
        decoder = None if target is None else self.decoder
        plain = (type(up), type(self.classes)) == (Doubling, nn.Linear)
        if decoder is not None or not plain or has_hooks(up) or has_hooks(self.classes):
            logits = self.classes(x := torch.cat([up(x), skip], -1))
            drawn = None if decoder is None else segmenting.cropped(decoder(x), inputs)
        else:  # Two linear layers in a row, which as one make no map of full size and width.
            first, second = self.classes.weight.tensor_split([-skip.shape[-1]], 1)
            logits = up(x, first) + linear(skip, second.contiguous(), self.classes.bias)
        logits = segmenting.cropped(logits, inputs)
        scores = (logits.float() if logits.element_size() < 4 else logits).softmax(1)
        return Output(scores, deepest, drawn)

    def _batch_loss(self, out: Output, batch: Batch) -> Tensor:
        assert out.capsules is not None
        present = segmenting.one_hot(batch.target, out.scores)
        loss = segmenting.cross_entropy(out.scores, present)
        loss = loss + self.dice_weight * segmenting.dice_loss(out.scores, present)
        lengths = torch.linalg.vector_norm(out.capsules, dim=-1).movedim(-1, 1)
        gaps = [gap for side in reversed(batch.target.shape[1:]) for gap in (0, -side % self.unit)]
        mode = "trilinear" if self.axes == 3 else "bilinear"
        shares = interpolate(pad(present, gaps), lengths.shape[2:], mode=mode)
        margins, others = self.loss_margins, shares.sum(1, keepdim=True) - shares
        missed = (margins.positive_margin - lengths).relu().square()
        invented = (lengths - margins.negative_margin).relu().square()
        margin = shares * missed / 2 + others * invented * (margins.negative_weight / 2)
        loss = loss + _MARGIN_WEIGHT * margin.sum(1).mean()
        if out.reconstruction is None:
            return loss
        foreground = batch.target > 0
        error = ((out.reconstruction - batch.inputs).square().mean(1) * foreground).sum()
        return loss + self.reconstruction_weight * error / foreground.sum().clamp(min=1)
