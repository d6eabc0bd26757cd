"""Where the voxels of a scan lie in the patient, and how to bring one scan onto another."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from torchcaps.errors import TorchcapsError

_LETTERS = ("LR", "PA", "IS")  # The two ends of each of the world's axes.
_LEAST_SHARED = 0.9  # of the smaller of two grids


class Grid(NamedTuple):
    """What a file says of its voxels. An array says nothing.

    Attributes:
        affine: From a voxel's indices to its place, towards the right, the front and the top.
        spacing: The sides of a voxel, in millimetres.
    """

    affine: np.ndarray | None = None
    spacing: tuple[float, ...] | None = None

    @classmethod
    def of(cls, affine: np.ndarray, millimetres: float = 1.0) -> "Grid":
        """`millimetres` is the affine's unit. A singular affine says nothing."""
        if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
            return cls()
        return cls(affine, tuple((np.linalg.norm(affine[:3, :3], axis=0) * millimetres).tolist()))

    @property
    def orientation(self) -> str | None:
        """The direction that is nearest to each axis.

        >>> Grid.of(np.array([[0, 0, 3, 0], [-1, 0.2, 0, 0], [0.2, 1, 0, 0]])).orientation
        'PSR'
        """
        if self.affine is None:
            return None
        cosines = self.affine[:3, :3] / np.linalg.norm(self.affine[:3, :3], axis=0)
        nearest = max(
            itertools.permutations(range(3)), key=lambda rows: abs(cosines[rows, range(3)]).sum()
        )
        return "".join(_LETTERS[to][int(cosines[to, axis] > 0)] for axis, to in enumerate(nearest))


class Volume(np.ndarray):
    """Values (channels, *space) with their grid. What is cut or computed from them has none."""

    grid = Grid()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array


def placed(values: np.ndarray, grid: Grid) -> Volume:
    volume = values.view(Volume)
    volume.grid = grid
    return volume


def is_orientation(code: str) -> bool:
    return len(code) == 3 and all({*ends} & {*code} for ends in _LETTERS)


def axis_order(source: str | None, target: str | None) -> list[int]:
    """For each axis of the orientation `target`, the axis of `source` that runs along it."""
    if not (source and target):
        return [0, 1, 2]
    axes = {
        end: source.index(one) for ends in _LETTERS for one in {*ends} & {*source} for end in ends
    }
    return [axes[letter] for letter in target]


def reoriented(values: np.ndarray, source: str | None, target: str | None) -> np.ndarray:
    """A view with the last three axes turned. If an orientation is unknown, they stay."""
    if not (source and target):
        return values
    turned = np.moveaxis(values, [axis - 3 for axis in axis_order(source, target)], [-3, -2, -1])
    return np.flip(turned, tuple(axis - 3 for axis in range(3) if target[axis] not in source))


def onto(
    values: np.ndarray, grid: Grid, scan: Volume, name: object, scan_name: object, order: int = 0
) -> np.ndarray:
    """A mask or a channel (*space) at the voxels of `scan`, and 0 where it does not reach.

    Without both affines it is returned as it is. `order` is 1 to interpolate.
    """
    if grid.affine is None or scan.grid.affine is None:
        return values
    shape, matrix = scan.shape[1:], np.linalg.inv(grid.affine) @ scan.grid.affine
    # With equal sides, a grid that lies elsewhere is from a wrong header far more often than meant.
    if sorted(values.shape) == sorted(shape):
        turn = np.round(matrix)
        corners = np.array([*itertools.product(*[(0, side - 1) for side in shape], [1])]).T
        ends = np.sort((turn @ corners)[:3])[:, [0, -1]]
        same = abs((matrix - turn) @ corners).max() < 0.5 and abs(turn[:3, :3]).sum() == 3
        if same and ends.tolist() == [[0, side - 1] for side in values.shape]:
            axes = abs(turn[:3, :3]).argmax(0)
            return np.flip(values.transpose(axes), tuple(np.flatnonzero(turn[:3, :3].sum(0) < 0)))
    elif (
        max(
            _share_inside(shape, matrix, values.shape),
            _share_inside(values.shape, np.linalg.inv(matrix), shape),
        )
        >= _LEAST_SHARED
    ):
        from scipy.ndimage import affine_transform

        kept = np.float32 if order else values.dtype
        return affine_transform(values, matrix, 0, shape, kept, order, "grid-constant")
    raise TorchcapsError(
        f"{name} does not lie on {scan_name}: by their headers, it is {_extent(values.shape, grid)}"
        f", and the scan is {_extent(shape, scan.grid)}. Check that they belong together. If their "
        "voxels do match one to one, save it with the scan's affine."
    )


def _share_inside(shape: Sequence[int], matrix: np.ndarray, other: Sequence[int]) -> float:
    """Of points all over a grid, those that `matrix` takes into a grid of the shape `other`."""
    lines = [(np.arange(12) + 0.5) * side / 12 - 0.5 for side in shape]
    places = np.array([*itertools.product(*lines, [1])]) @ matrix[:3].T
    return float(((places >= -1) & (places <= other)).all(1).mean())


def _extent(shape: Sequence[int], grid: Any) -> str:
    first = ", ".join(f"{one:.1f}" for one in grid.affine[:3, 3])
    return f"{sides(shape)} voxels of {sides(grid.spacing)} mm, {grid.orientation} from ({first})"


def sides(lengths: Any) -> str:
    return "x".join(f"{one:.{4 if one % 1 else 10}g}" for one in lengths)
