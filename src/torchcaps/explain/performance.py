"""How training went and where the model errs. These apply to every model."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchcaps.errors import TorchcapsError
from torchcaps.explain.scored import Examples, as_classifier
from torchcaps.explain.trend import trend
from torchcaps.inference.predictor import check_count
from torchcaps.report import plots
from torchcaps.runs.files import read_file
from torchcaps.runs.folder import HISTORY, MODEL
from torchcaps.runs.tensors import read_tensors
from torchcaps.tasks import Classification
from torchcaps.tasks.classification import DOUBTFUL

_VALIDATION = {
    "val_accuracy": "accuracy",
    "val_exact_match": "exact match",
    "val_f1": "F1",
    "val_macro_f1": "macro-F1",
    "val_r2": "R²",
    "val_dice": "Dice",
}
_SHARES = ("val_accuracy", "val_exact_match")


@dataclass(frozen=True)
class History:
    """The columns of the run's history.csv, by name. Each has a value per epoch.

    Attributes:
        kept_epoch: The one whose weights the run holds, counted from 1.
        validation_examples: How many examples the validation figures are from.
    """

    columns: dict[str, list[float]]
    kept_epoch: int | None = None
    validation_examples: int = 0

    @property
    def trend(self) -> str | None:
        """`improving`, `levelled off` or `overfitted`. None if there is too little to tell."""
        key = next((key for key in _VALIDATION if key in self.columns), "")
        curve, loss = self.columns.get(key, []), self.columns["train_loss"]
        return trend(curve, loss, self.validation_examples, is_share=key in _SHARES)

    def panels(self) -> dict[str, dict[str, list[float]]]:
        """The curves, by the title of their panel."""
        wanted = {
            "Loss (lower is better)": {"train_loss": "training", "val_loss": "validation"},
            "Validation (higher is better)": _VALIDATION | {"train_accuracy": "training accuracy"},
        }
        if not _VALIDATION.keys() & self.columns.keys():
            wanted["Training accuracy"] = wanted.pop("Validation (higher is better)")
        found = {
            title: {name: self.columns[key] for key, name in names.items() if key in self.columns}
            for title, names in wanted.items()
        }
        return {title: lines for title, lines in found.items() if lines}

    def plot(self, *, ax: Axes | None = None) -> Figure:
        return plots.curves(self.columns["epoch"], self.panels(), self.kept_epoch, ax)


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

    def pairs(self) -> list[tuple[int, int]]:
        """The numbers of the labels that are confused, by their errors in both directions.

        The first of a pair is the one that is more often taken for the other.
        """
        both = np.triu(self.counts + self.counts.T, 1)
        found = np.argwhere(both)[np.argsort(-both[both > 0], kind="stable")].tolist()
        return [(i, j) if self.counts[i, j] >= self.counts[j, i] else (j, i) for i, j in found]

    def plot(self, *, ax: Axes | None = None) -> Figure:
        titles = ("true label", "predicted")
        return plots.heat_map(self.counts, self.labels, self.labels, titles, ax)


@dataclass(frozen=True)
class Figures:
    """What `Classifier.evaluate` reports, as `values`. `values["per_class"]` is by label."""

    values: dict[str, Any]

    def plot(self, *, ax: Axes | None = None) -> Figure:
        rows = self.values["per_class"].items()
        rates = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
        panels = {rates[key]: [(name, row[key]) for name, row in rows] for key in rates}
        return plots.bars(panels, ax)


@dataclass(frozen=True)
class Coverage:
    """The `coverage` of `Classifier.evaluate`: `min_probability`, `answered` and `accuracy`."""

    rows: list[dict[str, Any]]

    def plot(self, *, ax: Axes | None = None) -> Figure:
        points = [(row["answered"], row["accuracy"]) for row in self.rows if row["answered"]]
        return plots.trade_off(points, ("examples answered", "accuracy of the answers"), ax)


def history(classifier: Any) -> History:
    """The training curves."""
    run = as_classifier(classifier).run
    path = run.path / HISTORY
    try:
        rows = list(csv.DictReader(read_file(path).decode().splitlines()))
        names = dict.fromkeys(["epoch", "train_loss", *rows[0]])
        columns = {name: [float(row[name] or "nan") for row in rows] for name in names}
    except (ValueError, LookupError, TypeError, csv.Error) as error:
        raise TorchcapsError(
            f"{path} is missing or damaged, so there are no training curves."
        ) from error
    try:
        kept = read_tensors(run.path / MODEL, run.config)[1].get("epoch")
        validated = len(run.split()["validation"])
    except TorchcapsError:  # A folder that was trimmed for shipping still has its curves.
        return History(columns)
    return History(columns, kept if kept in columns["epoch"] else None, validated)


def confusion(examples: Examples) -> Confusion:
    """Which labels are taken for which."""
    targets, predicted = examples.known_targets(), examples.predicted
    wrong = targets.T.astype(float) @ (predicted & ~targets)  # Only floats multiply quickly.
    return Confusion(examples.labels, wrong.astype(int) + np.diag((predicted & targets).sum(0)))


def per_class(examples: Examples) -> Figures:
    """Precision, recall, F1 and AUROC of each label, and the overall figures."""
    targets, calibration = examples.known_targets(), examples.classifier.calibration
    return Figures(examples.classifier.task().report(examples.scores, targets, calibration))


def coverage(examples: Examples) -> Coverage:
    """How accuracy rises as the model declines the answers that it is least sure of."""
    rows = per_class(examples).values.get("coverage")
    if rows is None:
        raise TorchcapsError("Coverage is for runs with one label per example.")
    return Coverage(rows)


def mistakes(examples: Examples, count: int = 12) -> Examples:
    """The most confident mistakes, the worst first.

    Confidence is the score of the wrong label. With several labels per example it is how far the
    worst label lies on the wrong side of its threshold.
    """
    check_count("count", count)
    wrong = examples.predicted != examples.known_targets()
    confidence = cast(Classification, examples.classifier.task()).confidence(examples.scores)
    return examples[_ranked(confidence, wrong)[:count]]


def suspect_labels(examples: Examples, count: int = 12) -> Examples:
    """The examples whose own label is probably wrong, the likeliest first.

    They are the mistakes with a doubt of 0.9 or more, ranked as by `torchcaps.audit`. A model
    learns its training labels by heart, so for those use `audit`.
    """
    check_count("count", count)
    return examples[suspect_rows(examples)[:count]]


def mistake_rows(examples: Examples) -> list[int]:
    """All mistakes, by the probability of the wrongly given label, which is what a page shows."""
    predicted = examples.predicted
    return _ranked(examples.probabilities * predicted, predicted != examples.known_targets())


def suspect_rows(examples: Examples) -> list[int]:
    targets, task = examples.known_targets(), cast(Classification, examples.classifier.task())
    doubts = task.doubts(examples.probabilities, targets)[:, None]
    return _ranked(doubts, (examples.predicted != targets) & (doubts >= DOUBTFUL))


def _ranked(values: np.ndarray, marked: np.ndarray) -> list[int]:
    """The rows with a marked class, by the highest of their marked values."""
    rows = np.flatnonzero(marked.any(1))
    return rows[np.argsort(-(values * marked).max(1)[rows], kind="stable")].tolist()
