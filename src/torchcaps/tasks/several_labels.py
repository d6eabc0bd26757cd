"""Each example has any number of classes. Targets are bool (examples, classes)."""

from collections.abc import Sequence
from itertools import compress
from typing import Self

import numpy as np

from torchcaps.data import Dataset
from torchcaps.data.targets import multi_hot
from torchcaps.tasks.classification import Classification
from torchcaps.tasks.thresholds import DEFAULT, tune


class SeveralLabels(Classification):
    """Every class whose score reaches its threshold is in the answer."""

    independent = True
    figures = ("exact_match", "precision", "recall", "f1", "macro_f1")
    answer_field = "labels"
    thresholds: list[float]

    def __init__(self, labels: Sequence[str], thresholds: Sequence[float] | None = None) -> None:
        super().__init__(labels)
        self.thresholds = [DEFAULT] * len(labels) if thresholds is None else list(thresholds)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Each example's rarest class, since common ones spread evenly by themselves.

        Examples without a label form a class of their own, after the others.

        Example:
            >>> targets = np.array([[1, 0], [1, 1], [1, 0], [0, 0]], dtype=bool)
            >>> SeveralLabels("ab").strata(targets).tolist()
            [0, 1, 0, 2]
        """
        by_rarity = np.argsort(targets.sum(0), kind="stable")
        rarest = by_rarity[targets[:, by_rarity].argmax(1)]
        return np.where(targets.any(1), rarest, targets.shape[1])

    def criterion(self, balance: bool = False) -> str:
        return "macro_f1" if balance else "f1"

    def tuned(self, scores: np.ndarray, targets: np.ndarray, balance: bool = False) -> Self:
        """The task with the thresholds that suit these held-out examples."""
        return self.with_thresholds(tune(scores, targets, macro=balance).tolist())

    def accepts_thresholds(self, stored: object) -> bool:
        """Whether training could have stored these."""
        return isinstance(stored, list) and list(map(type, stored)) == [float] * len(self.labels)

    def with_thresholds(self, thresholds: Sequence[float] | None) -> Self:
        return self if thresholds is None else type(self)(self.labels, thresholds)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores >= self.thresholds

    def answers(self, scores: np.ndarray, sure: np.ndarray | None = None) -> list[list[str]]:
        given = self.decide(scores) if sure is None else self.decide(scores) & sure
        return [list(compress(self.labels, row)) for row in given]

    def confidence(self, scores: np.ndarray) -> np.ndarray:
        return np.abs(scores - self.thresholds)

    def result_columns(self, top_k: int) -> list[str]:
        names = ["prediction", "probability"]
        return names + [f"{name}_{rank}" for rank in range(1, top_k + 1) for name in names]

    def targets_of(self, dataset: Dataset, indices: np.ndarray) -> np.ndarray:
        numbers = self._renumbering(dataset, indices)
        theirs = multi_hot(dataset.targets[indices], len(numbers))
        ours = np.zeros((len(indices), len(self.labels)), dtype=bool)
        for label in np.flatnonzero(theirs.any(0)):
            ours[:, numbers[label]] |= theirs[:, label]
        return ours
