"""The transforms of a tiled convolution along one axis, by Toom-Cook evaluation.

y = output' [(weight g) * (input d)], summed over the phases of the stride.
"""

from typing import NamedTuple

import numpy as np

from torchcaps.ops.conv.plan import Axis

# With infinity last. Pairs that are each other's negative or inverse keep the error low.
_POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2, 4 / 3, -3 / 4)


class Matrices(NamedTuple):
    """Each has one row per product, but `output`, which has one per point.

    Attributes:
        input: (products, span).
        weight: (products, kernel).
        output: (points, tile).
        point: The point at which each product is evaluated.
    """

    input: np.ndarray
    weight: np.ndarray
    output: np.ndarray
    point: np.ndarray


def matrices(axis: Axis) -> Matrices:
    """The float64 transforms for `axis`."""
    interpolation = np.linalg.inv(_evaluation(axis.points, axis.points)).T
    interpolation[np.abs(interpolation) < 1e-12] = 0
    inputs, weights, points = [], [], []
    for phase in range(axis.phases):
        taps = len(range(phase, axis.kernel, axis.stride))
        # The value at infinity is the last tap, which a short phase does not have.
        count = axis.tile + taps - 1
        inputs.append(np.zeros((count, axis.span)))
        inputs[-1][:, phase :: axis.stride] = interpolation[:count, :count]
        weights.append(np.zeros((count, axis.kernel)))
        weights[-1][:, phase :: axis.stride] = _evaluation(axis.points, axis.taps)[:count, :taps]
        points.append(np.arange(count))
    output = _evaluation(axis.points, axis.tile)
    return Matrices(np.vstack(inputs), np.vstack(weights), output, np.concatenate(points))


def _evaluation(points: int, coefficients: int) -> np.ndarray:
    """The matrix that takes a polynomial's coefficients to its values."""
    finite = np.vander(np.array(_POINTS[: points - 1], float), coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1:]])
