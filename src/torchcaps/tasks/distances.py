"""How far the surface of a predicted region lies from the true one."""

from collections.abc import Sequence

import numpy as np


def hd95(predicted: np.ndarray, true: np.ndarray, spacing: Sequence[float]) -> float:
    """The 95th percentile of the distances from each region's surface to the other's, pooled.

    A surface is the pixels that have a face outside the region. It is NaN if a region is empty.

    Example:
        >>> hd95(np.array([[True, False, False]]), np.array([[False, False, True]]), (1, 2.5))
        5.0
    """
    from scipy.ndimage import binary_erosion, find_objects
    from scipy.spatial import KDTree

    if not (predicted.any() and true.any()):
        return np.nan
    (box,) = find_objects((predicted | true).view(np.uint8))
    one, other = (np.argwhere(x[box] ^ binary_erosion(x[box])) * spacing for x in (predicted, true))
    distances = [KDTree(one).query(other)[0], KDTree(other).query(one)[0]]
    return float(np.percentile(np.concatenate(distances), 95))
