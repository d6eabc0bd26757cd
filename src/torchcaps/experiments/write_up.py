"""From an experiment's records to results.md, results.json and the pictures."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from torchcaps.experiments.experiment import Experiment, Record
from torchcaps.report.results import Cell, Results
from torchcaps.staging import check_replaceable, replacing
from torchcaps.version import __version__


def check_report(folder: Path) -> None:
    """Raise if the report would replace a file of the user's, before the trials are run."""
    for name in ("results.md", "results.json", "results.png"):
        check_replaceable(folder / name, "reproduce")


def write_report(
    experiment: Experiment, budget: str, records: Sequence[Record], folder: Path
) -> Path:
    """Returns the path of `results.md`."""
    findings = experiment.findings(records)
    ours: dict[Cell, list[float]] = defaultdict(list)
    ours.update({cell: list(values) for cell, values in findings.cells.items()})
    for record in records:
        for cell, value in record.cells.items():
            ours[cell].append(value)
    rows, columns = (list(dict.fromkeys(cell[axis] for cell in ours)) for axis in range(2))
    columns = [name for name in dict.fromkeys([*experiment.columns, *columns]) if name in columns]
    published = dict(experiment.published)
    average = f"Mean of {len(experiment.averaged)}"
    for row in rows:
        cells = [(row, column) for column in experiment.averaged]
        if cells and all(cell in ours for cell in cells):
            ours[row, average] = [mean(mean(ours[cell]) for cell in cells)]
            if all(cell in published for cell in cells):
                published[row, average] = mean(published[cell] for cell in cells)
    if any(column == average for _, column in ours):
        columns.append(average)
    results = Results(rows, columns, dict(ours), published, experiment.columns)
    table = [
        {"row": row, "column": column, "ours": values, "paper": published.get((row, column))}
        for (row, column), values in ours.items()
    ]
    summary = {"experiment": experiment.name, "budget": budget, "cells": table}
    notes = [*findings.notes, *experiment.differences]
    if budget == "smoke":
        notes.insert(0, "This budget trains tiny models on made-up data. Its figures mean nothing.")
    paragraphs = [
        f"# {experiment.summary}",
        results.markdown(),
        "A cell reads: mean ± standard deviation [seeds] (the paper's figure). "
        "Without a deviation there was one seed.",
        f"Budget `{budget}`; seeds {', '.join(map(str, sorted({r.seed for r in records})))}; "
        f"{len(records)} trainings in {sum(r.seconds for r in records) / 60:.1f} minutes on "
        f"{' and '.join(sorted({r.hardware for r in records}))}; torchcaps {__version__}.",
        "\n".join(f"- {note}" for note in notes),
        "![The table as a picture](results.png)",
    ]
    with replacing(folder / "results.md", "reproduce") as file:
        results.draw(experiment.summary, file.with_name("results.png"))
        file.with_name("results.json").write_text(json.dumps(summary, indent=1), encoding="utf-8")
        for name, caption, figure in findings.pictures:
            figure.savefig(file.with_name(f"{name}.png"))
            paragraphs += [f"![{name}]({name}.png)", caption]
        file.write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")
    return folder / "results.md"
