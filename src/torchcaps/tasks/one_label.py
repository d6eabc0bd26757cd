"""Each example has one class. Targets are int64 indices, of shape (examples,)."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import Dataset
from torchcaps.errors import TorchcapsError, logger, option
from torchcaps.models import Model
from torchcaps.tasks.base import Task
from torchcaps.tasks.calibration import Calibration
from torchcaps.tasks.classification import Classification
from torchcaps.tasks.several_labels import SeveralLabels
from torchcaps.tasks.thresholds import DEFAULT, rare_class_offsets

_COVERAGE_LEVELS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class OneLabel(Classification):
    """The class with the highest score is the answer."""

    independent = False
    figures = ("accuracy", "macro_f1")
    answer_field = "label"

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def criterion(self, balance: bool = False) -> str:
        return "macro_f1" if balance else "accuracy"  # Accuracy would let a small class go.

    def serve_rare_classes(
        self, model: Model, scores: Tensor, targets: np.ndarray, trained: np.ndarray
    ) -> Tensor:
        """Set the model's `class_offsets` on held-out examples, and return their new scores.

        `trained` holds the training targets.
        """
        if (offsets := model.class_offsets()) is None:
            return scores
        logits = scores.double().logit(eps=1e-7) - offsets.cpu()
        found = rare_class_offsets(logits.numpy(), targets, self._sizes(trained))
        offsets.copy_(torch.from_numpy(found))
        return (logits + offsets.cpu()).sigmoid().to(scores.dtype)

    def with_thresholds(self, thresholds: Sequence[float] | None) -> Task:
        return self if thresholds is None else SeveralLabels(self.labels, thresholds)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1)

    def answers(self, scores: np.ndarray, sure: np.ndarray | None = None) -> list[str | None]:
        return [
            self.labels[index] if sure is None or sure[row, index] else None
            for row, index in enumerate(self.decide(scores))
        ]

    def confidence(self, scores: np.ndarray) -> np.ndarray:
        return scores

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

    def _own_figures(
        self, scores: np.ndarray, targets: np.ndarray, calibration: Calibration
    ) -> dict[str, Any]:
        """In `confusion`, rows are true classes and columns predicted ones."""
        predicted, true = (one.argmax(1) for one in self._indicators(scores, targets))
        confusion = np.zeros((len(self.labels), len(self.labels)), dtype=np.int64)
        np.add.at(confusion, (true, predicted), 1)
        right, coverage = predicted == true, []
        certainty = calibration(torch.from_numpy(scores)).numpy()[np.arange(len(true)), predicted]
        for least in _COVERAGE_LEVELS:
            answered = certainty >= least
            accuracy = float(right[answered].mean()) if answered.any() else None
            share = float(answered.mean())
            coverage.append({"min_probability": least, "answered": share, "accuracy": accuracy})
        return {
            "accuracy_interval": wilson_interval(right.mean(), len(right)),
            "coverage": coverage,
            "confusion": confusion.tolist(),
        }


def wilson_interval(share: float, examples: float) -> list[float]:
    """The 95 % interval of a share of independent examples. It keeps a width at 0 and at 1."""
    pull = NormalDist().inv_cdf(0.975) ** 2 / examples
    centre, reach = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = (centre - reach) / (1 + pull), (centre + reach) / (1 + pull)
    return [float(np.clip(low, 0, share)), float(np.clip(high, share, 1))]
