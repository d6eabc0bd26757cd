"""The 3x3 convolution of stride 1 and padding 0 or 1, by Winograd's F(4x4, 3x3), block by block.

A strip is four rows of an output. A task takes a block of strips through the transform, the 36
products and the transform back while they are in cache. Transforms go down a whole strip at
once, so overlapping tiles share that work, and then across each tile.

Backward is the same convolution of the gradient, with the weights flipped and a padding of 2 less
the forward one. The gradient of those flipped weights is the product of the planes already at hand
with the expanded images.
"""

from typing import Any

from torch import Tensor

from torchcaps.ops.conv.cpu_lines import collect, collect_onto, expand, spread
from torchcaps.ops.conv.cpu_panels import into_panels, pitch, times_panels
from torchcaps.ops.conv.cpu_planes import from_planes, plane_floats, to_planes
from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, task_count
from torchcaps.ops.kernels.simd import LANES, floats, splat, store
from torchcaps.ops.kernels.subroutines import subroutine

_TILES, _MORE_TILES = 32, 48  # in a block, whose planes then fit the second-level cache
_MANY_CHANNELS = 64  # beyond this the weights do not fit anyway, and longer blocks reread them less


def forward(images: Tensor, weight: Tensor, addend: Tensor | None, padding: int) -> Tensor:
    """The result as (batch, height, width, channels). Channels are multiples of `LANES`."""
    source, filters = _pixels(images), weight.shape[0]
    out = workspace.empty(*_output_size(source, padding), filters)
    addend = None if addend is None else _pixels(addend)
    _run(source, padding, filters, to_planes(weight, backward=False), out, addend, None)
    return out


def backward(
    grad: Tensor, images: Tensor, weight: Tensor, wanted: list[bool], padding: int
) -> tuple[Tensor, Tensor]:
    """The gradients of images, as (batch, height, width, channels), and weight. Unwanted: empty."""
    channels = weight.shape[1]
    out = workspace.empty(*_output_size(grad, 2 - padding), channels) if wanted[0] else None
    planes = to_planes(weight, backward=True) if wanted[0] else None
    partner = _pixels(images) if wanted[1] else None
    sums = _run(grad.contiguous(), 2 - padding, channels, planes, out, None, partner)
    grad_weight = grad.new_empty(0) if sums is None else from_planes(sums, weight.shape)
    return grad.new_empty(0) if out is None else out, grad_weight


def _output_size(source: Tensor, padding: int) -> tuple[int, int, int]:
    batch, height, width, _ = source.shape
    return batch, height + 2 * padding - 2, width + 2 * padding - 2


def _pixels(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).contiguous()


def _run(
    source: Tensor,
    padding: int,
    after: int,
    planes: Tensor | None,
    out: Tensor | None,
    addend: Tensor | None,
    partner: Tensor | None,
) -> Tensor | None:
    """Fill `out` if given. With a `partner`, return each task's gradient of the planes."""
    (batch, height, width), before = _output_size(source, padding), source.shape[3]
    blocks = Blocks(height, width, before, after)
    tasks = task_count(batch * blocks.strips // blocks.block)
    sums = None if partner is None else workspace.empty(tasks, 36, plane_floats(before * after))
    maps, scratch = (
        (source, planes, out, addend, partner, sums),
        workspace.empty(tasks, blocks.floats),
    )
    kernel(tasks, *blocks.arguments(batch * blocks.strips, tasks, scratch, maps, padding))
    return sums


class Blocks:
    """How outputs of a height and width are cut up, with room for so many `slices` in and out.

    Attributes:
        strips: Of one example.
        block: The strips that a task takes at a time.
        floats: Of a task's scratch memory.
    """

    def __init__(
        self,
        height: int,
        width: int,
        before: int,
        after: int,
        slices: tuple[int, int] = (1, 1),
        tiles: int = 0,
    ) -> None:
        across, widest = -(-width // 4), max(before, after)
        self.strips = -(-height // 4)
        tiles = tiles or (_MORE_TILES if widest > _MANY_CHANNELS else _TILES)
        self.block = max(1, tiles // across)
        rows = [size if size <= 2 * LANES else pitch(size) for size in (before, after)]
        planes = [pitch(self.block * across * row) for row in rows]
        line = pitch((4 * across + 2) * widest)
        self.floats = 8 * line + 36 * (slices[0] * planes[0] + slices[1] * planes[1])
        self._sides = (height, width, across, line)
        self._channels = (before, rows[0], planes[0], after, rows[1], planes[1])

    def arguments(self, strips: Any, tasks: int, scratch: Any, maps: Any, padding: int) -> Any:
        """Those of `kernel`. `maps` is source, planes, out, addend, partner and sums."""
        shares = (strips, self.block, tasks, scratch, self.floats)
        return (*self._sides, *shares, *self._channels, *maps, padding)


@subroutine()
def _six(start: Any, step: int) -> Any:
    return (start, start + step, start + 2 * step, start + 3 * step, start + 4 * step,
            start + 5 * step)  # fmt: skip


@subroutine()
def _rows(args: Any, address: int, channels: int, strip: int, outside: Any, padding: int) -> Any:
    """The six rows that a strip reads. With a padding of 1, the middle four are its own.

    `outside` stands in for any beyond the image, and for the middle four if there is no image.
    """
    height, step = args[0] + 2 - 2 * padding, (args[1] + 2 - 2 * padding) * channels
    top = strip % ((args[0] + 3) // 4) * 4 - padding
    rows = _six(floats(address) + (_row_of(args, strip, height) - padding) * step, step)
    left = height - top if address else 0
    return (
        rows[0] if top >= 0 else outside,
        rows[1] if top >= -1 and left > 1 else outside,
        rows[2] if left > 2 else outside,
        rows[3] if left > 3 else outside,
        rows[4] if left > 4 else outside,
        rows[5] if left > 5 else outside,
    )


@subroutine()
def _row_of(args: Any, strip: int, height: int) -> int:
    down = (args[0] + 3) // 4
    return strip // down * height + strip % down * 4


@subroutine()
def clear(start: Any, count: int) -> None:
    for at in range(0, count, LANES):
        store(start + at, splat(0))


@subroutine()
def spread_block(args: Any, zeros: Any, ins: Any, start: int, count: int) -> None:
    """Transform the source of `count` strips into planes. `zeros` begins the task's scratch."""
    across, line, before, row, plane, padding = (
        args[2],
        args[3],
        args[9],
        args[10],
        args[11],
        args[21],
    )
    lines, width = zeros + 2 * line, args[1] + 2 - 2 * padding
    for strip in range(count):
        rows = _rows(args, args[15], before, start + strip, zeros, padding)
        spread(_six(lines + padding * before, line), rows, width * before)
        for point in range(6):
            half = lines + point * line
            clear(half, padding * before)
            clear(half + (padding + width) * before, (4 * across + 2 - padding - width) * before)
            to = ins + (6 * point * plane + strip * across * row)
            for tile in range(across):
                columns = _six(half + 4 * tile * before, before)
                spread(_six(to + tile * row, plane), columns, before)


@subroutine(no_rewrites=False)  # Slices of tuples need them.
def expand_block(args: Any, zeros: Any, outs: Any, start: int, count: int) -> None:
    """Likewise for the partner."""
    width, across, line, after, row, plane = args[1], args[2], args[3], args[12], args[13], args[14]
    lines = zeros + 2 * line
    for strip in range(count):
        rows = _rows(args, args[19], after, start + strip, zeros, 1)
        expand(_six(lines, line), rows[1:5], width * after)
        for point in range(6):
            half = lines + point * line
            clear(half + width * after, (4 * across - width) * after)
            to = outs + (6 * point * plane + strip * across * row)
            for tile in range(across):
                columns = _six(half + 4 * tile * after, after)
                expand(_six(to + tile * row, plane), columns[:4], after)


@subroutine(no_rewrites=False)
def collect_block(args: Any, zeros: Any, outs: Any, start: int, count: int) -> None:
    """Transform the products into the output, and add the addend."""
    width, across, line, after, row, plane = args[1], args[2], args[3], args[12], args[13], args[14]
    dump, lines = zeros + line, zeros + 2 * line
    for strip in range(count):
        for point in range(6):
            products = outs + (6 * point * plane + strip * across * row)
            for tile in range(across):
                columns = _six(lines + (point * line + 4 * tile * after), after)
                collect(columns[:4], _six(products + tile * row, plane), after)
        rows = _rows(args, args[17], after, start + strip, dump, 1)
        addends = _rows(args, args[18], after, start + strip, zeros, 1)
        collect_onto(rows[1:5], _six(lines, line) + addends[1:5], width * after)


@subroutine()
def needs_of(args: Any, start: int, count: int, later: int) -> Any:
    """What to fetch during a block's products: its output and addend, and the inputs of `later`."""
    width, before, after, padding = args[1], args[9], args[12], args[21]
    top = _row_of(args, start, args[0])
    pixels, step = (_row_of(args, start + count, args[0]) - top) * width, width * after
    unread = _row_of(args, later, args[0] + 2 - 2 * padding) + 2 - padding
    source = (floats(args[15]) + unread * (width + 2 - 2 * padding) * before, pixels * before)
    out = (floats(args[17]) + top * step, pixels * after if args[17] else 0)
    if args[19]:
        return (
            source,
            out,
            (floats(args[19]) + _row_of(args, later, args[0]) * step, pixels * after),
        )
    return source, out, (floats(args[18]) + top * step, pixels * after if args[18] else 0)


@Kernel
def kernel(first: int, last: int, args: Any) -> None:
    across, line, strips, block, tasks = args[2], args[3], args[4], args[5], args[6]
    before, in_row, in_plane = args[9], args[10], args[11]
    after, out_row, out_plane = args[12], args[13], args[14]
    planes, out, partner, size = args[16], args[17], args[19], before * after + LANES
    for task in range(first, last):
        zeros = floats(args[7]) + task * args[8]
        outs = zeros + 8 * line
        ins = outs + 36 * out_plane
        clear(zeros, line)
        begin, end = strips * task // tasks, strips * (task + 1) // tasks
        for start in range(begin, end, block):
            count = min(block, end - start)
            spread_block(args, zeros, ins, start, count)
            expand_block(args, zeros, outs, start, count if partner else 0)
            tiles, needs = count * across, needs_of(args, start, count, start + count)
            for plane in range(36):
                need, share = needs[plane // 12][0], (needs[plane // 12][1] + 11) // 12
                need, split = need + plane % 12 * share, share // 2 if partner else 0
                a, c = (ins + plane * in_plane, in_row), (outs + plane * out_plane, out_row)
                if partner:
                    sums = floats(args[20]) + (task * 36 + plane) * size
                    into_panels(sums, a, c, (before, after, tiles), start > begin, (need, split))
                if out:
                    panels, ahead = floats(planes) + plane * size, (need + split, share - split)
                    times_panels(c, a, panels, (tiles, after, before), False, ahead)
            collect_block(args, zeros, outs, start, count if out else 0)
