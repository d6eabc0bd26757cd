"""Evidence in pixels, voxels and samples, of which there are too many to hide one by one.

Windows are hidden one at a time, which finds small and decisive things. Until hiding the best
quarter takes the label away, rounds of random regions follow, which lean ever more towards the best
parts so far. They find what matters only together.
One ridge regression shares the losses of all trials out among the parts.
"""

import functools
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from torchcaps.explain.parts import Parts, top_quarter
from torchcaps.inference.scoring import apply_model
from torchcaps.kinds.scan.resampling import resized
from torchcaps.kinds.store import ArrayStore, Store

# By the number of axes, along each: windows side by side, a region's knots, and the fit's cells.
_ACROSS, _KNOTS, _CELLS = {1: 48, 2: 7, 3: 3}, {1: 48, 2: 10, 3: 5}, {1: 384, 2: 32, 3: 16}
_ROUNDS, _TRIALS, _LEAN = 4, 40, 1.5
# A pretrained encoder is slow, and hardly notices that a quarter of a photo is gone. So it gets
# fewer trials, and they hide more after a round that did not move the log-odds.
_ENCODER_ACROSS, _ENCODER_TRIALS, _SHARES, _NOTICED = 3, 18, (0.25, 0.6, 0.85), 0.5
_GONE = 2  # Log-odds this far below even leave a label 12 %.
_RIDGE = 1.0  # Relative to a trial's size. With less, maps are speckled.
VISIBLE = 0.1
"""A part that differs this much from what replaces it is wholly hidden, however bright it is."""


class Regions(Parts):
    """Parts on a grid.

    Attributes:
        whole: The input, (channels, *shape).
        fills: What hidden parts become, (fills, channels, *shape). Windows take them in turn, since
            nothing is hidden by its own colour. All other trials take the first.
        rounds: Of random regions.
    """

    whole: np.ndarray
    fills: np.ndarray
    rounds = _ROUNDS

    @abstractmethod
    def fold(self, inputs: Tensor) -> Tensor:
        """From (batch, channels, *shape) to what the model takes."""

    def values(self, classes: Sequence[int]) -> np.ndarray:
        """The first of the classes steers the trials, which all share."""
        costly, axes = self.classifier.model.takes_backbone, self.present.ndim
        windows, turns = _windows(self.present.shape, _ENCODER_ACROSS if costly else _ACROSS[axes])
        whole, first = self.evidence(self.scores(self.nothing))[0], classes[0]
        trials = [self._tried(windows, turns % len(self.fills), whole)]
        count, effort = _ENCODER_TRIALS if costly else _TRIALS, 0
        for number in range(self.rounds if self.present.any() else 0):
            values = self._fitted(trials, first)
            if self._is_decisive(values, first, whole[first]):
                break
            effort += costly and np.abs(trials[-1][1][:, first]).max(initial=0) < _NOTICED
            hidden = self._regions(count, values, _SHARES[min(effort, 2)], number)
            trials.append(self._tried(hidden, np.zeros(count, int), whole))
        return np.stack([self._fitted(trials, label) for label in classes])

    def _is_decisive(self, values: np.ndarray, label: int, whole: float) -> bool:
        """Whether the label is gone without the top quarter, by any fill. A number never is."""
        if self.classifier.calibration.output != "probabilities":
            return False
        turns = np.arange(len(self.fills))
        hidden = np.stack([top_quarter(values, self.present)] * len(turns))
        return self.evidence(self.scores(hidden, turns))[:, label].min() < min(whole, 0) - _GONE

    def _regions(self, count: int, values: np.ndarray, share: float, number: int) -> np.ndarray:
        among = self.present
        lean = (values - values[among].mean()) / (values[among].std() or 1)
        noise = self._noise(count, np.random.default_rng(number))
        noise += _LEAN * (number + 1) / self.rounds * lean
        sample = noise[:, among][:, :: int(among.sum()) // 5000 + 1]
        return noise > np.quantile(sample, 1 - share, axis=1).reshape(-1, *[1] * among.ndim)

    def _tried(
        self, hidden: np.ndarray, turns: np.ndarray, whole: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """How much of each cell each trial removes, and its losses. Idle trials are not run."""
        changes = (one * self._changes[turn] for one, turn in zip(hidden, turns, strict=True))
        removed = np.concatenate([_resized(one[None], self._cells) for one in changes])
        busy = removed.reshape(len(removed), -1).any(1)
        losses = np.zeros((len(hidden), len(whole)))
        if busy.any():
            losses[busy] = whole - self.evidence(self.scores(hidden[busy], turns[busy]))
        return self._blurred(removed).reshape(len(removed), -1)[busy], losses[busy]

    def _fitted(self, trials: list[tuple[np.ndarray, np.ndarray]], label: int) -> np.ndarray:
        """Ridge regression in its dual form. The more a trial hides, the noisier its loss."""
        removed = np.concatenate([rows for rows, _ in trials], dtype=float)
        lost = np.concatenate([losses[:, label] for _, losses in trials])
        weights, windows = np.maximum(removed.sum(1), 1) ** -0.5, len(trials[0][0])
        if len(lost) > windows:  # Hiding much has a cost of its own, wherever it lies.
            removed[windows:] -= removed[windows:].mean(0)
            lost[windows:] -= lost[windows:].mean()
        removed, lost = removed * weights[:, None], lost * weights
        gram = removed @ removed.T
        ridge = _RIDGE * gram.trace() / max(len(gram), 1) + 1e-12
        cells = np.linalg.solve(gram + ridge * np.eye(len(gram)), lost) @ removed
        smooth = self._blurred(cells.reshape(1, *self._cells))
        parts = _resized(smooth, self.present.shape)[0] * self._changes.max(0)
        return parts * (cells.size / parts.size)

    def _blurred(self, cells: np.ndarray) -> np.ndarray:
        return gaussian_filter(cells, [0, *[1] * self.present.ndim])

    @property
    def _cells(self) -> list[int]:
        return [min(side, _CELLS[self.present.ndim]) for side in self.present.shape]

    @functools.cached_property
    def _changes(self) -> np.ndarray:
        """From 0 to 1, for each fill and part."""
        return np.minimum(np.abs(self.whole - self.fills).mean(1) / VISIBLE, 1)

    def _noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        knots = [min(side, _KNOTS[self.present.ndim]) for side in self.present.shape]
        return _resized(rng.standard_normal((count, *knots), np.float32), self.present.shape)

    def scores(self, hidden: np.ndarray, turns: np.ndarray | None = None) -> Tensor:
        """`turns` says which fill each trial takes."""
        return apply_model(
            self.classifier.model, self._without(hidden, turns), np.arange(len(hidden))
        )

    def _without(self, hidden: np.ndarray, turns: np.ndarray | None = None) -> Store:
        def batch(some: np.ndarray) -> Tensor:
            fills = self.fills[0 if turns is None else turns[some]]
            return self.fold(torch.from_numpy(np.where(hidden[some, None], fills, self.whole)))

        return ArrayStore(np.arange(len(hidden)), batch)


def _resized(grids: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """From (count, *space), with one axis of space or more."""
    row = [1] * (len(shape) == 1)
    whole = torch.from_numpy(grids).reshape(len(grids), *row, *grids.shape[1:])
    return resized(whole, [*row, *shape]).numpy().reshape(len(grids), *shape)


def _windows(shape: Sequence[int], across: int) -> tuple[np.ndarray, np.ndarray]:
    """Windows that overlap by half, (windows, *shape), and the sum of each one's coordinates."""
    windows, turns = np.ones(1, bool), np.zeros(1, int)
    for side in shape:
        halves = min(2 * across, side)
        half, last = np.arange(side) * halves // side, np.arange(1, max(halves, 2))[:, None]
        stretches = (
            np.eye(side, dtype=bool) if side <= across else (half == last) | (half == last - 1)
        )
        stretches = stretches.reshape(len(stretches), *[1] * (windows.ndim - 1), side)
        windows = (windows[:, None, ..., None] & stretches).reshape(-1, *windows.shape[1:], side)
        turns = (turns[:, None] + np.arange(len(stretches))).ravel()
    return windows, turns
