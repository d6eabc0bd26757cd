"""Encoded inputs, from which batches are made."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from torchcaps.data.stored import StoredArrays

Run = Callable[[Tensor], Tensor]
"""From a batch to one of a model's outputs."""


class Store(ABC):
    """Hands out the model's input for any of its examples.

    Attributes:
        visits: How often an epoch draws each example, of which a batch may hold only a part.
        draws_parts: Whether `training_batch` differs from `batch`.
        reads_ahead: Whether to call `training_batch` on another thread, during the step before.
            It must then compute with NumPy alone, or torch would start a second pool of threads.
        costly: Whether even a few examples are worth loading the kernels for.
    """

    visits = 1
    draws_parts = reads_ahead = costly = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, indices: np.ndarray) -> Tensor:
        """The model's input for these examples."""

    def training_batch(self, indices: np.ndarray, rng: np.random.Generator) -> Tensor:
        """The same for a step. It may take a part of each at random."""
        return self.batch(indices)

    def has_one_shape(self) -> bool:
        """Whether all inputs are alike in shape, as images are and texts are not."""
        return self.sizes(np.arange(min(1, len(self)))) is None

    def sizes(self, indices: np.ndarray) -> np.ndarray | None:
        """The length of each of these examples, if a batch pads them to its longest."""
        return None

    def was_truncated(self, indices: np.ndarray) -> np.ndarray:
        """Which of these examples lost their end."""
        return np.zeros(len(indices), dtype=bool)

    def arrange(self, indices: np.ndarray, batch_size: int) -> list[np.ndarray]:
        """Divide `indices` into batches for scoring, each given as positions in `indices`.

        A store of ragged inputs overrides this to bring similar lengths together, and to put
        fewer of the long ones in a batch.
        """
        positions = np.arange(len(indices))
        return [positions[start : start + batch_size] for start in positions[::batch_size]]

    def outputs(
        self, run: Run, indices: np.ndarray, batch_size: int
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Positions in `indices` with what the model gives for them, until all have been."""
        for positions in self.arrange(indices, batch_size):
            yield positions, run(self.batch(indices[positions]))


class ArrayStore(Store):
    """Arrays at their own size and type, converted a batch at a time."""

    def __init__(
        self,
        arrays: np.ndarray | StoredArrays,
        convert: Callable[[np.ndarray], Tensor] = torch.from_numpy,
    ) -> None:
        self._arrays = arrays
        self._convert = convert

    def __len__(self) -> int:
        return len(self._arrays)

    def batch(self, indices: np.ndarray) -> Tensor:
        return self._convert(self._arrays[indices])
