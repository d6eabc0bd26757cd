"""What a kind of input must offer, so that one loop and one classifier serve them all."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from torchcaps.data.dataset import DataOptions, Dataset
from torchcaps.errors import TorchcapsWarning

Augmentation = Callable[[Tensor, torch.Generator], Tensor]
"""Varies a batch at random. Two that do the same compare equal."""


class Item(NamedTuple):
    """One thing to classify: what to call it, and its raw input or why it has none."""

    name: str
    raw: Any = None
    error: str | None = None
    row: int | None = None

    def place(self) -> str:
        """How a message points to it. A text given directly is its own name, so may be long."""
        if self.row is not None:
            return f"data row {self.row} of {self.name}"
        own_name = isinstance(self.raw, str) and self.raw == self.name
        return repr(self.name[:40]) if own_name else self.name


class Store(ABC):
    """Encoded inputs, from which batches are made."""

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


class Preprocessing(ABC):
    """The one way from raw inputs to a model's input, fitted on training data and saved.

    Attributes:
        lines_are_inputs: Whether a string is itself an input. Otherwise it is a path.
    """

    kind: ClassVar[str]
    lines_are_inputs: ClassVar[bool] = False
    _attached: Mapping[str, bytes] = MappingProxyType({})

    @classmethod
    @abstractmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        """Rebuild it from what `settings` and `files` gave."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """What goes into the run's config.json."""

    def files(self) -> dict[str, bytes]:
        """What is too large for that, such as a vocabulary, by file name."""
        return dict(self._attached)

    def with_files(self, files: Mapping[str, bytes]) -> Self:
        """A copy whose `files` include these, such as the weights of the encoder that it feeds."""
        twin = copy.copy(self)
        vars(twin)["_attached"] = dict(files)  # Subclasses may be frozen.
        return twin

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
    def gather(
        self, argument: str, options: DataOptions, reading: Mapping[str, Any]
    ) -> Iterator[Item]:
        """The inputs that one INPUT of `torchcaps predict` stands for.

        `reading` is the training data's. Raises TorchcapsError if it stands for none.
        """

    def describe_truncation(self) -> str:
        """What happens to an input that is too long."""
        return "cut short"

    def warn_of_truncation(self, count: int, total: int, first: str) -> None:
        """Say that `count` of `total` inputs were too long, and name the first."""
        warnings.warn(
            f"Truncated {count:,} of {total:,} inputs: they are {self.describe_truncation()}. "
            f"The first is {first}.",
            TorchcapsWarning,
            stacklevel=2,
        )

    def check_truncation(self, dataset: Dataset, store: Store, indices: np.ndarray) -> None:
        """Warn if any of these examples were too long."""
        truncated = indices[store.was_truncated(indices)]
        if len(truncated):
            self.warn_of_truncation(len(truncated), len(indices), dataset.name(truncated[0]))
