"""Ordinary convolutional networks, against which capsules are judged."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.models import trunk_recipes
from torchcaps.models.base import Output
from torchcaps.models.baseline import Baseline, make_dropout
from torchcaps.models.image import ImageModel
from torchcaps.models.quick_trunk import trunk_class
from torchcaps.models.recipe import Recipe
from torchcaps.models.residual import NormReLU, Trunk, scaled
from torchcaps.ops.conv import conv2d
from torchcaps.ops.sizes import check_positive

# Sabour, Frosst and Hinton (2017). Their parameter counts need padding that keeps the size. They
# give no dropout rate.
_MNIST = {"channels": (256, 256, 128), "kernel_sizes": (5, 5, 5), "dense": (328, 192)}
_MULTIMNIST = {"channels": (512, 256), "kernel_sizes": (9, 5), "dense": (1024,), "pool": True}
# The trunks of MFF-CapsNet's recipes.
_SHALLOW, _WIDENING = {"blocks": (1, 1, 1)}, {"channels": (16, 64, 128)}
_QUICK = {**_SHALLOW, "channels": (32, 96, 128), "quick": True, "max_pool": True}


class _ConvReLU(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        padding = [size // 2 for size in self.kernel_size]
        return conv2d(x, self.weight, self.bias, padding=padding, relu=True)


class CNN(ImageModel, Baseline):
    """A small residual network with global average pooling, or a plain stack of convolutions.

    Args:
        preset: Other defaults: the baselines of Sabour et al. for MNIST and for MultiMNIST.
        layout: `residual` is the trunk of MFF-CapsNet. `plain` has neither shortcuts nor
            normalisation, and flattens its last map.
        channels: Channels of each stage, or of each plain convolution.
        width: Multiplies `channels` and `dense`.
        blocks: Residual blocks in each stage.
        halvings: Stride-2 convolutions ahead of the stages. None: until no side exceeds 48.
        quick: For images, the trunk of MFF-CapsNet's argument `quick`.
        max_pool: Stages halve the map by max pooling, in place of a stride.
        kernel_sizes: The kernel size of each plain convolution. Odd numbers.
        pool: 2x2 max pooling after each plain convolution.
        dense: Hidden layers before the last.
        dropout: Dropout before the last layer.
        multi_label: Score each class on its own.
    """

    convolves_rows = convolves_volumes = planned = True
    smaller_setting = ("width", 0.5)
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "sabour-mnist": {"layout": "plain", **_MNIST, "dropout": 0.5},
        "sabour-multimnist": {"layout": "plain", **_MULTIMNIST, "multi_label": True},
    }
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "quick": replace(trunk_recipes.QUICK, arguments=_QUICK),
        "few-images": replace(trunk_recipes.FEW_IMAGES, arguments=_SHALLOW),
        "signal": replace(trunk_recipes.SIGNAL, arguments=_SHALLOW),
        "volume": replace(trunk_recipes.VOLUME, arguments=_SHALLOW),
        "best": replace(trunk_recipes.BEST, arguments=_WIDENING),
        "best-small": replace(trunk_recipes.BEST_SMALL, arguments=_WIDENING | _SHALLOW),
        "narrow": trunk_recipes.NARROW,
        "small": replace(trunk_recipes.SMALL, arguments=_SHALLOW),
        "paper": Recipe(
            lr=1e-3, batch_size=128, schedule="exponential", epochs=640, augment="shift=2",
            arguments={"preset": "sabour-mnist"},
        ),
    }  # fmt: skip

    def __init__(
        self,
        *,
        num_classes: int = 10,
        input_shape: Sequence[int] = (1, 28, 28),
        preset: Literal["default", "sabour-mnist", "sabour-multimnist"] = "default",
        layout: Literal["residual", "plain"] = "residual",
        channels: Sequence[int] = (16, 32, 64),
        width: float = 1.0,
        blocks: Sequence[int] = (3, 3, 2),
        halvings: int | None = None,
        quick: bool = False,
        max_pool: bool = False,
        kernel_sizes: Sequence[int] = (5, 5, 5),
        pool: bool = False,
        dense: Sequence[int] = (),
        dropout: float = 0.0,
        multi_label: bool = False,
    ) -> None:
        super().__init__(input_shape)
        if not channels:
            raise TorchcapsError("channels must hold at least one number")
        check_positive(num_classes=num_classes, channels=min(channels), dense=min(dense, default=1))
        channels = [scaled(count, width) for count in channels]
        self.sigmoids = multi_label
        self.trunk: Trunk | None = None
        layers: list[nn.Module]
        if layout == "residual":
            make = trunk_class(input_shape, quick)
            self.trunk = make(input_shape, channels, blocks, halvings, max_pool=max_pool)
            average = nn.AdaptiveAvgPool3d if len(input_shape) == 4 else nn.AdaptiveAvgPool2d
            layers, features = [NormReLU(channels[-1]), average(1)], channels[-1]
        elif len(input_shape) == 4:
            raise TorchcapsError("layout must be residual for volumes")
        else:
            layers, features = self._plain(channels, kernel_sizes, pool)
        layers.append(nn.Flatten())
        for count in (scaled(count, width) for count in dense):
            layers += [nn.Linear(features, count), nn.ReLU()]
            features = count
        self.layers = nn.Sequential(
            *layers, make_dropout(dropout), nn.Linear(features, num_classes)
        )
        self._map_floats = sum(channels) * math.prod(input_shape[1:])

    def _plain(
        self, channels: Sequence[int], kernel_sizes: Sequence[int], pool: bool
    ) -> tuple[list[nn.Module], int]:
        """The layers, and the size of their output."""
        if len(kernel_sizes) != len(channels) or not all(k > 0 and k % 2 for k in kernel_sizes):
            raise TorchcapsError(
                f"kernel_sizes must be {len(channels)} odd numbers; got {list(kernel_sizes)}"
            )
        before, *space = self.input_shape
        layers: list[nn.Module] = []
        for after, size in zip(channels, kernel_sizes, strict=True):
            layers.append(_ConvReLU(before, after, size, padding=size // 2))
            before = after
            if pool:
                layers.append(nn.MaxPool2d(2, ceil_mode=True))
                space = [-(-side // 2) for side in space]
        return layers, before * math.prod(space)

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        x = self._checked(inputs)
        return self._output(self.layers(x if self.trunk is None else self.trunk(x)[-1]))

    def working_bytes(self, batch_size: int) -> int:
        if self.trunk is not None:
            return self.trunk.working_bytes(batch_size)
        return 4 * 8 * batch_size * self._map_floats
