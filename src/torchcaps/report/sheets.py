"""Figures of an experiment's report: named rows of small images, and curves of several runs."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from torchcaps.report.canvas import canvas
from torchcaps.report.pictures import displayable

Strip = tuple[str, np.ndarray, Sequence[str]]
"""A row's name, its images (count, channels, height, width) in bytes, and a caption for each."""


def image_strips(strips: Sequence[Strip]) -> Figure:
    """Rows of images that all have one size. Captions may be left out."""
    across = max(len(images) for _, images, _ in strips)
    tops = np.cumsum([0, *(1.3 if captions else 1.06 for *_, captions in strips)])
    longest = max(len(line) for name, *_ in strips for line in name.splitlines())
    margin = 0.3 + 0.08 * longest
    width = margin + 0.85 * across
    with canvas(width, 0.1 + 0.8 * tops[-1]) as figure:
        # One axes for all, as laying out a hundred takes seconds. It is placed by hand, because
        # the layout engine cuts off labels beside axes of a fixed aspect.
        figure.set_layout_engine("none")
        axes = figure.add_axes((margin / width, 0, 1 - margin / width, 1))
        for top, (_, images, captions) in zip(tops, strips, strict=False):
            for place, image in enumerate(images):
                extent = (1.06 * place, 1.06 * place + 1, top + 1, top)
                pixels = displayable(image / 255)
                axes.imshow(pixels, "gray", vmin=0, vmax=255, extent=extent, interpolation="none")
            for place, caption in enumerate(captions):
                axes.text(1.06 * place + 0.5, top + 1.04, caption, ha="center", va="top", size=8)
        axes.set(xlim=(0, 1.06 * across), ylim=(tops[-1], 0), xticks=[], frame_on=False)
        axes.set_yticks(tops[:-1] + 0.5, [name for name, *_ in strips])
        axes.tick_params(length=0)
    return figure


def epoch_curves(panels: Mapping[str, Mapping[str, np.ndarray]], measure: str) -> Figure:
    """A panel for each title, and a line for each name, which has one colour in all panels."""
    names = list(dict.fromkeys(name for lines in panels.values() for name in lines))
    with canvas(2.6 + 3.8 * len(panels), 3.4) as figure:
        row, handles = figure.subplots(1, len(panels), squeeze=False)[0], {}
        for axes, (title, lines) in zip(row, panels.items(), strict=True):
            for name, values in lines.items():
                style = {
                    "color": f"C{names.index(name)}",
                    "marker": "o" if len(values) <= 30 else "",
                }
                (handles[name],) = axes.plot(range(1, len(values) + 1), values, ms=3, **style)
            axes.set_title(title, loc="left")
            axes.set(xlabel="epoch", ylabel=measure)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.grid(axis="y")
        figure.legend(list(handles.values()), list(handles), loc="outside right center")
    return figure
