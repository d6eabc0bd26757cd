"""The connected components of a mask's classes. Pixels that touch at a corner are connected."""

from collections.abc import Sequence

import numpy as np

from torchcaps.data import Dataset

_SAMPLE = 40  # masks
_WHOLE = 0.95  # of a class's pixels in a mask, and of the masks


def strays(region: np.ndarray) -> np.ndarray:
    """The pixels of a region that lie outside its largest component. Of equals, all stay."""
    from scipy.ndimage import label

    numbers, count = label(region, np.ones([3] * region.ndim))
    if count < 2:
        return np.zeros_like(region)
    sizes = np.zeros(count + 1, int)
    for plane, inside in zip(numbers, region, strict=True):  # At once, it would be copied as int64.
        sizes += np.bincount(plane[inside], minlength=count + 1)
    smaller = (sizes > 0) & (sizes < sizes.max())
    return np.stack([smaller[plane] for plane in numbers])


def keep_largest(classes: np.ndarray, numbers: Sequence[int]) -> np.ndarray:
    """A copy, in which the strays of these classes are background."""
    kept = classes.copy()
    for number in numbers:
        kept[strays(classes == number)] = 0
    return kept


def connected_classes(dataset: Dataset, train: np.ndarray) -> list[int]:
    """Those of the foreground that the training masks show in one piece, as an organ is."""
    found = []
    for number in range(1, len(dataset.labels)):
        holders = train[dataset.targets[train, number]]
        regions = (dataset.masks[one] == number for one in holders[:: len(holders) // _SAMPLE + 1])
        whole = [strays(region).sum() <= (1 - _WHOLE) * region.sum() for region in regions]
        if whole and np.mean(whole) >= _WHOLE:
            found.append(number)
    return found
