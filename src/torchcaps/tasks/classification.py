"""What the two tasks of labels share: classes to count, to check and to report on."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from itertools import compress
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import Dataset
from torchcaps.data.labels import label_key
from torchcaps.data.messages import some
from torchcaps.data.targets import class_counts, has_class, multi_hot
from torchcaps.errors import TorchcapsError, warn
from torchcaps.models import Model
from torchcaps.tasks import calibration
from torchcaps.tasks.base import Task
from torchcaps.tasks.calibration import Calibration

DOUBTFUL = 0.9  # From this doubt on, a label is worth a look.


class Classification(Task):
    """Each of the model's outputs is a class.

    Attributes:
        independent: Whether each class has a probability of its own, in place of a share of one.
        answer_field: The field of a `Prediction` that holds one of `answers`.
    """

    independent: ClassVar[bool]
    answer_field: ClassVar[str]

    def check_trainable(self, dataset: Dataset, train: np.ndarray) -> None:
        targets = dataset.targets[train]
        if (targets == targets[0]).all():
            present = np.flatnonzero(self._sizes(targets))
            shown = " and ".join(f"the label {self.labels[label]!r}" for label in present[:5])
            raise TorchcapsError(
                f"Every training example in {dataset.source} has {shown or 'no label'}, from "
                f"{dataset.name(train[0])} on. A classifier needs at least two classes."
            )
        lone = np.flatnonzero(self._sizes(dataset.targets) == 1)
        if dataset.kind == "image" and len(lone):
            holders = {n: int(has_class(dataset.targets, n).argmax()) for n in lone.tolist()}
            named = [f"{self.labels[n]!r} ({dataset.name(row)})" for n, row in holders.items()]
            warn(
                f"There is only one image of {some(named)}, which cannot serve both to learn a "
                "class and to measure it. Add more, or remove the class."
            )

    def for_data(self, dataset: Dataset) -> Task:
        """The task by which to measure a run on other data."""
        return self

    def direct_targets(self, targets: np.ndarray) -> np.ndarray:
        return multi_hot(targets, len(self.labels))

    @abstractmethod
    def answers(self, scores: np.ndarray, sure: np.ndarray | None = None) -> list[Any]:
        """The answers as `Classifier.predict` gives them. `sure` marks what may be named."""

    @abstractmethod
    def confidence(self, scores: np.ndarray) -> np.ndarray:
        """How sure the decision on each output is."""

    @abstractmethod
    def result_columns(self, top_k: int) -> list[str]:
        """The headings of the answers in a table of results."""

    def ranking(self, scores: Tensor, probabilities: Tensor) -> Tensor:
        """The values by which the likeliest labels are ordered."""
        # A softmax keeps the order of the scores, but rounding can make two probabilities equal.
        return probabilities if self.independent else scores

    def doubts(self, probabilities: np.ndarray, present: np.ndarray) -> np.ndarray:
        """The probability that each example's label is wrong; of several, the most doubtful one.

        It holds if the model has not been fitted to these examples.
        """
        judged = present | self.independent
        return (np.abs(present - probabilities.astype(np.float64)) * judged).max(1)

    def chosen(self, scores: np.ndarray) -> np.ndarray:
        """The labels that are given, as bool (examples, labels)."""
        return multi_hot(self.decide(scores), len(self.labels))

    def tallied(
        self, decided: np.ndarray, targets: np.ndarray, total: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Macro-F1 is the mean over the classes that occur or are predicted."""
        predicted, present = map(self.direct_targets, (decided, targets))
        share = total((predicted == present).all(1)) / np.maximum(total(np.ones(len(targets))), 1)
        hits, claims = total(predicted & present), total(predicted) + total(present)
        macro_f1 = _f1(hits, claims).sum(1) / np.maximum((claims > 0).sum(1), 1)
        f1 = _f1(hits.sum(1), claims.sum(1))
        found = {"accuracy": share, "exact_match": share, "f1": f1, "macro_f1": macro_f1}
        return {name: found[name] for name in self.figures if name in found}

    def judge(self, decided: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """Precision, recall and F1 are micro-averaged."""
        counts = _counts(*map(self.direct_targets, (decided, targets)))
        found = _rates(counts.sum(1)) | super().judge(decided, targets)
        return {name: float(found[name]) for name in self.figures}

    def by_class(self, decided: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        f1 = _rates(_counts(*map(self.direct_targets, (decided, targets))))["f1"]
        return dict(zip(self.labels, f1.tolist(), strict=True))

    def constant_answer(self, targets: np.ndarray) -> np.ndarray:
        answers, counts = np.unique(targets, axis=0, return_counts=True)
        return np.repeat(answers[counts.argmax()][None], len(targets), axis=0)

    def accepts_calibration(self, stored: object) -> bool:
        return calibration.is_valid(stored, len(self.labels), self.independent)

    def calibration(self, stored: Mapping[str, Any] | None, model: Model) -> Calibration:
        return calibration.restore(stored, model, len(self.labels), self.independent)

    def report(
        self, scores: np.ndarray, targets: np.ndarray, calibration: Calibration
    ) -> dict[str, Any]:
        """`auroc` is None for a class that none has. It and `specificity` are if all have it."""
        from sklearn.metrics import roc_auc_score

        predicted, present = self._indicators(scores, targets)
        rates, support = _rates(_counts(predicted, present)), present.sum(0)
        per_class = {
            label: {
                **{name: float(rate[index]) for name, rate in rates.items()},
                "specificity": float((~predicted[~present[:, index], index]).mean())
                if support[index] < len(targets)
                else None,
                "auroc": float(roc_auc_score(present[:, index], scores[:, index]))
                if 0 < support[index] < len(targets)
                else None,
                "support": int(support[index]),
            }
            for index, label in enumerate(self.labels)
        }
        return {
            "examples": len(targets),
            **self.summarise(scores, targets),
            "calibration_error": calibration.error(scores, targets),
            **self._own_figures(scores, targets, calibration),
            "per_class": per_class,
        }

    def per_example(
        self, scores: np.ndarray, targets: np.ndarray, calibration: Calibration
    ) -> dict[str, list[Any]]:
        """`probability` is that of the likeliest label."""
        predicted, present = self._indicators(scores, targets)
        return {
            "label": ["; ".join(compress(self.labels, row)) for row in present],
            "prediction": ["; ".join(compress(self.labels, row)) for row in predicted],
            "probability": calibration(torch.from_numpy(scores)).amax(1).tolist(),
            "correct": (predicted == present).all(1).astype(int).tolist(),
        }

    def _own_figures(
        self, scores: np.ndarray, targets: np.ndarray, calibration: Calibration
    ) -> dict[str, Any]:
        return {}

    def _sizes(self, targets: np.ndarray) -> np.ndarray:
        return class_counts(targets, len(self.labels))

    def _indicators(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The decisions and the targets, both as bool (examples, classes)."""
        classes = len(self.labels)
        return multi_hot(self.decide(scores), classes), multi_hot(targets, classes)

    def _renumbering(self, dataset: Dataset, indices: np.ndarray) -> np.ndarray:
        """Our number for each of the data's labels. Raises if these examples have a new one."""
        labels = self.labels
        by_key = {label_key(label): number for number, label in enumerate(labels)}
        exact = {label: number for number, label in enumerate(labels)}
        numbers = np.array([exact.get(x, by_key.get(label_key(x), -1)) for x in dataset.labels])
        targets = dataset.targets[indices]
        if len(unseen := np.flatnonzero((numbers < 0) & (class_counts(targets, len(numbers)) > 0))):
            first = indices[has_class(targets, unseen[0]).argmax()]
            more = f", like {len(unseen) - 1} more of the data's labels" if len(unseen) > 1 else ""
            raise TorchcapsError(
                f"{dataset.source}: {dataset.name(first)} has the label "
                f"{dataset.labels[unseen[0]]!r}, which the run never saw{more}. "
                f"It knows {some(labels, 20)}. Correct or remove such examples."
            )
        return numbers


def _counts(predicted: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Per class: the right predictions, all predictions, and the examples. Shape (3, classes)."""
    return np.stack([(predicted & present).sum(0), predicted.sum(0), present.sum(0)])


def _rates(counts: np.ndarray) -> dict[str, np.ndarray]:
    hits, predicted, support = counts
    return {
        "precision": hits / np.maximum(predicted, 1),
        "recall": hits / np.maximum(support, 1),
        "f1": _f1(hits, predicted + support),
    }


def _f1(hits: np.ndarray, claims: np.ndarray) -> np.ndarray:
    """`claims` counts a class's predictions and its examples."""
    return 2 * hits / np.maximum(claims, 1)
