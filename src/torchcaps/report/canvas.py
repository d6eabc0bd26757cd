"""Matplotlib figures in which a user's text stays plain, and shows in any script."""

import functools
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from torchcaps.errors import TorchcapsError
from torchcaps.report.pictures import data_uri

ACCENT, WARM, INK, MUTED = "#2f6fb5", "#d9590b", "#1f2328", "#5d6670"
_FAMILY = "DejaVu Sans"  # It comes with matplotlib.
_STYLE: dict = {
    "font.size": 9,
    "text.parse_math": False,
    "text.usetex": False,
    "text.color": INK,
    "axes.titlesize": 10,
    "axes.edgecolor": "#c3c8ce",
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "grid.color": "#e8eaed",
    "legend.frameon": False,
}


class _NotebookFigure(Figure):
    """Shows itself in a notebook, which a figure made without pyplot does not."""

    def _repr_png_(self) -> bytes:
        self.savefig(content := io.BytesIO(), format="png")
        return content.getvalue()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """A notebook asks this first. Left open, the figure would show again after its cell."""
        if self.canvas.manager is not None:
            sys.modules["matplotlib.pyplot"].close(self)
        return {}


@contextmanager
def canvas(width: float, height: float, *, for_pyplot: bool = False) -> Iterator[Figure]:
    """A figure of so many inches to draw on. Its texts get their fonts when the block ends.

    Args:
        for_pyplot: Let `plt.show()` show it. Only a program that has imported pyplot is taken to
            want that, since pyplot keeps every figure alive, and may open windows.
    """
    settings: dict[str, Any] = {"figsize": (width, height), "dpi": 110, "layout": "constrained"}
    pyplot = sys.modules.get("matplotlib.pyplot") if for_pyplot else None
    with matplotlib.rc_context(_STYLE):
        if pyplot is None:
            figure = _NotebookFigure(**settings)
        else:
            figure = pyplot.figure(FigureClass=_NotebookFigure, **settings)
        yield figure
        _set_fonts(figure.findobj(Text))


@contextmanager
def axes_grid(
    size: tuple[float, float], ax: Axes | None, rows: int = 1, columns: int = 1
) -> Iterator[tuple[Figure, np.ndarray]]:
    """A figure and (rows, columns) of axes for a user's plot: new ones, or in the place of `ax`."""
    if ax is None:
        with canvas(*size, for_pyplot=True) as figure:
            yield figure, figure.subplots(rows, columns, squeeze=False)
        return
    if not isinstance(ax, Axes):
        raise TorchcapsError(f"ax must be one matplotlib Axes; got {type(ax).__name__}.")
    whole: Any = ax.figure.figure  # That of a subfigure is the one that can be saved.
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        grid = np.array([[ax]])
        if rows * columns > 1:
            if (place := ax.get_subplotspec()) is None:
                raise TorchcapsError("This plot has several panels. Take ax from plt.subplots.")
            ax.set_axis_off()
            grid = place.subgridspec(rows, columns).subplots(squeeze=False)
        yield whole, grid
        _set_fonts([text for axes in grid.flat for text in axes.findobj(Text)])


def _set_fonts(texts: list[Any]) -> None:
    families = _families(frozenset("".join(text.get_text() for text in texts)) - {"\n"})
    for text in texts:
        text.set(fontfamily=families, parse_math=False)


def short(text: str, length: int = 24) -> str:
    r"""A user's text on one short line.

    Example:
        >>> short("a long\nlabel", 8)
        'a long …'
    """
    line = "".join(one if one.isprintable() else " " for one in text[: length + 1])
    return line if len(line) <= length else f"{line[: length - 1]}…"


def figure_uri(figure: Figure) -> str:
    """The figure as a data URI of SVG, whose letters are outlines and need no font."""
    with matplotlib.rc_context({"svg.fonttype": "path", "svg.hashsalt": "torchcaps"}):
        figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    return data_uri(content.getvalue(), "image/svg+xml")


@functools.lru_cache(maxsize=64)
def _families(characters: frozenset[str]) -> list[str]:
    """Our font, and then installed ones for the characters that it lacks."""
    families = [_FAMILY]
    missing = {ord(one) for one in characters} - _covered(font_manager.findfont(_FAMILY))
    # Matplotlib's own list is cached, and misses the fonts that were installed since.
    paths = font_manager.findSystemFonts() if missing else []
    for path in sorted(paths, key=lambda p: ("sans" not in p.lower(), "bold" in p.lower(), p)):
        if not missing:
            break
        if found := missing & _covered(path):
            font_manager.fontManager.addfont(path)
            families.append(FT2Font(path).family_name)
            missing -= found
    return families


def _covered(path: str) -> set[int]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return set()
    return set(font.get_charmap()) if font.scalable else set()
