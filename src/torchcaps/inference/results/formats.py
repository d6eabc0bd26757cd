"""Results as CSV and as JSON Lines. Both gather in a scratch file, so memory stays flat."""

import csv
import json
import shutil
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, count
from typing import Any

from torchcaps.data.formats.cells import Row
from torchcaps.data.formats.records import typed_fields
from torchcaps.data.formats.table import Table
from torchcaps.data.rows import Place
from torchcaps.errors import TorchcapsError, warn
from torchcaps.inference.predictions import Prediction, as_cells, as_object
from torchcaps.inference.results.destination import Destination
from torchcaps.report import spreadsheet


class Results(ABC):
    """Takes answers in step with a second reading of their table, which has each row as typed."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._scratch = destination.scratch()
        self._table: Table | None = None
        self._unread: Iterator[Row] = iter(())
        self._unanswered = Prediction("")

    @abstractmethod
    def write(self, row: Row | None, prediction: Prediction) -> None:
        """Add a row. Titles, headers and empty rows come with a prediction of `input` alone."""

    def add(self, place: int | None, prediction: Prediction) -> None:
        if not isinstance(place, Place):
            self.end()
            self.write(None, prediction)
            return
        if place.table is not self._table:
            self.begin(place.table, prediction.input)
        for row in self._unread:
            if row[0] == place.number:
                self.write(row, prediction)
                return
            self.write(row, self._unanswered)
        raise TorchcapsError(f"{place.table.path} changed while it was read. Try again.")

    def begin(self, table: Table, name: str) -> None:
        self.end()
        self._table, self._unread, self._unanswered = table, table.typed(), Prediction(name)

    def end(self) -> None:
        """Write what is left of the present table."""
        for row in self._unread:
            self.write(row, self._unanswered)
        self._table = None

    def close(self) -> None:
        with suppress(OSError):  # On a full disk, closing tries to write again.
            self._scratch.close()

    def _gather(self, value: Any) -> None:
        self._scratch.write(json.dumps(value) + "\n")


class JsonResults(Results):
    """The objects of `--json`, errors among them, with a table's row under `columns`."""

    def write(self, row: Row | None, prediction: Prediction) -> None:
        if not prediction.answered and prediction.error is None:
            return
        content = as_object(prediction)
        if row and self._table:
            content["columns"] = _named(self._table, row[1])
        self._gather(content)

    def save(self) -> None:
        self._scratch.seek(0)
        with self._destination.replacing("utf-8") as file:
            shutil.copyfileobj(self._scratch, file)


def _named(table: Table, cells: list[str]) -> dict[str, Any]:
    if table.is_json:
        if typed_fields(cells[0]) is None:
            return {"": cells[0]}
        return json.loads(cells[0], parse_constant=lambda _: None)  # NaN is no JSON.
    surplus = (name for name in map(str, count(len(table.names) + 1)) if name not in table.names)
    return dict(zip(chain(table.names, surplus), cells, strict=False))


class CsvResults(Results):
    """The columns of all tables, matched by name, and then ours.

    Only the last row settles how many columns there are, and so where ours begin.
    """

    def __init__(self, destination: Destination, names: list[str]) -> None:
        super().__init__(destination)
        self._names = names
        # A column is known by its heading, and by how many namesakes stand before it.
        self._columns: dict[tuple[str, int], int] = {}
        self._places: list[int] = []
        self._used: Counter[str] = Counter()
        self._tables = self._rows = self._titles = 0
        self._others = self._numbered = False

    def begin(self, table: Table, name: str) -> None:
        super().begin(table, name)
        self._tables += 1
        self._places, self._used = [], Counter()
        self._extend(table.heading[1] if table.heading else _stand_ins(table))

    def write(self, row: Row | None, prediction: Prediction) -> None:
        table, cells = self._table, []
        if row is None or table is None:
            self._others = True
        elif table.heading and row[0] == table.heading[0]:
            self._titles = self._rows
            return
        else:
            cells = self._arranged(table, row[1])
        self._rows += 1
        self._numbered |= prediction.row is not None
        answer = as_cells(prediction) if prediction.answered else []
        self._gather([prediction.input, prediction.row, cells, answer, prediction.error])

    def save(self) -> None:
        self._scratch.seek(0)
        with self._destination.replacing(spreadsheet.ENCODING) as file:
            csv.writer(file).writerows(map(spreadsheet.inert, row) for row in self._laid_out())
        if self._rows >= spreadsheet.MAX_ROWS:
            warn(f"Excel shows only the first {spreadsheet.MAX_ROWS:,} rows of the results.")

    def _laid_out(self) -> Iterator[list[str]]:
        lone = self._tables == 1 and not self._others
        theirs = [name for name, _ in self._columns]
        leading = [] if lone else ["input", "row"][: 1 + self._numbered]
        ours = _apart([*leading, *self._names, "prediction_error"], theirs)
        header = [*ours[: len(leading)], *theirs, *ours[len(leading) :]]
        # A title stays above the header of its table, unless that header serves others too.
        titles = self._titles if lone else 0
        for position, line in enumerate(self._scratch):
            if position == titles:
                yield header
            name, place, cells, answer, error = json.loads(line)
            if lone and not cells and not answer and not error:
                yield []
                continue
            yield [
                *[name, str(place or "")][: len(leading)],
                *_padded(cells, len(theirs)),
                *_padded(answer, len(self._names)),
                error or "",
            ]
        if titles == self._rows:
            yield header

    def _arranged(self, table: Table, cells: list[str]) -> list[str]:
        """A row's cells, each in its column of the results."""
        if table.is_json:
            fields = typed_fields(cells[0])
            if fields is None:
                fields = {"": cells[0]} if cells[0].strip() else {}
            places = [self._columns.setdefault((key, 0), len(self._columns)) for key in fields]
            cells = list(fields.values())
        else:
            if len(cells) > len(self._places):
                width = max((place for place, cell in enumerate(cells, 1) if cell), default=0)
                self._extend([""] * (width - len(self._places)))
            places = self._places
        arranged = [""] * len(self._columns) if cells else []
        for place, cell in zip(places, cells, strict=False):
            arranged[place] = cell
        return arranged

    def _extend(self, headings: Iterable[str]) -> None:
        for name in headings:
            key = (name, self._used[name])
            self._used[name] += 1
            self._places.append(self._columns.setdefault(key, len(self._columns)))


def _stand_ins(table: Table) -> list[str]:
    """The headings of a table that has no row of them."""
    if table.is_json:
        return []
    return table.names if table.header else [f"column_{name}" for name in table.names]


def _apart(ours: list[str], theirs: list[str]) -> list[str]:
    """Our headings, all with one prefix if any would be taken for one of theirs."""
    taken = {name.strip().casefold() for name in theirs}
    prefixes = chain(["", "torchcaps_"], (f"torchcaps{number}_" for number in count(2)))
    renamed = ([prefix + name for name in ours] for prefix in prefixes)
    return next(names for names in renamed if taken.isdisjoint(names))


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))
