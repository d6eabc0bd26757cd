"""Pictures or volumes with masks: patches to train on, and sliding windows to predict with."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.data.stored import StoredArrays
from torchcaps.kinds.scan.volume import resized
from torchcaps.kinds.store import Run, Store

_ON_FOREGROUND = 1 / 3  # of the patches, or a small structure would hardly ever be seen
_WINDOW_GAIN = 1.5  # A window may be this much wider than a patch, and so spare the overlaps.


class Scan(NamedTuple):
    """Float16 values (channels, *space) at the working size, and the input's own size."""

    values: np.ndarray
    size: tuple[int, ...]


class PatchStore(Store):
    """A batch is a random patch of each example, by torch's generator, which each step seeds.

    Its last channel is the mask, as the class plus one. So 0 is unknown, as all padding is.
    """

    costly = True

    def __init__(self, scans: Iterable[Scan], masks: Any, patch: Sequence[int]) -> None:
        self._scans, self._masks, self._patch = StoredArrays(), masks, patch
        self._working_masks = StoredArrays()
        for index, scan in enumerate(scans):
            self._scans.append(scan.values)
            mask = at_size(masks[index], scan.values.shape[1:])
            self._working_masks.append((mask + 1).astype(np.uint8)[None])
        self.visits = max(1, round(math.prod(self._scans.shape[2:]) / math.prod(patch)))

    def __len__(self) -> int:
        return len(self._scans)

    def has_one_shape(self) -> bool:
        return False  # Or a GPU would keep one patch of each for good.

    def batch(self, indices: np.ndarray) -> Tensor:
        return torch.stack([self._random_patch(index) for index in indices])

    def _random_patch(self, index: int) -> Tensor:
        values, mask, patch = self._scans[index], self._working_masks[index], np.array(self._patch)
        aim, which, *lots = torch.rand(2 + len(patch), dtype=torch.float64).tolist()
        slack = np.array(values.shape[1:]) - patch
        starts = np.minimum(slack, 0) + (np.array(lots) * (np.abs(slack) + 1)).astype(int)
        if aim < _ON_FOREGROUND and len(places := np.flatnonzero(mask > 1)):
            centre = np.array(np.unravel_index(places[int(which * len(places))], mask.shape[1:]))
            starts = np.where(slack > 0, np.clip(centre - patch // 2, 0, np.abs(slack)), starts)
        inside = (slice(None), *map(slice, starts.clip(0), starts + patch))
        both = torch.from_numpy(np.concatenate([values[inside], mask[inside]], dtype=np.float32))
        before = (-starts).clip(0)
        gaps = np.stack([before, patch - before - both.shape[1:]], 1)
        return pad(both, gaps[::-1].ravel().tolist())

    def outputs(
        self, run: Run, indices: np.ndarray, batch_size: int
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """In place of scores, each whole example's `overlaps`."""
        for position, index in enumerate(indices):
            true = self._masks[index]
            shares = probabilities(run, Scan(self._scans[index], true.shape), self._patch)
            yield (
                np.array([position]),
                overlaps(decide(shares, true.shape), true, len(shares))[None],
            )


def at_size(mask: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Smaller, by taking the pixel at the centre of each new one."""
    sides = zip(mask.shape, size, strict=True)
    return mask[np.ix_(*[(2 * np.arange(new) + 1) * own // (2 * new) for own, new in sides])]


def probabilities(run: Run, scan: Scan, patch: Sequence[int]) -> Tensor:
    """(classes, *space) at the working size, from windows that overlap and fade at their edges."""
    space = scan.values.shape[1:]
    gaps = [max(0, least - side) for side, least in zip(space, patch, strict=True)]
    edges = [edge for gap in reversed(gaps) for edge in (gap // 2, gap - gap // 2)]
    values = pad(torch.from_numpy(scan.values).float(), edges)
    sides = values.shape[1:]
    window = [min(side, int(_WINDOW_GAIN * one)) for side, one in zip(sides, patch, strict=True)]
    starts = [
        np.linspace(0, side - one, math.ceil((side - one) / max(1, one * 2 // 3)) + 1, dtype=int)
        for side, one in zip(sides, window, strict=True)
    ]
    tents = [torch.arange(one).minimum(torch.arange(one).flip(0)) + 1.0 for one in window]
    weight = functools.reduce(lambda outer, inner: outer[..., None] * inner, tents)
    total = None
    for corner in itertools.product(*starts):
        place = (
            slice(None),
            *(slice(at, at + one) for at, one in zip(corner, window, strict=True)),
        )
        scores = run(values[place][None])[0].float().cpu()
        total = torch.zeros(len(scores), *sides) if total is None else total
        total[place] += weight * scores
    assert total is not None
    total = pad(total, [-edge for edge in edges])
    return total / total.sum(0).clamp(min=1e-30)


def decide(shares: Tensor, size: Sequence[int]) -> np.ndarray:
    """Each pixel's class at the input's own size. It is the probabilities that are enlarged."""
    best, classes = torch.full(tuple(size), -1.0), torch.zeros(tuple(size), dtype=torch.uint8)
    for number, share in enumerate(shares):  # One at a time, as a whole scan is large.
        (share,) = resized(share[None], tuple(size))
        classes[share > best] = number
        best = best.maximum(share)
    return classes.numpy()


def overlaps(predicted: np.ndarray, true: np.ndarray, classes: int) -> Tensor:
    """Each class's known pixels that are right, then that are predicted, then that are true."""
    known = true >= 0
    parts = (true[predicted == true], predicted[known], true[known])
    return torch.from_numpy(
        np.concatenate([np.bincount(x, minlength=classes) for x in parts])
    ).float()
