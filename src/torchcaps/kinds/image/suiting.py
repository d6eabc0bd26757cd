"""Which augmentations keep the labels of some images: a flip suits photos, and ruins writing.

A quick classifier on edges and colours judges each image, whole and changed, without having seen
it. A change suits the data if the true class leads by as much afterwards.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from torchcaps.kinds.image.augment import ImageAugmentation
from torchcaps.kinds.store import Store

_MOST_JUDGED, _BATCH = 1000, 50
_SIDE, _CELLS, _DIRECTIONS = 32, 4, 8
_RIDGE = 0.3
# The shares of the lead that must be left: over all classes, and in any one class whose loss is
# beyond chance. A flip, which takes half of the images, leaves 0.6 on digits and 0.9 on photos.
_LEAST_KEPT, _LEAST_KEPT_IN_CLASS, _STANDARD_ERRORS = 0.85, 0.6, 3


def suited(
    candidates: Iterable[str], store: Store, rows: np.ndarray, present: np.ndarray
) -> list[str]:
    """Those descriptions of augmentations that suit the examples `rows`.

    Args:
        present: The classes of all the store's examples, as bool (examples, classes).
    """
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_JUDGED]
    batches = np.split(rows, range(_BATCH, len(rows), _BATCH))
    images = torch.cat([adaptive_avg_pool2d(store.batch(batch), _SIDE) for batch in batches])
    classes = torch.from_numpy(present[rows])
    judge = _Judge(images, classes.double())
    whole, generator = judge.leads(images), torch.Generator().manual_seed(0)

    def suits(candidate: str) -> bool:
        losses = whole - judge.leads(ImageAugmentation.parse(candidate)(images, generator))
        return not _hurts(losses, whole, 1 - _LEAST_KEPT, 0) and not any(
            _hurts(losses[own], whole[own], 1 - _LEAST_KEPT_IN_CLASS, _STANDARD_ERRORS)
            for own in classes.T
            if own.sum() > 1
        )

    # Where the classifier sees no classes, it cannot vouch for anything.
    return list(filter(suits, candidates)) if whole.mean() > 2 * _error(whole) else []


class _Judge:
    """Kernel ridge regression, which can leave out each example in closed form."""

    def __init__(self, images: Tensor, classes: Tensor) -> None:
        self._known, self._targets = _features(images), classes - classes.mean(0)
        distances = torch.cdist(self._known, self._known).square()
        self._width = distances.mean().clamp(min=1e-12)
        kernel = (-distances / self._width).exp()
        self._inverse = torch.linalg.inv(kernel + _RIDGE * torch.eye(len(images)))

    def leads(self, images: Tensor) -> Tensor:
        """How far the scores agree with the classes, for a version of each known image."""
        kernel = (-torch.cdist(_features(images), self._known).square() / self._width).exp()
        weights = self._inverse @ self._targets
        own = (kernel * self._inverse).sum(1) / self._inverse.diagonal()
        return ((kernel @ weights - own[:, None] * weights) * self._targets).sum(1)


def _features(images: Tensor) -> Tensor:
    """In each cell of a grid, the strength of edges by direction, and the mean colour."""
    down, right = torch.gradient(images.mean(1, keepdim=True), dim=(2, 3))
    directions = torch.arange(_DIRECTIONS)[:, None, None] * math.pi / _DIRECTIONS
    edges = torch.hypot(down, right) * (torch.atan2(down, right) - directions).cos() ** 8
    shapes = normalize(adaptive_avg_pool2d(edges, _CELLS).flatten(1).sqrt())
    colours = adaptive_avg_pool2d(images, _CELLS).flatten(1)
    return torch.cat([shapes, colours / math.sqrt(2 * colours.shape[1])], 1).double()


def _hurts(losses: Tensor, leads: Tensor, share: float, standard_errors: float) -> bool:
    return bool(losses.mean() > max(share * leads.mean(), standard_errors * _error(losses)))


def _error(values: Tensor) -> Tensor:
    return values.std(correction=0) / math.sqrt(len(values))
