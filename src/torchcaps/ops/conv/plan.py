"""How a convolution is cut into Winograd tiles, and whether that pays. Arithmetic on shapes only.

A kernel of stride s splits into s phases, each a stride-1 convolution with at most
ceil(kernel / s) taps. Winograd's F(m, taps) gives m outputs of each phase from m + taps - 1
products. For CapsNet's 9 taps at stride 2 that is 10 + 9 products for 6 outputs instead of 54,
and in two dimensions 361 instead of 2,916.
"""

from collections.abc import Sequence
from typing import NamedTuple

MOST_POINTS = 10  # float32 error is about 1e-5 here, and each further point triples it

# What moving a float through a transform and through memory costs, in multiply-adds of a large
# matrix product. Fitted to forward and backward times on two AVX2 cores.
_WEIGHT_COST = 50
_WEIGHT_COST_WITH_BACKWARD = 15  # lower, since the direct backward is slow with large weights too
_ACTIVATION_COST = 50
_VECTOR_COST = 32  # starting on a vector of channels costs as much as this many more of them
_CALL_COST = 2e7
_MARGIN = 0.8  # the estimate must be below this share of the direct convolution's


class Axis(NamedTuple):
    """The tiling of one spatial axis. `tile` is the number of outputs in a tile."""

    size: int
    kernel: int
    stride: int
    padding: int
    tile: int

    @property
    def outputs(self) -> int:
        return (self.size + 2 * self.padding - self.kernel) // self.stride + 1

    @property
    def tiles(self) -> int:
        return -(-self.outputs // self.tile)

    @property
    def span(self) -> int:
        """The inputs that a tile reads."""
        return (self.tile - 1) * self.stride + self.kernel

    @property
    def phases(self) -> int:
        return min(self.stride, self.kernel)

    @property
    def taps(self) -> int:
        return -(-self.kernel // self.stride)

    @property
    def points(self) -> int:
        return self.tile + self.taps - 1

    @property
    def products(self) -> int:
        """Per tile, over all phases. A phase that is one tap short needs one point fewer."""
        return self.phases * (self.tile - 1) + self.kernel


def tiling(
    images: Sequence[int], weight: Sequence[int], stride: Sequence[int], padding: Sequence[int]
) -> tuple[Axis, Axis] | None:
    """The tiling with the fewest products, or None where a phase has too many taps."""
    axes = []
    for index in range(2):
        first = Axis(images[2 + index], weight[2 + index], stride[index], padding[index], 1)
        if first.taps > MOST_POINTS:
            return None
        best = first
        for tile in range(2, MOST_POINTS - first.taps + 2):
            axis = Axis(first.size, first.kernel, first.stride, first.padding, tile)
            if axis.tiles * axis.products < best.tiles * best.products:
                best = axis
        axes.append(best)
    return axes[0], axes[1]


def pays(
    images: Sequence[int], weight: Sequence[int], down: Axis, across: Axis, backward: bool
) -> bool:
    """Whether the tiled convolution is expected to beat the direct one clearly."""
    outputs = images[0] * down.outputs * across.outputs
    direct = outputs * down.kernel * across.kernel * weight[0] * weight[1]
    if backward and weight[0] >= 4 * weight[1]:
        direct += direct // 2  # Torch is slow to carry a gradient back to far fewer channels.
    out_channels, in_channels = (weight[0] + 15) // 16 * 16, (weight[1] + 15) // 16 * 16
    tiles = images[0] * down.tiles * across.tiles
    products, points = down.products * across.products, down.points * across.points
    passes = tiles + (_WEIGHT_COST_WITH_BACKWARD if backward else _WEIGHT_COST)
    moved = products * (in_channels + _VECTOR_COST) + points * (out_channels + _VECTOR_COST)
    tiled = passes * products * in_channels * out_channels + _ACTIVATION_COST * tiles * moved
    return tiled + _CALL_COST < _MARGIN * direct
