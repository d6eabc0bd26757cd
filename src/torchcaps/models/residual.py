"""A pre-activation residual network (He et al. 2016), the trunk of MFF-CapsNet and of `cnn`."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchcaps.errors import TorchcapsError
from torchcaps.ops.conv import conv2d
from torchcaps.ops.conv.volumes import conv3d
from torchcaps.ops.norm import norm_relu
from torchcaps.ops.norm.reference import pooled
from torchcaps.ops.plan import Plans
from torchcaps.ops.sizes import check_positive
from torchcaps.ops.torch_private import has_hooks, in_func_transform

_PLAIN_POOL = {"padding": 0, "dilation": 1, "ceil_mode": False, "divisor_override": None}
_POOLS = (nn.Identity, nn.MaxPool2d, nn.AvgPool2d)


def scaled(channels: int, width: float) -> int:
    """`channels` times `width`, to a multiple of 8."""
    if not width > 0:
        raise TorchcapsError(f"width must be positive; got {width}")
    return max(8, 8 * round(channels * width / 8))


class Conv(nn.Conv2d):
    """A convolution with He's initial weights and no bias, on the fast kernels where they win.

    With `row`, the square kernel's taps lie side by side in one row.
    """

    def __init__(
        self, before: int, after: int, kernel_size: int, stride: int = 1, *, row: bool = False
    ) -> None:
        height, width = (1, kernel_size**2) if row else (kernel_size, kernel_size)
        strides, padding = (1 if row else stride, stride), (height // 2, width // 2)
        super().__init__(before, after, (height, width), strides, padding, bias=False)

    def reset_parameters(self) -> None:
        if not self.weight.is_meta:
            nn.init.kaiming_normal_(self.weight, nonlinearity="relu")

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        padding = [k // 2 for k in self.kernel_size]
        return conv2d(x, self.weight, None, self.stride, padding, addend=addend)


class VolumeConv(nn.Conv3d):
    """`Conv` for volumes."""

    def reset_parameters(self) -> None:
        if not self.weight.is_meta:
            nn.init.kaiming_normal_(self.weight, nonlinearity="relu")

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        return conv3d(x, self.weight, self.stride, [k // 2 for k in self.kernel_size], addend)


def make_conv(
    axes: int, before: int, after: int, kernel_size: int, stride: int = 1, *, dilation: int = 1
) -> nn.Module:
    """A padded convolution without a bias: of a signal as one row, of an image, or of a volume."""
    if dilation > 1:
        plain, edge = nn.Conv3d if axes == 3 else nn.Conv2d, kernel_size // 2 * dilation
        return plain(before, after, kernel_size, stride, edge, dilation, bias=False)
    if axes == 3:
        return VolumeConv(before, after, kernel_size, stride, kernel_size // 2, bias=False)
    return Conv(before, after, kernel_size, stride, row=axes == 1)


class NormReLU(nn.BatchNorm2d):
    """Batch normalisation, then a ReLU. The further arguments are those of `norm_relu`."""

    def forward(
        self,
        x: Tensor,
        shift: Tensor | None = None,
        window: Sequence[int] = (),
        largest: bool = False,
    ) -> Tensor:
        if x.ndim == 5:  # A volume's slices, one below the other, are an image.
            return self.forward(x.flatten(2, 3), shift).unflatten(2, x.shape[2:4])
        mean, variance, batches = self.running_mean, self.running_var, self.num_batches_tracked
        usual = self.affine and self.track_running_stats and x.ndim == 4
        if not usual or self.momentum is None or mean is None or variance is None:
            if shift is None:
                return pooled(super().forward(x).relu_(), window, largest)
            return pooled(super().forward((x + shift[:, None, None]).relu()), window, largest)
        if self.training and batches is not None:
            batches.add_(1)
        vectors = (self.weight, self.bias, mean, variance)
        return norm_relu(
            x, *vectors, self.training, self.momentum, self.eps, shift, window, largest
        )


def normalise_and_pool(norm: nn.Module, pool: nn.Module, x: Tensor) -> Tensor:
    """pool(norm(x)), in one kernel unless somebody has changed either module or is watching it."""
    plain = type(norm) is NormReLU and not has_hooks(norm) and not has_hooks(pool)
    if plain and (window := _window(pool)):
        return norm(x, None, window, type(pool) is nn.MaxPool2d)
    return pool(norm(x))


def _window(pool: Any) -> Sequence[int]:
    """Of a pooling whose windows tile the map. Empty for any other module."""
    if type(pool) not in (nn.MaxPool2d, nn.AvgPool2d) or pool.stride != (size := pool.kernel_size):
        return ()
    usual = all(getattr(pool, name, value) == value for name, value in _PLAIN_POOL.items())
    return () if not usual else (size, size) if isinstance(size, int) else size


def plan_norm(plan: Any, norm: Any, pool: Any, x: Any, border: Sequence[int]) -> Any:
    """`normalise_and_pool` in a plan, within a border of zeros. `pool` may be None."""
    window: Sequence[int] = (1, 1)
    if pool is not None and type(plan.check(pool, *_POOLS)) is not nn.Identity:
        plan.require(window := _window(pool), "a pooling is changed")
    largest = type(pool) is nn.MaxPool2d
    if type(plan.check(norm, NormReLU, nn.Identity)) is nn.Identity:
        plan.require(not largest, "a pooling has no norm")
        norm = None
    return plan.activate(x, norm, window, largest, border)


def _reach(plan: Any, conv: Any) -> list[int]:
    """The padding of a `Conv`."""
    return [size // 2 for size in plan.check(conv, Conv).kernel_size]


class Block(nn.Module):
    """(norm, ReLU, 3x3 convolution) twice, added to the input if `residual`.

    With `max_pool`, the first ReLU's result is pooled by `stride`, and no convolution strides.
    """

    def __init__(
        self,
        before: int,
        after: int,
        stride: int,
        residual: bool,
        axes: int,
        max_pool: bool = False,
    ) -> None:
        super().__init__()
        self.residual = residual
        reshapes = residual and (before != after or stride != 1)
        self.pool: nn.Module = nn.Identity()
        if max_pool and stride > 1:
            window = (1, stride) if axes == 1 else stride
            self.pool, stride = (nn.MaxPool3d if axes == 3 else nn.MaxPool2d)(window), 1
        self.norm1: nn.Module = NormReLU(before)
        self.conv1 = make_conv(axes, before, after, 3, stride)
        self.norm2, self.conv2 = NormReLU(after), make_conv(axes, after, after, 3)
        self.shortcut = make_conv(axes, before, after, 1, stride) if reshapes else None

    def forward(self, x: Tensor) -> Tensor:
        active = normalise_and_pool(self.norm1, self.pool, x)
        inner = self.norm2(self.conv1(active))
        if not self.residual:
            return self.conv2(inner)
        return self.conv2(inner, x if self.shortcut is None else self.shortcut(active))

    def lower(self, plan: Any, x: Any) -> Any:
        """`forward` in a plan."""
        border = _reach(plan, self.conv1)
        active = plan_norm(plan, self.norm1, self.pool, x, border)
        inner = plan.convolve(active, self.conv1.weight, self.conv1.stride)
        inner = plan_norm(plan, self.norm2, None, inner, _reach(plan, self.conv2))
        if self.residual and self.shortcut is not None:
            plan.require(not any(_reach(plan, self.shortcut)), "a shortcut is changed")
            x = plan.convolve(active, self.shortcut.weight, self.shortcut.stride, skip=border)
        addend = x if self.residual else None
        return plan.convolve(inner, self.conv2.weight, self.conv2.stride, addend=addend)


class Activation(nn.Module):
    """The norm and pooling with which a block began, moved to the end of the stage before it."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.norm, self.pool = block.norm1, block.pool
        block.norm1, block.pool = nn.Identity(), nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return normalise_and_pool(self.norm, self.pool, x)

    def lower(self, plan: Any, x: Any) -> Any:
        """`forward` in a plan."""
        return plan_norm(plan, self.norm, self.pool, x, (0, 0))


class Trunk(nn.Module):
    """Images to the output of each stage. Later stages halve the map.

    The outputs are not yet normalised, unless `activate_early` was called.

    Args:
        input_shape: (channels, height, width). A height of 1 is a signal, and stays 1.
            A volume has its depth before them.
        channels: Channels of each stage.
        blocks: In each stage.
        halvings: Stride-2 convolutions ahead of the stages. None: until no side exceeds 48, or
            16 in a volume.
        residual: False removes the shortcuts.
        max_pool: Stages halve the map by max pooling, in place of a stride.

    Attributes:
        axes: 1 for a signal, 2 for an image and 3 for a volume.
        shrink: The factor by which the stem reduces each side.
        maps: The (height, width) of each stage's blocks.
    """

    stem_channels = 16
    # By the number of axes. The stem halves larger inputs, so that the cost stays bounded.
    longest_side: ClassVar[Mapping[int, int]] = {1: 48, 2: 48, 3: 16}

    def __init__(
        self,
        input_shape: Sequence[int],
        channels: Sequence[int],
        blocks: Sequence[int],
        halvings: int | None = None,
        residual: bool = True,
        max_pool: bool = False,
    ) -> None:
        super().__init__()
        if len(blocks) != len(channels):
            raise TorchcapsError(f"blocks must be {len(channels)} numbers; got {list(blocks)}")
        check_positive(**{f"blocks[{i}]": count for i, count in enumerate(blocks)})
        row = len(input_shape) == 3 and input_shape[1] == 1
        sides = input_shape[2:] if row else input_shape[1:]
        self.axes = axes = len(sides)
        if halvings is None:
            halvings = max(0, math.ceil(math.log2(max(sides) / self.longest_side[axes])))
        if not 0 <= halvings <= math.log2(max(sides)):
            raise TorchcapsError(
                f"halvings must be from 0 to {int(math.log2(max(sides)))} for these images; "
                f"got {halvings}"
            )
        self.shrink, self.plans = 2**halvings, Plans()
        # Zeros surround the image until the last map's sides are even, and at least 2.
        unit = self.shrink * 2 ** len(channels)
        gaps = [-side % unit for side in sides]
        self._padding = [edge for gap in reversed(gaps) for edge in (gap // 2, gap - gap // 2)]
        first = [(side + gap) // self.shrink for side, gap in zip(sides, gaps, strict=True)]
        self.maps = [
            (1,) * row + tuple(side >> stage for side in first) for stage in range(len(channels))
        ]

        before = self.stem_channels
        stem: list[Any] = [make_conv(axes, input_shape[0], before, 3, 2 if halvings else 1)]
        for _ in range(1, halvings):
            stem += [NormReLU(before), make_conv(axes, before, before, 3, 2)]
        self.stem = nn.Sequential(*stem)
        self.stages = nn.ModuleList()
        for stage, (after, count) in enumerate(zip(channels, blocks, strict=True)):
            rest = (Block(after, after, 1, residual, axes) for _ in range(count - 1))
            opening = Block(before, after, 2 if stage else 1, residual, axes, max_pool)
            self.stages.append(nn.Sequential(opening, *rest))
            before = after
        if not stem[0].weight.is_meta:
            self._initialise(input_shape[0], residual)
        self._floats = math.prod(first) * self.stem_channels * self.shrink ** len(sides) + sum(
            math.prod(size) * width * count
            for size, width, count in zip(self.maps, channels, blocks, strict=True)
        )

    def _initialise(self, input_channels: int, residual: bool) -> None:
        """For a subclass that changes the layers' own initial weights."""

    def activate_early(self) -> None:
        """Let each stage but the last give its map as the next one's convolutions read it."""
        stages: Any = self.stages
        for stage, following in pairwise(stages):
            stage.append(Activation(following[0]))

    def forward(self, images: Tensor) -> list[Tensor]:
        if maps := self.plans.replay(self, images, plan_trunk):
            return [one.permute(0, 3, 1, 2) for one in maps]
        if any(self._padding):
            images = pad(images, self._padding)
        x = _channels_last(self.stem(_channels_last(images)))
        return [x := stage(x) for stage in self.stages]

    def working_bytes(self, batch_size: int) -> int:
        """A block keeps four maps for backward, and the tiled convolutions about as much again."""
        return 4 * 10 * batch_size * self._floats


def _channels_last(maps: Tensor) -> Tensor:
    if in_func_transform():  # `vmap` knows no memory formats.
        return maps
    layout = torch.channels_last if maps.ndim == 4 else torch.channels_last_3d
    return maps.contiguous(memory_format=layout)


def plan_trunk(plan: Any, trunk: Any, images: Any) -> list[Any]:
    """`Trunk.forward` in a plan."""
    plan.check(trunk, Trunk, *Trunk.__subclasses__())
    plan.require(type(trunk).forward is Trunk.forward and trunk.axes < 3, "its trunk is another")
    first, *rest = plan.check(trunk.stem, nn.Sequential)
    plan.require(len(rest) % 2 == 0, "its stem is changed")
    (tall, wide), edges = _reach(plan, first), [*trunk._padding, 0, 0]
    x = plan.pixels(
        images, [edge + more for edge, more in zip(edges, (wide, wide, tall, tall), strict=False)]
    )
    x = plan.convolve(x, first.weight, first.stride)
    for norm, conv in zip(rest[::2], rest[1::2], strict=True):
        x = plan_norm(plan, norm, None, x, _reach(plan, conv))
        x = plan.convolve(x, conv.weight, conv.stride)
    maps = []
    for stage in plan.check(trunk.stages, nn.ModuleList):
        plan.require(len(plan.check(stage, nn.Sequential)), "a stage is empty")
        for block in stage:
            x = plan.check(block, Block, Activation).lower(plan, x)
        maps.append(x)
    return maps
