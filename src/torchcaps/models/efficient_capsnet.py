"""Efficient-CapsNet: Mazzia, Salvetti and Chiaberge (2021), a capsule network with self-attention
routing."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.models.base import Output, Trace, class_length
from torchcaps.models.decoder import DenseDecoder
from torchcaps.models.image import IMAGE_SIDES, ReconstructingModel
from torchcaps.models.recipe import Recipe
from torchcaps.models.residual import NormReLU
from torchcaps.models.routings import RoutingName, make_routing
from torchcaps.models.trunk_recipes import muon_recipe
from torchcaps.nn import DenseCaps
from torchcaps.ops.conv import conv2d
from torchcaps.ops.sizes import check_positive
from torchcaps.ops.squash.reference import exponential_squash

_DECODER_WIDTHS = (512, 1024)
# The first convolution's stride grows until no side of its output exceeds this.
_LONGEST_SIDE = 32
_recipe = partial(muon_recipe, lr=8e-3, weight_decay=0.05, augment_if_suited=("flip",))
_best = partial(
    _recipe, weight_decay=0.1, max_validation=1000, prefer_last=True,
    augment="shift=2,rotate=12,scale=0.12,elastic=1.5,unwarped=0.3",
)  # fmt: skip


class _Stage(nn.Module):
    """An unpadded convolution, a ReLU, and then batch normalisation."""

    def __init__(self, before: int, after: int, kernel_size: int, stride: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(before, after, kernel_size, stride)
        self.norm = NormReLU(after)
        if not self.conv.weight.is_meta:
            nn.init.kaiming_normal_(self.conv.weight, nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(conv2d(x, self.conv.weight, None, self.conv.stride), shift=self.conv.bias)


class EfficientCapsNet(ReconstructingModel):
    """Unpadded convolutions, a depthwise one over the whole map, and one pass of routing.

    Args:
        channels: Channels of each convolution before the last. The first is 5x5, the rest 3x3.
        stride: The first convolution's stride. None: enough to leave 32 pixels a side.
        primary_types: Primary capsules. Their components are the last convolution's channels.
        iterations: Routing iterations, where the algorithm has any.
        decoder: Add CapsNet's decoder. The paper's parameter count is without it.
    """

    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": _recipe(batch_size=64, epochs=7, augment="shift=1,rotate=10,scale=0.1"),
        "small": _recipe(
            batch_size=32, epochs=15, min_steps=400, augment="shift=2,rotate=10,scale=0.15",
            augment_if_suited=(),
        ),
        "best": _best(batch_size=128, epochs=16),
        "best-small": _best(batch_size=32, epochs=60, min_steps=1500),
    }  # fmt: skip

    def __init__(
        self,
        *,
        num_classes: int = 10,
        input_shape: Sequence[int] = (1, 28, 28),
        channels: Sequence[int] = (32, 64, 64),
        stride: int | None = None,
        primary_types: int = 16,
        primary_dim: int = 8,
        class_dim: int = 16,
        routing: RoutingName = "self-attention",
        iterations: int = 3,
        decoder: bool = False,
        reconstruction_weight: float = 0.0005,
        **margins: float,
    ) -> None:
        super().__init__(input_shape, **margins)
        if not channels:
            raise TorchcapsError("channels must hold at least one number")
        sides = self.input_shape[1:]
        if stride is None:  # A thin image must keep enough of its shorter side.
            stride = max(1, min(math.ceil(max(sides) / _LONGEST_SIDE), min(sides) // 16))
            while stride > 1 and _least_side(stride, len(channels)) > min(sides):
                stride -= 1
        check_positive(num_classes=num_classes, class_dim=class_dim, stride=stride)
        check_positive(primary_types=primary_types, primary_dim=primary_dim)
        check_positive(**{f"channels[{i}]": count for i, count in enumerate(channels)})
        self._check_sides(_least_side(stride, len(channels)))
        widths = (self.input_shape[0], *channels, primary_types * primary_dim)
        windows = ((_first_kernel(stride), stride), *[(3, 1)] * (len(channels) - 1), (3, 2))
        self.stages, self._floats = nn.Sequential(), 0
        for index, (size, step) in enumerate(windows):
            self.stages.append(_Stage(widths[index], widths[index + 1], size, step))
            sides = tuple((side - size) // step + 1 for side in sides)
            self._floats += widths[index + 1] * math.prod(sides)
        # The depthwise convolution has one position, so it is a weighted sum over the map.
        self.primary_weight = nn.Parameter(torch.empty(*sides, widths[-1]))
        if not self.primary_weight.is_meta:
            self.primary_weight.detach().normal_().div_(math.sqrt(math.prod(sides) * primary_dim))
        self.primary_bias = nn.Parameter(torch.zeros(widths[-1]))
        self.classes = DenseCaps(
            primary_types,
            primary_dim,
            num_classes,
            class_dim,
            routing=make_routing(routing, iterations).for_classes(),
            initial_length=class_length(num_classes),
        )
        self.reconstruction_weight, self.decoder = reconstruction_weight, None
        if decoder:
            self.decoder = DenseDecoder(num_classes, class_dim, _DECODER_WIDTHS, input_shape)

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        return self._output(self.classes(self._primary_capsules(inputs)), target)

    def trace(self, inputs: Tensor) -> Trace:
        """The couplings of `classes`, whose children all have one position: the whole image."""
        primary = self._primary_capsules(inputs)
        grid = (1, 1, primary.shape[1])
        return Trace({"classes": self.classes.couplings(primary)}, grids={"classes": grid})

    def _primary_capsules(self, inputs: Tensor) -> Tensor:
        images = self._checked(inputs).contiguous(memory_format=torch.channels_last)
        features = self.stages(images).permute(0, 2, 3, 1)  # (batch, height, width, channels)
        total = (features * self.primary_weight).sum((1, 2)) + self.primary_bias
        return exponential_squash(total.unflatten(1, (-1, self.classes.in_dim)))

    @classmethod
    def image_sides(cls, arguments: Mapping[str, Any]) -> tuple[int, int]:
        least = _least_side(arguments["stride"] or 1, len(arguments["channels"]))
        return max(least, IMAGE_SIDES[0]), max(least, IMAGE_SIDES[1])

    def working_bytes(self, batch_size: int) -> int:
        return 4 * 8 * batch_size * self._floats


def _first_kernel(stride: int) -> int:
    """Wide enough that no pixel falls between two windows."""
    return max(5, stride + 2)


def _least_side(stride: int, layers: int) -> int:
    """For a last map of 2x2, since batch normalisation needs two values even of one image."""
    return _first_kernel(stride) + (2 * layers + 2) * stride
