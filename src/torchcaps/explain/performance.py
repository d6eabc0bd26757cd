"""How training went and where the model errs. These apply to every model."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from torchcaps.errors import TorchcapsError
from torchcaps.explain.scored import Examples, as_classifier, check_count
from torchcaps.report import plots
from torchcaps.runs.files import read_file
from torchcaps.runs.folder import HISTORY

_VALIDATION = {
    "val_accuracy": "accuracy",
    "val_exact_match": "exact match",
    "val_f1": "F1",
    "val_macro_f1": "macro-F1",
}


@dataclass(frozen=True)
class History:
    """The columns of the run's history.csv, by name. Each has a value per epoch."""

    columns: dict[str, list[float]]

    def panels(self) -> dict[str, dict[str, list[float]]]:
        """The curves, by the title of their panel."""
        lines = {
            name: self.columns[key] for key, name in _VALIDATION.items() if key in self.columns
        }
        loss = {"Training loss (lower is better)": {"loss": self.columns["train_loss"]}}
        return loss | ({"Validation (higher is better)": lines} if lines else {})

    def plot(self) -> Figure:
        return plots.curves(self.columns["epoch"], self.panels())


@dataclass(frozen=True, eq=False)
class Confusion:
    """`counts[i, j]` examples that have label i were given label j.

    Where an example has several labels, only a wrong j counts off the diagonal.
    """

    labels: Sequence[str]
    counts: np.ndarray

    def commonest(self, count: int = 10) -> list[tuple[str, str, int]]:
        """The commonest errors, as (true label, given label, examples)."""
        errors = self.counts - np.diag(self.counts.diagonal())
        order = np.argsort(-errors, axis=None, kind="stable")[:count]
        pairs = zip(*np.unravel_index(order, errors.shape), strict=True)
        return [
            (self.labels[i], self.labels[j], int(errors[i, j])) for i, j in pairs if errors[i, j]
        ]

    def plot(self) -> Figure:
        return plots.heat_map(self.counts, self.labels, self.labels, ("true label", "predicted"))


@dataclass(frozen=True)
class Figures:
    """What `Classifier.evaluate` reports, as `values`. `values["per_class"]` is by label."""

    values: dict[str, Any]

    def plot(self) -> Figure:
        rows = self.values["per_class"].items()
        rates = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
        return plots.bars({rates[key]: [(name, row[key]) for name, row in rows] for key in rates})


def history(classifier: Any) -> History:
    """The training curves."""
    path = as_classifier(classifier).run.path / HISTORY
    try:
        rows = list(csv.DictReader(read_file(path).decode().splitlines()))
        names = dict.fromkeys(["epoch", "train_loss", *rows[0]])
        return History({name: [float(row[name] or "nan") for row in rows] for name in names})
    except (ValueError, LookupError, TypeError, csv.Error) as error:
        raise TorchcapsError(
            f"{path} is missing or damaged, so there are no training curves."
        ) from error


def confusion(examples: Examples) -> Confusion:
    """Which labels are taken for which."""
    targets, predicted = examples.known_targets(), examples.predicted
    wrong = targets.T.astype(float) @ (predicted & ~targets)  # Only floats multiply quickly.
    return Confusion(examples.labels, wrong.astype(int) + np.diag((predicted & targets).sum(0)))


def per_class(examples: Examples) -> Figures:
    """Precision, recall, F1 and AUROC of each label, and the overall figures."""
    targets, calibration = examples.known_targets(), examples.classifier.calibration
    return Figures(examples._task.report(examples.scores, targets, calibration))


def mistakes(examples: Examples, count: int = 12) -> Examples:
    """The most confident mistakes, the worst first.

    Confidence is the score of the wrong label. With several labels per example it is how far the
    worst label lies on the wrong side of its threshold.
    """
    check_count("count", count)
    wrong = examples.predicted != examples.known_targets()
    rows = np.flatnonzero(wrong.any(1))
    confidence = (examples._task.confidence(examples.scores) * wrong).max(1)[rows]
    return examples[rows[np.argsort(-confidence, kind="stable")[:count]]]
