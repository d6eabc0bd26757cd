"""What a kind of input must offer, so that one loop and one classifier serve them all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from torchcaps.data.dataset import Dataset

Augmentation = Callable[[Tensor, torch.Generator], Tensor]
"""Varies a batch at random. Two that do the same compare equal."""


class Item(NamedTuple):
    """One thing to classify: what to call it, and its raw input or why it has none."""

    name: str
    raw: Any = None
    error: str | None = None


class Store(ABC):
    """Encoded inputs, from which batches are made."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, indices: np.ndarray) -> Tensor:
        """The model's input for these examples."""

    def arrange(
        self, indices: np.ndarray, batch_size: int, rng: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        """Divide `indices` into batches, each given as positions in `indices`.

        A store of ragged inputs overrides this to bring similar lengths together, and shuffles
        its batches if it is given `rng`. The number of batches must not depend on the order.
        """
        positions = np.arange(len(indices))
        return [positions[start : start + batch_size] for start in positions[::batch_size]]


class Preprocessing(ABC):
    """The one way from raw inputs to a model's input, fitted on training data and saved."""

    kind: ClassVar[str]

    @classmethod
    @abstractmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        """Rebuild it from what `settings` and `files` gave."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """What goes into the run's config.json."""

    def files(self) -> dict[str, bytes]:
        """What is too large for that, such as a vocabulary, by file name."""
        return {}

    @abstractmethod
    def model_arguments(self) -> dict[str, Any]:
        """What a model must know of its input."""

    @abstractmethod
    def augmentation(self, description: str) -> Augmentation | None:
        """Parse a value of `--augment`. None if it changes nothing."""

    @abstractmethod
    def encode_dataset(self, dataset: Dataset) -> Store:
        """Encode all examples of a data set."""

    @abstractmethod
    def encode(self, raw: Any) -> Any:
        """Encode one raw input, for `collect`. Raises TorchcapsError if it is unusable."""

    @abstractmethod
    def collect(self, encoded: Sequence[Any]) -> Store:
        """Put results of `encode` into a store."""

    @abstractmethod
    def separate(self, inputs: Any) -> Iterable[Any]:
        """The single raw inputs in what a Python caller passed, which may be just one."""

    @abstractmethod
    def gather(self, argument: str) -> Iterator[Item]:
        """The inputs that one INPUT of `torchcaps predict` stands for.

        Raises TorchcapsError if it stands for none.
        """
