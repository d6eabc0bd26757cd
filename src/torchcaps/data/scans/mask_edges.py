"""Masks whose edges were blurred by resizing, smooth drawing or JPEG, and their true values.

A class fills areas. A value that occurs only on the slopes between areas is a blend of classes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from torchcaps.data.formats.volumes import Mask

APART = 32
"""How far the grey levels or colours of two classes must be for a blend to be told from them."""
_NOISE = 8  # of JPEG, in an area of one colour
_MOST_CANDIDATES = 2000
_CHANNELS = np.array([16, 8, 0])


def is_blurred(mask: Mask) -> bool:
    count = len(values := np.unique(mask.values))
    if count < 3 or not (mask.colours or 0 <= values[0] < values[-1] <= 255):
        return False
    if mask.lossy or count == 3 or values[-2] - values[1] < APART:
        return mask.lossy
    planes = _planes(mask)
    least, most = _around(planes)
    thin = ~np.isin(mask.values, np.unique(mask.values[(least == most).all(0)]))
    if thin.all() or 2 * len(np.unique(mask.values[thin])) < count:
        return False
    if np.ptp(planes[:, thin], 1).max() < APART:
        return False
    return ((least < planes) & (planes < most))[:, thin].any(0).mean() >= 0.5


def find_levels(masks: Iterable[Mask], colours: bool, *, areas_only: bool = False) -> list[int]:
    """The values that fill areas, and the extremes of lines that are too thin for that.

    There are none if JPEG leaves a doubt: with several classes, each needs a flat area.
    """
    flat, calm, seen = Counter[int](), Counter[int](), Counter[int]()
    for mask in masks:
        planes, values = _planes(mask), mask.in_colour().values
        side = (7 if mask.colours else 5) if mask.lossy else 3
        count_values(seen, values)
        count_values(flat, values[_varies(planes, side) <= _NOISE // 2])
        if mask.lossy:  # JPEG leaves no small area flat.
            count_values(calm, values[_varies(planes, 5) <= APART])
    levels = np.empty((0, 3), int)
    for value, count in flat.most_common():
        if count >= 9 and 3 * count >= seen[value] and (_distances(levels, value) > _NOISE).all():
            levels = np.r_[levels, _rgb([value])]
    certain, reach = len(levels), APART * (1 + colours)  # JPEG blurs colour more than light.
    rough, counts = _rgb([*calm]), np.array([*calm.values()])
    for value, _ in calm.most_common(_MOST_CANDIDATES):
        alike = counts[_distances(rough, value) <= APART].sum()
        if alike >= 9 and (_distances(levels, value) > reach).all():
            levels = np.r_[levels, _rgb([value])]
    if len(levels) and not areas_only:
        every = _rgb([*seen])
        beyond = np.abs(every - every.clip(levels.min(0), levels.max(0))).max(1)
        # JPEG overshoots at an edge, by up to a third of its height.
        if beyond.max() > max(APART, np.ptp(levels, 0).max() / 3):
            farthest = np.flatnonzero(beyond >= beyond.max() - _NOISE)
            levels = np.r_[levels, [every[farthest[np.array([*seen.values()])[farthest].argmax()]]]]
    if calm and len(levels) > max(2, certain) and not areas_only:
        return []
    levels = np.where(levels < _NOISE // 2, 0, np.where(levels > 255 - _NOISE // 2, 255, levels))
    return sorted(((levels << _CHANNELS).sum(1) if colours else levels[:, 0]).tolist())


def can_sharpen(levels: Sequence[int]) -> bool:
    close = sum((_distances(_rgb(levels), level) < APART).sum() for level in levels)
    return close == len(levels) > 1


def is_among(level: int, levels: Sequence[int]) -> bool:
    return bool((_distances(_rgb(levels), level) <= _NOISE).any())


def sharpened(mask: Mask, levels: Sequence[int]) -> Mask:
    """Each pixel takes the nearest of the levels that fill an area close to it.

    The nearest of all would put a ring of grey around a white object on black.
    """
    from scipy.ndimage import maximum_filter

    planes = _planes(mask)
    calm = _varies(planes, 3) < APART
    best, values = np.full(calm.shape, np.inf), np.zeros_like(mask.values)
    rows = _rgb(levels)[:, -len(planes) :]
    for number, (level, row) in enumerate(zip(levels, rows, strict=True)):
        distance = np.linalg.norm(np.moveaxis(planes, 0, -1) - row.astype(np.float32), axis=-1)
        others = np.delete(rows, number, 0)
        if ((others.min(0) - APART <= row) & (row <= others.max(0) + APART)).all():  # Like a blend.
            distance[~maximum_filter(calm & (distance < APART / 2), 7)] = np.inf
        values[distance < best], best = level, np.minimum(best, distance)
    return mask._replace(values=values)


def halved(mask: Mask) -> Mask:
    """Cut at half, if it is mostly black and white and has many shades between."""
    if mask.palette or len(np.unique(mask.values)) <= (2 if mask.lossy else 32):
        return mask
    grey = mask.values >> 8 & 255 if mask.colours else mask.values
    extreme = (np.abs(grey - 127.5) > 112) & (grey >= 0) & (grey <= 255)
    if extreme.mean() > 0.8 and (grey > 240).sum() > (~extreme).sum() / 4:
        return Mask(np.where(grey > 127, 255, 0).astype(np.int32))
    return mask


def count_values(counter: Counter[int], values: np.ndarray) -> None:
    distinct, counts = np.unique_counts(values)
    counter.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def _varies(planes: np.ndarray, side: int) -> np.ndarray:
    least, most = _around(planes, side)
    return (most - least).max(0)


def _rgb(values: Sequence[int]) -> np.ndarray:
    return np.array(values, int)[:, None] >> _CHANNELS & 255


def _distances(levels: np.ndarray, value: int) -> np.ndarray:
    return np.abs(levels - _rgb([value])).max(1)


def _planes(mask: Mask) -> np.ndarray:
    shifts = _CHANNELS.tolist() if mask.colours else [0]
    return np.stack([(mask.values >> shift).astype(np.uint8) for shift in shifts])


def _around(planes: np.ndarray, side: int = 3) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value next to each pixel."""
    from scipy.ndimage import maximum_filter, minimum_filter

    size = [1] + [side] * (planes.ndim - 1)
    return minimum_filter(planes, size), maximum_filter(planes, size)
