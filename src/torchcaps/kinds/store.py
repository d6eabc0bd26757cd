"""Encoded inputs, from which batches are made."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchcaps.data.images.stored import StoredImages


class Store(ABC):
    """Hands out the model's input for any of its examples."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, indices: np.ndarray) -> Tensor:
        """The model's input for these examples."""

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


class ArrayStore(Store):
    """Arrays at their own size and type, converted a batch at a time."""

    def __init__(
        self,
        arrays: np.ndarray | StoredImages,
        convert: Callable[[np.ndarray], Tensor] = torch.from_numpy,
    ) -> None:
        self._arrays = arrays
        self._convert = convert

    def __len__(self) -> int:
        return len(self._arrays)

    def batch(self, indices: np.ndarray) -> Tensor:
        return self._convert(self._arrays[indices])
