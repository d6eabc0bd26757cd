"""Pictures and volumes at another size."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn.functional import interpolate


def resized(values: Tensor, size: Sequence[int], averaged_from: int = 1) -> Tensor:
    """(channels, *space): averaged along axes that shrink by this factor, else interpolated."""
    sides = zip(values.shape[1:], size, strict=True)
    smaller = tuple(new if own >= averaged_from * new else own for own, new in sides)
    if smaller != values.shape[1:]:
        values = interpolate(values[None], smaller, mode="area")[0]
    if smaller != tuple(size):
        mode = "trilinear" if size[2:] else "bilinear"
        values = interpolate(values[None], tuple(size), mode=mode)[0]
    return values


def at_size(mask: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """By taking the pixel at the centre of each new one."""
    sides = zip(mask.shape, size, strict=True)
    return mask[np.ix_(*[(2 * np.arange(new) + 1) * own // (2 * new) for own, new in sides])]


def centred(values: np.ndarray, size: Sequence[int], fill: np.ndarray | float) -> np.ndarray:
    """(channels, *space) cropped or padded on both sides, with a `fill` for each channel."""
    result = np.empty((len(values), *size), values.dtype)
    result.T[...] = fill
    shared = np.minimum(values.shape[1:], size)
    source, target = ((np.array(one) - shared) // 2 for one in (values.shape[1:], size))
    result[:, *map(slice, target, target + shared)] = values[
        :, *map(slice, source, source + shared)
    ]
    return result
