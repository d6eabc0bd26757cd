"""Each example has one class. Targets are int64 indices, of shape (examples,)."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from torchcaps.data import Dataset
from torchcaps.errors import TorchcapsError, option
from torchcaps.tasks.base import Task
from torchcaps.tasks.classification import Classification
from torchcaps.tasks.several_labels import SeveralLabels
from torchcaps.tasks.thresholds import DEFAULT

logger = logging.getLogger("torchcaps")


class OneLabel(Classification):
    """The class with the highest score is the answer."""

    independent = False
    figures = ("accuracy", "macro_f1")
    answer_field = "label"
    wording: ClassVar[Mapping[str, str]] = {
        "outputs": "classes",
        "only": "one class only, {!r},",
        "calibrated": "top label",
        "aim": "choose among",
        "mistakes": "The wrong answers with the highest scores.",
        "confusion": "",
    }

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def criterion(self, balance: bool = False) -> str:
        return "macro_f1" if balance else "accuracy"  # Accuracy would let a small class go.

    def with_thresholds(self, thresholds: Sequence[float] | None) -> Task:
        return self if thresholds is None else SeveralLabels(self.labels, thresholds)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1)

    def answers(self, scores: np.ndarray) -> list[str]:
        return [self.labels[index] for index in self.decide(scores)]

    def confidence(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def ranking(self, scores: Tensor, probabilities: Tensor) -> Tensor:
        return scores  # Rounding can give two of them the same probability.

    def result_columns(self, top_k: int) -> list[str]:
        names = ["prediction", "probability"]
        return names + [f"{name}_{rank}" for rank in range(2, top_k + 1) for name in names]

    def for_data(self, dataset: Dataset) -> Task:
        if not dataset.multi_label:
            return self
        logger.info(
            "The run was trained on one label per example, and this data has several: giving "
            f"every label that scores at least {DEFAULT:g}. {option('threshold')} overrides."
        )
        return SeveralLabels(self.labels)

    def targets_of(self, dataset: Dataset, indices: np.ndarray) -> np.ndarray:
        if dataset.multi_label:
            raise TorchcapsError(
                f"{dataset.source} has several labels per example, and the run was trained on one. "
                "Give it as an INPUT, or its inputs to explain.examples."
            )
        return self._renumbering(dataset, indices)[dataset.targets[indices]]

    def _tables(self, scores: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        """Rows are true classes and columns predicted ones, both in the order of `labels`."""
        predicted, present = self._indicators(scores, targets)
        confusion = np.zeros((len(self.labels), len(self.labels)), dtype=np.int64)
        np.add.at(confusion, (present.argmax(1), predicted.argmax(1)), 1)
        return {"confusion": confusion.tolist()}
