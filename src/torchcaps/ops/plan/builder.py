"""Turns layers into the calls of a `Program`, with their weights as the kernels read them.

Maps are (height, width, channels). A convolution reads one with its padding as a border of zeros.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchcaps.ops.conv import cpu_winograd
from torchcaps.ops.conv.cpu_panels import to_panels
from torchcaps.ops.conv.cpu_planes import to_planes
from torchcaps.ops.kernels.launch import round_up
from torchcaps.ops.kernels.simd import HALF, LANES
from torchcaps.ops.plan import UnplannableError, cpu_capsules, cpu_maps
from torchcaps.ops.plan.program import Buffer, Call, Each, Program

_Module = TypeVar("_Module", bound=nn.Module)
_Pair = Sequence[int]
_GROUP = 4  # examples. More would share the reading of weights, but push the maps out of the cache.


class Builder:
    """Each method that takes a buffer adds calls, and returns the buffer that they fill.

    Attributes:
        input: (channels, height, width).
        modules: All that `check` has seen.
    """

    def __init__(self, shape: Sequence[int]) -> None:
        self.input = Buffer(tuple(shape))
        self.modules: list[nn.Module] = []
        self._calls: list[Call] = []

    def check(self, module: Any, *types: type[_Module]) -> _Module:
        """Make the plan depend on a module, which must do what one of `types` does and no more."""
        self.require(isinstance(module, nn.Module), "a layer is missing")
        self.modules.append(module)
        name = type(module).__name__
        self.require(type(module) in types and "forward" not in vars(module), f"it has a {name}")
        self.require(not module.training, f"a {name} is training")
        loose = any(isinstance(one, Tensor) for one in vars(module).values())
        self.require(not loose, f"a {name} holds a tensor that is no parameter or buffer")
        for tensor in module.parameters(recurse=False):
            self._check_tensor(tensor)
        return module

    def _check_tensor(self, tensor: Tensor) -> None:
        plain = type(tensor) in (Tensor, nn.Parameter) and tensor.is_contiguous()
        self.require(plain and tensor.is_cpu and tensor.dtype == torch.float32, "a weight is odd")

    def require(self, condition: object, otherwise: str) -> None:
        if not condition:
            raise UnplannableError(otherwise)

    def program(self, results: Sequence[Buffer], weights: Sequence[Tensor]) -> Program:
        return Program(self._calls, [self.input, *results], _GROUP, weights)

    def pixels(self, images: Buffer, edges: Sequence[int]) -> Buffer:
        """The input as a map, with zeros to its left, right, top and bottom."""
        (channels, height, width), (left, right, top, bottom) = images.shape, edges
        out = Buffer((top + height + bottom, left + width + right, channels))
        sizes = (*images.shape, *out.shape[:2], top, left)
        self._calls.append((cpu_maps.pixels, (Each(), images, out, *sizes)))
        return out

    def activate(
        self, x: Buffer, norm: nn.BatchNorm2d | None, window: _Pair, largest: bool, border: _Pair
    ) -> Buffer:
        """Normalise, rectify and pool. Without a norm, only average."""
        height, width, channels = x.shape
        table, floor = (
            torch.tensor([[0], [1], [0]], dtype=torch.float32, device="cpu").repeat(1, channels),
            -math.inf,
        )
        if norm is not None:
            table, floor = self._coefficients(norm, channels), 0.0
        sides = height // window[0], width // window[1]
        out = Buffer((sides[0] + 2 * border[0], sides[1] + 2 * border[1], channels))
        arguments = (Each(), x, out, table, *x.shape, *window, largest, *border, floor)
        self._calls.append((cpu_maps.activate, arguments))
        return out

    def _coefficients(self, norm: nn.BatchNorm2d, channels: int) -> Tensor:
        mean, variance = norm.running_mean, norm.running_var
        self.require(norm.affine and mean is not None, "a norm lacks its weights or moments")
        assert mean is not None
        assert variance is not None
        for vector in (mean, variance, norm.weight, norm.bias):
            self._check_tensor(vector)
            self.require(vector.shape == (channels,), "a norm does not fit")
        return torch.stack([mean, norm.weight * (variance + norm.eps).rsqrt(), norm.bias])

    def convolve(
        self,
        x: Buffer,
        weight: Tensor,
        stride: _Pair,
        *,
        skip: _Pair = (0, 0),
        addend: Buffer | None = None,
    ) -> Buffer:
        """Without padding, and without the rows and columns to `skip` on each side."""
        filters, channels, *kernel = weight.shape
        self.require(filters % LANES == 0, f"channels are no multiple of {LANES}")
        height, width = ((x.shape[i] - 2 * skip[i] - kernel[i]) // stride[i] + 1 for i in range(2))
        out = Buffer((height, width, filters))
        fits = channels == x.shape[2] and min(height, width) > 0
        self.require(fits and (addend or out).shape == out.shape, "a convolution does not fit")
        if (*kernel, *stride, *skip, channels % LANES) == (3, 3, 1, 1, 0, 0, 0):
            blocks = cpu_winograd.Blocks(height, width, channels, filters)
            # A copy, as a plan that kept a buffer of the workspace would stop a tape from playing.
            planes = to_planes(weight, backward=False).clone()
            scratch = Buffer((blocks.floats,), False)
            maps = (x, planes, out, addend, None, None)
            arguments = blocks.arguments(Each(blocks.strips), 1, scratch, maps, 0)
            self._calls.append((cpu_winograd.kernel, arguments))
            return out
        panels = to_panels(weight.permute(2, 3, 1, 0).flatten(0, 2))
        sizes = (*x.shape, *out.shape, *kernel, *stride, *skip)
        self._calls.append((cpu_maps.convolve, (Each(), x, out, addend, panels, *sizes)))
        return out

    def excite(self, x: Buffer, first: nn.Linear, second: nn.Linear) -> Buffer:
        """One number: the sigmoid of two dense layers, with a ReLU between, on the map's mean."""
        channels, hidden = x.shape[2], len(first.weight)
        weights = (first.weight, first.bias, second.weight, second.bias)
        shapes = [getattr(one, "shape", None) for one in weights]
        self.require(shapes == [(hidden, channels), (hidden,), (1, hidden), (1,)], "SE is changed")
        out, mean = Buffer((1,)), Buffer((channels,), False)
        sizes = (math.prod(x.shape[:2]), channels, hidden)
        self._calls.append((cpu_capsules.excite, (Each(), x, out, mean, *sizes, *weights)))
        return out

    def squash(self, x: Buffer, bias: Tensor, dim: int, constant: float) -> Buffer:
        """A map plus a bias as (children, dim)."""
        self.require(bias.shape == x.shape[2:] and len(bias) % dim == 0, "a bias does not fit")
        out = Buffer((math.prod(x.shape) // dim, dim))
        sizes = (Each(math.prod(x.shape[:2])), x.shape[2], dim)
        self._calls.append((cpu_capsules.squash, (x, out, bias, *sizes, float(constant))))
        return out

    def joined(self, classes: int, dim: int) -> Buffer:
        """Room for class capsules, whose components `route` fills."""
        return Buffer((classes, dim))

    def route(
        self,
        x: Buffer,
        weight: Tensor,
        iterations: int,
        constant: float,
        gain: Buffer | None,
        out: Buffer,
        start: int,
    ) -> None:
        """Put the parents of dynamic routing, times `gain`, into `out` from component `start`."""
        (children, in_dim), (*own, classes, dim, _) = x.shape, weight.shape
        fits = own in ([], [children]) and (classes, weight.shape[-1]) == (out.shape[0], in_dim)
        self.require(fits and start + dim <= out.shape[1], "a capsule layer does not fit")
        if own or in_dim % HALF:
            kernel, wide = cpu_capsules.route, round_up(classes, LANES)
            turned = weight.expand(children, -1, -1, -1).transpose(-1, -3)
            absent = pad(weight.new_zeros(classes), (0, wide - classes), value=-math.inf)
            constants = pad(turned, (0, wide - classes)).contiguous(), absent
            floats = (children + 2) * (dim + 1) * wide
        else:
            kernel, wide = cpu_capsules.route_shared, round_up(children, LANES)
            constants = weight, pad(weight.mT, (0, -dim % LANES)).contiguous()
            floats = (in_dim + classes) * wide + 2 * classes * in_dim + round_up(dim, LANES)
        sizes = (children, in_dim, classes, dim, iterations, out.shape[1], start, wide)
        arguments = (x, out, gain, *constants, Buffer((floats,), False), float(constant), *sizes)
        self._calls.append((kernel, (Each(), *arguments)))
