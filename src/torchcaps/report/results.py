"""A table of measurements over seeds beside published ones, as Markdown and as a picture."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean, stdev

Cell = tuple[str, str]  # row, column


@dataclass(frozen=True)
class Results:
    """`ours` holds each cell's value for every seed. Either mapping may lack cells.

    `decimals` is by column, and 1 for those that it lacks.
    """

    rows: Sequence[str]
    columns: Sequence[str]
    ours: Mapping[Cell, Sequence[float]]
    published: Mapping[Cell, float]
    decimals: Mapping[str, int] = field(default_factory=dict)

    def markdown(self) -> str:
        """Cells read `mean ± deviation [seeds] (published)`."""
        lines = [["", *self.columns], ["---", *["---:"] * len(self.columns)]]
        lines += [
            [row, *(self._cell((row, column)) for column in self.columns)] for row in self.rows
        ]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def _cell(self, cell: Cell) -> str:
        values = self.ours.get(cell, ())
        decimals = self.decimals.get(cell[1], 1)
        form = f",.{decimals}f"
        text = f"{mean(values):{form}}" if values else "–"
        if len(values) > 1 and (decimals or len(set(values)) > 1):  # A count has no spread.
            text += f" ± {stdev(values):{form}} [{len(values)}]"
        return f"{text} ({self.published[cell]:{form}})" if cell in self.published else text

    def draw(self, title: str, path: Path) -> None:
        """One panel per column: a dot for each seed, and a cross for the published figure."""
        from matplotlib.figure import Figure

        down = math.ceil(len(self.columns) / 4)
        across = math.ceil(len(self.columns) / down)
        size = (3 + 2.2 * across, 0.6 + down * (0.8 + 0.27 * len(self.rows)))
        figure = Figure(figsize=size, layout="constrained")
        panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
        for panel, column in zip(panels, self.columns, strict=False):
            cells = list(enumerate((row, column) for row in self.rows))
            ours = [(value, y) for y, cell in cells for value in self.ours.get(cell, ())]
            theirs = [(self.published[cell], y) for y, cell in cells if cell in self.published]
            for points, marker, label in ((ours, "o", "ours"), (theirs, "x", "paper")):
                panel.plot([x for x, _ in points], [y for _, y in points], marker, label=label)
            panel.set_title(column, parse_math=False)
            panel.locator_params("x", nbins=4)
            panel.grid(alpha=0.3)
        for panel in panels[len(self.columns) :]:
            panel.set_visible(False)
        panels[0].set_yticks(range(len(self.rows)), self.rows, parse_math=False)
        panels[0].set_ylim(len(self.rows) - 0.5, -0.5)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        figure.suptitle(title, parse_math=False)
        figure.savefig(path, dpi=110)
