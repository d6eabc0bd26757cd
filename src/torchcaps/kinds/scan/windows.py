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


def probabilities(run: Run, scan: Scan, patch: Sequence[int]) -> Tensor:
    """(classes, *size) on the input's own grid."""
    shares = torch.cat([*_own_slabs(run, scan, patch)], 1).numpy()
    return torch.from_numpy(reoriented(shares, scan.orientation, scan.grid.orientation).copy())


def segment(run: Run, scan: Scan, patch: Sequence[int]) -> np.ndarray:
    """Each pixel's class on the input's own grid. It is the probabilities that are resampled."""
    classes = torch.cat([slab.max(0).indices.byte() for slab in _own_slabs(run, scan, patch)])
    return reoriented(classes.numpy(), scan.orientation, scan.grid.orientation)


def _own_slabs(run: Run, scan: Scan, patch: Sequence[int]) -> Iterator[Tensor]:
    order = axis_order(scan.grid.orientation, scan.orientation)[: len(scan.size)]
    slabs = _blended(run, scan.values, patch)
    return _interpolated(slabs, scan.values.shape[1], [scan.size[axis] for axis in order])


def _blended(run: Run, values: np.ndarray, patch: Sequence[int]) -> Iterator[Tensor]:
    """Probabilities at the working size, from windows that overlap and fade at their edges."""
    space = values.shape[1:]
    gaps = [max(0, least - side) for side, least in zip(space, patch, strict=True)]
    edges = [edge for gap in reversed(gaps) for edge in (gap // 2, gap - gap // 2)]
    padded = pad(torch.from_numpy(values), edges) if any(gaps) else torch.from_numpy(values)
    sides = padded.shape[1:]
    window = [min(side, int(WINDOW_GAIN * one)) for side, one in zip(sides, patch, strict=True)]
    tops, *starts = [
        np.linspace(0, side - one, math.ceil((side - one) / max(1, one * 2 // 3)) + 1, dtype=int)
        for side, one in zip(sides, window, strict=True)
    ]
    tents = [torch.arange(one).minimum(torch.arange(one).flip(0)) + 1.0 for one in window]
    weight = functools.reduce(lambda outer, inner: outer[..., None] * inner, tents)
    total = None
    for top, following in itertools.pairwise([*tops, sides[0]]):
        for corner in itertools.product(*starts):
            place = [slice(at, at + one) for at, one in zip(corner, window[1:], strict=True)]
            inputs = padded[None, :, top : top + window[0], *place].float()
            scores = run(inputs)[0].float().cpu()
            total = torch.zeros(len(scores), window[0], *sides[1:]) if total is None else total
            total[:, :, *place] += weight * scores
        assert total is not None
        # An axis that was padded has one window, so each slab has all of the padding.
        done = pad(total[:, : following - top], [-edge for edge in edges])
        yield done / done.sum(0).clamp(min=1e-30)
        total = total.roll(top - following, 1)
        total[:, top - following :] = 0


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
