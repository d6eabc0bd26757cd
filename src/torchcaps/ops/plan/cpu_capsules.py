"""A plan's kernels for capsules. They take one example at a time, with its classes in the lanes."""

import math
from typing import Any

from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.matmul import matmul
from torchcaps.ops.kernels.simd import (
    LANES,
    exp,
    floats,
    lane_max,
    lane_sum,
    load,
    maximum,
    real,
    splat,
    sqrt,
    store,
)
from torchcaps.ops.kernels.subroutines import subroutine


@Kernel
def excite(first: int, last: int, args: Any) -> None:
    mean, pixels, channels = floats(args[3]), args[4], args[5]
    for example in range(args[0]):
        x = floats(args[1]) + example * pixels * channels
        for channel in range(0, channels, LANES):
            total = splat(0)
            for pixel in range(pixels):
                total = total + load(x + (pixel * channels + channel))
            store(mean + channel, total / splat(pixels))
        logit = 0.0 + floats(args[10])[0]
        for unit in range(args[6]):
            total, weight = splat(0), floats(args[7]) + unit * channels
            for channel in range(0, channels, LANES):
                total = total + load(weight + channel) * load(mean + channel)
            value = lane_sum(total) + floats(args[8])[unit]
            logit += 0.0 if value < 0 else value * floats(args[9])[unit]
        floats(args[2])[example] = 1 / (1 + math.exp(-logit))


@Kernel
def squash(first: int, last: int, args: Any) -> None:
    channels, dim, constant = args[4], args[5], real(args[6])
    for pixel in range(args[3]):
        for start in range(0, channels, dim):
            x, bias = floats(args[0]) + (pixel * channels + start), floats(args[2]) + start
            square, out = 0.0, floats(args[1]) + (pixel * channels + start)
            for at in range(dim):
                square += (x[at] + bias[at]) * (x[at] + bias[at])
            factor = math.sqrt(square) / (constant + square)
            for at in range(dim):
                out[at] = (x[at] + bias[at]) * factor


@subroutine()
def _couple(logits: Any, votes: Any, running: Any, absent: Any, sizes: Any) -> None:
    """Each child's softmax of its votes' agreement. The loops are apart, so that they overlap."""
    children, dim, wide = sizes
    for child in range(children):
        for lane in range(0, wide, LANES):
            total, vote = load(absent + lane), votes + (child * dim * wide + lane)
            for at in range(dim):
                total = total + load(vote + at * wide) * load(running + (at * wide + lane))
            store(logits + (child * wide + lane), total)
    for child in range(children):
        row = logits + child * wide
        top = load(row)
        for lane in range(LANES, wide, LANES):
            top = maximum(top, load(row + lane))
        top = splat(lane_max(top))
        for lane in range(0, wide, LANES):
            store(row + lane, exp(load(row + lane) - top))
    for child in range(children):
        row, total = logits + child * wide, splat(0)
        for lane in range(0, wide, LANES):
            total = total + load(row + lane)
        factor = splat(1) / splat(lane_sum(total))
        for lane in range(0, wide, LANES):
            store(row + lane, load(row + lane) * factor)


@Kernel
def route(first: int, last: int, args: Any) -> None:
    children, in_dim, classes, wide, dim = args[8], args[9], args[10], args[11], args[12]
    size, votes, weight = dim * wide, floats(args[6]), floats(args[4])
    parents = votes + children * size
    running, couplings = parents + size, parents + 2 * size
    rows = 1 if args[13] else children  # that have the same matrix
    for example in range(args[0]):
        for child in range(0, children, rows):
            x = (floats(args[1]) + (example * children + child) * in_dim, in_dim, 1)
            matrix = (weight + child * in_dim * size, size)
            matmul((votes + child * size, size), x, matrix, (rows, size, in_dim), False)
        for at in range(0, children * wide, LANES):
            store(couplings + at, splat(1 / classes))
        for step in range(args[14]):
            if step:
                _couple(couplings, votes, running, floats(args[5]), (children, dim, wide))
            for lane in range(0, wide, LANES):
                square = splat(0)
                for at in range(lane, size, wide):
                    even = odd = splat(0)  # Two sums hide the latency.
                    for child in range(children):
                        term = load(couplings + (child * wide + lane))
                        even, odd = odd, even + term * load(votes + (child * size + at))
                    store(parents + at, even + odd)
                    square = square + (even + odd) * (even + odd)
                factor = sqrt(square) / (splat(real(args[7])) + square)
                for at in range(lane, size, wide):
                    parent = load(parents + at) * factor
                    store(parents + at, parent)
                    store(running + at, load(running + at) + parent if step else parent)
        gain = floats(args[3])[example] if args[3] else 1.0
        for j in range(classes):
            out = floats(args[2]) + ((example * classes + j) * args[15] + args[16])
            for at in range(dim):
                out[at] = parents[at * wide + j] * gain
