"""The rows of a table that get an answer, and the way back from each to the file."""

from collections.abc import Iterator
from typing import Self

from torchcaps.data.tables.cells import Unreadable
from torchcaps.data.tables.messages import counted, warn
from torchcaps.data.tables.table import Table


class Place(int):
    """A row's place among those with data, from 1.

    Attributes:
        number: What a spreadsheet or an editor calls the row.
        problem: Why it cannot be read, if so.
    """

    table: Table
    number: int
    problem: str | None

    @classmethod
    def of(cls, place: int, table: Table, number: int, problem: str | None) -> Self:
        self = cls(place)
        self.table, self.number, self.problem = table, number, problem
        return self


def answered_rows(table: Table) -> Iterator[tuple[Place, list[str]]]:
    """The cells of each row with its place, and a warning if empty rows shift the places."""
    start, skipped, first = table.head[0][0], 0, 0
    for place, (number, cells) in enumerate(table.rows):
        skipped = number - start - place
        if skipped and not first:
            first = start + place
        problem = cells.problem if isinstance(cells, Unreadable) else None
        yield Place.of(place + 1, table, number, problem), cells
    if skipped:
        warn(
            f"{table.path.name} has {counted(skipped, 'row')} without data among the others, first "
            f"row {first}. Such rows get no answer and are not counted; --out keeps them in place."
        )
