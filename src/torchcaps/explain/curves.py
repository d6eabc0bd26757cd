"""How each label's score trades finding its examples against false alarms, at any threshold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchcaps.errors import TorchcapsError
from torchcaps.explain.scored import Examples
from torchcaps.report import plots
from torchcaps.report.canvas import short

MOST_CURVES = 10


class Curve(NamedTuple):
    """One label against the rest, as scikit-learn gives it.

    Attributes:
        x, y: The rates of false and of true positives, or recall and precision.
        thresholds: The scores at which they are reached.
        area: AUROC, or average precision.
    """

    x: np.ndarray
    y: np.ndarray
    thresholds: np.ndarray
    area: float


@dataclass(frozen=True, eq=False)
class Curves:
    """A `Curve` for each label that some of the examples have, and some lack."""

    by_label: dict[str, Curve]
    is_roc: bool

    def plot(self, labels: str | Sequence[str] | None = None, *, ax: Axes | None = None) -> Figure:
        """By default all labels, or of more than ten, those with the smallest areas."""
        curves = self.by_label
        if labels is None:
            worst = sorted(curves, key=lambda label: curves[label].area)[:MOST_CURVES]
            labels = worst if len(curves) > MOST_CURVES else list(curves)
        chosen = [labels] if isinstance(labels, str) else list(labels)
        if not chosen or not set(chosen) <= set(curves):
            raise TorchcapsError(f"labels must be among those of by_label; got {labels!r}.")
        lines = [(f"{short(one)} ({curves[one].area:.3f})", *curves[one][:2]) for one in chosen]
        if self.is_roc:
            return plots.rates(lines, ("false positive rate", "true positive rate", "AUROC"), ax)
        return plots.rates(lines, ("recall", "precision", "average precision"), ax, steps=True)


def roc(examples: Examples) -> Curves:
    """The ROC curve of each label's score. Its area is the AUROC of `per_class`."""
    from sklearn.metrics import auc, roc_curve

    found = {}
    for label, present, scores in _columns(examples):
        false, true, thresholds = roc_curve(present, scores)
        found[label] = Curve(false, true, thresholds, float(auc(false, true)))
    return Curves(found, is_roc=True)


def precision_recall(examples: Examples) -> Curves:
    """The precision-recall curve of each label's score, with its average precision."""
    from sklearn.metrics import average_precision_score, precision_recall_curve

    found = {}
    for label, present, scores in _columns(examples):
        precision, recall, thresholds = precision_recall_curve(present, scores)
        area = float(average_precision_score(present, scores))
        found[label] = Curve(recall, precision, thresholds, area)
    return Curves(found, is_roc=False)


def have_curves(examples: Examples) -> np.ndarray:
    """For each label, whether some of the examples have it and some lack it."""
    targets = examples.known_targets()
    return np.asarray(targets.any(0) & ~targets.all(0))


def _columns(examples: Examples) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    if not (usable := have_curves(examples)).any():
        raise TorchcapsError("A curve needs examples that have a label, and some that lack it.")
    for column in np.flatnonzero(usable):
        yield (
            examples.labels[column],
            examples.known_targets()[:, column],
            examples.scores[:, column],
        )
