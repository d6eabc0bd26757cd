"""From the cells of the label columns to the labels of each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torchcaps.data.tables.cells import SEPARATORS, as_flag, as_list, label_key
from torchcaps.data.tables.messages import logger, quoted, some
from torchcaps.data.tables.profile import profile
from torchcaps.data.tables.separators import find_separators, split_cell
from torchcaps.errors import TorchcapsError


@dataclass(frozen=True)
class RowLabels:
    """What the label columns say.

    Attributes:
        rows: The labels of each row. None where they are missing, rather than known to be none.
        declared: The classes that have a column of their own.
        separators: At which cells were split.
    """

    rows: list[Sequence[str] | None]
    declared: Sequence[str] = ()
    separators: list[str] = field(default_factory=list)


def read_labels(
    columns: Mapping[str, Sequence[str]],
    places: Sequence[str],
    separator: str | None,
    hint: Mapping[str, Any],
) -> RowLabels:
    """Read the cells of each label column, by its name. `places` names the rows."""
    expected = hint.get("column_per_label") and set(columns) <= set(hint.get("label_columns", ()))
    if expected or (len(columns) > 1 and any(map(_holds_flags, columns.values()))):
        return _read_flags(columns, places)

    lists = {cell: as_list(cell) for cells in columns.values() for cell in set(cells)}
    plain = [cell for cell, items in lists.items() if items is None]
    whole: set[str] = set()
    if separator is None:
        whole = {label_key(label) for label in hint.get("whole_labels", ())}
        separators = find_separators(plain, hint.get("label_separators", ()), whole)
        _report(plain, separators)
    else:
        separators = [] if separator.lower() == "none" else [separator.replace("\\t", "\t")]

    labels: dict[str, Sequence[str] | None] = {}
    for cell, items in lists.items():
        if items is None:
            labels[cell] = split_cell(cell, separators, whole) or None
        else:
            labels[cell] = [item for item in items if label_key(item)]
    if len(columns) == 1:
        return RowLabels([labels[cell] for cell in next(iter(columns.values()))], (), separators)
    rows = zip(*columns.values(), strict=True)
    joined = [[label for cell in row for label in labels[cell] or ()] or None for row in rows]
    return RowLabels(list(joined), (), separators)


def _holds_flags(cells: Sequence[str]) -> bool:

    return profile(cells).flags or all(as_flag(cell) for cell in set(cells))


def _read_flags(columns: Mapping[str, Sequence[str]], places: Sequence[str]) -> RowLabels:
    rows: list[list[str]] = [[] for _ in places]
    for name, cells in columns.items():
        flags = {cell: as_flag(cell) for cell in set(cells)}
        for row, cell in enumerate(cells):
            if flags[cell]:
                rows[row].append(name)
            elif flags[cell] is None:
                raise TorchcapsError(
                    f"{places[row]} has {quoted(cell)} in the column {name!r}. With one column "
                    "per label, a cell is 1 or 0, yes or no, or blank. Mend it, or name the "
                    "label columns with --label-column."
                )
    return RowLabels(list(rows), declared=list(columns))


def _report(cells: Sequence[str], separators: Sequence[str]) -> None:
    if separators:
        logger.info(
            "Splitting label cells at %s; --label-separator none keeps them whole.",
            " and ".join(map(repr, separators)),
        )
    elif marked := sorted(cell for cell in cells if any(mark in cell for mark in SEPARATORS)):
        logger.info(
            "Taking %s as one label each; if they are lists, give --label-separator.",
            some([quoted(cell) for cell in marked], 3),
        )
