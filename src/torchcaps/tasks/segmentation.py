"""Each pixel has a class. The masks travel with the inputs, in the store of their kind.

Targets say only which classes a mask holds. An example's scores are its counts of pixels, for each
class in turn: those that are right, then those that are predicted, then those that are true. The
first two follow again, as they would be if the class kept only its largest component.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from torchcaps.data import Dataset
from torchcaps.errors import TorchcapsError
from torchcaps.models import Model
from torchcaps.tasks.base import Task
from torchcaps.validation import conforms

_LARGEST = "largest_component"


class Shares(nn.Module):
    """Scores (batch, classes, *space) that sum to one at each pixel."""

    output = "probabilities"

    def forward(self, scores: Tensor) -> Tensor:
        return scores / scores.sum(1, keepdim=True).clamp(min=1e-30)


class Segmentation(Task):
    """Dice is the mean over the foreground classes, and for each over the examples.

    An example that neither has a class nor is given it does not count for that class.

    Attributes:
        largest: The numbers of the classes that keep only their largest component.
    """

    name = "segment"
    figures = ("dice",)
    interval_figures: ClassVar[Mapping[str, float]] = {"dice": 0.0}
    class_figure = "dice"

    def __init__(self, labels: Sequence[str], largest: Sequence[int] = ()) -> None:
        super().__init__(labels)
        self.score_width, self.largest = 5 * len(labels), list(largest)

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

    def loss(self, model: Model, inputs: Tensor, target: Tensor, progress: float) -> Tensor:
        """The last channel of `inputs` is the mask, counted from 1."""
        return super().loss(model, inputs[:, :-1], inputs[:, -1].long() - 1, progress)

    def criterion(self, balance: bool = False) -> str:
        return "dice"

    def calibration(self, stored: Mapping[str, Any] | None, model: Model) -> Any:
        return Shares()

    def fit_calibration(self, scores: np.ndarray) -> dict[str, Any] | None:
        """The classes whose Dice on these examples gains by keeping only the largest component."""
        every = range(1, len(self.labels))
        tasks = (Segmentation(self.labels), Segmentation(self.labels, every))
        before, after = (self.dice(task.decide(scores))[0].sum(0) for task in tasks)
        return Segmentation(self.labels, [*compress(every, after > before)]).stored_calibration()

    def accepts_calibration(self, stored: Any) -> bool:
        fits = conforms(stored, dict[str, list[int]]) and [*stored] == [_LARGEST]
        return fits and all(0 < number < len(self.labels) for number in stored[_LARGEST])

    def with_calibration(self, stored: Mapping[str, Any] | None) -> "Segmentation":
        return Segmentation(self.labels, stored[_LARGEST] if stored else ())

    def stored_calibration(self) -> dict[str, Any] | None:
        return {_LARGEST: self.largest} if self.largest else None

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """The first three counts, as they are once the classes `largest` are cleaned."""
        counts = scores.reshape(len(scores), 5, -1).copy()
        counts[:, :2, self.largest] = counts[:, 3:, self.largest]
        return counts[:, :3].reshape(len(scores), -1)

    def tallied(
        self, decided: np.ndarray, targets: np.ndarray, total: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Dice is 1 if no example has a foreground, or is given any."""
        dice, counted = self.dice(decided)
        counts = total(counted)
        classes = (counts > 0).sum(1)
        sums = (total(dice) / np.maximum(counts, 1)).sum(1)
        return {"dice": np.where(classes > 0, sums / np.maximum(classes, 1), 1)}

    def dice(self, decided: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That of each example and foreground class, and whether it counts."""
        hits, predicted, true = self.counts(decided)
        return 2 * hits / np.maximum(predicted + true, 1), predicted + true > 0

    def by_class(self, decided: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        dice, counted = self.dice(decided)
        means = dice.sum(0) / np.maximum(counted.sum(0), 1)
        return dict(zip(self.labels[1:], means.tolist(), strict=True))

    def constant_answer(self, targets: np.ndarray) -> np.ndarray:
        return np.concatenate([0 * targets, 0 * targets, targets], 1)

    def report(self, scores: np.ndarray, targets: np.ndarray, calibration: Any) -> dict[str, Any]:
        """The rates are over all pixels. Support is the masks that hold the class."""
        decided = self.decide(scores)
        hits, predicted, true = self.counts(decided).sum(1)
        others = decided[:, -len(self.labels) :].sum(dtype=np.float64) - true
        counts, support = self.dice(decided)[1].sum(0), (self.counts(decided)[2] > 0).sum(0)
        per_class = {
            label: {
                "dice": dice if counts[n] else None,
                "precision": float(hits[n] / max(predicted[n], 1)),
                "recall": float(hits[n] / max(true[n], 1)),
                "specificity": float(1 - (predicted[n] - hits[n]) / others[n])
                if others[n]
                else None,
                "support": int(support[n]),
            }
            for n, (label, dice) in enumerate(self.by_class(decided, targets).items())
        }
        return {**super().report(scores, targets, calibration), "per_class": per_class}

    def per_example(
        self, scores: np.ndarray, targets: np.ndarray, calibration: Any
    ) -> dict[str, list[Any]]:
        """Dice is NaN where it does not count."""
        dice, counted = self.dice(self.decide(scores))
        return self._columns("dice", np.where(counted, dice, np.nan), mean=True)

    def with_lengths(
        self, report: dict[str, Any], scores: np.ndarray, hd95: np.ndarray, pixel: np.ndarray
    ) -> dict[str, list[Any]]:
        """Add distances and volumes to a report, and return their columns for `per_example`.

        Args:
            hd95: (examples, foreground classes). It is NaN, and left out of the means, unless the
                class is both true and predicted. `missed` counts those where it is only true.
            pixel: The volume of each example's pixels.
        """
        _, predicted, true = self.counts(self.decide(scores))
        volumes = {
            "true_volume": true * pixel[:, None],
            "predicted_volume": predicted * pixel[:, None],
        }
        means, missed = _mean(hd95.T), ((true > 0) & (predicted == 0)).sum(0)
        report["hd95"] = _or_none(_mean(means))
        for n, row in enumerate(report["per_class"].values()):
            row |= {"hd95": _or_none(means[n]), "missed": int(missed[n])}
            row |= {name: float(values[:, n].mean()) for name, values in volumes.items()}
        columns = self._columns("hd95", hd95, mean=True)
        for name, values in volumes.items():
            columns |= self._columns(name, values)
        return columns

    def _columns(self, name: str, values: np.ndarray, *, mean: bool = False) -> dict[str, Any]:
        own = {
            f"{name}_{label}": x.tolist()
            for label, x in zip(self.labels[1:], values.T, strict=True)
        }
        return {name: _mean(values).tolist(), **own} if mean else own

    def counts(self, decided: np.ndarray) -> np.ndarray:
        """The right, predicted and true pixels, as (3, examples, foreground classes)."""
        return decided.astype(np.float64).reshape(len(decided), 3, -1).swapaxes(0, 1)[..., 1:]


def _mean(values: np.ndarray) -> np.ndarray:
    """Over the last axis, of those that are not NaN."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, -1) / (~np.isnan(values)).sum(-1)


def _or_none(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)
