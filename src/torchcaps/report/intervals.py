"""Shares with their intervals, one above the other."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from torchcaps.report.canvas import ACCENT, MUTED, WARM, canvas, short


class Span(NamedTuple):
    """A value, the ends of its interval, and the measurements of which it is the mean."""

    value: float
    ends: Sequence[float]
    measurements: Sequence[float] = ()


def spans(rows: Mapping[str, Span], axis: str, reference: float | None = None) -> Figure:
    """A dot on a line for each row, in percent. `reference` is marked across all rows."""
    with canvas(4.8, 0.9 + 0.42 * len(rows)) as figure:
        axes = figure.subplots()
        if reference is not None:
            axes.axvline(100 * reference, color=WARM, lw=1)
        for place, (value, (low, high), measurements) in enumerate(rows.values()):
            axes.plot([100 * low, 100 * high], [place, place], color=ACCENT, lw=2)
            axes.plot(100 * value, place, "o", color=ACCENT, ms=7)
            below = np.full(len(measurements), place + 0.25)
            axes.plot(100 * np.array(measurements), below, "|", color=MUTED, ms=6)
        axes.set_yticks(range(len(rows)), [short(name) for name in rows])
        axes.set(xlabel=axis, ylim=(len(rows) - 0.4, -0.6))
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.grid(axis="x")
    return figure
