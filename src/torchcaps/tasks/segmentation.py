"""Each pixel has a class. The masks travel with the inputs, in the store of their kind.

Targets say only which classes a mask holds. An example's scores are its counts of pixels, for each
class in turn: those that are right, then those that are predicted, then those that are true.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from torchcaps.data import Dataset
from torchcaps.data.messages import some
from torchcaps.errors import TorchcapsError, option, warn
from torchcaps.models import Model
from torchcaps.tasks.base import Readout, Task


class Shares(Readout):
    """Scores (batch, classes, *space) that sum to one at each pixel."""

    def forward(self, scores: Tensor) -> Tensor:
        return scores / scores.sum(1, keepdim=True).clamp(min=1e-30)


class Segmentation(Task):
    """Dice is the mean over the foreground classes, and for each over the examples.

    An example that neither has a class nor is given it does not count for that class.
    """

    name = "segment"
    figures = ("dice",)
    class_figure = "dice"
    answer_field = "mask"
    wording: ClassVar[Mapping[str, str]] = {"outputs": "classes"}

    @property
    def score_width(self) -> int:
        return 3 * len(self.labels)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """By the rarest class in each mask."""
        rarest = np.where(targets, targets.sum(0), len(targets) + 1).argmin(1)
        return np.unique(rarest, return_inverse=True)[1]

    def check_trainable(self, dataset: Dataset, train: np.ndarray) -> None:
        if dataset.targets[train].any(0).sum() < 2:
            raise TorchcapsError(
                f"The training masks of {dataset.source} have one value throughout, so there is "
                "nothing to learn. A mask needs one for the background, and one for each class."
            )

    def warn_of_gaps(self, dataset: Dataset, split: Mapping[str, np.ndarray]) -> None:
        for name, members in split.items():
            absent = np.flatnonzero(~dataset.targets[members].any(0))
            if len(members) and len(absent):
                warn(f"No mask of the {name} split has {some([self.labels[n] for n in absent])}.")

    def describe(self, targets: np.ndarray) -> str:
        return f"masks of {len(self.labels)} classes ({some(self.labels, 12)})"

    def examples(self, inputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        return inputs[:, :-1], inputs[:, -1].long() - 1

    def criterion(self, balance: bool = False) -> str:
        return "dice"

    def calibration(self, stored: Mapping[str, Any] | None, model: Model) -> Any:
        return Shares()

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def tallied(
        self, decided: np.ndarray, targets: np.ndarray, total: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Dice is 1 if no example has a foreground, or is given any."""
        dice, counted = self.dice(decided)
        counts = total(counted)
        classes = (counts > 0).sum(1)
        sums = (total(dice) / np.maximum(counts, 1)).sum(1)
        return {"dice": np.where(classes > 0, sums / np.maximum(classes, 1), 1)}

    def dice(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That of each example and foreground class, and whether it counts."""
        hits, predicted, true = self._counts(scores)
        return 2 * hits / np.maximum(predicted + true, 1), predicted + true > 0

    def by_class(self, decided: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        dice, counted = self.dice(decided)
        means = dice.sum(0) / np.maximum(counted.sum(0), 1)
        return dict(zip(self.labels[1:], means.tolist(), strict=True))

    def constant_answer(self, targets: np.ndarray) -> np.ndarray:
        return np.concatenate([0 * targets, 0 * targets, targets], 1)

    def report(self, scores: np.ndarray, targets: np.ndarray, calibration: Any) -> dict[str, Any]:
        """Precision and recall are over all pixels. Support is the masks that hold the class."""
        hits, predicted, true = self._counts(scores)
        rates = [hits.sum(0) / np.maximum(one.sum(0), 1) for one in (predicted, true)]
        counts = self.dice(scores)[1].sum(0)
        per_class = {
            label: {
                "dice": dice if counts[number] else None,
                "precision": float(rates[0][number]),
                "recall": float(rates[1][number]),
                "support": int((true[:, number] > 0).sum()),
            }
            for number, (label, dice) in enumerate(self.by_class(scores, targets).items())
        }
        return {**super().report(scores, targets, calibration), "per_class": per_class}

    def warn_if_collapsed(
        self, scores: np.ndarray, targets: np.ndarray, balanced: bool = False
    ) -> None:
        _, predicted, true = self._counts(scores)
        if true.any() and not predicted.any():
            warn(
                f"The model finds only background in all {len(scores):,} examples. Train for "
                f"longer, or change {option('lr')}."
            )

    def _counts(self, scores: np.ndarray) -> np.ndarray:
        """(3, examples, foreground classes)"""
        return scores.astype(np.float64).reshape(len(scores), 3, -1).swapaxes(0, 1)[..., 1:]
