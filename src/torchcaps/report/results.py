"""A table of measurements over seeds beside published ones, as Markdown and as a picture."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev

Cell = tuple[str, str]  # row, column


@dataclass(frozen=True)
class Results:
    """`ours` holds each cell's value for every seed. Either mapping may lack cells."""

    rows: Sequence[str]
    columns: Sequence[str]
    ours: Mapping[Cell, Sequence[float]]
    published: Mapping[Cell, float]

    def markdown(self) -> str:
        """Cells read `mean ± deviation [seeds] (published)`."""
        lines = [["", *self.columns], ["---", *["---:"] * len(self.columns)]]
        lines += [
            [row, *(self._cell((row, column)) for column in self.columns)] for row in self.rows
        ]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def _cell(self, cell: Cell) -> str:
        values = self.ours.get(cell, ())
        text = f"{mean(values):.1f}" if values else "–"
        if len(values) > 1:
            text += f" ± {stdev(values):.1f} [{len(values)}]"
        return f"{text} ({self.published[cell]:.1f})" if cell in self.published else text

    def draw(self, title: str, path: Path) -> None:
        """One panel per column: a dot for each seed, and a cross for the published figure."""
        from matplotlib.figure import Figure

        across = min(4, len(self.columns))
        down = math.ceil(len(self.columns) / across)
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
            panel.grid(alpha=0.3)
        for panel in panels[len(self.columns) :]:
            panel.set_visible(False)
        panels[0].set_yticks(range(len(self.rows)), self.rows, parse_math=False)
        panels[0].set_ylim(len(self.rows) - 0.5, -0.5)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        figure.suptitle(title, parse_math=False)
        figure.savefig(path, dpi=110)
