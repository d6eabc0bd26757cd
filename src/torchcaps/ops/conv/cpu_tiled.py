"""The tiled convolution on the CPU: transform, multiply, transform back.

Inputs and weights are transformed into one plane per pair of points, each plane a matrix whose
rows are tiles (or output channels) and whose columns are phases times input channels. The central
products are then batched matrix products. Backward keeps both sets of planes and
runs the same three transforms transposed. Activations are channels-last throughout. The products
of many tiles are made and used block by block, and so stay in cache.
"""

import functools
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.ops.conv.cpu_products import multiply
from torchcaps.ops.conv.cpu_transform import Addresses, Transform
from torchcaps.ops.conv.matrices import matrices
from torchcaps.ops.conv.plan import Axis
from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import round_up
from torchcaps.ops.kernels.layouts import transposed
from torchcaps.ops.kernels.simd import LANES

_BLOCK_FLOATS = 1 << 21  # of products
_FEWEST_TILES = 256  # in a block, to repay reading the weights


class TiledConv:
    """The tables for one shape of convolution. They never change, so calls share them."""

    def __init__(
        self, batch: int, in_channels: int, out_channels: int, down: Axis, across: Axis
    ) -> None:
        self.batch, self.down, self.across = batch, down, across
        self.in_channels, self.out_channels = in_channels, out_channels
        self.wide_in, self.wide_out = round_up(in_channels, LANES), round_up(out_channels, LANES)
        per_image = down.tiles * across.tiles
        self.tiles, self.depth = batch * per_image, down.phases * across.phases * self.wide_in
        rows, columns = matrices(down), matrices(across)

        # Planes at infinity lack the short phases. Sorted by their number of phases, the planes
        # fall into runs that are one batched product each.
        pair = rows.point[:, None] * across.points + columns.point
        phases = np.bincount(pair.ravel())
        plane = np.argsort(np.argsort(-phases, kind="stable"))
        self.planes = len(plane)
        self.runs = [
            (slice(plane[phases == n].min(), plane[phases == n].max() + 1), int(n) * self.wide_in)
            for n in np.unique(phases)
        ]
        earlier = np.tril(pair.reshape(-1, 1) == pair.ravel(), -1).sum(1).reshape(pair.shape)
        column = earlier * self.wide_in

        image = _image_layout(down, across, self.wide_in, inputs=True)
        planes = _layout(plane[pair] * self.tiles * self.depth + column, per_image, self.depth)
        tall, wide = (
            np.pad(one.input, ((0, 0), (0, span - one.input.shape[1])))
            for one, span in zip((rows, columns), image.elements.shape, strict=True)
        )
        self.input = Transform.of(tall, wide, image, planes, self.wide_in)

        taps = np.arange(down.kernel * across.kernel).reshape(down.kernel, -1) * self.wide_in
        kernel = _layout(taps, 1, taps.size * self.wide_in)._replace(transposed=True)
        planes = _layout(plane[pair] * self.wide_out * self.depth + column, 1, self.depth)
        self.weight = Transform.of(rows.weight, columns.weight, kernel, planes, self.wide_in)

        image = _image_layout(down, across, self.wide_out, inputs=False)
        all_tiles = image.items.repeat(batch, 1)
        all_tiles[:, 0] += torch.arange(self.tiles, device="cpu") // per_image * image.group
        image = image._replace(items=all_tiles)
        most = max(_FEWEST_TILES, _BLOCK_FLOATS // (self.planes * self.wide_out))
        self.block = min(self.tiles, most)
        places = plane.reshape(down.points, -1) * self.block * self.wide_out
        planes = _layout(places, self.block, self.wide_out)
        output = Transform.of(rows.output.T, columns.output.T, planes, image, self.wide_out)
        edges = pairwise([*range(0, self.tiles, self.block), self.tiles])
        self.blocks = [(slice(*ends), output.of_items(*ends)) for ends in edges]

    def forward(self, images: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The result as (batch, height, width, channels), then the planes of both arguments."""
        image_planes = workspace.empty(self.planes, self.tiles, self.depth)
        self.input.apply(_channels_last(images, self.wide_in), image_planes, self.batch)
        spare = (0, self.wide_in - self.in_channels, 0, self.wide_out - self.out_channels)
        weight = pad(weight, (0, 0, 0, 0, *spare)) if any(spare) else weight
        weight_planes = workspace.empty(self.planes, self.wide_out, self.depth)
        self.weight.apply(weight.contiguous(), weight_planes, self.wide_out)
        products = workspace.empty(self.planes, self.block, self.wide_out)
        out = workspace.empty(self.batch, self.down.outputs, self.across.outputs, self.wide_out)
        for tiles, output in self.blocks:
            for run, depth in self.runs:
                left, right = image_planes[run, tiles, :depth], weight_planes[run, :, :depth]
                multiply(products[run, : left.shape[1]], left, right.mT)
            output.apply(products, out, 1)
        if self.wide_out > self.out_channels:  # A view could not be changed in place.
            out = out[..., : self.out_channels].clone(memory_format=torch.contiguous_format)
        return out, image_planes, weight_planes

    def backward(
        self, grad: Tensor, image_planes: Tensor, weight_planes: Tensor, wanted: Sequence[bool]
    ) -> tuple[Tensor, Tensor]:
        """The gradients of the images, channels-last, and of the weight. Empty if not wanted."""
        products = workspace.empty(self.planes, self.block, self.wide_out)
        grad = _channels_last(grad.permute(0, 3, 1, 2), self.wide_out)
        of_images = workspace.empty(*image_planes.shape) if wanted[0] else image_planes
        of_weight = workspace.empty(*weight_planes.shape) if wanted[1] else weight_planes
        for tiles, output in self.blocks:
            output.adjoint().apply(grad, products, 1)
            for run, depth in self.runs:
                left, later = products[run, : tiles.stop - tiles.start], tiles.start > 0
                if wanted[0]:
                    multiply(of_images[run, tiles, :depth], left, weight_planes[run, :, :depth])
                if wanted[1]:
                    right = image_planes[run, tiles, :depth]
                    multiply(of_weight[run, :, :depth], left.mT, right, add=later)
        grad_images, grad_weight = grad.new_empty(0), grad.new_empty(0)
        if wanted[0]:
            out = workspace.empty(self.batch, self.down.size, self.across.size, self.wide_in)
            self.input.adjoint().apply(of_images, out, self.batch, overlap=self.tiles > self.batch)
            grad_images = out[..., : self.in_channels].contiguous()
        if wanted[1]:
            out = workspace.empty(self.wide_out, self.wide_in, self.down.kernel, self.across.kernel)
            self.weight.adjoint().apply(of_weight, out, self.wide_out)
            grad_weight = out[: self.out_channels, : self.in_channels].contiguous()
        return grad_images, grad_weight


prepared = functools.lru_cache(maxsize=64)(TiledConv)


def _channels_last(tensor: Tensor, wide: int) -> Tensor:
    """(batch, channels, height, width) to a contiguous (batch, height, width, wide)."""
    moved = tensor.permute(0, 2, 3, 1)
    if not moved.is_contiguous():
        moved = transposed(tensor.flatten(2)).view(moved.shape)
    return pad(moved, (0, wide - moved.shape[-1])) if wide > moved.shape[-1] else moved


def _layout(elements: np.ndarray, items: int, stride: int) -> Addresses:
    """Whole items, `stride` floats apart."""
    table = [(item * stride, 0, elements.shape[0], 0, elements.shape[1]) for item in range(items)]
    return Addresses(_table(elements), _table(table), items * stride)


def _image_layout(down: Axis, across: Axis, channels: int, *, inputs: bool) -> Addresses:
    """The tiles of a channels-last image, clipped at its edges."""

    def tiles(axis: Axis) -> tuple[int, int, list[tuple[int, int, int]]]:
        size, span = (axis.size, axis.span) if inputs else (axis.outputs, axis.tile)
        step, before = (axis.tile * axis.stride, axis.padding) if inputs else (axis.tile, 0)
        if axis.tiles == 1:  # Backward must also write the pixels that no window reaches.
            span = max(span, before + size)
        starts = [tile * step - before for tile in range(axis.tiles)]
        return size, span, [(start, max(0, -start), min(span, size - start)) for start in starts]

    (height, tall, rows), (width, wide, columns) = tiles(down), tiles(across)
    elements = (np.arange(tall)[:, None] * width + np.arange(wide)) * channels
    table = [((y * width + x) * channels, *ys, *xs) for y, *ys in rows for x, *xs in columns]
    return Addresses(_table(elements), _table(table), height * width * channels)


def _table(values: np.ndarray | Sequence[Sequence[int]]) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.int64))
