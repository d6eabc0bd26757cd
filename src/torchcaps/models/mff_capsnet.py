"""MFF-CapsNet: Li, Jia and Zhao's capsule network with multi-level feature fusion.

No code was published, and the description has gaps: docs/reference/models.md has our choices.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from torchcaps.errors import TorchcapsError
from torchcaps.models.base import Output, Trace, class_length
from torchcaps.models.decoder import DenseDecoder, TransposedDecoder
from torchcaps.models.image import ReconstructingModel
from torchcaps.models.recipe import Recipe
from torchcaps.models.residual import (
    BEST_RECIPE,
    BEST_SMALL_RECIPE,
    FEW_IMAGES_RECIPE,
    IMAGE_SIDES,
    QUICK_RECIPE,
    QUICK_TRUNK,
    RECIPE,
    SIGNAL_RECIPE,
    SMALL_RECIPE,
    VOLUME_RECIPE,
    NormReLU,
    Trunk,
    normalise_and_pool,
    scaled,
)
from torchcaps.models.routings import RoutingName, make_routing
from torchcaps.nn import DenseCaps, PrimaryCaps2d, PrimaryCaps3d
from torchcaps.ops.sizes import check_positive
from torchcaps.ops.targets import multi_hot, reduce_losses

_PRIMARY_KERNELS = (8, 4, 2)  # Equal to their strides, so that all branches have one grid.
_DECODER_CHANNELS = (64, 64, 32, 16)
_DENSE_DECODER = (512, 1024)
_SE_REDUCTION = 16
_PRIMARY_GAIN = 2.0
_NARROW = {"width": 0.25, "primary_types": 8}
# The first stage has the largest map, so its channels cost the most and buy the least.
_BEST = {
    "channels": (64, 256, 512),
    "width": 0.25,
    "primary_types": 4,
    "reconstruction_weight": 1e-4,
}
# Weights for each place are learned by heart from few images.
_FEW_IMAGES = {
    **FEW_IMAGES_RECIPE.arguments,
    "width": 0.25,
    "primary_types": 4,
    "shared": True,
    "pooled": True,
    "reconstruction_weight": 1e-4,
    "redrawn_share": 0.25,
}
_QUICK = {
    **_FEW_IMAGES,
    **QUICK_TRUNK,
    "channels": (64, 192, 256),
    "width": 0.5,
    "primary_types": 8,
    "shared": False,
    "redrawn_share": 0.125,
    "logit_gain": 9.0,
}
_SMOOTHING = 0.1


class _Branch(nn.Module):
    """One stage's map to class capsules D_k and their weight a_k."""

    def __init__(
        self, primary: PrimaryCaps2d | PrimaryCaps3d, classes: DenseCaps, se: bool, pool: Any
    ) -> None:
        super().__init__()
        channels = primary.in_channels
        self.norm, self.primary, self.classes = NormReLU(channels), primary, classes
        hidden = max(4, channels // _SE_REDUCTION)
        average = nn.AvgPool3d if len(pool) == 3 else nn.AvgPool2d
        self.pool = average(pool) if max(pool) > 1 else nn.Identity()
        self.se = None
        if se:
            self.se = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, 1))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Primary capsules (batch, rows, columns, types, dim), and a_k as (batch, 1)."""
        features = normalise_and_pool(self.norm, self.pool, features)
        if self.se is None:
            return self.primary(features), features.new_ones(features.shape[0], 1)
        # The gradient of `mean` would not be channels-last, and is slow to add to the other.
        average = features.sum(tuple(range(2, features.ndim))) / math.prod(features.shape[2:])
        return self.primary(features), self.se(average).sigmoid()


class MFFCapsNet(ReconstructingModel):
    """A residual trunk whose three stages each route to class capsules, which are then joined.

    The joined capsule is concat(a1 D1, a2 D2, a3 D3). It is not squashed again, which would cap
    its length below the margin of 0.9, so a score may exceed 1.

    Args:
        num_classes: The number of class capsules.
        input_shape: (channels, height, width), (channels, 1, length) for signals, or
            (channels, depth, height, width) for volumes, which have no decoder.
        channels: Of the three stages.
        width: Multiplies the channels of the trunk and the decoder.
        blocks: Residual blocks in each of the three stages.
        halvings: Stride-2 convolutions ahead of the stages. None: until no side exceeds 48.
        quick: A trunk for images that learns in less time. See `Trunk`.
        max_pool: Stages halve the map by max pooling, in place of a stride.
        primary_types: Primary capsules at each position of a branch.
        primary_dim: Components of a primary capsule.
        class_dim: Components of one branch's class capsule.
        shared: One matrix per class for all of a branch's primary capsules. Signals always share.
        pooled: Primary capsules read the average of their square of the map. So do a signal's.
        routing: The algorithm. Each takes those of the further options that it has.
        iterations: Of routing.
        residual: False removes the trunk's shortcuts.
        fusion: False keeps the deepest branch alone.
        se: False gives every branch the weight 1.
        decoder: Whether there is one.
        decoder_layers: `dense` is CapsNet's decoder.
        reconstruction_weight: Of the summed squared pixel error in the loss.
        redrawn_share: Of each training batch, from its start. The decoder skips the rest.
        logit_gain: If not 0, the loss adds a smoothed cross-entropy of the scores times this.
        init: `scaled` derives the capsule layers' initial weights from the sizes, and keeps the
            primary capsules from saturating at a high learning rate. `paper` does neither.
    """

    convolves_rows = convolves_volumes = True
    smaller_setting = ("width", 0.25)
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": replace(RECIPE, arguments=_NARROW),
        "quick": replace(QUICK_RECIPE, arguments=_QUICK),
        "small": replace(SMALL_RECIPE, arguments={**_NARROW, **SMALL_RECIPE.arguments}),
        "few-images": replace(FEW_IMAGES_RECIPE, arguments=_FEW_IMAGES),
        "signal": replace(SIGNAL_RECIPE, arguments={**_NARROW, **SMALL_RECIPE.arguments}),
        "volume": replace(VOLUME_RECIPE, arguments={**_FEW_IMAGES, "shared": False}),
        "best": replace(BEST_RECIPE, arguments=_BEST),
        "best-small": replace(BEST_SMALL_RECIPE, arguments={**_BEST, **_FEW_IMAGES}),
        "paper": Recipe(
            lr=1e-3,
            batch_size=128,
            schedule="steps",
            drops=(75 / 150, 115 / 150),
            weight_decay=5e-5,
            decoupled=False,
            epochs=150,
            augment="shift=4,flip",
            arguments={"init": "paper"},
        ),
    }

    def __init__(
        self,
        *,
        num_classes: int = 10,
        input_shape: Sequence[int] = (3, 32, 32),
        channels: Sequence[int] = (64, 128, 256),
        width: float = 1.0,
        blocks: Sequence[int] = (3, 3, 2),
        halvings: int | None = None,
        quick: bool = False,
        max_pool: bool = False,
        primary_types: int = 32,
        primary_dim: int = 8,
        class_dim: int = 16,
        shared: bool = False,
        pooled: bool = False,
        routing: RoutingName = "dynamic",
        iterations: int = 3,
        residual: bool = True,
        fusion: bool = True,
        se: bool = True,
        decoder: bool = True,
        decoder_layers: Literal["transposed", "dense"] = "transposed",
        reconstruction_weight: float = 0.0005,
        redrawn_share: float = 1.0,
        logit_gain: float = 0.0,
        init: Literal["scaled", "paper"] = "scaled",
    ) -> None:
        super().__init__(input_shape)
        check_positive(
            num_classes=num_classes,
            primary_types=primary_types,
            primary_dim=primary_dim,
            class_dim=class_dim,
        )
        if len(channels) != 3 or min(channels) < 1:
            raise TorchcapsError(f"channels must be 3 positive numbers; got {list(channels)}")
        if not 0 < redrawn_share <= 1:
            raise TorchcapsError(
                f"redrawn_share must be above 0, and at most 1; got {redrawn_share}"
            )
        if not logit_gain >= 0:
            raise TorchcapsError(f"logit_gain must be 0 or more; got {logit_gain}")
        self.redrawn_share, self.logit_gain = redrawn_share, logit_gain
        channels = [scaled(count, width) for count in channels]
        self.trunk = Trunk(input_shape, channels, blocks, halvings, residual, quick, max_pool)
        # With weights for each place, it would learn by heart where in a signal an event lay. So
        # there a branch averages over each step, and all places share their matrices.
        axes = self.trunk.axes
        row, grid = axes == 1, PrimaryCaps3d if axes == 3 else PrimaryCaps2d
        children = math.prod(self.trunk.maps[0]) // _PRIMARY_KERNELS[0] ** axes * primary_types
        self.branches = nn.ModuleList()
        for count, step in list(zip(channels, _PRIMARY_KERNELS, strict=True))[
            -3 if fusion else -1 :
        ]:
            pool, kernel = (step, 1) if row or pooled else (1, step)
            # Adam moves every weight alike, so a kernel's output moves with its number of terms.
            terms = count * kernel**axes
            scale = 1.0 if init == "paper" else min(1.0, _PRIMARY_GAIN / math.sqrt(terms))
            primary = grid(count, primary_types, primary_dim, kernel, kernel, scale=scale)
            classes = DenseCaps(
                None if row or shared else children,
                primary_dim,
                num_classes,
                class_dim,
                routing=make_routing(routing, iterations).for_classes(),
                expected_caps=children,
                initial_length=class_length(num_classes),
            )
            if init == "paper" and not classes.weight.is_meta:
                nn.init.normal_(classes.weight, std=0.1)
            self.branches.append(
                _Branch(primary, classes, se, (1, pool) if row else (pool,) * axes)
            )
        self.reconstruction_weight, self.decoder = reconstruction_weight, None
        joined = class_dim * len(self.branches)
        decoder = decoder and axes < 3
        if decoder and decoder_layers == "dense":
            self.decoder = DenseDecoder(num_classes, joined, _DENSE_DECODER, input_shape)
        elif decoder:
            maps = [scaled(count, width) for count in _DECODER_CHANNELS]
            shrink = self.trunk.shrink
            self.decoder = TransposedDecoder(num_classes, joined, maps, input_shape, shrink)

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        parts = [layer(x) * weight[..., None] for layer, x, weight in self._branches(inputs)]
        return self._output(torch.cat(parts, -1), target)

    def loss(
        self,
        out: Output,
        inputs: Tensor,
        target: Tensor,
        progress: float = 1.0,
        *,
        class_weight: Tensor | None = None,
    ) -> Tensor:
        loss = super().loss(out, inputs, target, progress, class_weight=class_weight)
        if not self.logit_gain:
            return loss
        present = multi_hot(target, out.scores)
        shares = present / present.sum(1, keepdim=True).clamp(min=1)
        logits = self.logit_gain * out.scores
        entropies = cross_entropy(logits, shares, reduction="none", label_smoothing=_SMOOTHING)
        return loss + reduce_losses(entropies, present, class_weight)

    def trace(self, inputs: Tensor) -> Trace:
        """Each branch's couplings and weight, from the shallowest to the deepest."""
        named = {f"branches.{k}.classes": one for k, one in enumerate(self._branches(inputs))}
        return Trace(
            {name: layer.couplings(x) for name, (layer, x, _) in named.items()},
            torch.cat([weight for *_, weight in named.values()], 1),
            {name: tuple(x.shape[1:-1]) for name, (_, x, _) in named.items()},
        )

    def _branches(self, inputs: Tensor) -> list[tuple[DenseCaps, Tensor, Tensor]]:
        """Each branch's class layer, its primary capsules and its weight."""
        maps = self.trunk(self._checked(inputs))[-len(self.branches) :]
        branches: Any = self.branches
        return [(branch.classes, *branch(x)) for branch, x in zip(branches, maps, strict=True)]

    @classmethod
    def image_sides(cls, arguments: Mapping[str, Any]) -> tuple[int, int]:
        return IMAGE_SIDES

    def working_bytes(self, batch_size: int) -> int:
        return self.trunk.working_bytes(batch_size) + 32 * batch_size * math.prod(self.input_shape)
