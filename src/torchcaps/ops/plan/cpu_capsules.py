"""A plan's kernels for capsules. They take one example at a time."""

import math
from typing import Any

from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.matmul import matmul
from torchcaps.ops.kernels.simd import (
    HALF,
    LANES,
    exp,
    floats,
    lane_max,
    lane_sum,
    load,
    load_half,
    maximum,
    real,
    splat,
    splat_half,
    sqrt,
    store,
)
from torchcaps.ops.kernels.subroutines import subroutine
from torchcaps.ops.kernels.transpose import transpose
from torchcaps.ops.routing.cpu_softmax import softmax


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
    """With a matrix for each child. The lanes hold the classes."""
    children, in_dim, classes, dim, wide = args[8], args[9], args[10], args[11], args[15]
    size, votes, weight = dim * wide, floats(args[6]), floats(args[4])
    parents = votes + children * size
    running, couplings = parents + size, parents + 2 * size
    for example in range(args[0]):
        for child in range(children):
            x = (floats(args[1]) + (example * children + child) * in_dim, in_dim, 1)
            matrix = (weight + child * in_dim * size, size)
            matmul((votes + child * size, size), x, matrix, (1, size, in_dim), False)
        for at in range(0, children * wide, LANES):
            store(couplings + at, splat(1 / classes))
        for step in range(args[12]):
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
            out = floats(args[2]) + ((example * classes + j) * args[13] + args[14])
            for at in range(dim):
                out[at] = parents[at * wide + j] * gain


@Kernel
def route_shared(first: int, last: int, args: Any) -> None:
    """With one matrix for all, which moves out of the sum. The lanes hold the children."""
    children, in_dim, classes, dim, wide = args[8], args[9], args[10], args[11], args[15]
    tall, columns = (dim + LANES - 1) & -LANES, floats(args[6])
    couplings = columns + in_dim * wide
    pooled = couplings + classes * wide
    queries, parent = pooled + classes * in_dim, pooled + 2 * classes * in_dim
    for at in range(0, in_dim * wide, LANES):
        store(columns + at, splat(0))
    for example in range(args[0]):
        x = floats(args[1]) + example * children * in_dim
        transpose(columns, wide, x, in_dim, children, in_dim)
        for at in range(0, classes * wide, LANES):
            store(couplings + at, splat(1 / classes))
        for step in range(args[12]):
            if step:
                shape = (classes, wide, in_dim)
                matmul((couplings, wide), (queries, in_dim, 1), (columns, wide), shape, False)
            for lane in range(0, wide if step else 0, LANES):
                softmax(couplings + lane, wide, classes, 0, splat(1))
            shape = (classes, in_dim, children)
            matmul((pooled, in_dim), (couplings, wide, 1), (x, in_dim), shape, False)
            for j in range(classes):
                square, turned = splat(0), floats(args[5]) + j * in_dim * tall
                for lane in range(0, tall, LANES):
                    total = splat(0)
                    for d in range(in_dim):
                        term = load(turned + (d * tall + lane))
                        total = total + splat(pooled[j * in_dim + d]) * term
                    store(parent + lane, total)
                    square = square + total * total
                length = lane_sum(square)
                factor = math.sqrt(length) / (real(args[7]) + length)
                if step + 1 == args[12]:
                    out = floats(args[2]) + ((example * classes + j) * args[13] + args[14])
                    factor *= floats(args[3])[example] if args[3] else 1.0
                    for at in range(dim):
                        out[at] = parent[at] * factor
                    continue
                for d in range(0, in_dim, HALF):
                    query, weight = queries + (j * in_dim + d), floats(args[4]) + d
                    part = splat_half(0)
                    for at in range(dim):
                        term = load_half(weight + (j * dim + at) * in_dim)
                        part = part + splat_half(parent[at]) * term
                    part = part * splat_half(factor)
                    store(query, load_half(query) + part if step else part)
