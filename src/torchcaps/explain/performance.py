"""How training went and where the model errs. These apply to every model."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchcaps.errors import TorchcapsError
from torchcaps.explain.scored import Examples, as_classifier, check_count
from torchcaps.report import plots
from torchcaps.runs.files import read_file
from torchcaps.runs.folder import HISTORY, MODEL
from torchcaps.runs.tensors import read_tensors

_VALIDATION = {
    "val_accuracy": "accuracy",
    "val_exact_match": "exact match",
    "val_f1": "F1",
    "val_macro_f1": "macro-F1",
    "val_r2": "R²",
    "val_dice": "Dice",
}
_LEAST_EPOCHS = 4  # for a trend
_SUSPECT_FROM = 0.9  # the probability of another label, however weak the model is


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
        """`improving`, `levelled off` or `overfitted`. None without enough validated epochs.

        The validation figure is averaged over a fifth of the epochs at a time, and a change counts
        once it exceeds the figure's standard error: twice over for a fall from the peak, which
        is the luckiest of many.
        """
        curve = next((self.columns[key] for key in _VALIDATION if key in self.columns), [])
        if len(curve) < _LEAST_EPOCHS or not self.validation_examples:
            return None
        window, count = max(1, len(curve) // 5), self.validation_examples
        smooth = np.convolve(curve, np.ones(window) / window, "valid")
        share = (np.clip(smooth[-1], 0, 1) * count + 1) / (count + 2)
        error, loss = math.sqrt(share * (1 - share) / count), self.columns["train_loss"]
        if smooth.max() - smooth[-1] > 2 * error and loss[-1] < loss[smooth.argmax()]:
            return "overfitted"
        earlier = smooth[: -max(1, len(curve) // 4)].max()
        return "improving" if smooth[-1] - earlier > error else "levelled off"

    def panels(self) -> dict[str, dict[str, list[float]]]:
        """The curves, by the title of their panel."""
        lines = {
            name: self.columns[key] for key, name in _VALIDATION.items() if key in self.columns
        }
        loss = {"Training loss (lower is better)": {"loss": self.columns["train_loss"]}}
        return loss | ({"Validation (higher is better)": lines} if lines else {})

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
    return Figures(examples._task.report(examples.scores, targets, calibration))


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
    return examples[_ranked(examples._task.confidence(examples.scores), wrong)[:count]]


def suspect_labels(examples: Examples, count: int = 12) -> Examples:
    """The examples whose own label is probably wrong, the likeliest first.

    The model gives each a label that it lacks, with a probability of at least 0.9 and at least
    that label's mean among the examples that do have it.
    """
    check_count("count", count)
    return examples[suspect_rows(examples)[:count]]


def mistake_rows(examples: Examples) -> list[int]:
    """All mistakes, by the probability of the wrongly given label, which is what a page shows."""
    predicted = examples.predicted
    return _ranked(examples.probabilities * predicted, predicted != examples.known_targets())


def suspect_rows(examples: Examples) -> list[int]:
    targets, probabilities = examples.known_targets(), examples.probabilities
    usual = (probabilities * targets).sum(0) / np.maximum(targets.sum(0), 1)
    sure = probabilities >= np.maximum(usual, _SUSPECT_FROM)
    return _ranked(probabilities, examples.predicted & ~targets & sure)


def _ranked(values: np.ndarray, marked: np.ndarray) -> list[int]:
    """The rows with a marked class, by the highest of their marked values."""
    rows = np.flatnonzero(marked.any(1))
    return rows[np.argsort(-(values * marked).max(1)[rows], kind="stable")].tolist()
