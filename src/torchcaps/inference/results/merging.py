"""Answers in step with a second reading of their table, which has every row as it was typed."""

from collections.abc import Iterator
from typing import Protocol

from torchcaps.data.tables.cells import Row
from torchcaps.data.tables.inputs import Place
from torchcaps.data.tables.table import Table
from torchcaps.errors import TorchcapsError
from torchcaps.inference.predictions import Prediction


class Results(Protocol):
    """A format of the results."""

    def begin(self, table: Table | None) -> None:
        """The rows that follow are this table's, or no table's."""

    def write(self, row: Row | None, prediction: Prediction) -> None:
        """Add a row. Titles, headers and empty rows come with a prediction of `input` alone."""


class Merger:
    """Gives `results` all rows of each table, and the inputs that are no rows, in order."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._table: Table | None = None
        self._rows: Iterator[Row] = iter(())
        self._unanswered = Prediction("")

    def add(self, place: int | None, prediction: Prediction) -> None:
        if not isinstance(place, Place):
            self.end()
            self._results.write(None, prediction)
            return
        if place.table is not self._table:
            self.begin(place.table, prediction.input)
        for row in self._rows:
            if row[0] == place.number:
                self._results.write(row, prediction)
                return
            self._results.write(row, self._unanswered)
        raise TorchcapsError(f"{place.table.path} changed while it was read. Try again.")

    def begin(self, table: Table, name: str) -> None:
        self.end()
        self._table, self._rows, self._unanswered = table, table.typed(), Prediction(name)
        self._results.begin(table)

    def end(self) -> None:
        """Write what is left of the present table."""
        if self._table is not None:
            for row in self._rows:
                self._results.write(row, self._unanswered)
            self._table = None
            self._results.begin(None)
