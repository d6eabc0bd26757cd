"""The scores from which a label counts as present, where an example may have several."""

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


def _at_least(scores: np.ndarray) -> np.ndarray:
    """How many scores reach each value of the grid."""
    return len(scores) - np.searchsorted(np.sort(scores), _GRID)


def _peak(curve: np.ndarray) -> int:
    """The middle of the highest stretch. Smoothing passes over peaks made by one example."""
    smooth = np.convolve(np.pad(curve, len(_SMOOTHING) // 2, "edge"), _SMOOTHING, "valid")
    best = np.flatnonzero(smooth >= smooth.max() - 1e-9)
    return int(best[len(best) // 2])
