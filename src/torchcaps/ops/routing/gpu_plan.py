"""Which Triton kernels take a routing problem, and in what tiles. This file needs no Triton.

A configuration is what the kernels are compiled for. The batch, the number of children, the size
of the input and the routing's settings are run-time values, and change nothing here.
"""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchcaps.ops.routing.call import RouteCall
from torchcaps.ops.routing.windows import Window

# Capsules, weight, gate, bias and scale.
Inputs = tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None]

MOST_DIM = 128
MOST_PARENTS = 65535  # a grid's second axis
_MOST_SHARED_FLOATS = 4096  # of a window's parents, which one program holds in registers
_MOST_SHARED_PARENTS = 128


class Configuration(NamedTuple):
    """Everything that selects compiled code."""

    device: torch.device
    capsules_dtype: torch.dtype
    weight_dtype: torch.dtype
    shared: bool
    axes: int
    out_caps: int
    out_dim: int
    in_dim: int
    gated: bool
    biased: bool
    scaled: bool


def configuration_of(call: RouteCall, extended: bool = False) -> Configuration:
    """What selects compiled code. `extended` says that a vote bias will add a component."""
    # Under torch.compile, `index` makes these sizes constants.
    out_caps, out_dim, in_dim = (operator.index(size) for size in call.weight.shape[-3:])
    return Configuration(
        device=call.capsules.device,
        capsules_dtype=call.capsules.dtype,
        weight_dtype=torch.float32 if extended else call.weight.dtype,
        shared=call.weight.ndim == 3,
        axes=len(call.stride),
        out_caps=out_caps,
        out_dim=out_dim,
        in_dim=in_dim + extended,
        gated=call.gate is not None,
        biased=call.bias is not None,
        scaled=call.scale is not None,
    )


@dataclass(frozen=True, eq=False)  # hashed by identity at every launch
class Plan:
    """A configuration's compile-time sizes. Capitals are tile sizes, which are powers of two."""

    by_window: bool  # the kernels of `gpu_shared`, or else those of `gpu_own`
    shared: bool
    axes: int
    out_caps: int
    out_dim: int
    in_dim: int
    OUT_DIM: int
    IN_DIM: int
    CHILDREN: int
    PARENTS: int
    ROWS: int  # windows
    COMPONENTS: int  # of the parents, in one step of a product with shared weights
    warps: int
    stages: int
    precision: str = "tf32x3"  # three TF32 products are about as exact as one in float32


class WindowLayout(NamedTuple):
    """Where windows lie in a contiguous (batch, *space, types), counted in capsules.

    Windows of all examples are numbered as `rows`; a dense layer has one for each example.
    """

    rows: int
    children: int
    steps: tuple[int, ...]  # read by `gpu_common.starts` and `gpu_common.offsets`


def misfit(out_caps: int, out_dim: int, in_dim: int, axes: int) -> str | None:
    """Why no kernel takes these sizes, or None if one does."""
    if max(in_dim, out_dim) > MOST_DIM:
        return f"GPU kernels hold capsules of up to {MOST_DIM} components, a vote bias being one"
    if 2 * min(in_dim, out_dim) > MOST_DIM:  # It takes 112 KiB of shared memory; sm_86 has 99.
        return f"GPU kernels need children or parents of at most {MOST_DIM // 2} components"
    if out_caps > MOST_PARENTS:
        return f"GPU kernels route to at most {MOST_PARENTS} parents"
    return "GPU kernels take windows of at most two axes" if axes > 2 else None


@functools.cache
def plan_for(configuration: Configuration) -> Plan:
    """Choose kernels and tiles. A tile's side is at least 16 where a product sums over it."""
    shared, axes, out_caps, out_dim, in_dim = sizes = configuration[3:8]
    parents, wide_out, wide_in = (_tile(size, 16) for size in (out_caps, out_dim, in_dim))
    held = parents * max(wide_in, wide_out)
    if shared and parents <= _MOST_SHARED_PARENTS and held <= _MOST_SHARED_FLOATS:
        # A convolution has many small windows, and a dense layer few large ones.
        warps = 8 if held > 2048 else 2 if axes and held <= 512 else 4
        children = max(16, min(512 * warps, 2048) // max(parents, wide_in))
        components = min(wide_out, max(1, 1024 * warps // (parents * wide_in)))
        return Plan(True, *sizes, wide_out, wide_in, children, parents, 64, components, warps, 1)
    wide_in = _tile(in_dim, 4)
    children = max(1, 32 // wide_in)
    rows = 64 if max(wide_in, wide_out) <= 32 else 32
    return Plan(False, *sizes, wide_out, wide_in, children, 8, rows, 0, 4, 2)


@functools.cache
def for_weights(plan: Plan) -> Plan:
    """Tiles for the gradient of own weights, whose rows are the children's components.

    Hopper's wide product needs 64 of them. At 8 components that halves this kernel's
    instructions, while the other kernels would spill registers.
    """
    return replace(plan, CHILDREN=max(1, 64 // plan.IN_DIM))


@functools.lru_cache(maxsize=1024)
def layout_of(
    shape: Sequence[int], kernel_size: Sequence[int], stride: Sequence[int]
) -> WindowLayout:
    """The windows of padded capsules of this shape. Missing axes count as axes of size one."""
    batch, *space, types, _ = shape
    ones = (1,) * (2 - len(space))
    height, width = *ones, *space
    window = Window((*ones, *kernel_size), (*ones, *stride), (0, 0))
    down, across = window.output_size((height, width))
    line = width * types
    starts = (down * across, across, height * line, window.stride[0] * line)
    steps = (*starts, window.stride[1] * types, window.kernel_size[1] * types, line)
    return WindowLayout(batch * down * across, math.prod(kernel_size) * types, steps)


def _tile(size: int, least: int) -> int:
    return max(least, 1 << (size - 1).bit_length())
