"""From scores to decisions, and from decisions to figures."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchcaps.errors import TorchcapsWarning


def decide(scores: np.ndarray) -> np.ndarray:
    """The class that each row of (examples, classes) scores stands for."""
    return scores.argmax(axis=1)


def summarise(scores: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """The figures by which an epoch can be chosen.

    Macro-F1 is the mean over the classes that occur or are predicted.
    """
    from sklearn.metrics import f1_score

    predicted = decide(scores)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Doubts that many classes are classes.
        macro_f1 = f1_score(targets, predicted, average="macro", zero_division=0)
    return {"accuracy": float(np.mean(predicted == targets)), "macro_f1": float(macro_f1)}


def report(scores: np.ndarray, targets: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    """All figures, as `evaluate --json` prints them.

    Rows of `confusion` are true classes and columns predicted ones, both in the order of
    `labels`. `auroc` is None for a class that no example has, or that all have.
    """
    from sklearn.metrics import confusion_matrix, precision_recall_fscore_support, roc_auc_score

    predicted, classes = decide(scores), np.arange(len(labels))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        confusion = confusion_matrix(targets, predicted, labels=classes)
        precision, recall, f1, support = precision_recall_fscore_support(
            targets, predicted, labels=classes, zero_division=0
        )
    per_class = {
        label: {
            "precision": float(precision[index]),
            "recall": float(recall[index]),
            "f1": float(f1[index]),
            "auroc": float(roc_auc_score(targets == index, scores[:, index]))
            if 0 < support[index] < len(targets)
            else None,
            "support": int(support[index]),
        }
        for index, label in enumerate(labels)
    }
    return {
        "examples": len(targets),
        **summarise(scores, targets),
        "confusion": confusion.tolist(),
        "per_class": per_class,
    }


def warn_if_collapsed(scores: np.ndarray, targets: np.ndarray, labels: Sequence[str]) -> None:
    """Warn if examples of several classes all get the same label."""
    predicted = np.unique(decide(scores))
    if len(predicted) == 1 and len(np.unique(targets)) > 1:
        warnings.warn(
            f"The model predicts one class only, {labels[predicted[0]]!r}, for all "
            f"{len(targets):,} examples. Train for longer, change --lr, or use --balance.",
            TorchcapsWarning,
            stacklevel=2,
        )
