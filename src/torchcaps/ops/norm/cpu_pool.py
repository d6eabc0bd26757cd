"""The norm's passes where its result is pooled. A task owns a run of windows.

Backward finds again where each window's largest value lies. Of equal values it is the first.
"""

from typing import Any

from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.simd import (
    LANES,
    floats,
    load,
    maximum,
    multiply_add,
    prefetch,
    splat,
    store,
    where,
)
from torchcaps.ops.kernels.subroutines import subroutine
from torchcaps.ops.norm.cpu_table import BIAS, OFFSET, SCALE, SLOPE


@subroutine(forceinline=True)
def _rectified(centred: Any, scale: Any, bias: Any) -> Any:
    """One instruction for product and sum, so that it has the same bits wherever it stands."""
    return maximum(splat(0), multiply_add(centred, scale, bias))


@Kernel
def pool(first: int, last: int, args: Any) -> None:
    """Write the output. Given its gradient, write that of x or, with no `out`, take the sums."""
    x, width, channels, tasks = floats(args[0]), args[4], args[5], args[6]
    tall, wide, largest, grad, out = args[8], args[9], args[10], args[11], args[12]
    across, row = args[7] // wide, args[7] * channels
    count = args[3] * width // (channels * tall * wide)
    size = tall * wide * channels
    zero, share = splat(0), splat(1 / (tall * wide))
    for task in range(first, last):
        sums = floats(args[2]) + task * 2 * width
        for at in range(0, 0 if out else 2 * width, LANES):
            store(sums + at, zero)
        for window in range(count * task // tasks, count * (task + 1) // tasks):
            corner = window // across * tall * row + window % across * wide * channels
            # The processor does not foresee the reading of windows, so ask for their next row.
            prefetch(x + (window + across) * size, size)
            prefetch(floats(out) + (window + across) * size, size if out and grad else 0)
            for channel in range(0, channels, LANES):
                table, pooled = floats(args[1]) + channel, window * channels + channel
                centre, scale = load(table), load(table + SCALE * width)
                bias, start = load(table + BIAS * width), corner + channel
                total = best = zero
                # A range with a step that is no constant would begin with a division.
                for down in range(tall if largest or not grad else 0):
                    for right in range(wide):
                        centred = load(x + (start + down * row + right * channels)) - centre
                        value = _rectified(centred, scale, bias)
                        total, best = total + value, maximum(best, value)
                if not grad:  # A NaN is sure to show in the total only.
                    result = maximum(best, zero - total) if largest else total * share
                    store(floats(out) + pooled, result)
                    continue
                incoming = load(floats(grad) + pooled) * (splat(1) if largest else share)
                offset, slope = load(table + OFFSET * width), load(table + SLOPE * width)
                total = product = zero
                for down in range(tall):
                    for right in range(wide):
                        at = start + down * row + right * channels
                        centred = load(x + at) - centre
                        value = _rectified(centred, scale, bias)
                        passed = where(value, incoming)
                        if largest:  # The first to reach the best takes all.
                            passed = passed - where(best - value, passed)
                            incoming = incoming - passed
                        if out:
                            store(floats(out) + at, (passed - offset - centred * slope) * scale)
                        else:
                            total, product = total + passed, product + passed * centred
                if not out:
                    to = sums + channel
                    store(to, load(to) + total)
                    store(to + width, load(to + width) + product)
