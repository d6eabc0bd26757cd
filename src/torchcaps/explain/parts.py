"""The parts of one example, and how the model scores it with some of them hidden."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from torchcaps.explain.scored import Examples
from torchcaps.inference.scoring import apply_model
from torchcaps.kinds.store import Store


class Parts(ABC):
    """The pixels, samples or tokens of one example.

    `hidden` is always bool (trials, *shape), where `shape` is that of `present`.

    Attributes:
        present: The parts that there is anything to hide in: not background, or a special token.
    """

    present: np.ndarray

    def __init__(self, example: Examples) -> None:
        self.classifier = example.classifier
        self.preprocessing: Any = example.classifier.preprocessing
        self._inputs = example.inputs().cpu()

    @abstractmethod
    def values(self, classes: Sequence[int]) -> np.ndarray:
        """How much each part speaks for each of the classes. Shape (classes, *shape)."""

    @abstractmethod
    def plot(self, values: np.ndarray, title: str, ax: Axes | None) -> Figure:
        """The example, coloured by `values`."""

    @abstractmethod
    def _without(self, hidden: np.ndarray) -> Store: ...

    def scores(self, hidden: np.ndarray) -> Tensor:
        """Shape (trials, classes)."""
        return apply_model(self.classifier.model, self._without(hidden), np.arange(len(hidden)))

    def evidence(self, scores: Tensor) -> np.ndarray:
        """The log-odds of each class, or the number."""
        return np.nan_to_num(self.classifier.calibration.evidence(scores).numpy())

    def losses(self, hidden: np.ndarray) -> np.ndarray:
        """How far each trial lowers the `evidence`. Shape (trials, classes)."""
        odds = self.evidence(self.scores(np.concatenate([self.nothing, hidden])))
        return odds[0] - odds[1:]

    @property
    def nothing(self) -> np.ndarray:
        """The trial that hides nothing."""
        return np.zeros((1, *self.present.shape), bool)

    def random_values(self, count: int) -> np.ndarray:
        """Maps that mean nothing, but are as smooth as real ones. Each input has its own."""
        return self._noise(count, np.random.default_rng(zlib.crc32(self._inputs.numpy().tobytes())))

    def _noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((count, *self.present.shape))

    def at_own_size(self, values: np.ndarray) -> np.ndarray:
        """From the parts that the model gets to those that the user gave."""
        return values

    def look_at(self, values: np.ndarray) -> None:  # noqa: B027
        """Where a picture cannot hold all parts, let it hold those with the highest values."""


def top_quarter(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Which of the parts that are `present` have the highest values."""
    candidates, chosen = np.flatnonzero(present), np.zeros(present.shape, bool)
    order = np.argsort(-values[present], kind="stable")
    chosen.flat[candidates[order[: max(1, round(len(order) / 4))]]] = True
    return chosen
