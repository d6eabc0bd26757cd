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
