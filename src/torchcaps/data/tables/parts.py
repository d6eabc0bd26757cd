"""The tables of a data set's splits, all read by the columns of the first."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchcaps.data.dataset import DataOptions
from torchcaps.data.tables import limits
from torchcaps.data.tables.cells import Row
from torchcaps.data.tables.columns import Columns
from torchcaps.data.tables.messages import logger, quoted, some, warn
from torchcaps.data.tables.table import Table, open_hinted
from torchcaps.errors import TorchcapsError

PathFinder = Callable[[Columns, DataOptions, Mapping[str, Any]], int | None]
"""Finds the column of a table that lists image files in place of texts."""


@dataclass(frozen=True)
class Part:
    """One file: its rows, and where its text and labels are."""

    split: str
    rows: list[Row]
    columns: Columns
    text: list[int]
    labels: list[int]

    def others(self) -> dict[str, int]:
        names = self.columns.names
        return {name: column for column, name in enumerate(names) if column not in self.text}


def read_parts(
    files: Mapping[str, Path],
    options: DataOptions,
    hint: Mapping[str, Any],
    find_paths: PathFinder | None,
) -> tuple[list[Part], dict[str, Any]]:
    """The file of each split, and the choices made, as in `Dataset.reading`."""
    (split, path), *later = files.items()
    table = open_hinted(path, options, hint)
    rows = _all_rows(table)
    columns = Columns(table, rows)
    paths = find_paths(columns, options, hint) if find_paths else None
    text = columns.choose_text(options, hint) if paths is None else [paths]
    labels = columns.choose_labels(options, hint, text)
    logger.info(
        "%s: %s from %s, labels from %s; --text-column and --label-column override that.",
        path.name,
        "text" if paths is None else "images",
        columns.describe(text),
        columns.describe(labels),
    )
    # Columns that go by number here keep the names that they had before: they may be classes.
    names = table.names
    inherited = not table.header and columns.hinted(hint, "label_columns") == labels
    if inherited:
        names = hint["columns"]
    reading = {
        "header": table.header or (inherited and bool(hint.get("header"))),
        "sheet": table.sheet,
        "columns": list(names),
        "text_columns": [names[column] for column in text],
        "label_columns": [names[column] for column in labels],
    }
    if paths is not None:
        reading["paths"] = True
    parts = [Part(split, rows, columns, text, labels)]
    for split, other in later:
        if part := _read_alike(split, other, options, reading, path):
            parts.append(part)
    return parts, reading


def _read_alike(
    split: str, path: Path, options: DataOptions, reading: Mapping[str, Any], first: Path
) -> Part | None:
    table = open_hinted(path, options, reading)
    rows = _all_rows(table)
    columns = Columns(table, rows)
    if not reading["header"] and len(table.names) == len(reading["columns"]):
        text = columns.find([int(name) for name in reading["text_columns"]], "--text-column")
        labels = columns.find([int(name) for name in reading["label_columns"]], "--label-column")
    else:
        text = columns.hinted(reading, "text_columns", quiet=True)
        labels = columns.hinted(reading, "label_columns", quiet=True)
    unlabelled = not any(any(map(str.strip, columns.cells(column))) for column in labels)
    if text and unlabelled and split == "test":
        label = some([quoted(name) for name in reading["label_columns"]])
        warn(f"Ignoring {path.name}, which has no labels in a column {label} as {first.name} has.")
        return None
    for found, key in ((text, "text_columns"), (labels, "label_columns")):
        if len(found) < len(reading[key]):
            raise TorchcapsError(
                f"{path} needs the column {some([quoted(name) for name in reading[key]], 12)} of "
                f"{first.name}, but has {some([quoted(name) for name in table.names], 12)}. "
                "Give all splits the same columns."
            )
    return Part(split, rows, columns, text, labels)


def _all_rows(table: Table) -> list[Row]:
    rows = []
    for row in table.rows:
        rows.append(row)
        if len(rows) * len(table.names) > limits.MAX_CELLS:
            raise TorchcapsError(
                f"{table.path} passes the limit of {limits.MAX_CELLS:,} cells in row {row[0]}. "
                "Remove the columns that hold neither text nor labels."
            )
    if not rows:
        raise TorchcapsError(f"{table.path} has a header, but no rows. Add one for each example.")
    return rows


def other_columns(parts: list[Part], kept: list[int]) -> dict[str, list[str]]:
    """Those beside the text that every file has."""
    others = [part.others() for part in parts]
    columns = {}
    for name in others[0]:
        if all(name in other for other in others):
            cells = [
                cell
                for part, other in zip(parts, others, strict=True)
                for cell in part.columns.cells(other[name])
            ]
            if any(cells):
                columns[name] = [cells[row].strip() for row in kept]
    return columns
