"""Plain kinds of matplotlib figure: curves, heat maps, bars and rows of images.

Each draws on a new figure, or in the place of the axes `ax`.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from torchcaps.report.canvas import ACCENT, INK, MUTED, WARM, axes_grid, short
from torchcaps.report.pictures import DIVERGING, displayable, outline, tint

_SEQUENTIAL = LinearSegmentedColormap.from_list("sequential", ["#ffffff", ACCENT])
_DIVERGING = LinearSegmentedColormap.from_list("diverging", DIVERGING)
_MOST_TICKS = 60
_MOST_NUMBERS = 400
_MOST_BARS = 40
_MOST_BANDS = 2000


def curves(
    epochs: Sequence[float],
    panels: Mapping[str, Mapping[str, Sequence[float]]],
    kept: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """A panel for each title, with a line for each name, and a mark at the `kept` epoch."""
    with axes_grid((4.3 * len(panels), 2.7), ax, 1, len(panels)) as (figure, grid):
        for axes, (title, lines) in zip(grid[0], panels.items(), strict=True):
            axes.set_prop_cycle(color=[ACCENT, WARM, MUTED, INK], ls=["-", "--", ":", "-."])
            for name, values in lines.items():
                axes.plot(epochs, values, marker="o" if len(epochs) <= 30 else "", ms=4, label=name)
            if kept is not None:
                axes.axvline(kept, color=MUTED, lw=1, label=f"kept: epoch {kept}")
            axes.set_title(title, loc="left")
            axes.set_xlabel("epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.ticklabel_format(useOffset=False)
            axes.grid(axis="y")
            if len(lines) > 1 or kept is not None:
                axes.legend()
    return figure


def trade_off(
    points: Sequence[tuple[float, float]], titles: tuple[str, str], ax: Axes | None = None
) -> Figure:
    """A line through pairs of shares. `titles` names the horizontal axis and the vertical."""
    with axes_grid((4.3, 2.9), ax) as (figure, ((axes,),)):
        axes.plot(*zip(*points, strict=True), "o-", color=ACCENT, ms=4)
        axes.set(xlabel=titles[0], ylabel=titles[1])
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.set(xlim=(None, 1.002), ylim=(None, min(axes.get_ylim()[1], 1.001)))
        axes.lines[-1].set_clip_on(False)
        axes.grid()
    return figure


def rates(
    lines: Sequence[tuple[str, np.ndarray, np.ndarray]],
    titles: tuple[str, str, str],
    ax: Axes | None,
    *,
    steps: bool = False,
) -> Figure:
    """Named lines from 0 to 1 both ways. `titles` names the two axes and the legend.

    Unless they are drawn as `steps`, the diagonal is too.
    """
    with axes_grid((4.3, 4), ax) as (figure, ((axes,),)):
        style = "steps-post" if steps else "default"
        drawn = [axes.plot(x, y, lw=1.4, drawstyle=style)[0] for _, x, y in lines]
        if not steps:
            axes.plot([0, 1], [0, 1], ":", color=MUTED, lw=1)
        axes.set(xlabel=titles[0], ylabel=titles[1], xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        corner = "lower left" if steps else "lower right"
        look: dict = {"fontsize": 8, "frameon": True, "edgecolor": "none"}
        axes.legend(drawn, [name for name, *_ in lines], title=titles[2], loc=corner, **look)
    return figure


def heat_map(
    values: np.ndarray,
    rows: Sequence[str],
    columns: Sequence[str],
    titles: tuple[str, str],
    ax: Axes | None = None,
) -> Figure:
    """Counts, or shares from 0 to 1. `titles` names the rows and the columns."""
    counts = values.dtype.kind in "iu"
    size = (min(2.6 + 0.42 * len(columns), 14), min(1.7 + 0.34 * len(rows), 12))
    with axes_grid(size, ax) as (figure, ((axes,),)):
        shades = values / np.maximum(values.sum(1, keepdims=True), 1) if counts else values
        picture = axes.imshow(shades, cmap=_SEQUENTIAL, vmin=0 if counts else None, aspect="auto")
        for axis, names, title in zip(
            (axes.yaxis, axes.xaxis), (rows, columns), titles, strict=True
        ):
            places = range(0, len(names), math.ceil(len(names) / _MOST_TICKS))
            axis.set_ticks(places, [short(names[place]) for place in places])
            axis.set_label_text(title)
        if max(map(len, columns)) > 3 or len(columns) > 30:
            axes.tick_params("x", rotation=90)
        if not counts:
            axes.figure.colorbar(picture, format=PercentFormatter(1), aspect=12)
        elif values.size <= _MOST_NUMBERS:
            for row, column in np.argwhere(values):
                colour = "white" if shades[row, column] > 0.7 * shades.max() else INK
                axes.text(column, row, values[row, column], ha="center", va="center", color=colour)
    return figure


def bars(panels: Mapping[str, Sequence[tuple[str, float]]], ax: Axes | None = None) -> Figure:
    """A panel for each title, with a named bar for each value from 0 to 1."""
    across = min(3, len(panels))
    down, longest = math.ceil(len(panels) / across), max(1, *map(len, panels.values()))
    size = (3.8 * across, down * (0.7 + 0.22 * longest))
    with axes_grid(size, ax, down, across) as (figure, grid):
        for axes, (title, entries) in zip(grid.flat, panels.items(), strict=False):
            axes.barh(range(len(entries)), [value for _, value in entries], color=ACCENT)
            axes.set_yticks(range(len(entries)), [short(name, 28) for name, _ in entries])
            axes.set(xlim=(0, 1), ylim=(longest - 0.4, -0.6))
            axes.set_title(short(title), loc="left")
        for axes in grid.flat[len(panels) :]:
            axes.set_visible(False)
    return figure


def signed_bars(values: np.ndarray, names: Sequence[str], title: str, ax: Axes | None) -> Figure:
    """A bar for each name, in order. Of many, those with the largest values of either sign."""
    rows = np.sort(np.argsort(-np.abs(values), kind="stable")[:_MOST_BARS])
    with axes_grid((4.3, 0.8 + 0.22 * len(rows)), ax) as (figure, ((axes,),)):
        axes.barh(range(len(rows)), values[rows], color=np.where(values[rows] > 0, WARM, ACCENT))
        axes.set_yticks(range(len(rows)), [short(names[row]) for row in rows])
        axes.axvline(0, color=MUTED, lw=1)
        axes.set(title=title, ylim=(len(rows) - 0.4, -0.6))
    return figure


def values_over_image(values: np.ndarray, image: np.ndarray, title: str, ax: Axes | None) -> Figure:
    """Signed values (height, width), over a faded image that is stretched to their shape."""
    extent = (0, values.shape[1], values.shape[0], 0)
    with axes_grid((3, 3.2), ax) as (figure, ((axes,),)):
        axes.imshow(image.mean(0), "gray", vmin=-0.5, vmax=1.1, extent=extent)
        axes.imshow(_tinted(values), extent=extent)
        axes.set(title=title, xticks=[], yticks=[], frame_on=False)
    return figure


def values_behind_signal(
    values: np.ndarray,
    signal: np.ndarray,
    times: np.ndarray,
    titles: tuple[str, str],
    ax: Axes | None,
) -> Figure:
    """Signed values as a band behind (channels, length). `titles` names the plot and the time."""
    half = (times[1] - times[0]) / 2 if len(times) > 1 else 0.5
    with axes_grid((6, 2.4), ax) as (figure, ((axes,),)):
        axes.plot(times, signal.T, color=INK, lw=1)
        extent = (times[0] - half, times[-1] + half, *axes.get_ylim())
        band = values[:: len(values) // _MOST_BANDS + 1]
        axes.imshow(_tinted(band[None]), extent=extent, aspect="auto", alpha=0.7)
        axes.set(title=titles[0], xlabel=titles[1], ylabel="value")
    return figure


def _tinted(values: np.ndarray) -> np.ndarray:
    return tint(values / max(np.abs(values).max(), 1e-30))


def show_image(axes: Axes, image: np.ndarray) -> None:
    """Draw (channels, height, width) in 0–1, without a frame."""
    axes.imshow(displayable(image), cmap="gray", vmin=0, vmax=255, interpolation="nearest")
    axes.set(xticks=[], yticks=[], frame_on=False)


def image_columns(
    columns: Sequence[Sequence[tuple[str, np.ndarray]]], ax: Axes | None = None
) -> Figure:
    """Columns of titled images, ten across."""
    across, deep = min(10, len(columns)), max(map(len, columns))
    down = deep * math.ceil(len(columns) / across)
    with axes_grid((1.15 * across + 0.2, 1.35 * down), ax, down, across) as (figure, grid):
        for axes in grid.ravel():
            axes.set_axis_off()
        for number, column in enumerate(columns):
            for depth, (title, image) in enumerate(column):
                axes = grid[number // across * deep + depth, number % across]
                show_image(axes, image)
                axes.set_title(title, fontsize=8)
    return figure


def image_grid(
    images: np.ndarray, rows: Sequence[str], columns: Sequence[str], ax: Axes | None = None
) -> Figure:
    """(rows, columns, channels, height, width), edge to edge."""
    height, width = images.shape[-2:]
    size = (1.7 + 0.5 * len(columns), 0.3 + 0.5 * len(rows) * height / width)
    with axes_grid(size, ax) as (figure, ((axes,),)):
        show_image(axes, np.block([list(row) for row in images]))
        axes.set_xticks((np.arange(len(columns)) + 0.5) * width - 0.5, columns, fontsize=8)
        axes.set_yticks((np.arange(len(rows)) + 0.5) * height - 0.5, rows)
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
    return figure


def maps_over_image(
    maps: np.ndarray,
    image: np.ndarray,
    rows: Sequence[str],
    columns: Sequence[str],
    span: tuple[float, float],
    ax: Axes | None = None,
) -> Figure:
    """(rows, columns, height, width) shares, each stretched over the outline of an image."""
    size = (1.4 + 0.85 * len(columns), 0.5 + 0.85 * len(rows))
    with axes_grid(size, ax, len(rows), len(columns)) as (figure, grid):
        extent, ink = (0, image.shape[2], image.shape[1], 0), outline(image)
        for (row, column), axes in np.ndenumerate(grid):
            shown = axes.imshow(maps[row, column], _DIVERGING, extent=extent, clim=span)
            axes.imshow(ink, extent=extent)
            axes.set(xticks=[], yticks=[], frame_on=False)
            axes.set_title("" if row else short(columns[column], 10), fontsize=9)
            axes.set_ylabel("" if column else rows[row])
        axes.figure.colorbar(shown, ax=grid, format=PercentFormatter(1, 1), pad=0.01)
    return figure
