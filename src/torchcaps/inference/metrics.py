"""From scores to decisions, and from decisions to figures.

Without `thresholds` an example has one label, and targets are class indices. With them, one per
class, it has any number, and targets are bool (examples, classes).
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchcaps.data.targets import has_class, multi_hot
from torchcaps.errors import TorchcapsWarning

_BINS = 15


def decide(scores: np.ndarray, thresholds: np.ndarray | None = None) -> np.ndarray:
    """What (examples, classes) scores stand for, in the form of targets."""
    return scores.argmax(axis=1) if thresholds is None else scores >= thresholds


def summarise(
    scores: np.ndarray, targets: np.ndarray, thresholds: np.ndarray | None = None
) -> dict[str, float]:
    """The figures by which an epoch can be chosen.

    Macro-F1 is the mean over the classes that occur or are predicted. The precision, recall and
    F1 of several labels are micro-averaged.
    """
    predicted = decide(scores, thresholds)
    counts = _counts(predicted, targets, scores.shape[1])
    f1 = _rates(counts)["f1"][counts.any(0)]
    macro_f1 = float(f1.mean()) if len(f1) else 0.0
    if thresholds is None:
        return {"accuracy": float(np.mean(predicted == targets)), "macro_f1": macro_f1}
    return {
        "exact_match": float(np.mean((predicted == targets).all(1))),
        **{name: float(rate) for name, rate in _rates(counts.sum(1)).items()},
        "macro_f1": macro_f1,
    }


def report(
    scores: np.ndarray,
    targets: np.ndarray,
    labels: Sequence[str],
    thresholds: np.ndarray | None = None,
    **further: float,
) -> dict[str, Any]:
    """All figures, as `evaluate --json` prints them, with `further` ones before the tables.

    Rows of `confusion` are true classes and columns predicted ones, both in the order of
    `labels`. `auroc` is None for a class that no example has, or that all have.
    """
    from sklearn.metrics import confusion_matrix, roc_auc_score

    predicted = decide(scores, thresholds)
    counts = _counts(predicted, targets, len(labels))
    rates, support = _rates(counts), counts[2]
    figures: dict[str, Any] = {"examples": len(targets), **summarise(scores, targets, thresholds)}
    figures.update(further)
    if thresholds is None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # Doubts that many classes are classes.
            confusion = confusion_matrix(targets, predicted, labels=np.arange(len(labels)))
        figures["confusion"] = confusion.tolist()
    figures["per_class"] = {
        label: {
            **{name: float(rate[index]) for name, rate in rates.items()},
            "auroc": float(roc_auc_score(has_class(targets, index), scores[:, index]))
            if 0 < support[index] < len(targets)
            else None,
            "support": int(support[index]),
        }
        for index, label in enumerate(labels)
    }
    return figures


def calibration_error(
    probabilities: np.ndarray, targets: np.ndarray, *, independent: bool = False
) -> float:
    """The expected calibration error of the likeliest label, as in Guo et al. (2017), Eq. 3.

    Its probabilities fall into 15 bins of equal width. The error is the gap between a bin's mean
    probability and its share of right answers, averaged over the examples.

    Args:
        independent: Judge every label's probability instead, and average over the labels.

    Example:
        >>> calibration_error(np.array([[0.75, 0.25]] * 4), np.array([0, 0, 1, 1]))
        0.25
    """
    present = multi_hot(targets, probabilities.shape[1])
    if not independent:
        top = probabilities.argmax(1)[:, None]
        probabilities, present = (np.take_along_axis(a, top, 1) for a in (probabilities, present))
    bins = np.searchsorted(np.arange(1, _BINS) / _BINS, probabilities)
    bins += _BINS * np.arange(bins.shape[1])
    gaps = np.bincount(bins.ravel(), (probabilities - present).ravel())
    return float(np.abs(gaps).sum() / present.size)


def warn_if_collapsed(
    scores: np.ndarray,
    targets: np.ndarray,
    labels: Sequence[str],
    thresholds: np.ndarray | None = None,
) -> None:
    """Warn if examples that differ in their labels all get the same answer."""
    predicted = decide(scores, thresholds)
    if (predicted != predicted[0]).any() or (targets == targets[0]).all():
        return
    if thresholds is None:
        answer = f"one class only, {labels[predicted[0]]!r},"
    else:
        chosen = [labels[index] for index in np.flatnonzero(predicted[0]).tolist()]
        answer = f"the same labels, {chosen}," if chosen else "no label"
    warnings.warn(
        f"The model predicts {answer} for all {len(targets):,} examples. Train for longer, "
        "change --lr, or use --balance.",
        TorchcapsWarning,
        stacklevel=2,
    )


def _counts(predicted: np.ndarray, targets: np.ndarray, classes: int) -> np.ndarray:
    """Per class: the right predictions, all predictions, and the examples. Shape (3, classes)."""
    predicted, targets = multi_hot(predicted, classes), multi_hot(targets, classes)
    return np.stack([(predicted & targets).sum(0), predicted.sum(0), targets.sum(0)])


def _rates(counts: np.ndarray) -> dict[str, np.ndarray]:
    hits, predicted, support = counts
    return {
        "precision": hits / np.maximum(predicted, 1),
        "recall": hits / np.maximum(support, 1),
        "f1": 2 * hits / np.maximum(predicted + support, 1),
    }
