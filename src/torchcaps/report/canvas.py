"""Matplotlib figures in which a user's text stays plain, and shows in any script."""

import functools
import io
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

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


@contextmanager
def canvas(width: float, height: float) -> Iterator[Figure]:
    """A figure of so many inches to draw on. Its texts get their fonts when the block ends."""
    with matplotlib.rc_context(_STYLE):
        figure = _NotebookFigure(figsize=(width, height), dpi=110, layout="constrained")
        yield figure
        texts = figure.findobj(Text)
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
