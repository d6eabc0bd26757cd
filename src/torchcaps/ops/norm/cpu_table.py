"""The table of each channel's coefficients that the norm's kernels read. `cpu` has the plan."""

import math
from typing import Any

from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.simd import floats, real

CENTRE, SCALE, BIAS, OFFSET, SLOPE, SHIFT = range(6)  # its rows


@Kernel
def tabulate(first: int, last: int, args: Any) -> None:
    """Fill `table`. First turn the sums into gradients if asked, or in training into moments."""
    table, sums, width, channels = floats(args[1]), floats(args[2]), args[4], args[5]
    moments, training, backward = floats(args[10]), args[11], args[12]
    count = args[3] * width // channels
    for channel in range(channels):
        total = product = offset = slope = 0.0
        for task in range(args[6] if training or backward else 0):
            for at in range(task * 2 * width + channel, (task * 2 + 1) * width, channels):
                total += sums[at]
                product += sums[at + width]
        if training and not backward:
            moments[channel] = table[channel] + total / count
            variance = (product - total * total / count) / count
            moments[channels + channel] = 0.0 if variance < 0 else variance
        inverse = 1 / math.sqrt(moments[channels + channel] + real(args[9]))
        if backward:
            floats(args[12])[channel], floats(args[13])[channel] = product * inverse, total
            if training:
                offset, slope = total / count, product * inverse * inverse / count
        for at in range(channel, width, channels):
            table[CENTRE * width + at] = moments[channel]
            table[SCALE * width + at] = floats(args[7])[channel] * inverse
            table[BIAS * width + at] = floats(args[8])[channel]
            table[OFFSET * width + at] = offset
            table[SLOPE * width + at] = slope
