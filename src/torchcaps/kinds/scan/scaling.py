"""Intensities from 0 to 1: by each scan's own values, or by one window for the whole data set."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import Dataset

PERCENTILES = (0.5, 99.5)
Window = list[float] | None
"""The values of a channel that become 0 and 1. None takes each scan's own percentiles."""

_SAMPLE = 2**18
_HOUNSFIELD = (-1024, 3071)
_FAT = -50  # Hounsfield units
_ALIKE = 0.1  # The deviation of the logarithm of scales that count as one.


def scaled(values: np.ndarray, windows: Sequence[Window] = (), *, jointly: bool = False) -> Tensor:
    """Each channel of (channels, *space) within its window, or all within the first."""
    result = torch.from_numpy(np.array(values, np.float32, order="C"))
    for number, part in enumerate([result] if jointly else result):
        low, high = (windows and windows[number]) or _own_window(part.numpy())
        part.sub_(low).div_(high - low or 1).clamp_(0, 1)
    return result


def _sample(values: np.ndarray) -> np.ndarray:
    return values.ravel()[:: values.size // _SAMPLE | 1]


def _own_window(values: np.ndarray) -> list[float]:
    low, high = np.percentile(_sample(values), PERCENTILES).tolist()
    # They are equal if nearly all is background.
    return [low, high] if high > low else [float(values.min()), float(values.max())]


def fit_windows(dataset: Dataset, train: np.ndarray, intensity: str | None) -> list[Window]:
    """For each channel. By default it gets a window unless the scans' scales differ."""
    if intensity == "scan":
        return [None] * dataset.inputs.shape[1]
    ranges, of_classes = [], list[np.ndarray]()
    for index in train:
        scan = np.asarray(dataset.inputs[index], np.float32)
        ranges.append([[*_own_window(one), one.min(), one.max()] for one in scan])
        if dataset.masks is not None:
            of_classes += _class_windows(scan, dataset.masks[index])
    windows: list[Window] = []
    for channel, (lows, highs, least, most) in enumerate(np.transpose(ranges, (1, 2, 0))):
        in_hounsfield = _are_hounsfield(lows, highs)
        if not (intensity or in_hounsfield) and _scales_differ(
            highs - lows, dataset.targets[train]
        ):
            windows.append(None)
            continue
        # Most scans' extremes fit, as a small bright lesion may be all that matters.
        low = min(lows.min(), np.quantile(least, 0.1))
        high = max(highs.max(), np.quantile(most, 0.9))
        if in_hounsfield:
            low, high = np.clip([low, high], *_HOUNSFIELD)
        # Air and bone would leave an organ a hundredth of the range.
        inner = np.array([one[channel] for one in of_classes])
        if len(inner) and (margin := np.ptp(inner) / 2):
            low, high = (
                max(least.min(), inner.min() - margin),
                min(most.max(), inner.max() + margin),
            )
        windows.append([float(low), float(high)])
    return windows


def _class_windows(scan: np.ndarray, mask: np.ndarray) -> Iterable[np.ndarray]:
    """The percentiles within each class of the foreground, as (channels, 2)."""
    values, classes = scan[:, mask > 0], mask[mask > 0]
    return (
        np.percentile(values[:, classes == one], PERCENTILES, 1).T for one in np.unique(classes)
    )


def _are_hounsfield(lows: np.ndarray, highs: np.ndarray) -> bool:
    """Many scans hold fat or air, and the two ends do not move apart together, as by a gain."""
    plausible = np.quantile(lows, 0.25) < _FAT and np.quantile(highs, 0.9) <= _HOUNSFIELD[1]
    return bool(
        plausible and np.mean((lows - lows.mean()) * highs) >= -0.8 * lows.std() * highs.std()
    )


def _scales_differ(spreads: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the scans' ranges differ in width by more than their targets explain."""
    if targets.ndim == 2:
        known = np.c_[np.ones(len(targets)), targets]
    elif targets.dtype.kind == "f":
        known = np.vander((targets - targets.mean()) / (targets.std() or 1), 3)
    else:
        known = (targets[:, None] == np.unique(targets)).astype(float)
    known, scales = known[spreads > 0], np.log(spreads[spreads > 0])
    weights, _, rank, _ = np.linalg.lstsq(known, scales)
    rest = scales - known @ weights
    return len(rest) <= rank or rest @ rest > _ALIKE**2 * (len(rest) - rank) or abs(rest).max() > 1
