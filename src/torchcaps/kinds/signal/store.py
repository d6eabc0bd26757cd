"""Signals of any length, for a model that takes one."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from torchcaps.data.stored import StoredArrays
from torchcaps.kinds.store import Run, Store


class RecordingStore(Store):
    """A step takes a random window of a long signal. Scoring averages over all of it."""

    def __init__(
        self, signals: Iterable[np.ndarray], length: int, fold: Callable[[Tensor], Tensor]
    ) -> None:
        self._signals, self._length, self._fold = StoredArrays(), length, fold
        for signal in signals:
            self._signals.append(signal)
            self.draws_parts |= signal.shape[1] > length

    def __len__(self) -> int:
        return len(self._signals)

    def batch(self, indices: np.ndarray) -> Tensor:
        return self._stacked([self._signals[index][:, : self._length] for index in indices])

    def training_batch(self, indices: np.ndarray, rng: np.random.Generator) -> Tensor:
        windows = []
        for signal in (self._signals[index] for index in indices):
            start = rng.integers(max(0, signal.shape[1] - self._length) + 1)
            windows.append(signal[:, start : start + self._length])
        return self._stacked(windows)

    def outputs(
        self, run: Run, indices: np.ndarray, batch_size: int
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        for positions in self.arrange(indices, batch_size):
            windows, owners, results = self._windows(indices[positions]), list[int](), []
            while batch := list(islice(windows, batch_size)):
                owners += [owner for owner, _ in batch]
                results.append(run(self._stacked([window for _, window in batch])).cpu())
            parts = torch.cat(results).split(np.bincount(owners).tolist())
            yield positions, torch.stack([part.mean(0) for part in parts])

    def _windows(self, indices: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        for owner, index in enumerate(indices):
            signal = self._signals[index]
            last, count = max(0, signal.shape[1] - self._length), signal.shape[1] / self._length
            for start in np.linspace(0, last, math.ceil(count), dtype=int):
                yield owner, signal[:, start : start + self._length]

    def _stacked(self, windows: list[np.ndarray]) -> Tensor:
        """Zeros, which are the training signals' mean, follow a short one."""
        batch = np.zeros((len(windows), len(windows[0]), self._length), np.float32)
        for row, window in zip(batch, windows, strict=True):
            row[:, : window.shape[1]] = window
        return self._fold(torch.from_numpy(batch))
