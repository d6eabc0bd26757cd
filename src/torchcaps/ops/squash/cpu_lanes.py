"""The step between two routing sweeps, for capsules laid out (blocks, caps, dim, LANES).

It adds up the tasks' sums in a fixed order and squashes them, or takes the gradient back through
the squash. A task owns one block. See `cpu` for the formula.
"""

from typing import Any

from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.simd import LANES, floats, load, real, splat, sqrt, store, where


@Kernel
def squash_lanes(first: int, last: int, args: Any) -> None:
    """Forward: total = scale * sum(parts) + bias, and out = before + squash(total).

    Backward: the parts are the gradient of squash(total). That of the total is added to
    `unscaled`, and `out` receives it times the scale.
    """
    blocks, caps, dim, scales, bias = args[0], args[1], args[2], args[3], args[4]
    constant, backward, total = splat(real(args[5])), args[6], floats(args[7])
    parts, part_count, before, out, unscaled = args[8], args[9], args[10], args[11], args[12]
    for block in range(first, last):
        scale = load(floats(scales) + block * LANES) if scales else splat(1)
        for j in range(caps):
            start = (block * caps + j) * dim * LANES
            square = along = splat(0)
            for e in range(dim):
                at = start + e * LANES
                value = load(floats(parts) + at)
                for part in range(1, part_count):
                    value = value + load(floats(parts) + (part * blocks * caps * dim * LANES + at))
                if backward:
                    store(floats(out) + at, value)
                    along = along + value * load(total + at)
                else:
                    store(
                        total + at, value * scale + splat(floats(bias)[j * dim + e] if bias else 0)
                    )
                square = square + load(total + at) * load(total + at)
            length, inverse = sqrt(square), splat(1) / (constant + square)
            factor = length * inverse
            along = where(length, along / length * inverse * ((constant - square) * inverse))
            for at in range(start, start + dim * LANES, LANES):
                if backward:
                    value = factor * load(floats(out) + at) + along * load(total + at)
                    if unscaled:
                        store(floats(unscaled) + at, load(floats(unscaled) + at) + value)
                    store(floats(out) + at, value * scale)
                else:
                    value = factor * load(total + at)
                    store(floats(out) + at, value + load(floats(before) + at) if before else value)
