"""What all scans go through: one orientation, one spacing and one scale of intensities."""

import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from torchcaps.data import DataOptions, Dataset, Item
from torchcaps.data.formats.grids import Grid, axis_order, is_orientation, reoriented, sides
from torchcaps.data.formats.volumes import MAX_VOXELS, grid_of, read_volume
from torchcaps.data.inputs import gather, is_one_volume
from torchcaps.data.messages import counted
from torchcaps.data.reading import Reading
from torchcaps.errors import TorchcapsError, logger, option, warn
from torchcaps.kinds.preprocessing import Preprocessing
from torchcaps.kinds.scan.resampling import resized
from torchcaps.kinds.scan.scaling import PERCENTILES, Window, fit_windows, scaled

_OTHER_SCALE = 3  # times as bright. A scan that shows little may be darker still.
_MOST_ZOOM = 20  # Beyond this, a header has the wrong unit.


@dataclass(frozen=True, kw_only=True)
class ScanPreprocessing(Preprocessing):
    """A subclass's `converted` brings a scan to the model's size.

    Attributes:
        orientation: That of most training scans, such as RAS. None keeps the axes as stored.
        spacing: The millimetres along those axes to which scans are resampled, if they are.
        usual_spacing: The training scans' median. An array is taken to have it, and `orientation`.
        windows: For each channel. Without any, all are scaled by each scan's own percentiles.
        peaks: The range of the training scans' greatest magnitudes, in channels with a window.
    """

    channels: int
    orientation: str | None = None
    spacing: list[float] | None = None
    usual_spacing: list[float] | None = None
    windows: list[Window] = field(default_factory=list)
    peaks: list[float] | None = None

    def __post_init__(self) -> None:
        spacings = [one for one in (self.spacing, self.usual_spacing) if one is not None]
        if not (
            (self.orientation is None or is_orientation(self.orientation))
            and [len(one) for one in spacings] in ([], [3, 3])
            and all(0 < side < np.inf for one in spacings for side in one)
            and len(self.windows) in (0, self.channels)
            and all(one is None or len(one) == 2 for one in (*self.windows, self.peaks))
            and any(self.windows) == bool(self.peaks)
        ):
            raise ValueError("its orientation, spacing or windows are out of range")

    # Fitting

    def with_geometry(
        self, dataset: Dataset, train: np.ndarray, spacing: Sequence[float] | None = None
    ) -> Self:
        """With the training scans' commonest orientation, and their median spacing or this one."""
        grids = _grids(dataset, train)
        codes = Counter(filter(None, (grid.orientation for grid in grids)))
        orientation = max(sorted(codes), key=codes.__getitem__, default=None)
        known = [
            np.take(grid.spacing, axis_order(grid.orientation, orientation))
            for grid in grids
            if grid.spacing
        ]
        if not known:
            if spacing:
                raise TorchcapsError(
                    f"{option('spacing')} is for scans whose files give theirs, as NIfTI's do. "
                    f"Those of {dataset.source} do not; {option('image_size')} sets their size."
                )
            return self
        usual = [float(f"{side:.6g}") for side in np.median(known, axis=0)]
        logger.info(
            f"Scans are brought to {f'the orientation {orientation} and to ' * bool(orientation)}"
            f"voxels of {sides(spacing or usual)} mm; {option('spacing')} overrides."
        )
        chosen = list(spacing or usual)
        return replace(self, orientation=orientation, spacing=chosen, usual_spacing=usual)

    def with_windows(self, dataset: Dataset, train: np.ndarray, intensity: str | None) -> Self:
        windows = fit_windows(dataset, train, intensity)
        said = [
            f"kept from {one[0]:.4g} to {one[1]:.4g}" if one else "scaled for each scan apart"
            for one in windows
        ]
        listed = said[0] if len({*said}) == 1 else f"by channel: {', '.join(said)}"
        logger.info(f"Intensities are {listed}; {option('intensity')} overrides.")
        peaks = [_peak(dataset.inputs[index], windows) for index in train if any(windows)]
        return replace(self, windows=windows, peaks=[min(peaks), max(peaks)] if peaks else None)

    def extended(self, dataset: Dataset, train: np.ndarray) -> Self:
        """A run that knew no geometry gains it, and windows that miss the new scans are dropped."""
        self._check_channels(dataset.inputs.shape[1])
        fitted = self if self.spacing else self.with_geometry(dataset, train)
        missed = sum(bool(self._other_scale(dataset.inputs[index])) for index in train)
        return fitted.with_windows(dataset, train, None) if 4 * missed > len(train) else fitted

    def chosen_options(self) -> dict[str, Any]:
        intensity = "dataset" if self.windows and all(self.windows) else "scan"
        mixed = any(self.windows) and not all(self.windows)
        return {"spacing": self.spacing, "intensity": None if mixed else intensity}

    # Encoding

    @abstractmethod
    def converted(self, volume: np.ndarray) -> Any:
        """What `encode` gives for values (channels, *space)."""

    def read(self, raw: Any) -> np.ndarray:
        return read_volume(raw, self.channels)

    def encode(self, raw: Any) -> Any:
        encoded = self.converted(volume := self.read(raw))
        if doubt := self.doubt(volume):
            warn(f"{raw if isinstance(raw, str | os.PathLike) else 'A scan'} {doubt}")
        return encoded

    def all_converted(self, dataset: Dataset, indices: np.ndarray | None = None) -> Iterator[Any]:
        doubts = []
        for index in range(len(dataset)) if indices is None else indices:
            volume = dataset.inputs[index]
            try:
                yield self.converted(volume)
            except TorchcapsError as error:
                raise TorchcapsError(f"{dataset.name(index)}: {error}") from error
            if doubt := self.doubt(volume):
                doubts.append(f"{dataset.name(index)} {doubt}")
        if doubts:
            warn(f"In {counted(len(doubts), 'scan')}, the model misses something. {doubts[0]}")

    def doubt(self, volume: np.ndarray) -> str | None:
        """What of a scan is lost on the model, as a sentence without its subject."""
        return self._other_scale(volume)

    def _other_scale(self, volume: np.ndarray) -> str | None:
        if not self.peaks:
            return None
        (least, most), peak = self.peaks, _peak(volume, self.windows)
        if not peak or least / _OTHER_SCALE**2 <= peak <= most * _OTHER_SCALE:
            return None
        return (
            f"has intensities up to {peak:.4g}, and the training scans up to {most:.4g}. If scans "
            f"come in different scales, train with {option('intensity', 'scan')}."
        )

    def extent(self, shape: Sequence[int], grid: Grid) -> np.ndarray:
        """The sides of a scan in the run's orientation, in voxels of the run's spacing."""
        if not (self.spacing and self.usual_spacing):
            return np.array(shape, float)
        order = axis_order(grid.orientation, self.orientation)
        own = np.take(grid.spacing, order) if grid.spacing else np.array(self.usual_spacing)
        if not 1 / _MOST_ZOOM < np.cbrt(np.prod(own / self.usual_spacing)) < _MOST_ZOOM:
            raise TorchcapsError(
                f"Its voxels are {sides(own)} mm, and the training scans' are "
                f"{sides(self.usual_spacing)} mm. Correct the spacing or the unit in its header."
            )
        return np.take(shape, order) * own / self.spacing

    def extents(self, dataset: Dataset, train: np.ndarray) -> np.ndarray:
        """The `extent` of each training scan."""
        found = []
        for index, size, grid in zip(
            train, dataset.inputs.sizes[train], _grids(dataset, train), strict=True
        ):
            try:
                found.append(self.extent(size, grid))
            except TorchcapsError as error:
                raise TorchcapsError(f"{dataset.name(index)}: {error}") from error
        return np.array(found)

    def resampled(self, volume: np.ndarray, size: Sequence[int]) -> np.ndarray:
        """Turned, scaled and at this size, as float16."""
        self._check_channels(len(volume))
        if np.prod([self.channels, *size], dtype=float) > MAX_VOXELS:
            raise TorchcapsError(
                f"At the run's spacing it has {sides(size)} voxels, beyond the limit of "
                f"{MAX_VOXELS:,}. Crop it, or train with a coarser {option('spacing')}."
            )
        turned = reoriented(volume, grid_of(volume).orientation, self.orientation)
        values = scaled(turned, self.windows, jointly=turned.ndim == 3 == self.channels)
        # Averages over one or two voxels would move edges by up to half a voxel.
        return resized(values, size, 2 if self.spacing else 1).half().numpy()

    def _check_channels(self, count: int) -> None:
        if count != self.channels:
            raise TorchcapsError(f"The run takes {counted(self.channels, 'channel')}; got {count}.")

    # Reading the inputs of `predict`, and exporting

    def separate(self, inputs: Any) -> Iterable[Any]:
        if isinstance(inputs, np.ndarray | Tensor) and inputs.ndim > 1:
            return [inputs] if is_one_volume(tuple(inputs.shape), self.channels) else inputs
        return inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]

    def gather(self, argument: str, options: DataOptions, reading: Reading) -> Iterator[Item]:
        return gather(argument, options, reading, "volume", self.channels)

    def export_metadata(self) -> dict[str, Any]:
        windows = self.windows or [None] * self.channels
        own = {"windows": windows, "percentiles": None if all(windows) else PERCENTILES}
        return {"preprocessing": self.settings() | own}


def _peak(volume: np.ndarray, windows: Sequence[Window]) -> float:
    kept = [one for one, window in zip(volume, windows, strict=True) if window]
    return max(max(-float(one.min()), float(one.max())) for one in kept)


def _grids(dataset: Dataset, indices: np.ndarray) -> list[Grid]:
    grids = getattr(dataset.inputs, "grids", {})
    return [grids.get(index, Grid()) for index in indices.tolist()]
