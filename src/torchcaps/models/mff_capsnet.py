"""MFF-CapsNet: Li, Jia and Zhao's capsule network with multi-level feature fusion.

No code was published, and the description has gaps: docs/reference/models.md has our choices.
Our faster relatives, and the recipes, are in mff_variants.py.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Literal

import torch
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.models.base import Output, Trace, class_length
from torchcaps.models.decoder import DenseDecoder, TransposedDecoder
from torchcaps.models.image import ReconstructingModel
from torchcaps.models.residual import (
    NormReLU,
    Trunk,
    normalise_and_pool,
    plan_norm,
    plan_trunk,
    scaled,
)
from torchcaps.models.routings import RoutingName, make_routing
from torchcaps.nn import (
    DenseCaps,
    DynamicRouting,
    PrimaryCaps2d,
    PrimaryCaps3d,
    Routing,
    UniformRouting,
)
from torchcaps.ops.plan import Plans
from torchcaps.ops.routing.settings import RoutingSettings
from torchcaps.ops.sizes import check_positive

_PRIMARY_KERNELS = (8, 4, 2)  # Equal to their strides, so that all branches have one grid.
_DECODER_CHANNELS = (64, 64, 32, 16)
_DENSE_DECODER, _THIN_DECODER = (512, 1024), (128,)
_SE_REDUCTION = 16
_PRIMARY_GAIN = 2.0
_MOST_PLANNED_CLASSES = 64  # A plan reads the class matrices anew for each example.


class _Branch(nn.Module):
    """One stage's map to class capsules D_k and their weight a_k."""

    def __init__(
        self, primary: PrimaryCaps2d | PrimaryCaps3d, classes: DenseCaps, se: bool, pool: nn.Module
    ) -> None:
        super().__init__()
        channels = primary.in_channels
        self.norm: nn.Module = NormReLU(channels)
        self.primary, self.classes = primary, classes
        hidden = max(4, channels // _SE_REDUCTION)
        self.pool = pool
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

    def lower(self, plan: Any, x: Any, out: Any, start: int) -> None:
        """a_k D_k in a plan, as the components of `out` from `start`."""
        x, gain = plan_norm(plan, self.norm, self.pool, x, (0, 0)), None
        if self.se is not None:
            plan.require(len(plan.check(self.se, nn.Sequential)) == 3, "SE is changed")
            first, _, second = map(plan.check, self.se, (nn.Linear, nn.ReLU, nn.Linear))
            gain = plan.excite(x, first, second)
        primary, layer = plan.check(self.primary, PrimaryCaps2d), self.classes
        routing = plan.check(layer.routing, DynamicRouting, UniformRouting)
        iterations, constant = routing.settings.iterations, routing.settings.squash_constant
        usual = routing.settings == RoutingSettings(iterations, squash_constant=constant)
        extras = (primary.squash, routing.squash, layer.bias, layer.vote_bias)
        plain = all(one is None for one in extras) and not any(primary.padding)
        plan.require(usual and plain and primary.bias is not None, "its capsules have options")
        plan.require(routing.backend != "reference", 'the backend is "reference"')
        x = plan.convolve(x, primary.weight * primary.scale, primary.stride)
        x = plan.squash(x, primary.bias, primary.out_dim, primary.squash_constant)
        plan.route(x, layer.weight, iterations, constant, gain, out, start)


def _lower(plan: Any, model: Any, images: Any) -> list[Any]:
    """The joined capsules in a plan."""
    plan.check(model, type(model))
    plan.require(images.shape == model.input_shape, "the images do not fit")
    plan.require(type(model)._branches is MFFCapsNet._branches, "it has other branches")
    branches = [plan.check(one, _Branch) for one in plan.check(model.branches, nn.ModuleList)]
    layers = [plan.check(one.classes, DenseCaps) for one in branches]
    plan.require(layers[0].out_caps <= _MOST_PLANNED_CLASSES, "it has many classes")
    maps = plan_trunk(plan, model.trunk, images)[-len(branches) :]
    *starts, dim = accumulate((layer.out_dim for layer in layers), initial=0)
    out = plan.joined(layers[0].out_caps, dim)
    for branch, x, start in zip(branches, maps, starts, strict=True):
        branch.lower(plan, x, out, start)
    return [out]


class MFFCapsNet(ReconstructingModel):
    """A residual trunk whose three stages each route to class capsules, which are then joined.

    The joined capsule is concat(a1 D1, a2 D2, a3 D3). It is not squashed again, which would cap
    its length below the margin of 0.9, so a score may exceed 1.

    Args:
        channels: Channels of the three stages.
        width: Multiplies the channels of the trunk and the decoder.
        blocks: Residual blocks in each of the three stages.
        primary_types: Primary capsules at each position of a branch.
        class_dim: Components of one branch's class capsule.
        residual: False removes the trunk's shortcuts.
        fusion: False keeps the deepest branch alone.
        se: False gives every branch the weight 1.
        decoder_layers: `dense` is CapsNet's decoder. `thin` has one small hidden layer.
        init: `scaled` derives the capsule layers' initial weights from the sizes, and keeps the
            primary capsules from saturating at a high learning rate. `paper` does neither.
    """

    smaller_setting = ("width", 0.25)
    shared = short_list = False
    planned = True

    def __init__(
        self,
        *,
        num_classes: int = 10,
        input_shape: Sequence[int] = (3, 32, 32),
        channels: Sequence[int] = (64, 128, 256),
        width: float = 1.0,
        blocks: Sequence[int] = (3, 3, 2),
        primary_types: int = 32,
        primary_dim: int = 8,
        class_dim: int = 16,
        routing: RoutingName = "dynamic",
        iterations: int = 3,
        residual: bool = True,
        fusion: bool = True,
        se: bool = True,
        decoder: bool = True,
        decoder_layers: Literal["transposed", "dense", "thin"] = "transposed",
        reconstruction_weight: float = 0.0005,
        init: Literal["scaled", "paper"] = "scaled",
        **margins: float,
    ) -> None:
        super().__init__(input_shape, **margins)
        check_positive(
            num_classes=num_classes,
            primary_types=primary_types,
            primary_dim=primary_dim,
            class_dim=class_dim,
        )
        if len(channels) != 3 or min(channels) < 1:
            raise TorchcapsError(f"channels must be 3 positive numbers; got {list(channels)}")
        channels = [scaled(count, width) for count in channels]
        self.plans, self.adapts = Plans(), init == "scaled"
        self.trunk = self._make_trunk(channels, blocks, residual)
        axes = self.trunk.axes
        grid = PrimaryCaps3d if axes == 3 else PrimaryCaps2d
        children = math.prod(self.trunk.maps[0]) // _PRIMARY_KERNELS[0] ** axes * primary_types
        self.branches = nn.ModuleList()
        stages = list(zip(channels, _PRIMARY_KERNELS, strict=True))
        for count, step in stages if fusion else stages[-1:]:
            pool, kernel = self._make_pool(step)
            # Adam moves every weight alike, so a kernel's output moves with its number of terms.
            terms = count * kernel**axes
            scale = 1.0 if init == "paper" else min(1.0, _PRIMARY_GAIN / math.sqrt(terms))
            primary = grid(count, primary_types, primary_dim, kernel, kernel, scale=scale)
            classes = DenseCaps(
                None if self.shared else children,
                primary_dim,
                num_classes,
                class_dim,
                routing=self._make_routing(routing, iterations),
                expected_caps=children,
                initial_length=class_length(num_classes),
            )
            if init == "paper" and not classes.weight.is_meta:
                nn.init.normal_(classes.weight, std=0.1)
            self.branches.append(_Branch(primary, classes, se, pool))
        self.reconstruction_weight, self.decoder = reconstruction_weight, None
        joined, by_class = class_dim * len(self.branches), not self.short_list
        decoder, shrink = decoder and axes < 3, self.trunk.shrink
        if decoder and decoder_layers == "dense":
            self.decoder = DenseDecoder(num_classes, joined, _DENSE_DECODER, input_shape, by_class)
        elif decoder and decoder_layers == "thin":
            self.decoder = DenseDecoder(
                num_classes, joined, _THIN_DECODER, input_shape, by_class, shrink
            )
        elif decoder:
            maps = [scaled(count, width) for count in _DECODER_CHANNELS]
            self.decoder = TransposedDecoder(
                num_classes, joined, maps, input_shape, shrink, by_class
            )

    def _make_trunk(self, channels: Sequence[int], blocks: Sequence[int], residual: bool) -> Trunk:
        return Trunk(self.input_shape, channels, blocks, residual=residual)

    def _make_routing(self, name: RoutingName, iterations: int) -> Routing:
        return make_routing(name, iterations).for_classes()

    def _make_pool(self, step: int) -> tuple[nn.Module, int]:
        """The pooling and kernel size of primary capsules that each see `step` pixels a side."""
        return nn.Identity(), step

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        if planned := self.plans.replay(self, inputs, _lower):
            return self._output(planned[0], target)
        parts = [layer(x) * weight[..., None] for layer, x, weight in self._branches(inputs)]
        return self._output(torch.cat(parts, -1), target)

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

    def working_bytes(self, batch_size: int) -> int:
        return self.trunk.working_bytes(batch_size) + 32 * batch_size * math.prod(self.input_shape)
