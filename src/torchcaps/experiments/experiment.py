"""What an experiment tells the frame."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from torchcaps.data import Dataset
from torchcaps.report.results import Cell
from torchcaps.training import Outcome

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
    """

    row: str
    part: str
    data: Callable[[], Dataset]
    options: Mapping[str, Any]
    measure: Callable[[Outcome, Dataset], Mapping[Cell, float]]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """A table to fill.

    Attributes:
        summary: One line, for the list of experiments and as the title.
        differences: How ours departs from the paper, a sentence each.
        published: The paper's figures.
        average: The name of a further column for the mean of each complete row.
    """

    name: str
    summary: str
    budgets: Mapping[BudgetName, Budget]
    trials: Callable[[Setup], Iterable[Trial]]
    differences: Sequence[str]
    published: Mapping[Cell, float] = field(default_factory=dict)
    average: str | None = None


def by_cell(columns: Sequence[str], rows: Mapping[str, Sequence[float]]) -> dict[Cell, float]:
    """Published figures, from rows as a paper prints them."""
    return {
        (row, column): value
        for row, values in rows.items()
        for column, value in zip(columns, values, strict=True)
    }
