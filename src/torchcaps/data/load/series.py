"""The numbers in a table as features, or as signals: a row each, or the rows that share an id."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from torchcaps.data.columns.series import series_rows
from torchcaps.data.columns.table import Columns
from torchcaps.data.features import feature_rows
from torchcaps.data.formats.cells import as_signal
from torchcaps.data.formats.numbers import as_number, as_numbers, decimal_mark
from torchcaps.data.formats.recordings import without_gaps
from torchcaps.data.messages import quoted
from torchcaps.data.reading import Roles
from torchcaps.data.signals.alignment import stored_signals
from torchcaps.data.stored import StoredArrays
from torchcaps.errors import TorchcapsError, option

_MOST_GRADES = 20
_TRUTH = {"true": 1.0, "false": 0.0}


def as_inputs(signals: list[np.ndarray], names: Iterable[object]) -> np.ndarray | StoredArrays:
    """One array, if they have one shape."""
    alike = len({one.shape for one in signals}) == 1
    return np.stack(signals) if alike else stored_signals(signals, names)


def as_series(cells: Sequence[str], mark: str, place: str) -> np.ndarray:
    """(1, length), where blank cells at the end make it shorter; or lists as channels."""
    if any(cell.lstrip().startswith("[") for cell in cells[:1]):
        signals: list[Any] = [as_signal(cell) for cell in cells]
        if any(one is None or one.shape[1] != signals[0].shape[1] for one in signals):
            raise TorchcapsError(f"{place} needs lists of numbers that are equally long.")
        return without_gaps(np.concatenate(signals), place)
    return without_gaps(np.array([_values(cells, mark, place)]), place)


def _values(cells: Sequence[str], mark: str, place: str) -> list[Any]:
    values = as_numbers(cells, mark)
    if None in values:
        raise TorchcapsError(
            f"{place} has {quoted(cells[values.index(None)])} among its numbers. Mend it, or leave "
            "it blank."
        )
    return values


def row_series(
    parts: Sequence[Any], kept: Sequence[int], places: Sequence[str], source: str
) -> list[np.ndarray]:
    cells = [p.columns.picked(row, p.inputs) for p in parts for _, row in p.columns.table.rows]
    mark = decimal_mark(chain.from_iterable(cells), source)
    return [as_series(cells[row], mark, places[row]) for row in kept]


def as_feature(cell: str, mark: str) -> float | None:
    """True and False are numbers, as they are in a data frame."""
    return _TRUTH.get(cell.strip().lower(), as_number(cell, mark))


def row_features(
    parts: Sequence[Any], kept: Sequence[int], places: Sequence[str], roles: Roles, source: str
) -> np.ndarray:
    """A column of numbers may hold a word too, such as 3+, if all its values are few and recur."""
    cells = {}
    for place, name in enumerate(roles.inputs):
        own = list(chain.from_iterable(part.columns.cells(part.inputs[place]) for part in parts))
        cells[name] = own if len(kept) == len(own) else [own[row] for row in kept]
    first = parts[0].columns
    numeric = [
        n for n, one in zip(roles.inputs, parts[0].inputs, strict=True) if one in first.numeric
    ]
    mark = decimal_mark(chain.from_iterable(cells[name] for name in numeric), source)
    columns = {}
    for name, own in cells.items():
        values = as_numbers(own, mark) if name in numeric else [None]
        if None not in values:
            columns[name] = np.array(values, float)
            continue
        own = [cell.strip() for cell in own]
        flags = all(cell.lower() in _TRUTH for cell in {*own} - {""})
        columns[name] = (
            np.array([as_feature(c, mark) for c in own], float) if flags else np.array(own, object)
        )
        if name in numeric and not flags:
            odd = Counter(cell for cell, value in zip(own, values, strict=True) if value is None)
            if len({*own}) > _MOST_GRADES or min(odd.values()) < 3:
                row = values.index(None)
                _values([own[row]], mark, f"The column {name!r} of {places[kept[row]]}")
    return feature_rows(columns)


def moments(
    columns: Columns, inputs: Sequence[int], ids: Sequence[int], order: int | None
) -> Iterable[tuple[str, list[int], np.ndarray]]:
    """Each series of a table: its id, the places of its rows, and its (channels, length)."""
    table = columns.table
    cells = [columns.picked(row, inputs) for _, row in table.at_hand]
    mark = decimal_mark(chain.from_iterable(cells), table.path)
    steps = as_numbers([] if order is None else columns.cells(order), mark)
    for key, rows in series_rows(columns, ids).items():
        name = f"{table.path.name} row {table.at_hand[rows[0]][0]}"
        if not all(key):
            raise TorchcapsError(f"{name} has no id in {columns.describe(ids)}. Give it one.")
        if steps and all(steps[row] is not None and steps[row] == steps[row] for row in rows):
            rows = sorted(rows, key=lambda row: steps[row] or 0)
        values = [
            _values(cells[row], mark, f"{table.path.name} row {table.at_hand[row][0]}")
            for row in rows
        ]
        yield " ".join(key), rows, without_gaps(np.array(values).T, name)


def series_of_moments(
    parts: Sequence[Any], roles: Roles, source: str, same: Sequence[Sequence[str]]
) -> tuple[list[np.ndarray], list[int]]:
    """The series of all tables, and the first row of each. Its rows must agree in all of `same`."""
    signals, firsts, start = [], [], 0
    for _, columns, inputs, _ in parts:
        ids, order = (
            columns.placed(roles, names)
            for names in (roles.series, [roles.order] if roles.order else [])
        )
        if len(ids) < len(roles.series):
            raise columns.ask("lacks the column that tells its series apart", "id_column")
        for name, rows, values in moments(columns, inputs, ids, next(iter(order), None)):
            if any(len({cells[start + row].strip() for row in rows}) > 1 for cells in same):
                raise TorchcapsError(
                    f"In {source}, the rows of the series {name!r} differ in their label or split. "
                    f"To part them, name that column with {option('id_column')} too."
                )
            signals.append(values)
            firsts.append(start + rows[0])
        start += len(columns.table.at_hand)
    return signals, firsts
