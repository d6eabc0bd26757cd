"""A comparison as a table for a paper: CSV, Markdown or LaTeX. Names stay text in each."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchcaps.errors import TorchcapsError, option
from torchcaps.report import spreadsheet
from torchcaps.report.comparison import METRICS, PAGE
from torchcaps.report.markdown import plain
from torchcaps.staging import check_replaceable, replacing

_LATEX = {
    **{sign: "\\" + sign for sign in "&%#_{}"},
    **{sign: f"${sign}$" for sign in "<>|"},
    **{sign: f"{{{sign}}}" for sign in "[]*`'"},  # After a row's end, or in a ligature.
    "$": r"\char36{}",
    "\\": r"$\backslash$",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': r"\texttt{\char34}",
    "²": "$^2$",
    "−": "$-$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "→": r"$\to$",
    **{
        letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
    **{
        letter: f"$\\{unicodedata.name(letter).split()[-1].title().replace('Lamda', 'Lambda')}$"
        for letter in "ΓΔΘΛΞΠΣΦΨΩ"
    },
}


class Spread(NamedTuple):
    """Over trainings, in percent. One training has no deviation."""

    mean: float
    deviation: float | None

    def shown(self, sign: str = "") -> str:
        mean = f"{self.mean:{sign}z.1f}".replace("-", "−")
        return mean if self.deviation is None else f"{mean} ± {self.deviation:.1f}"


class Row(NamedTuple):
    name: str
    figures: list[Spread]
    difference: Spread | None
    parameters: int


def check_path(path: Path) -> None:
    """Raise, before any training, if the table could not be written."""
    if path.suffix.lower() not in _FORMATS:
        raise TorchcapsError(f"{option('table')} must end in .csv, .md or .tex; got {path}.")
    check_replaceable(path, PAGE, flag="table")


def write(path: Path, result: Mapping[str, Any]) -> None:
    """Each figure's mean and sample deviation over the trainings. It holds no timings."""
    entries, metric = list(result["models"].values()), result["metric"]
    metrics = [name for name in METRICS if name in entries[0]]
    first = np.array(entries[0]["per_training"][metric])
    rows = [
        Row(
            entry["title"],
            [_spread(entry["per_training"][name]) for name in metrics],
            _spread(entry["per_training"][metric] - first) if number else None,
            entry["parameters"],
        )
        for number, entry in enumerate(entries)
    ]
    head = ["model", *(METRICS[name] for name in metrics), "difference", "parameters"]
    folds, seeds = first.shape
    note = (
        f"Test figures in percent: mean ± standard deviation over {_counted(folds, 'fold')} × "
        f"{_counted(seeds, 'seed')}. The difference is in {METRICS[metric]}, from the first row, "
        "paired by fold and seed."
    )
    with replacing(path, PAGE, flag="table") as file:
        file.write_bytes(_FORMATS[path.suffix.lower()](head, rows, note))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _spread(figures: Any) -> Spread:
    values = 100 * np.ravel(figures)
    return Spread(float(values.mean()), float(values.std(ddof=1)) if len(values) > 1 else None)


def _cells(row: Row) -> list[str]:
    difference = row.difference.shown("+") if row.difference else ""
    return [row.name, *(one.shown() for one in row.figures), difference, f"{row.parameters:,}"]


def _csv(head: Sequence[str], rows: Sequence[Row], note: str) -> bytes:
    """Means and deviations have columns of their own, so that they stay numbers."""
    writer = csv.writer(text := io.StringIO())
    parts = (f"{name} {part}" for name in head[1:-1] for part in Spread._fields)
    writer.writerow([head[0], *parts, head[-1]])
    for row in rows:
        values = [*(x for one in row.figures for x in one), *(row.difference or (None, None))]
        numbers = ("" if value is None else f"{value:z.3f}" for value in values)
        writer.writerow([spreadsheet.inert(row.name), *numbers, row.parameters])
    return text.getvalue().encode(spreadsheet.ENCODING)


def _markdown(head: Sequence[str], rows: Sequence[Row], note: str) -> bytes:
    lines = [head, ["---", *["---:"] * len(head[1:])], *(map(plain, _cells(row)) for row in rows)]
    return "".join([*(f"| {' | '.join(line)} |\n" for line in lines), f"\n{note}\n"]).encode()


def _latex(head: Sequence[str], rows: Sequence[Row], note: str) -> bytes:
    """A `tabular` for `\\input`, which needs no package."""
    top, *body = (" & ".join(map(_latex_text, one)) + r" \\" for one in [head, *map(_cells, rows)])
    opening = rf"\begin{{tabular}}{{l{'r' * len(head[1:])}}}"
    lines = [f"% {_latex_text(note)}", opening, r"\hline", top, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, "\\end{tabular}\n"]).encode()


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(sign, sign) for sign in text))


_FORMATS: dict[str, Callable[[Sequence[str], Sequence[Row], str], bytes]] = {
    ".csv": _csv,
    ".md": _markdown,
    ".tex": _latex,
}
