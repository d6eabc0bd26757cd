"""Which columns of a recording tell the time or count its rows, and the rate that they give."""

from collections.abc import Collection, Sequence

import numpy as np

from torchcaps.data.formats.recordings import Recording
from torchcaps.data.formats.words import COUNTER, TIME, name_key, says

_MORE_TIME = frozenset(("ts", "epoch", "unix", "utc", "date", "datetime", "millis", "timestamps"))
_UNIX_TIME = 1e9  # In September 2001.
_PAUSE = 5  # usual steps


def find_clocks(
    recording: Recording, names: Sequence[str], others: Collection[object], *, uneven_clock: bool
) -> tuple[set[int], float | None]:
    """The columns that are clocks or counters, and the samples a second.

    Args:
        names: Of the columns, or empty strings.
        others: The columns that are known to be none.
        uneven_clock: Whether a clock may pause, repeat a time or step back. If not, it must rise,
            and the rate comes from its mean step.
    """
    clocks, rate = set[int](), None
    for place, (name, column) in enumerate(zip(names, recording.columns, strict=True)):
        if place in others or len(clocks) + 1 == len(names) or not (name or recording.is_table):
            continue
        known = np.flatnonzero(np.isfinite(column))
        steps = np.diff(column[known].astype(np.float64)) / np.diff(known)
        if len(steps) < 2:
            continue
        first = recording.is_table and not place
        # As in X_DE_time, a part of a variable's name says little.
        named = says(name, TIME | COUNTER) if recording.is_table else name_key(name) in TIME
        if uneven_clock:
            named |= recording.is_table and says(name, _MORE_TIME)
            named &= first or name.split()[:1] != ["T"]  # Further right, it is a temperature.
            steps *= -1 if (steps < 0).sum() > (steps > 0).sum() else 1  # The newest row first.
            stamps = column[known[0]] > _UNIX_TIME and (first or steps.any())
            rising = 9 * (steps < 0).sum() <= (steps > 0).sum()
            if not (rising and (named or stamps or (first and _ticks_evenly(steps)))):
                continue
            step = _usual_step(steps)
        else:
            rising = (steps >= 0).all() and np.median(steps) > 0
            if not (rising and (named or (first and np.ptp(steps) < steps[0] / 9))):
                continue
            step = float(steps.mean()) * recording.is_table
        clocks.add(place)
        counts = says(name, COUNTER) or (not says(name, TIME | _MORE_TIME) and step == 1)
        if step and not counts:
            rate = (1000 if says(name, frozenset({"ms", "millis"})) else 1) / step
    return clocks, recording.rate or rate


def _ticks_evenly(steps: np.ndarray) -> bool:
    """Whether it mostly rises by one amount and at one interval, as no measured quantity does."""
    ticks = np.flatnonzero(steps > 0)
    if len(ticks) < 3 or (steps < 0).any():
        return False
    rises, gaps = steps[ticks], np.diff(ticks)
    even_rises = np.abs(rises / np.median(rises) - 1) < 1 / 9
    return even_rises.mean() >= 0.9 and (np.abs(gaps - np.median(gaps)) <= 1).mean() >= 0.9


def _usual_step(steps: np.ndarray) -> float:
    """From one sample to the next, leaving out pauses. 0 if the clock hardly moves."""
    median = np.median(steps)
    # Times are rounded, so the mean of the steps near the median is more exact than it.
    if (usual := np.abs(steps - median) < 0.4 * median).mean() >= 0.8:
        return float(steps[usual].mean())
    # A coarse clock ticks only after several samples.
    ticks = np.flatnonzero(steps > 0)
    if len(ticks) < 2:
        return 0
    rises, samples = steps[ticks[1:]], np.diff(ticks)
    usual = rises <= _PAUSE * np.quantile(rises, 0.9, method="lower")
    return float(rises[usual].sum() / samples[usual].sum())
