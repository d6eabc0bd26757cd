"""Segmenting a whole input by sliding windows, and bringing the result back to its own grid.

Results pass through as slabs along the first axis, as all classes of a whole scan take gigabytes.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from torchcaps.data.formats.grids import Grid, axis_order, reoriented
from torchcaps.kinds.scan.resampling import at_size
from torchcaps.kinds.store import Run

WINDOW_GAIN = 1.5  # A window may be this much wider than a patch, and so spare the overlaps.
_SLAB_PIXELS = 2**21


class Scan(NamedTuple):
    """An input as the model takes it, and the way back.

    Attributes:
        values: Float16 (channels, *space), at the working size.
        size, grid: The input's own.
        orientation: That of `values`.
    """

    values: np.ndarray
    size: tuple[int, ...]
    grid: Grid = Grid()
    orientation: str | None = None

    def working(self, mask: np.ndarray) -> np.ndarray:
        """A mask of the input, at the pixels of `values`."""
        turned = reoriented(mask, self.grid.orientation, self.orientation)
        return at_size(turned, self.values.shape[1:])


class Tiling(NamedTuple):
    """How windows cover an input. They overlap by at least a third.

    Attributes:
        patch: The sides on which the model trained. No window is smaller.
        tight: Windows are no wider than it takes for the fewest of them to cover the input.
    """

    patch: Sequence[int]
    tight: bool = True

    def along(self, side: int, axis: int) -> tuple[int, np.ndarray]:
        """The windows' width, and where they start, on a side that is at least the patch's."""
        width = min(side, int(WINDOW_GAIN * self.patch[axis]))
        steps = math.ceil((side - width) / max(1, width * 2 // 3))
        while (
            self.tight
            and width > self.patch[axis]
            and width - 1 + steps * ((width - 1) * 2 // 3) >= side
        ):
            width -= 1
        return width, np.linspace(0, side - width, steps + 1, dtype=int)


def probabilities(run: Run, scan: Scan, tiling: Tiling) -> Tensor:
    """(classes, *size) on the input's own grid."""
    shares = torch.cat([*_own_slabs(run, scan, tiling)], 1).numpy()
    return torch.from_numpy(reoriented(shares, scan.orientation, scan.grid.orientation).copy())


def segment(run: Run, scan: Scan, tiling: Tiling) -> np.ndarray:
    """Each pixel's class on the input's own grid. It is the probabilities that are resampled."""
    classes = torch.cat([slab.max(0).indices.byte() for slab in _own_slabs(run, scan, tiling)])
    return reoriented(classes.numpy(), scan.orientation, scan.grid.orientation)


def _own_slabs(run: Run, scan: Scan, tiling: Tiling) -> Iterator[Tensor]:
    order = axis_order(scan.grid.orientation, scan.orientation)[: len(scan.size)]
    slabs = _blended(run, scan.values, tiling)
    return _interpolated(slabs, scan.values.shape[1], [scan.size[axis] for axis in order])


def _blended(run: Run, values: np.ndarray, tiling: Tiling) -> Iterator[Tensor]:
    """Probabilities at the working size, from windows that overlap and fade at their edges."""
    space = values.shape[1:]
    gaps = [max(0, least - side) for side, least in zip(space, tiling.patch, strict=True)]
    edges = [edge for gap in reversed(gaps) for edge in (gap // 2, gap - gap // 2)]
    padded = pad(torch.from_numpy(values), edges) if any(gaps) else torch.from_numpy(values)
    sides = padded.shape[1:]
    window, (tops, *starts) = zip(*map(tiling.along, sides, itertools.count()), strict=True)
    tents = [torch.arange(one).minimum(torch.arange(one).flip(0)) + 1.0 for one in window]
    weight = functools.reduce(lambda outer, inner: outer[..., None] * inner, tents)
    total, blanks = None, dict[tuple[float, ...], Tensor]()
    for top, following in itertools.pairwise([*tops, sides[0]]):
        for corner in itertools.product(*starts):
            place = [slice(at, at + one) for at, one in zip(corner, window[1:], strict=True)]
            inputs = padded[None, :, top : top + window[0], *place].float()
            scores = _scores(run, inputs, blanks)
            total = torch.zeros(len(scores), window[0], *sides[1:]) if total is None else total
            total[:, :, *place] += weight * scores
        assert total is not None
        # An axis that was padded has one window, so each slab has all of the padding.
        done = pad(total[:, : following - top], [-edge for edge in edges])
        yield done / done.sum(0).clamp(min=1e-30)
        total = total.roll(top - following, 1)
        total[:, top - following :] = 0


def _scores(run: Run, inputs: Tensor, blanks: dict[tuple[float, ...], Tensor]) -> Tensor:
    """Windows of one value, such as the air around a body, all get the scores of the first."""
    least, most = inputs[0].flatten(1).aminmax(dim=1)
    if not least.equal(most):
        return run(inputs)[0].float().cpu()
    if (value := tuple(least.tolist())) not in blanks:
        blanks.clear()
        blanks[value] = run(inputs)[0].float().cpu()
    return blanks[value]


def _interpolated(slabs: Iterable[Tensor], rows: int, size: Sequence[int]) -> Iterator[Tensor]:
    """Slabs of so many rows in all, brought to `size` linearly."""
    places = (torch.arange(size[0], dtype=torch.float64) + 0.5) * rows / size[0] - 0.5
    places, last = places.clamp(0, rows - 1), -1
    mode, before = "bilinear" if size[2:] else "linear", None
    for slab in slabs:
        held = torch.cat([slab[:, :1] if before is None else before, slab], 1)  # From row `last`.
        own = places[(places > last) & (places <= last + slab.shape[1])] - last
        for some in own.split(max(1, _SLAB_PIXELS // math.prod(size[1:]))) if len(own) else ():
            shares = some.frac().float().view(-1, *[1] * len(size[1:]))
            between = held[:, some.long()].lerp(held[:, some.ceil().long()], shares)
            yield interpolate(between, tuple(size[1:]), mode=mode)
        before, last = slab[:, -1:].clone(), last + slab.shape[1]
