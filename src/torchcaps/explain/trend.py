"""Whether a validation curve still rises, has levelled off, or has fallen from its peak."""

import math
from collections.abc import Sequence

import numpy as np

_LEAST_EPOCHS, _LEAST_EXAMPLES = 4, 10
_SLIGHT = 0.004  # No verdict rests on a smaller change, or near 1 on a tenth of what is left.
_FLAT = 0.02  # A curve has not levelled off if its noise could hide a gain of this size.


def trend(
    curve: Sequence[float], loss: Sequence[float], examples: int, *, is_share: bool
) -> str | None:
    """`improving`, `levelled off` or `overfitted`, or None if there is too little to tell.

    The curve is averaged over a fifth of the epochs at a time. A change counts once it exceeds the
    curve's own scatter, which holds for any figure.

    Args:
        loss: The training loss of the same epochs.
        examples: How many the figure was measured on.
        is_share: Whether it is a share of them, and so has a sampling error that is known.
    """
    values = np.asarray(curve)
    if len(values) < _LEAST_EPOCHS or examples < _LEAST_EXAMPLES or not np.isfinite(values).all():
        return None
    window = max(1, len(values) // 5)
    smooth = np.convolve(values, np.ones(window) / window, "valid")
    # Second differences are blind to a steady rise. Each has six times one epoch's variance.
    bends = np.diff(values[-max(_LEAST_EPOCHS, len(values) // 2) :], 2)
    scatter = math.sqrt(np.square(bends).mean() / 6 * 2 / window)  # of the gap of two averages
    share = (np.clip(smooth[-1], 0, 1) * examples + 1) / (examples + 2)
    sampling = math.sqrt(share * (1 - share) / examples) if is_share else 0
    slight = min(_SLIGHT, (1 - smooth[-1]) / 10)

    fall = smooth.max() - smooth[-1]  # The peak is the luckiest of many, so it takes more.
    if fall > max(3.5 * scatter, slight):
        overfitted = fall > 2 * sampling and loss[-1] < loss[int(smooth.argmax())]
        return "overfitted" if overfitted else None if fall > sampling / 2 else "levelled off"
    earlier = smooth[: -max(1, len(values) // 4)]
    if (gain := smooth[-1] - earlier.max()) > max(1.5 * scatter, slight):
        return "improving" if gain > sampling else None
    recent = values[-max(3, len(values) // 4 + 1) :]
    unseen = min(abs(smooth[-1] - earlier[-1]) + scatter, 2 * np.ptp(recent))
    return "levelled off" if max(unseen, sampling / 2) < _FLAT else None
