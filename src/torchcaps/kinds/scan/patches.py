"""Pictures or volumes with masks: patches to train on, and whole inputs to measure on."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchcaps.data.stored import StoredArrays
from torchcaps.kinds.scan.components import keep_largest
from torchcaps.kinds.scan.windows import Scan, Tiling, segment
from torchcaps.kinds.store import Run, Store

_ON_FOREGROUND = 1 / 3  # of the patches, or a small structure would hardly ever be seen


class PatchStore(Store):
    """A batch is a random patch of each example.

    Its last channel is the mask, as the class plus one. So 0 is unknown, as all padding is.
    """

    costly = draws_parts = reads_ahead = True

    def __init__(
        self,
        scans: Iterable[Scan],
        masks: Any,
        classes: int,
        tiling: Tiling,
        connected: Sequence[int] = (),
    ) -> None:
        self._classes, self._connected = classes, connected
        self._scans, self._masks, self._tiling = StoredArrays(), masks, tiling
        self._working_masks, self._forms = StoredArrays(), []
        self._foregrounds = []  # For each mask, how much of it lies before each slice.
        for index, scan in enumerate(scans):
            self._scans.append(scan.values)
            self._forms.append(scan[1:])
            mask = scan.working(masks[index])
            self._working_masks.append((mask + 1).astype(np.uint8)[None])
            self._foregrounds.append(np.cumsum([0, *(np.count_nonzero(one > 0) for one in mask)]))
        self.visits = max(1, round(math.prod(self._scans.shape[2:]) / math.prod(tiling.patch)))

    def __len__(self) -> int:
        return len(self._scans)

    def batch(self, indices: np.ndarray) -> Tensor:
        return self.training_batch(indices, np.random.default_rng(0))

    def training_batch(self, indices: np.ndarray, rng: np.random.Generator) -> Tensor:
        channels = self._scans.layout(0)[0][0] + 1
        patches = np.zeros((len(indices), channels, *self._tiling.patch), np.float32)
        for index, patch in zip(indices, patches, strict=True):
            self._draw(index, patch, rng)
        return torch.from_numpy(patches)

    def _draw(self, index: int, out: np.ndarray, rng: np.random.Generator) -> None:
        sides, patch = self._scans.layout(index)[0][1:], np.array(self._tiling.patch)
        aim, which, *lots = rng.random(2 + len(patch))
        slack = np.array(sides) - patch
        starts = np.minimum(slack, 0) + (np.array(lots) * (np.abs(slack) + 1)).astype(int)
        if aim < _ON_FOREGROUND and self._foregrounds[index][-1]:
            centre = self._on_foreground(index, which)
            starts = np.where(slack > 0, np.clip(centre - patch // 2, 0, np.abs(slack)), starts)
        inside = [*map(slice, starts.clip(0), starts + patch)]
        values, mask = (one.part(index, inside) for one in (self._scans, self._working_masks))
        before = (-starts).clip(0)
        filled = out[:, *map(slice, before, before + mask.shape[1:])]
        filled[:-1], filled[-1:] = values, mask

    def _on_foreground(self, index: int, share: float) -> np.ndarray:
        """The pixel that has this share of the foreground before it. Only its slice is read."""
        before, axes = self._foregrounds[index], len(self._tiling.patch)
        place = int(before.searchsorted(number := int(share * before[-1]), "right")) - 1
        box = [slice(place, place + 1), *[slice(None)] * (axes - 1)]
        found = np.argwhere(self._working_masks.part(index, box)[0, 0] > 1)
        return np.array([place, *found[number - before[place]]])

    def outputs(
        self, run: Run, indices: np.ndarray, batch_size: int
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """In place of scores, each whole example's `overlaps`."""
        for position, index in enumerate(indices):
            predicted = segment(run, Scan(self._scans[index], *self._forms[index]), self._tiling)
            counts = overlaps(predicted, self._masks[index], self._classes, self._connected)
            yield np.array([position]), counts[None].float()


def overlaps(
    predicted: np.ndarray, true: np.ndarray, classes: int, connected: Sequence[int] = ()
) -> Tensor:
    """An example's scores, as `Segmentation` takes them. Only `connected` classes are cleaned."""
    known = true >= 0

    def counts(mask: np.ndarray, where: np.ndarray) -> np.ndarray:
        """In pieces, since bincount makes a copy as int64."""
        pieces = np.array_split(mask[where], mask.size // 2**22 + 1)
        return np.sum([np.bincount(piece, minlength=classes) for piece in pieces], 0)

    whole = [counts(predicted, predicted == true), counts(predicted, known)]
    kept = keep_largest(predicted, connected)
    cleaned = [counts(kept, kept == true), counts(kept, known)] if connected else whole
    return torch.from_numpy(np.concatenate([*whole, counts(true, known), *cleaned]))
