"""The step between two sweeps over children that share their matrices. See `cpu_shared`.

A task owns one parent, and so the gradients of its matrix and bias. A parent's `tall` components
and a child's `wide` ones are both padded to a multiple of `HALF`.
"""

from typing import Any

from numba import types

from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.matmul import matmul
from torchcaps.ops.kernels.simd import FLOATS, HALF, floats, load_half, real, splat_half, store
from torchcaps.ops.kernels.subroutines import subroutine, typed_subroutine
from torchcaps.ops.squash.cpu import squash_one

BLOCK = 128  # windows that go through a whole step while they are in cache
# Positions of the arguments that both kernels take. Turned: each matrix transposed. Before: the V
# that the iteration starts from. The parents come with their strides.
_OUT_CAPS, _LEAKY, _WINDOWS, _TALL, _WIDE, _WEIGHT, _TURNED, _SCALE, _BIAS, _CONSTANT = range(10)
_POOLED, _TOTAL, _BEFORE, _QUERY, _PARENTS, _PARENT_STRIDE, _WINDOW_STRIDE = range(10, 17)
_GRAD_QUERY, _AFTER, _GRAD_POOLED, _GRAD_WEIGHT, _GRAD_BIAS, _SCRATCH = range(17, 23)


@typed_subroutine(types.void(FLOATS, types.float32, types.int64, types.int64))
def _update(out: Any, factor: float, addend: int, count: int) -> None:
    """out = factor out + addend, which is an address, or 0."""
    for at in range(0, count, HALF):
        value = load_half(out + at) * splat_half(factor)
        store(out + at, value + load_half(floats(addend) + at) if addend else value)


@subroutine()
def _scale(args: Any, window: int) -> float:
    """In the first iteration all parents pool alike, and each takes a share of the one result."""
    share = 1.0 if args[_BEFORE] else 1 / (args[_OUT_CAPS] + args[_LEAKY])
    return share * floats(args[_SCALE])[window] if args[_SCALE] else share


@Kernel
def advance(first: int, last: int, args: Any) -> None:
    """From the pooled children to s and the parents, plus V if a query is wanted of that sum."""
    windows, tall, wide, stride = args[_WINDOWS], args[_TALL], args[_WIDE], args[_WINDOW_STRIDE]
    for j in range(first, last):
        weight = (floats(args[_WEIGHT]) + j * tall * wide, wide)
        turned = (floats(args[_TURNED]) + j * tall * wide, tall)
        bias = args[_BIAS] + 4 * j * tall if args[_BIAS] else 0
        for start in range(0, windows, BLOCK):
            count, row = min(BLOCK, windows - start), j * windows + start
            pooled = floats(args[_POOLED]) + (row if args[_BEFORE] else start) * wide
            total = floats(args[_TOTAL]) + row * tall
            parents = floats(args[_PARENTS]) + (j * args[_PARENT_STRIDE] + start * stride)
            matmul((total, tall), (pooled, wide, 1), turned, (count, tall, wide), False)
            for i in range(count):
                _update(total + i * tall, _scale(args, start + i), bias, tall)
            for i in range(count):
                squash_one(parents + i * stride, total + i * tall, 0, real(args[_CONSTANT]), tall)
            if args[_QUERY]:
                if args[_BEFORE]:
                    _update(parents, 1.0, args[_BEFORE] + 4 * row * tall, count * tall)
                query = (floats(args[_QUERY]) + row * wide, wide)
                matmul(query, (parents, tall, 1), weight, (count, wide, tall), False)


@Kernel
def retreat(first: int, last: int, args: Any) -> None:
    """From the parents' gradient to the pooled children's, and to the iteration's query again.

    Given the gradient of the next iteration's query, it first adds that of V to the parents'.
    """
    windows, tall, wide, stride = args[_WINDOWS], args[_TALL], args[_WIDE], args[_WINDOW_STRIDE]
    later = args[_GRAD_QUERY] != 0
    for j in range(first, last):
        weight = (floats(args[_WEIGHT]) + j * tall * wide, wide)
        turned = (floats(args[_TURNED]) + j * tall * wide, tall)
        grads = args[_SCRATCH] + 4 * j * (BLOCK + wide) * tall
        part = grads + 4 * BLOCK * tall  # A block's own sum rounds less than a long one.
        for start in range(0, windows, BLOCK):
            count, row = min(BLOCK, windows - start), j * windows + start
            pooled = floats(args[_POOLED]) + (row if args[_BEFORE] else start) * wide
            parents = args[_PARENTS] + 4 * (j * args[_PARENT_STRIDE] + start * stride)
            to_children, to_weight = (count, wide, tall), (tall, wide, count)
            if later:
                asked, after = floats(args[_GRAD_QUERY]) + row * wide, floats(args[_AFTER])
                matmul((floats(parents), tall), (asked, wide, 1), turned, (count, tall, wide), True)
                running = (after + row * tall, 1, tall)
                matmul((floats(part), wide), running, (asked, wide), to_weight, False)
            for i in range(count):
                grad, total = floats(grads) + i * tall, floats(args[_TOTAL]) + (row + i) * tall
                squash_one(grad, total, parents + 4 * i * stride, real(args[_CONSTANT]), tall)
                if args[_BIAS]:
                    _update(floats(args[_GRAD_BIAS]) + j * tall, 1.0, grads + 4 * i * tall, tall)
                _update(grad, _scale(args, start + i), 0, tall)
            matmul((floats(part), wide), (floats(grads), 1, tall), (pooled, wide), to_weight, later)
            _update(floats(args[_GRAD_WEIGHT]) + j * tall * wide, 1.0, part, tall * wide)
            out = (floats(args[_GRAD_POOLED]) + row * wide, wide)
            matmul(out, (floats(grads), tall, 1), weight, to_children, False)
            if args[_BEFORE]:
                running = (floats(args[_BEFORE]) + row * tall, tall, 1)
                matmul(
                    (floats(args[_QUERY]) + row * wide, wide), running, weight, to_children, False
                )
