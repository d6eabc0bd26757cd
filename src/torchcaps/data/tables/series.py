"""Tables whose rows are signals: a column for each sample, or for each feature."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from torchcaps.data.dataset import DataOptions
from torchcaps.data.messages import quoted
from torchcaps.data.numbers import as_number, is_number
from torchcaps.data.tables import words
from torchcaps.data.tables.columns import Columns
from torchcaps.data.tables.profile import profile
from torchcaps.data.tables.words import name_key, says
from torchcaps.errors import TorchcapsError

_LEAST_COLUMNS = 3
_SAMPLE_ROWS = 30
_NUMBERING = frozenset(("id", "index", "idx", "unnamed", "fold", "subject", "patient", "group"))


def series_columns(
    columns: Columns, options: DataOptions, hint: Mapping[str, Any], *, labelled: bool = True
) -> list[int] | None:
    """The columns of the numbers, unless the table is rather one of texts or files."""
    if (hint.get("text_columns") and not hint.get("series")) or options.kind in ("image", "text"):
        return None
    if options.text_column:
        return (
            columns.find(options.text_column, "text_column") if options.kind == "signal" else None
        )
    if found := columns.hinted(hint, "text_columns", quiet=True) if columns.table.header else []:
        if len(found) < len(hint["text_columns"]):
            missing = {*hint["text_columns"]} - {columns.names[column] for column in found}
            raise TorchcapsError(f"{columns.table.path} lacks the column {quoted(min(missing))}.")
        return found
    names, (numeric, others) = columns.names, _by_content(columns)
    least = 1 if "signal" in (options.kind, hint.get("kind")) else _LEAST_COLUMNS
    if len(numeric) < least:
        return None
    if least > 1:
        unnamed = [column for column in others if name_key(names[column]) not in words.LABEL]
        profiles = {column: profile(columns.cells(column)) for column in unnamed}
        for column, one in profiles.items():
            prose = one.kind == "words" and (one.words >= 3 or not one.repeats)
            if one.kind == "file" or prose or says(names[column], words.TEXT):
                return None
    aside = {*(columns.find(options.label_column, "label_column") if options.label_column else ())}
    if labelled:
        aside |= {*series_labels(columns, options, hint)}
    elif not columns.table.header and len(hint.get("columns", ())) == len(names):
        aside |= {*columns.hinted(hint, "label_columns", quiet=True)}
    if options.group_column:
        aside |= {*columns.find([options.group_column], "group_column")}
    found = [
        column
        for column in numeric
        if column not in aside
        and name_key(names[column]) not in words.LABEL - {"y"}
        and not says(names[column], _NUMBERING)
        and any(map(str.strip, columns.cells(column)))
    ]
    if (
        found
        and columns.table.header
        and names[found[0]] == "1"
        and _counts(columns.cells(found[0]))
    ):
        del found[0]  # An index without a heading, as pandas writes it.
    return found if len(found) >= least else None


def _by_content(columns: Columns) -> tuple[list[int], list[int]]:
    """The columns that hold numbers or nothing, and the others."""
    rows = columns.table.at_hand
    sample = [cells for _, cells in rows[:: len(rows) // _SAMPLE_ROWS + 1]]
    numeric: list[int] = []
    others: list[int] = []
    for column in range(len(columns.names)):
        cells = [row[column] for row in sample if column < len(row)]
        worded = sum(as_number(cell) is None and not is_number(cell) for cell in cells)
        (others if 5 * worded > len(cells) else numeric).append(column)
    return numeric, others


def series_labels(columns: Columns, options: DataOptions, hint: Mapping[str, Any]) -> list[int]:
    """By option or by name, or else the one column of words, or an end that has few values."""
    if options.label_column:
        return columns.find(options.label_column, "label_column")
    names, (numeric, others) = columns.names, _by_content(columns)
    named = [column for column, name in enumerate(names) if name_key(name) in words.LABEL]
    named = [column for column in named if name_key(names[column]) != "y"] or named
    free = [column for column in others if not columns.holds_splits(column)]
    worded = [column for column in free if profile(columns.cells(column)).repeats]
    ends = [c for c in dict.fromkeys([*numeric[:1], *numeric[-1:]]) if _few(columns.cells(c))]
    kinds = [
        column for column, name in enumerate(names) if says(name, words.LABEL | words.CATEGORY)
    ]
    hinted = columns.hinted(hint, "label_columns", quiet=True)
    return next((one for one in (hinted, named, kinds, worded, ends) if len(one) == 1), hinted)


def _few(cells: Sequence[str]) -> bool:
    values = {as_number(cell) for cell in cells}
    return 1 < len(values) <= len(cells) / 3 and all(
        one is not None and one % 1 == 0 for one in values
    )


def _counts(cells: Sequence[str]) -> bool:
    return all(cell.strip().isdecimal() for cell in cells) and len({*cells}) == len(cells)


def as_series(cells: Sequence[str], mark: str, place: str) -> np.ndarray:
    """(1, length). Blank cells at the end make it shorter."""
    from torchcaps.data.signals.files import without_gaps

    values: list[Any] = [as_number(cell, mark) for cell in cells]
    if None in values:
        raise TorchcapsError(
            f"{place} has {quoted(cells[values.index(None)])} among its numbers. Mend it, or leave "
            "it blank."
        )
    return without_gaps(np.array([values]), place)
