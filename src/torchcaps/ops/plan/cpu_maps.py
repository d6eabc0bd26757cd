"""A plan's kernels for maps. Each is one task, for the few examples of its first argument."""

from typing import Any

from torchcaps.ops.conv.cpu_panels import runs_times_panels
from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.simd import LANES, floats, load, maximum, real, splat, store


@Kernel
def pixels(first: int, last: int, args: Any) -> None:
    channels, height, width, tall, wide = args[3], args[4], args[5], args[6], args[7]
    for at in range(0, args[0] * tall * wide * channels, LANES):  # Buffers are whole vectors.
        store(floats(args[2]) + at, splat(0))
    for example in range(args[0]):
        for y in range(height):
            out = floats(args[2]) + ((example * tall + y + args[8]) * wide + args[9]) * channels
            row, plane = floats(args[1]) + (example * channels * height + y) * width, height * width
            for x in range(width if channels == 3 else 0):  # The compiler vectorises this.
                red, green, blue = row[x], row[plane + x], row[2 * plane + x]
                out[3 * x], out[3 * x + 1], out[3 * x + 2] = red, green, blue
            for channel in range(0 if channels == 3 else channels):
                for x in range(width):
                    out[x * channels + channel] = row[channel * plane + x]


@Kernel
def activate(first: int, last: int, args: Any) -> None:
    table, height, width, channels = floats(args[3]), args[4], args[5], args[6]
    tall, wide, largest, top, left = args[7], args[8], args[9], args[10], args[11] * channels
    down, run, step = height // tall, width // wide * channels, width * channels
    zero, floor, share = splat(0), splat(real(args[12])), splat(1 / (tall * wide))
    out = floats(args[2])
    for example in range(args[0]):
        for y in range(-top, down + top):
            inside = 0 <= y < down
            for at in range(0, left if inside else run + left, LANES):
                store(out + at, zero)
            for at in range(run + left, run + 2 * left, LANES):
                store(out + at, zero)
            for channel in range(0, channels if inside else 0, LANES):
                centre, scale = load(table + channel), load(table + (channels + channel))
                bias, to = load(table + (2 * channels + channel)), out + (left + channel)
                x = floats(args[1]) + ((example * height + y * tall) * step + channel)
                for at in range(0, run if tall * wide == 1 else 0, channels):
                    store(to + at, maximum(floor, (load(x + at) - centre) * scale + bias))
                for at in range(0, 0 if tall * wide == 1 else run, channels):
                    total = best = zero
                    for row in range(tall):
                        for column in range(wide):
                            value = load(x + (at * wide + row * step + column * channels))
                            value = maximum(floor, (value - centre) * scale + bias)
                            total, best = total + value, maximum(best, value)
                    # A NaN is sure to show in the total only.
                    store(to + at, maximum(best, zero - total) if largest else total * share)
            out = out + (run + 2 * left)


@Kernel
def convolve(first: int, last: int, args: Any) -> None:
    """A row of the kernel reads one run of floats for each output, so nothing is copied."""
    height, width, channels = args[5], args[6], args[7]
    down, across, filters, tall, depth = args[8], args[9], args[10], args[11], args[12] * channels
    for row in range(args[0] * down):
        out, top = floats(args[2]) + row * across * filters, row % down * args[13] + args[15]
        for at in range(0, across * filters if args[3] else 0, LANES):
            store(out + at, load(floats(args[3]) + (row * across * filters + at)))
        x = floats(args[1]) + ((row // down * height + top) * width + args[16]) * channels
        a, shape = (x, args[14] * channels, width * channels), (across, filters, depth, tall)
        runs_times_panels((out, filters), a, floats(args[4]), shape, args[3] != 0)
