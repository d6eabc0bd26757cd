"""What an experiment tells the frame."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from torchcaps.data import Dataset
from torchcaps.report.results import Cell
from torchcaps.training import Outcome
from torchcaps.training.objective import Objective

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BudgetName = Literal["smoke", "cpu", "paper"]


class Budget(NamedTuple):
    """How many seeds a budget runs, and how long that takes on two cores."""

    seeds: int
    time: str


class Setup(NamedTuple):
    """What the user chose."""

    budget: BudgetName
    vectors: Path | None


class Trial(NamedTuple):
    """One training, to be repeated for each seed.

    Attributes:
        row: Of the table.
        part: Tells apart the trials of one row: usually the data set.
        data: Reads the data.
        options: Of `torchcaps.train`.
        measure: From the finished run and its data to cells of the table.
        objective: What a step minimises, if not the model's own loss.
        sample: From the data and the seed to what is trained on, if that depends on the seed.
        keep: From the finished run and its data to small arrays for the report's pictures.
        settings: Whatever else determines the result, in values fit for JSON.
    """

    row: str
    part: str
    data: Callable[[], Dataset]
    options: Mapping[str, Any]
    measure: Callable[[Outcome, Dataset], Mapping[Cell, float]]
    objective: Objective | None = None
    sample: Callable[[Dataset, int], Dataset] | None = None
    keep: Callable[[Outcome, Dataset], Mapping[str, np.ndarray]] | None = None
    settings: Mapping[str, Any] = MappingProxyType({})


class Record(NamedTuple):
    """What is left of one trial with one seed.

    Attributes:
        history: The figures of each epoch.
        arrays: What `Trial.keep` gave. Empty if their file is gone.
    """

    trial: Trial
    seed: int
    cells: Mapping[Cell, float]
    seconds: float
    hardware: str
    history: Sequence[Mapping[str, float]]
    arrays: Mapping[str, np.ndarray]


class Picture(NamedTuple):
    """A figure of the report, saved as `<name>.png`."""

    name: str
    caption: str
    figure: "Figure"


class Findings(NamedTuple):
    """What only the trials together show. The rows of `cells` head the table."""

    cells: Mapping[Cell, Sequence[float]] = MappingProxyType({})
    notes: Sequence[str] = ()
    pictures: Sequence[Picture] = ()


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """A table to fill.

    Attributes:
        summary: One line, for the list of experiments and as the title.
        differences: How ours departs from the paper, a sentence each.
        published: The paper's figures.
        averaged: Columns whose mean, where a row has them all, is a further column.
        columns: The decimals of each column, in the table's order. Others follow, with one.
        findings: From the records that the folder holds, which may be only some.
        takes_vectors: Whether `--vectors` means anything to it.
    """

    name: str
    summary: str
    budgets: Mapping[BudgetName, Budget]
    trials: Callable[[Setup], Iterable[Trial]]
    differences: Sequence[str]
    published: Mapping[Cell, float] = field(default_factory=dict)
    averaged: Sequence[str] = ()
    columns: Mapping[str, int] = field(default_factory=dict)
    findings: Callable[[Sequence[Record]], Findings] = lambda records: Findings()
    takes_vectors: bool = False


def mean_curves(records: Iterable[Record], key: str) -> dict[str, np.ndarray]:
    """One column of the history for each row, as the mean over its seeds."""
    runs = defaultdict(list)
    for record in records:
        runs[record.trial.row].append([epoch[key] for epoch in record.history])
    return {row: np.mean(seeds, 0) for row, seeds in runs.items()}


def by_cell(columns: Sequence[str], rows: Mapping[str, Sequence[float]]) -> dict[Cell, float]:
    """Published figures, from rows as a paper prints them."""
    return {
        (row, column): value
        for row, values in rows.items()
        for column, value in zip(columns, values, strict=True)
    }
