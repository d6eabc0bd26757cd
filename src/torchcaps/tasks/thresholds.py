"""Fitting the decision to validation data: thresholds for several labels, offsets for one."""

import numpy as np

DEFAULT = 0.5
# With fewer validation examples of a label, a threshold of its own would fit noise.
MIN_EXAMPLES = 30
_GRID = np.arange(1, 100) / 100
_SMOOTHING = np.array([1, 2, 3, 2, 1]) / 9


def tune(scores: np.ndarray, targets: np.ndarray, *, macro: bool = False) -> np.ndarray:
    """A threshold per class that gives a high micro-F1, or macro-F1.

    All classes share the best single threshold. One with enough examples then moves halfway
    to the value that would be best for it.

    Args:
        scores: Shape (examples, classes).
        targets: Boolean, of the same shape.
    """
    support = targets.sum(0)
    if not support.any():
        return np.full(len(support), DEFAULT)
    # Both (classes, grid): F1 is their quotient, and their sums over classes give micro-F1.
    doubled_hits = 2 * np.array([_at_least(s[t]) for s, t in zip(scores.T, targets.T, strict=True)])
    totals = np.array([_at_least(column) for column in scores.T]) + support[:, None]
    per_class = doubled_hits / np.maximum(totals, 1)
    shared = _peak(per_class[support > 0].mean(0) if macro else doubled_hits.sum(0) / totals.sum(0))

    thresholds = np.full(len(support), _GRID[shared])
    for label in np.flatnonzero(np.minimum(support, len(targets) - support) >= MIN_EXAMPLES):
        hits, total = (
            counts[label] + counts[:, shared].sum() - counts[label, shared]
            for counts in (doubled_hits, totals)
        )
        own = _peak(per_class[label] if macro else hits / total)
        thresholds[label] = round((_GRID[shared] + _GRID[own]) / 2, 3)
    return thresholds


def rare_class_offsets(logits: np.ndarray, targets: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """What to add to each class's logit for a high macro-F1: t log(largest size / its size).

    A few examples of a rare class can choose one t, but not an offset each. It lies halfway between
    the t of the best macro-F1 and that at which classes are predicted as often as they occur. The
    second does not depend on whether those few happen to be easy.

    Args:
        logits: Of held-out examples, in the shape (examples, classes).
        targets: Their class indices.
        sizes: Training examples per class.
    """
    rarity = np.log(sizes.max() / np.where(sizes > 0, sizes, sizes.max()))
    support = np.bincount(targets, minlength=len(sizes))
    f1, mismatch = np.zeros((2, len(_GRID)))
    for index, strength in enumerate(_GRID):
        answers = (logits + strength * rarity).argmax(1)
        given = np.bincount(answers, minlength=len(sizes))
        hits = np.bincount(targets, answers == targets, len(sizes))
        f1[index] = (2 * hits / np.maximum(given + support, 1))[given + support > 0].mean()
        mismatch[index] = ((given - support) ** 2 / (given + support + 1)).sum()
    return (_GRID[_peak(f1)] + _GRID[_peak(-mismatch)]) / 2 * rarity


def _at_least(scores: np.ndarray) -> np.ndarray:
    """How many scores reach each value of the grid."""
    return len(scores) - np.searchsorted(np.sort(scores), _GRID)


def _peak(curve: np.ndarray) -> int:
    """The middle of the highest stretch. Smoothing passes over peaks made by one example."""
    smooth = np.convolve(np.pad(curve, len(_SMOOTHING) // 2, "edge"), _SMOOTHING, "valid")
    best = np.flatnonzero(smooth >= smooth.max() - 1e-9)
    return int(best[len(best) // 2])
