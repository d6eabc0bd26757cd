"""Targets in their two forms: int64 (examples,), or bool (examples, classes) for several labels."""

import numpy as np


def multi_hot(targets: np.ndarray, classes: int) -> np.ndarray:
    """Either form as bool (examples, classes)."""
    return targets if targets.ndim == 2 else targets[:, None] == np.arange(classes)


def class_counts(targets: np.ndarray, classes: int) -> np.ndarray:
    """How many examples have each class."""
    return targets.sum(0) if targets.ndim == 2 else np.bincount(targets, minlength=classes)


def has_class(targets: np.ndarray, label: int) -> np.ndarray:
    """Which examples have this class."""
    return targets[:, label] if targets.ndim == 2 else targets == label


def strata(targets: np.ndarray) -> np.ndarray:
    """One class per example, by which to stratify and to balance.

    Of several labels it is the rarest, since common ones spread evenly by themselves. Examples
    without a label form a class of their own, after the others.

    Example:
        >>> strata(np.array([[1, 0], [1, 1], [1, 0], [0, 0]], dtype=bool)).tolist()
        [0, 1, 0, 2]
    """
    if targets.ndim == 1:
        return targets
    by_rarity = np.argsort(targets.sum(0), kind="stable")
    return np.where(targets.any(1), by_rarity[targets[:, by_rarity].argmax(1)], targets.shape[1])
