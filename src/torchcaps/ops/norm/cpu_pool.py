"""The norm's passes where its result is pooled. A task owns a run of windows.

Backward finds again where each window's largest value lies. Of equal values it is the first.
"""

from typing import Any

from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.simd import LANES, floats, load, maximum, splat, store, where
from torchcaps.ops.norm.cpu_table import BIAS, OFFSET, SCALE, SLOPE


@Kernel
def pool(first: int, last: int, args: Any) -> None:
    """Write the output. Given its gradient, write that of x or, with no `out`, take the sums."""
    x, width, channels, tasks = floats(args[0]), args[4], args[5], args[6]
    tall, wide, largest, grad, out = args[8], args[9], args[10], args[11], args[12]
    across, row = args[7] // wide, args[7] * channels
    count = args[3] * width // (channels * tall * wide)
    zero, share = splat(0), splat(1 / (tall * wide))
    searched = tall if largest or not grad else 0
    for task in range(first, last):
        sums = floats(args[2]) + task * 2 * width
        for at in range(0, 0 if out else 2 * width, LANES):
            store(sums + at, zero)
        for window in range(count * task // tasks, count * (task + 1) // tasks):
            corner = window // across * tall * row + window % across * wide * channels
            for channel in range(0, channels, LANES):
                table, pooled = floats(args[1]) + channel, window * channels + channel
                centre, scale = load(table), load(table + SCALE * width)
                bias = load(table + BIAS * width)
                total = best = winner = place = zero
                for top in range(corner + channel, corner + searched * row, row):
                    for at in range(top, top + wide * channels, channels):
                        value = maximum(zero, (load(x + at) - centre) * scale + bias)
                        winner = maximum(winner, where(maximum(best, value) - best, place))
                        total, best, place = total + value, maximum(best, value), place + splat(1)
                if not grad:  # A NaN is sure to show in the total only.
                    result = maximum(best, zero - total) if largest else total * share
                    store(floats(out) + pooled, result)
                    continue
                incoming = load(floats(grad) + pooled) * (splat(1) if largest else share)
                offset, slope = load(table + OFFSET * width), load(table + SLOPE * width)
                total = product = place = zero
                for top in range(corner + channel, corner + tall * row, row):
                    for at in range(top, top + wide * channels, channels):
                        centred = load(x + at) - centre
                        passed = where(maximum(zero, centred * scale + bias), incoming)
                        if largest:
                            passed, place = passed - where(winner - place, passed), place + splat(1)
                        if out:
                            store(floats(out) + at, (passed - offset - centred * slope) * scale)
                        else:
                            total, product = total + passed, product + passed * centred
                if not out:
                    to = sums + channel
                    store(to, load(to) + total)
                    store(to + width, load(to + width) + product)
